//go:build services

// Package services tests the built binary against servers that come from system packages.
package services

import (
	"testing"

	"clickhouse-backup/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
