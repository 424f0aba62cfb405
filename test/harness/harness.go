// Package harness runs the built binary against real servers on loopback.
//
// A test package calls Main from TestMain, and each test calls New. The tests of a package share one ClickHouse and
// one S3 server, so they run one at a time: New empties ClickHouse and gives the test a bucket prefix of its own.
// A server that cannot start fails the test. On Linux, every process started here dies with the test binary.
//
// docs/testing.md lists the environment variables that choose the servers and the binary.
package harness

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// T is the part of testing.TB that the harness uses. Script provides one to programs.
type T interface {
	require.TestingT
	Helper()
	Cleanup(func())
	Logf(format string, args ...any)
}

// lifetime collects what must be undone when the process ends.
var lifetime struct {
	sync.Mutex
	undo []func()
}

func atExit(undo func()) {
	lifetime.Lock()
	defer lifetime.Unlock()
	lifetime.undo = append(lifetime.undo, undo)
}

func exit(code int) {
	lifetime.Lock() // for good: nothing may start after this
	for _, undo := range slices.Backward(lifetime.undo) {
		undo()
	}
	os.Exit(code)
}

func exitOnSignal() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		exit(1)
	}()
}

// Main runs a package's tests, stops the shared servers and exits.
func Main(m *testing.M) {
	exitOnSignal()
	exit(m.Run())
}

// Script runs a program that uses the harness as a test would, and exits with 1 if an assertion failed.
func Script(run func(T)) {
	exitOnSignal()
	s := &script{}
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(s)
	}()
	<-done
	exit(s.code)
}

type script struct{ code int }

func (s *script) Errorf(format string, args ...any) { s.code = 1; s.Logf(format, args...) }
func (*script) FailNow()                            { runtime.Goexit() }
func (*script) Helper()                             {}
func (*script) Cleanup(undo func())                 { atExit(undo) }
func (*script) Logf(format string, args ...any)     { fmt.Fprintf(os.Stderr, format+"\n", args...) }

var scratchRoot = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "chb-test-")
	if err != nil {
		return "", err
	}
	atExit(func() { _ = os.RemoveAll(dir) })
	if err := os.Chmod(dir, 0o755); err != nil { // some tests run the binary as another user
		return "", err
	}
	return filepath.EvalSymlinks(dir)
})

// scratch makes a folder that lasts until the process ends.
func scratch(name string) (string, error) {
	root, err := scratchRoot()
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(root, name+"-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// TempDir makes a folder that lasts until the test ends.
func TempDir(t T) string {
	t.Helper()
	dir, err := scratch("tmp")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// shared returns the result of a set-up that runs once a process, and fails every test that needs it if it failed.
func shared[V any](t T, get func() (V, error)) V {
	t.Helper()
	value, err := get()
	require.NoError(t, err)
	return value
}
