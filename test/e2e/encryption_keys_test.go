package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
)

func TestIncrementOnABaseWithOtherKeysIsAFullBackup(t *testing.T) {
	e := harness.New(t)
	want := e.LoadShop(0)
	newAgeKey(t, e).writer.Must("create_remote", "base")
	key := newAgeKey(t, e)
	require.Contains(t, key.writer.Must("create_remote", "--diff-from-remote=base", "b1").Stderr, "is a full one")
	e.Must("delete", "remote", "base")
	requireRestores(key.reader, "b1", want)
}
