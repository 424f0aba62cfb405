package harness

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
)

// Bucket reads and changes the objects under one prefix. It bypasses the proxy, so nothing here is counted.
type Bucket struct {
	Name   string
	Prefix string // empty, or ends in a slash; the keys of all methods are relative to it

	t      T
	client *s3.Client
}

// Bucket returns a view of the keys under prefix.
func (s *S3) Bucket(t T, name, prefix string) Bucket {
	return Bucket{Name: name, Prefix: prefix, t: t, client: s.Client}
}

// Sub returns a view of a folder.
func (b Bucket) Sub(folder string) Bucket {
	b.Prefix += folder + "/"
	return b
}

// Get returns an object, which must exist.
func (b Bucket) Get(key string) []byte {
	b.t.Helper()
	object, err := b.client.GetObject(context.Background(), &s3.GetObjectInput{Bucket: &b.Name, Key: aws.String(b.Prefix + key)})
	require.NoError(b.t, err, key)
	defer object.Body.Close()
	body, err := io.ReadAll(object.Body)
	require.NoError(b.t, err, key)
	return body
}

// Put stores an object with no checksum.
func (b Bucket) Put(key string, body []byte) {
	b.t.Helper()
	_, err := b.client.PutObject(context.Background(),
		&s3.PutObjectInput{Bucket: &b.Name, Key: aws.String(b.Prefix + key), Body: bytes.NewReader(body)})
	require.NoError(b.t, err, key)
}

// Delete removes objects.
func (b Bucket) Delete(keys ...string) {
	b.t.Helper()
	for _, key := range keys {
		_, err := b.client.DeleteObject(context.Background(), &s3.DeleteObjectInput{Bucket: &b.Name, Key: aws.String(b.Prefix + key)})
		require.NoError(b.t, err, key)
	}
}

// Sizes maps each key that starts with prefix to its object's size.
func (b Bucket) Sizes(prefix string) map[string]int64 {
	b.t.Helper()
	sizes := map[string]int64{}
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.Name, Prefix: aws.String(b.Prefix + prefix)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(context.Background())
		require.NoError(b.t, err, prefix)
		for _, object := range page.Contents {
			sizes[strings.TrimPrefix(*object.Key, b.Prefix)] = *object.Size
		}
	}
	return sizes
}

// Keys returns the keys that start with prefix, sorted.
func (b Bucket) Keys(prefix string) []string {
	b.t.Helper()
	return slices.Sorted(maps.Keys(b.Sizes(prefix)))
}

// Has reports whether an object exists.
func (b Bucket) Has(key string) bool {
	b.t.Helper()
	_, found := b.Sizes(key)[key]
	return found
}

// OpenUploads returns the keys of the multipart uploads that are neither complete nor aborted.
func (b Bucket) OpenUploads() []string {
	b.t.Helper()
	// MinIO finds nothing by a prefix that is not a whole key.
	list, err := b.client.ListMultipartUploads(context.Background(), &s3.ListMultipartUploadsInput{Bucket: &b.Name})
	require.NoError(b.t, err)
	var keys []string
	for _, upload := range list.Uploads {
		if key, ours := strings.CutPrefix(*upload.Key, b.Prefix); ours {
			keys = append(keys, key)
		}
	}
	return keys
}
