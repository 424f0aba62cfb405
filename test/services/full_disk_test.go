//go:build services

package services

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
	"clickhouse-backup/test/s3proxy"
)

// onSmallDisk runs a shell script in a private mount namespace, where the folder of local backups, $DISK, is a file
// system of the given size and $BIN is the binary.
func onSmallDisk(t *testing.T, e *harness.Env, size, script string) *harness.Process {
	require.NoError(t, os.MkdirAll(e.Local(), 0o750))
	cmd := e.With("DISK="+e.Local(), "BIN="+harness.Binary(t)).Command()
	unshare := []string{"unshare", "--mount"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	cmd.Args = slices.Concat(unshare, []string{"sh", "-ec", `mount -t tmpfs -o size=` + size + ` tmpfs "$DISK"; ` + script})
	var err error
	cmd.Path, err = exec.LookPath("unshare")
	require.NoError(t, err)
	return e.StartCommand(cmd)
}

func TestDownloadChecksFreeSpaceFirst(t *testing.T) {
	e := harness.New(t)
	e.LoadBlob(8)
	e.Must("create_remote", "--delete-source", "b1")
	result := onSmallDisk(t, e, "4m", `"$BIN" download b1`).Wait()
	require.Equal(t, 1, result.Code, "%s", result)
	require.Regexp(t, "space|free", result.Stderr)
	require.Empty(t, e.Proxy.Requests(s3proxy.Get, "/shadow/"))
}

func TestDownloadResumesAfterTheDiskFilled(t *testing.T) {
	e := harness.New(t)
	want := e.LoadBlob(8)
	e.Must("create_remote", "b1")
	e.Wipe()
	// The disk fills after the check of free space, while the part's download is held.
	held := e.Proxy.Add(s3proxy.Rule{Op: s3proxy.Get, Key: "/shadow/", Do: s3proxy.Hang})
	script := onSmallDisk(t, e, "16m", `if "$BIN" download b1; then exit 9; fi; rm "$DISK/filler"; "$BIN" download --resume b1; "$BIN" restore b1`)
	select {
	case <-held.First():
	case <-script.Done():
		require.FailNow(t, "the download never began", "%s", script.Wait())
	}
	filler := fmt.Sprintf("/proc/%d/root%s", script.PID(), e.Local("filler"))
	require.NoError(t, os.WriteFile(filler, make([]byte, 12<<20), 0o600))
	held.Release()

	result := script.Wait()
	require.Zero(t, result.Code, "%s", result)
	require.Contains(t, result.Stderr, "no space left")
	e.RequireRows(want)
}
