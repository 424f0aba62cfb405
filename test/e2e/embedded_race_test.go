package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
)

func TestChangeThatRacesAnEmbeddedBackup(t *testing.T) {
	const altered, torn = "was altered during create", "in the middle of a mutation or an update"
	const insert = "INSERT INTO shop.t VALUES (100, 100)"
	for name, c := range map[string]struct {
		statements []string
		after      bool
		want       string // "" if the backup is good
	}{
		"rename a column":       {statements: []string{"ALTER TABLE shop.plain RENAME COLUMN n TO m"}, want: altered},
		"alter the inner table": {statements: []string{"ALTER TABLE shop.INNER ADD COLUMN extra UInt8"}, want: altered},
		"mutation":              {statements: []string{"ALTER TABLE shop.t DELETE WHERE id = 1 SETTINGS mutations_sync = 0", insert}, want: torn},
		"mutation of the inner": {statements: []string{"ALTER TABLE shop.INNER DELETE WHERE id = 1 SETTINGS mutations_sync = 0", insert}, want: torn},
		"lightweight update":    {statements: []string{"UPDATE shop.t SET n = 0 WHERE id = 1", insert}, want: torn},
		"later mutation":        {statements: []string{"ALTER TABLE shop.t DELETE WHERE id = 1 SETTINGS mutations_sync = 0", insert}, after: true},
	} {
		t.Run(name, func(t *testing.T) {
			e := embedded(harness.New(t), "backups")
			e.SQL("CREATE DATABASE shop", "CREATE TABLE shop.plain (id UInt64, n UInt16) ENGINE = MergeTree ORDER BY id",
				"CREATE TABLE shop.t AS shop.plain ENGINE = MergeTree ORDER BY id SETTINGS enable_block_number_column = 1, enable_block_offset_column = 1",
				"CREATE MATERIALIZED VIEW shop.view ENGINE = MergeTree ORDER BY id AS SELECT * FROM shop.t",
				"INSERT INTO shop.plain VALUES (1, 1)", "INSERT INTO shop.t SELECT number, number FROM numbers(10)")
			inner := "`" + e.SQL("SELECT name FROM system.tables WHERE database = 'shop' AND name LIKE '.inner%'") + "`"
			e.SQL("SYSTEM STOP MERGES shop.t", "SYSTEM STOP MERGES shop."+inner)
			want := e.Snapshot()

			result := e.MeddleAtSQL(harness.Moment{Statement: "BACKUP TABLE", Nth: 1, After: c.after}, func() {
				for _, statement := range c.statements {
					e.SQL(strings.Replace(statement, "INNER", inner, 1))
				}
			}, "create", "b1")
			if c.want != "" {
				require.Equal(t, 1, result.Code, result)
				require.Contains(t, result.Stderr, c.want)
				require.Empty(t, e.Must("list", "local").Stdout)
				return
			}
			require.Zero(t, result.Code, result)
			e.Must("restore", "--rm", "b1")
			e.RequireRows(want)
		})
	}
}
