package config

import (
	"cmp"
	"crypto/tls"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"
)

// embeddedTimeout is the least clickhouse.timeout for embedded backups, where one statement moves all the data.
const embeddedTimeout = 4 * time.Hour

// maxConcurrency catches a byte count that was put in the wrong key.
const maxConcurrency = 4096

var s3StorageClasses = []string{
	"STANDARD", "REDUCED_REDUNDANCY", "STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING", "GLACIER", "DEEP_ARCHIVE",
	"OUTPOSTS", "GLACIER_IR", "SNOW", "EXPRESS_ONEZONE", "FSX_OPENZFS", "FSX_ONTAP", "AWS_BACKUP_WARM",
	"AWS_BACKUP_LOW_COST_WARM",
}

// validate returns the first fault. Of the storage sections only the active one counts, because old files carry
// values in the others that no release accepts any more.
func (c *Config) validate() error {
	return cmp.Or(c.validateGeneral(), c.validateNumbers(), c.validateClickHouse(), c.validateStorage(), c.validateAPI(),
		validateSchedules(c.General.WatchSchedules))
}

// inUse is false for the keys of a storage section that general.remote_storage does not select.
func (c *Config) inUse(k key) bool {
	section, _, _ := strings.Cut(k.name, ".")
	return slices.Contains([]string{"general", "clickhouse", "api", "encryption", c.General.RemoteStorage}, section)
}

func (c *Config) validateGeneral() error {
	g := c.General
	return cmp.Or(
		oneOf("general.remote_storage", g.RemoteStorage, "none", "s3", "gcs", "azblob", "cos", "ftp", "sftp", "file", "custom"),
		oneOf("general.rbac_conflict_resolution", g.RBACConflictResolution, "recreate", "ignore", "fail"),
		oneOf("general.sharded_operation_mode", cmp.Or(g.ShardedOperationMode, "none"), "none", "table", "database", "first-replica"),
		oneOf("general.io_nice_priority", cmp.Or(g.IONicePriority, "none"), "none", "realtime", "best-effort", "idle", "0", "1", "2", "3"),
		check(g.CPUNicePriority >= -20 && g.CPUNicePriority <= 20, "general.cpu_nice_priority must be from -20 to 19"),
		check(g.MaxBrokenPartRatio >= 0 && g.MaxBrokenPartRatio <= 1, "general.max_broken_part_ratio must be from 0 to 1"),
		check(g.StatusHistorySize > 0, "general.status_history_size must be above 0"),
		check(g.CallbackTimeout.Value() > 0, "general.callback_timeout must be above 0"),
		check(g.RetriesPause != "", "general.retries_pause must not be empty; 0s means no pause"),
		check(g.PipeBufferSize == defaultGeneral().PipeBufferSize && g.DownloadCopyBufferSize == 0,
			"general.pipe_buffer_size and general.download_copy_buffer_size are not supported: remove them (general.buffer_budget sizes all buffers)"),
		check(g.BufferBudget >= 1<<20, "general.buffer_budget counts bytes and must be at least 1MiB"),
	)
}

func (c *Config) validateNumbers() error {
	signed := []string{"backups_to_keep_local", "backups_to_keep_remote", "cpu_nice_priority", "compression_level"}
	for _, k := range c.keys() {
		if !k.value.CanInt() || !c.inUse(k) {
			continue
		}
		_, name, _ := strings.Cut(k.name, ".")
		switch n := k.value.Int(); {
		case n < 0 && !slices.Contains(signed, name):
			return errors.Errorf("%s must not be negative", k.name)
		case name == "port" && (n < 1 || n > 65535):
			return errors.Errorf("%s must be from 1 to 65535", k.name)
		case strings.HasSuffix(name, "concurrency") && n > maxConcurrency:
			return errors.Errorf("%s must be at most %d", k.name, maxConcurrency)
		}
	}
	return nil
}

func (c *Config) validateClickHouse() error {
	ch := c.ClickHouse
	return cmp.Or(
		check(ch.Timeout != "", "clickhouse.timeout must not be empty"),
		check(!ch.UseEmbeddedBackupRestore || ch.Timeout.Value() >= embeddedTimeout,
			"clickhouse.use_embedded_backup_restore needs a clickhouse.timeout of 4h or more"),
		check(!ch.UseEmbeddedBackupRestore || !ch.FreezeByPart,
			"clickhouse.use_embedded_backup_restore and clickhouse.freeze_by_part exclude each other"),
		check(!ch.UseEmbeddedBackupRestore || ch.UseEmbeddedBackupRestoreCluster == "",
			"clickhouse.use_embedded_backup_restore_cluster is not supported: leave it empty, and use the cluster command"),
	)
}

func (c *Config) validateStorage() error {
	kind := c.General.RemoteStorage
	err := oneOf(kind+".compression_format", c.Remote().CompressionFormat, "tar", "none", "gzip", "zstd", "bzip2", "xz", "sz", "br", "brotli")
	switch kind {
	case "s3":
		err = cmp.Or(err, oneOf("s3.retry_mode", strings.ToLower(c.S3.RetryMode), "standard", "adaptive"),
			validPatterns("s3.custom_storage_class_map", c.S3.CustomStorageClassMap),
			oneOf("s3.check_sum_algorithm", strings.ToUpper(cmp.Or(c.S3.CheckSumAlgorithm, "CRC32C")), "CRC32C", "CRC32", "CRC64NVME", "SHA1", "SHA256"),
			oneOf("s3.object_lock_mode", strings.ToUpper(cmp.Or(c.S3.ObjectLockMode, "GOVERNANCE")), "GOVERNANCE", "COMPLIANCE"),
			check((c.S3.ObjectLockMode == "") == (c.S3.ObjectLockRetention.Value() == 0), "s3.object_lock_mode and s3.object_lock_retention go together"),
			check((c.S3.AccessKey == "") == (c.S3.SecretKey == ""), "s3.access_key and s3.secret_key go together"))
		if !c.S3.UseCustomStorageClass {
			unknown := oneOf("s3.storage_class", strings.ToUpper(cmp.Or(c.S3.StorageClass, "STANDARD")), s3StorageClasses...)
			err = cmp.Or(err, errors.WithMessage(unknown, "without s3.use_custom_storage_class"))
		}
	case "gcs":
		err = cmp.Or(err, validPatterns("gcs.custom_storage_class_map", c.GCS.CustomStorageClassMap),
			check(!c.GCS.AllowMultipartUpload, "gcs.allow_multipart_upload is not supported: turn it off (many objects are sent at once in any case)"))
	case "file":
		err = cmp.Or(err, check(c.File.Path != "", "remote_storage: file needs file.path (FILE_PATH)"))
	case "custom":
		err = cmp.Or(err, check(c.Custom.CommandTimeout.Value() > 0, "custom.command_timeout must be above 0"))
	}
	return err
}

func (c *Config) validateAPI() error {
	if !c.API.Secure {
		return nil
	}
	_, err := tls.LoadX509KeyPair(c.API.CertificateFile, c.API.PrivateKeyFile)
	return errors.Wrap(err, "api.secure needs api.certificate_file and api.private_key_file")
}

func validPatterns(name string, byPattern map[string]string) error {
	for pattern := range byPattern {
		if _, err := regexp.Compile(pattern); err != nil {
			return errors.Wrap(err, name)
		}
	}
	return nil
}

func oneOf(name, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return errors.Errorf("%s %v", name, mismatch("one of "+strings.Join(allowed, ", "), value))
}

func check(ok bool, otherwise string) error {
	if ok {
		return nil
	}
	return errors.New(otherwise)
}
