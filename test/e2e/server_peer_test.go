//go:build peer

package e2e

import (
	"testing"

	"clickhouse-backup/test/harness"
)

// 2.8 cannot list the live tables of the harness's ClickHouse, whose system database is in memory.
func TestServerShapesAreThoseOfThePeer(t *testing.T) {
	requireRecordedShapes(t, harness.New(t).Peer(), "/backup/tables?table=", "/backup/tables/all")
}
