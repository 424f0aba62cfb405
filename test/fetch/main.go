// Fetch puts the servers that the tests need into the user's cache.
package main

import (
	"fmt"
	"os"

	"clickhouse-backup/test/harness"
)

func main() {
	fetch := harness.Fetch
	if len(os.Args) > 1 && os.Args[1] == "emulators" {
		fetch = harness.FetchEmulators
	}
	if err := fetch(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
