//go:build peer

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
)

func TestEachToolRestoresTheOthersExtras(t *testing.T) {
	inFormats(t, tarAndNone, func(t *testing.T, e *harness.Env) {
		loadExtras(e)
		e.Must(withExtras("create_remote", "ours")...)
		e.Peer().Must(withExtras("create_remote", "theirs")...)
		for name, reader := range map[string]*harness.Env{"theirs": e, "ours": e.Peer()} {
			e.Wipe()
			reader.Must(withExtras("restore_remote", name)...)
			require.Equal(t, allExtras, extrasOn(e), name)
		}
	})
}
