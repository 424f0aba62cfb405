package harness

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"clickhouse-backup/test/s3proxy"
)

// restartMark is the file in the server's folder that the configured restart_command makes.
const restartMark = "restart-requested"

// Env is one host as a test sees it: a ClickHouse server, a folder in the bucket, and the binary set up for both.
// With, WithYAML, On, Direct and Peer return changed copies that share the folder in the bucket and the proxy.
type Env struct {
	T      T
	Server *ClickHouse
	S3     *S3
	Proxy  *s3proxy.Proxy // the binary reaches S3 through it
	Root   Bucket         // the test's folder, which holds backup/ and object_disks/
	Remote Bucket         // the folder that s3.path names: keys start with a backup's name

	program   string // empty for the binary under test
	workDir   string // empty for a new folder each time
	variables []string
	overlays  []string
}

var folders atomic.Int64

// New returns an environment on the package's shared ClickHouse, which it empties first.
func New(t T) *Env {
	t.Helper()
	return NewOn(t, shared(t, firstHost.take))
}

// NewOn returns an environment on the given server, as it is, with a new folder in the bucket.
func NewOn(t T, server *ClickHouse) *Env {
	t.Helper()
	store := SharedS3(t)
	proxy, err := s3proxy.Start(store.Endpoint)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return (&Env{T: t, Server: server, S3: store, Proxy: proxy}).InNewFolder()
}

// InNewFolder returns the environment with an empty folder in the bucket.
func (e *Env) InNewFolder() *Env {
	other := *e
	other.Root = e.S3.Bucket(e.T, BackupBucket, fmt.Sprintf("t%d/", folders.Add(1)))
	other.Remote = other.Root.Sub("backup")
	return &other
}

// On returns the environment of another host that uses the same remote storage.
func (e *Env) On(server *ClickHouse) *Env {
	other := *e
	other.Server = server
	return &other
}

// SecondHost is On with the package's second shared ClickHouse, which it empties first.
func (e *Env) SecondHost() *Env {
	e.T.Helper()
	return e.On(shared(e.T, secondHost.take))
}

// For returns the environment with its failures reported to a subtest.
func (e *Env) For(t T) *Env {
	other := *e
	other.T, other.Root.t, other.Remote.t = t, t, t
	return &other
}

// With adds environment variables, each NAME=VALUE, for the binary.
func (e *Env) With(variables ...string) *Env {
	other := *e
	other.variables = slices.Concat(e.variables, variables)
	return &other
}

// WithYAML lays the keys of a configuration over those of the harness, section by section.
func (e *Env) WithYAML(config string) *Env {
	other := *e
	other.overlays = slices.Concat(e.overlays, []string{config})
	return &other
}

// Direct makes the binary bypass the proxy, so that it uses the same endpoint as the server's S3 disk.
func (e *Env) Direct() *Env { return e.With("S3_ENDPOINT=" + e.S3.Endpoint) }

// Peer runs $PEER_BIN, clickhouse-backup 2.8, in place of the binary under test.
// Tests that call it belong behind the build tag "peer".
func (e *Env) Peer() *Env {
	e.T.Helper()
	program := os.Getenv("PEER_BIN")
	require.NotEmpty(e.T, program, "set PEER_BIN to the path of clickhouse-backup 2.8")
	return e.Program(program)
}

// Program runs another executable in place of the binary under test, with the same configuration.
func (e *Env) Program(path string) *Env {
	other := *e
	other.program = path
	return &other
}

// In makes the binary run in a folder.
func (e *Env) In(dir string) *Env {
	other := *e
	other.workDir = dir
	return &other
}

// Local returns a path in the folder of local backups on the disk "default".
func (e *Env) Local(elements ...string) string {
	return filepath.Join(append([]string{e.Server.DataDir, "backup"}, elements...)...)
}

// RestartRequested reports whether restart_command has run. The command only leaves a mark: call Server.Restart.
func (e *Env) RestartRequested() bool {
	_, err := os.Stat(filepath.Join(e.Server.Dir, restartMark))
	return err == nil
}

const baseConfig = `
general:
  remote_storage: s3
  retries_pause: 20ms
  cpu_nice_priority: 0
  io_nice_priority: ""
clickhouse:
  host: %q
  port: %d
  username: %q
  password: %q
  config_dir: %q
  restart_command: %q
s3:
  endpoint: %q
  access_key: %q
  secret_key: %q
  bucket: %q
  path: %q
  object_disk_path: %q
  region: %q
  force_path_style: true
  disable_ssl: true
  acl: ""
api:
  listen: 127.0.0.1:0
`

// Config returns the configuration file that the binary is given.
func (e *Env) Config() []byte {
	e.T.Helper()
	c := e.Server
	base := fmt.Sprintf(baseConfig, c.Host, c.TCPPort, c.User, c.Password, c.ConfigDir,
		"exec:touch "+filepath.Join(cmp.Or(c.Dir, "."), restartMark),
		e.Proxy.URL, e.S3.AccessKey, e.S3.SecretKey, e.Root.Name, e.Root.Prefix+"backup", e.Root.Prefix+"object_disks", Region)
	type section = map[string]yaml.Node
	merged := map[string]section{}
	for _, text := range append([]string{base}, e.overlays...) {
		var sections map[string]section
		require.NoError(e.T, yaml.Unmarshal([]byte(text), &sections))
		for name, keys := range sections {
			if merged[name] == nil {
				merged[name] = section{}
			}
			maps.Copy(merged[name], keys)
		}
	}
	text, err := yaml.Marshal(merged)
	require.NoError(e.T, err)
	return text
}
