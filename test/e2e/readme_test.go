package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
)

func TestCommandsOfTheReadmeWork(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	script := regexp.MustCompile("(?s)```sh\n(export .*?)```").FindSubmatch(readme)
	require.NotNil(t, script)
	e, bin := harness.New(t), t.TempDir()
	want := e.LoadShop(0)
	require.NoError(t, os.Symlink(harness.Binary(t), filepath.Join(bin, "clickhouse-backup")))

	listing := e.Program("/bin/sh").With("PATH="+bin).Must("-ec", strings.ReplaceAll(string(script[1]), "/mnt/backups", t.TempDir())).Stdout
	require.Contains(t, listing, "+monday")
	require.Equal(t, want["shop.orders"], e.Rows("shop_copy.orders"))
}

func TestLinksOfTheManualLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	link := regexp.MustCompile(`\]\(([\w./-]+)[#)]`)
	for _, page := range append(pages, "../../README.md", "../../ChangeLog.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, match := range link.FindAllSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), string(match[1])))
			require.NoError(t, err, page)
		}
	}
}
