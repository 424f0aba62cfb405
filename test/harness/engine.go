package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/creack/pty"
	"github.com/ebitengine/purego"
	"github.com/pkg/errors"
	"golang.org/x/sys/unix"
)

// engineVariable holds the path of libchdb in a copy of the test binary that is to be the ClickHouse server.
const engineVariable = "HARNESS_ENGINE"

func init() {
	if library := os.Getenv(engineVariable); library != "" {
		fmt.Fprintln(os.Stderr, runEngine(library, os.Args[1]))
		os.Exit(1)
	}
}

// runEngine runs `clickhouse local` with its listeners on and a query that never ends. It returns only on failure.
func runEngine(library, dir string) error {
	runtime.LockOSThread()
	// Unless it is interactive, the engine aborts when a client is killed in the middle of a query.
	master, terminal, err := pty.Open()
	if err != nil {
		return errors.Wrap(err, "open a terminal")
	}
	defer master.Close()
	defer terminal.Close()
	if err := unix.Dup2(int(terminal.Fd()), 0); err != nil {
		return errors.Wrap(err, "make the terminal standard input")
	}
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return errors.Wrap(err, "load libchdb")
	}
	var run func(argc int32, argv **byte) uintptr
	var resultError func(result uintptr) string
	purego.RegisterLibFunc(&run, handle, "chdb_query_cmdline")
	purego.RegisterLibFunc(&resultError, handle, "chdb_result_error")

	var argv []*byte
	for _, arg := range []string{
		"clickhouse", "--interactive", "--log-level=error",
		"--config-file=" + filepath.Join(dir, "etc", "config.xml"), "--path=" + filepath.Join(dir, dataFolder) + "/",
		"--query=SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP; " +
			"SELECT sleepEachRow(1) FROM system.numbers SETTINGS max_block_size = 1, max_execution_time = 0 FORMAT Null",
	} {
		argv = append(argv, &append([]byte(arg), 0)[0])
	}
	result := run(int32(len(argv)), &argv[0])
	runtime.KeepAlive(argv)
	return errors.New("the engine stopped: " + resultError(result))
}
