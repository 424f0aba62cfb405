package config

// Encryption configures client-side encryption of remote backups.
type Encryption struct {
	// Public age keys that uploads are encrypted to.
	Recipients []string `yaml:"recipients" env:"ENCRYPTION_RECIPIENTS"`
	// File with the private age keys that decrypt downloads.
	IdentityFile string `yaml:"identity_file" env:"ENCRYPTION_IDENTITY_FILE"`
	// Passphrase that encrypts and decrypts, as an alternative to keys.
	Passphrase string `yaml:"passphrase" env:"ENCRYPTION_PASSPHRASE" secret:"true"`
}
