package s3

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/pkg/config"
	"clickhouse-backup/pkg/storage"
)

// No test server is given 5 GB, so the requests of such a copy are checked against a mock.
func TestLargeObjectIsCopiedInRangesThatCoverIt(t *testing.T) {
	const size = largestCopy + 1
	var covered atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var first, last int64
		_, err := fmt.Sscanf(r.Header.Get("X-Amz-Copy-Source-Range"), "bytes=%d-%d", &first, &last)
		switch {
		case r.Method == http.MethodHead:
			w.Header().Set("Content-Length", fmt.Sprint(covered.Load()))
		case err == nil && r.Header.Get("X-Amz-Copy-Source") == "b/from%2520":
			covered.Add(last - first + 1)
			fmt.Fprint(w, "<CopyPartResult><ETag>e</ETag></CopyPartResult>")
		case r.Method == http.MethodPost:
			fmt.Fprint(w, "<Result><UploadId>1</UploadId></Result>")
		default:
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	cfg := config.Default()
	cfg.S3.Endpoint, cfg.S3.Bucket, cfg.S3.AccessKey, cfg.S3.SecretKey, cfg.S3.ForcePathStyle = server.URL, "b", "id", "secret", true
	store, err := Open(t.Context(), cfg, "")
	require.NoError(t, err)
	copied, err := store.(storage.Copier).Copy(t.Context(), "to", store, "from%20", size)
	require.NoError(t, err)
	require.EqualValues(t, size, copied.Size)
}
