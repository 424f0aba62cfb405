//go:build services && peer

package services

import (
	"testing"

	"clickhouse-backup/test/harness"
)

// The peer's COS client speaks Tencent's own dialect, which no server here does.
func TestEachToolRestoresTheOthersBackupOnEveryStore(t *testing.T) {
	eachStore(t, func(_ *testing.T, e *harness.Env, _ store, forPeer []string) {
		want, peer := e.LoadShop(0), e.Peer().With(forPeer...)
		e.Must("create_remote", "ours")
		peer.Must("create_remote", "theirs")
		requireRestores(e, "theirs", want)
		requireRestores(peer, "ours", want)
	}, "cos")
}
