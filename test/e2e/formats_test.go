package e2e

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
	"clickhouse-backup/test/s3proxy"
)

func TestEveryFormatRoundTripsWithoutListing(t *testing.T) {
	for format, dataKey := range map[string]string{
		"tar": `_0\.tar$`, "none": `/default/202401_[0-9_]+/daily\.proj/checksums\.txt$`, "by-size": `/default_2\.tar$`,
		"zstd": `\.tar\.zstd$`, "gzip": `\.tar\.gz$`, "bzip2": `\.tar\.bz2$`, "xz": `\.tar\.xz$`, "brotli": `\.tar\.br$`, "sz": `\.tar\.sz$`,
	} {
		t.Run(format, func(t *testing.T) {
			e := harness.New(t)
			want := e.LoadShop(0)
			withFormat(e, format).Must("create_remote", "b1")
			require.Zero(t, e.Listings("b1"), "listings in a fresh upload")
			keysMatching(e, "b1", dataKey)
			e.RequireTruth("b1")

			requireRestores(e, "b1", want) // a reader goes by the backup, not by its own setting
			require.Zero(t, e.Listings("b1"), "listings in a download")
			require.Equal(t, "1", e.SQL("CHECK TABLE shop.orders SETTINGS check_query_single_value_result = 1"))
		})
	}
}

func TestZeroByteFilesAreInTheManifest(t *testing.T) {
	e := withFormat(harness.New(t), "none")
	e.LoadShop(0)
	e.Must("create_remote", "b1")
	require.Contains(t, slices.Collect(maps.Values(e.Remote.Sizes("b1/shadow/"))), int64(0))
	e.RequireTruth("b1")
}

func TestManifestThenMetadataAreWrittenLast(t *testing.T) {
	e := harness.New(t)
	e.LoadShop(0)
	e.Must("create_remote", "b1")
	var keys []string
	for _, request := range e.Proxy.Requests(s3proxy.Write, "") {
		if name := filepath.Base(request.Key); name != ".lock" {
			keys = append(keys, name)
		}
	}
	require.Equal(t, []string{harness.ManifestKey, "metadata.json"}, keys[len(keys)-2:])
}

// inChunks makes a part of LoadBlob(11) a multipart upload.
func inChunks(e *harness.Env) *harness.Env {
	return e.With(fmt.Sprint("BUFFER_BUDGET=", 20<<20), fmt.Sprint("S3_CHUNK_SIZE=", 5<<20))
}

func TestLargePartRoundTripsInChunks(t *testing.T) {
	inFormats(t, []string{"tar", "zstd", "none"}, func(t *testing.T, e *harness.Env) {
		want := e.LoadBlob(11)
		inChunks(e).Must("create_remote", "b1")
		require.Equal(t, 3, e.Proxy.Stats().Ops[s3proxy.MultipartPart])
		e.RequireTruth("b1")
		e.Must("verify", "--level=checksum", "remote", "b1")
		requireRestores(inChunks(e), "b1", want)
	})
}

func TestFileStorageRoundTrips(t *testing.T) {
	for _, format := range tarAndNone {
		t.Run(format, func(t *testing.T) {
			dir := t.TempDir()
			e := harness.New(t).With("REMOTE_STORAGE=file", "FILE_PATH="+dir, "FILE_COMPRESSION_FORMAT="+format)
			want := e.LoadShop(0)
			e.Must("create_remote", "b1")
			require.FileExists(t, filepath.Join(dir, "b1", harness.ManifestKey))
			requireRestores(e, "b1", want)
			require.Zero(t, e.Proxy.Stats().Requests)
		})
	}
}

func TestPartsReturnToTheirDisks(t *testing.T) {
	inFormats(t, []string{"tar", "none", "by-size"}, func(t *testing.T, e *harness.Env) {
		e.SQL("CREATE DATABASE d",
			"CREATE TABLE d.t ENGINE = MergeTree PARTITION BY number % 3 ORDER BY number SETTINGS storage_policy = 'tiered' AS SELECT * FROM numbers(90)",
			"ALTER TABLE d.t MOVE PARTITION 1 TO DISK 'cold'")
		want := e.Snapshot()
		e.Must("create_remote", "b1")
		e.RequireTruth("b1")
		requireRestores(e, "b1", want)
		require.Equal(t, "1", e.SQL("SELECT partition FROM system.parts WHERE database = 'd' AND active AND disk_name = 'cold'"))
	})
}

func TestMacrosInThePathAreExpanded(t *testing.T) {
	e := harness.New(t)
	want := e.LoadShop(0)
	e = e.With("S3_PATH=" + e.Root.Prefix + "shard-{shard}")
	e.Must("create_remote", "b1")
	require.True(t, e.Root.Has("shard-01/b1/metadata.json"))
	requireRestores(e, "b1", want)
}

func TestUploadSelectsTablesSchemaAndProjections(t *testing.T) {
	e := withFormat(harness.New(t), "none")
	want := e.LoadShop(0)
	for name, flag := range map[string]string{"some": "--tables=shop.e*", "schema": "--schema", "lean": "--skip-projections=shop.orders"} {
		e.Must("create", name)
		e.Must("upload", name, flag)
		e.RequireTruth(name)
	}
	require.Empty(t, e.Remote.Keys("schema/shadow/"))
	require.NotContains(t, fmt.Sprint(e.Remote.Keys("lean/")), ".proj/")

	requireRestores(e, "some", harness.Snapshot{"shop.events": want["shop.events"]})
	requireRestores(e, "schema", harness.Snapshot{"shop.events": {}, "shop.orders": {}, "shop.customers": {}})
	requireRestores(e, "lean", want)
}
