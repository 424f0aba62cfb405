package objectdisk

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/pkg/config"
)

func TestPointersOfEachVersion(t *testing.T) {
	for text, key := range map[string]string{
		"5\n1\t2690\n2690\troot/naa/jmst\n1\n1\n\n": "naa/jmst", "3\n1\t2690\n2690\ta/b/c\n0\n0\n": "a/b/c", "2\n1\t2690\n2690\tflat\n3\n": "flat",
	} {
		p, err := parsePointer([]byte(text))
		require.NoError(t, err)
		require.Equal(t, []blob{{key, 2690}}, p.blobs())
	}
	p, err := parsePointer([]byte("5\n1\t1\n1\ta/b\n7\n1\n\n"))
	require.NoError(t, err)
	require.Equal(t, "5\n1\t1\n1\ta/b\n0\n0\n\n", string(p.encode()), "a copy has no other link, and is writable")
}

func FuzzPointer(f *testing.F) {
	for _, text := range []string{"5\n1\t1\n1\ta/b\n0\n0\n\n", "4\n0\t0\n0\n0\ninline\n", "3\n1\t1\n1\t../../x\n0\n0\n", "5\n9\t1\n"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := parsePointer(data)
		if err != nil {
			return
		}
		again, err := parsePointer(p.encode())
		require.NoError(t, err)
		require.Equal(t, p, again)
	})
}

func TestEndpointsOfS3Disks(t *testing.T) {
	for endpoint, want := range map[string][4]string{
		"https://my.bucket.s3.eu-west-1.amazonaws.com/data/": {"https://s3.eu-west-1.amazonaws.com", "my.bucket", "/data/", "eu-west-1"},
		"https://s3.amazonaws.com/bucket/a/b/":               {"https://s3.amazonaws.com", "bucket", "a/b/", "own"},
		"http://127.0.0.1:9000/bucket/":                      {"http://127.0.0.1:9000", "bucket", "", "own"},

		"https://bucket.vpce-0a-b.s3.us-east-2.vpce.amazonaws.com/mine/a/": {"https://bucket.vpce-0a-b.s3.us-east-2.vpce.amazonaws.com", "mine", "a/", "us-east-2"},
	} {
		s, prefix, err := s3Settings(config.S3{Region: "own"}, diskConfig{endpoint: endpoint})
		require.NoError(t, err)
		require.Equal(t, want, [4]string{s.Endpoint, s.Bucket, prefix, s.Region})
	}
}

func TestDiskIsMergedFromTheConfigFilesAndFoundBelowItsWrappers(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "config.d"), 0o700))
	for name, disks := range map[string]string{
		"config.xml": `<far><type>S3</type><endpoint>http://old/b/</endpoint><region> r </region></far>
			<cached><type>cache</type><disk>far</disk></cached><loop><type>cache</type><disk>loop</disk></loop>`,
		"config.d/a.xml": `<far><endpoint>http://new/b/</endpoint></far><secret><type>encrypted</type><disk>cached</disk></secret>`,
	} {
		text := "<clickhouse><storage_configuration><disks>" + disks + "</disks></storage_configuration></clickhouse>"
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	disks, err := readDisks(dir, dir)
	require.NoError(t, err)
	require.Equal(t, diskConfig{kind: "s3", endpoint: "http://new/b/", region: "r"}, disks.innermost("secret"))
	require.Equal(t, diskConfig{kind: "cache"}, disks.innermost("loop"))
	require.Zero(t, disks.innermost("unknown"))
}
