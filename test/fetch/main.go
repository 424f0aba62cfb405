// Fetch puts the servers that the tests need into the user's cache.
package main

import (
	"fmt"
	"os"

	"clickhouse-backup/test/harness"
)

func main() {
	if err := harness.Fetch(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
