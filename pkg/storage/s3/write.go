package s3

import (
	"context"
	"crypto/md5" //nolint:gosec // SSE-C names its key by this digest
	"encoding/base64"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/pkg/errors"

	"clickhouse-backup/pkg/config"
	"clickhouse-backup/pkg/internal/objectstore"
	"clickhouse-backup/pkg/internal/transfer"
	"clickhouse-backup/pkg/storage"
)

func newCustomerKey(cfg config.S3) (customerKey, error) {
	if cfg.SSECustomerKey == "" {
		return customerKey{}, nil
	}
	raw, err := base64.StdEncoding.DecodeString(cfg.SSECustomerKey)
	if err != nil || len(raw) != 32 {
		return customerKey{}, errors.New("s3.sse_customer_key must be 32 bytes in base64")
	}
	sum := md5.Sum(raw) //nolint:gosec // see the import
	digest := base64.StdEncoding.EncodeToString(sum[:])
	if cfg.SSECustomerKeyMD5 != "" && cfg.SSECustomerKeyMD5 != digest {
		return customerKey{}, errors.New("s3.sse_customer_key_md5 is not the digest of s3.sse_customer_key: leave it empty")
	}
	key := customerKey{text(cfg.SSECustomerAlgorithm), &cfg.SSECustomerKey, &digest}
	if key.algorithm == nil {
		key.algorithm = new("AES256")
	}
	return key, nil
}

// newObject holds the settings that every new object gets, in the request that has a field for each.
func (s *service) newObject(t objectstore.Target) *s3.PutObjectInput {
	cfg := s.cfg
	in := &s3.PutObjectInput{
		Bucket: s.bucket, Key: &t.Key, RequestPayer: s.payer,
		ServerSideEncryption: types.ServerSideEncryption(cfg.SSE), SSEKMSKeyId: text(cfg.SSEKMSKeyID), SSEKMSEncryptionContext: text(cfg.SSEKMSEncryptionContext),
		SSECustomerAlgorithm: s.key.algorithm, SSECustomerKey: s.key.key, SSECustomerKeyMD5: s.key.md5,
	}
	// The defaults go unsaid, since some buckets refuse any ACL and some services any class.
	if cfg.ACL != "private" {
		in.ACL = types.ObjectCannedACL(cfg.ACL)
	}
	if class := s.classes.Of(t); class != "STANDARD" && (!t.Hot || !slices.Contains([]string{"GLACIER", "DEEP_ARCHIVE", "ARCHIVE"}, class)) {
		in.StorageClass = types.StorageClass(class)
	}
	tags := url.Values{}
	for name, value := range objectstore.Labels(cfg.ObjectLabels, t) {
		tags.Set(name, value)
	}
	in.Tagging = text(tags.Encode())
	if cfg.ObjectLockMode != "" && !t.Transient {
		in.ObjectLockMode = types.ObjectLockMode(strings.ToUpper(cfg.ObjectLockMode))
		in.ObjectLockRetainUntilDate = new(time.Now().Add(cfg.ObjectLockRetention.Value()))
	}
	return in
}

// algorithm is the checksum that uploads carry now, or "" for Content-MD5.
func (s *service) algorithm() types.ChecksumAlgorithm {
	switch {
	case s.cfg.CheckSumAlgorithm != "":
		return types.ChecksumAlgorithm(strings.ToUpper(s.cfg.CheckSumAlgorithm))
	case s.noCRC.Load():
		return ""
	}
	return types.ChecksumAlgorithmCrc32c
}

// digests returns a chunk's checksum headers. For an algorithm that has neither, the SDK computes one.
func digests(algorithm types.ChecksumAlgorithm, c objectstore.Chunk) (crc, md5 *string, err error) {
	switch algorithm {
	case types.ChecksumAlgorithmCrc32c:
		return new(objectstore.EncodeCRC(c.CRC32C)), nil, nil
	case "":
		sum, err := c.MD5()
		return nil, new(base64.StdEncoding.EncodeToString(sum)), err
	}
	return nil, nil, nil
}

// Write falls back to plainer requests, and remembers a refusal only once the plainer request has worked.
func (s *service) Write(ctx context.Context, t objectstore.Target, c objectstore.Chunk) error {
	type form struct {
		algorithm   types.ChecksumAlgorithm
		conditional bool
	}
	first := form{s.algorithm(), t.IfAbsent && !s.noConditions.Load()}
	forms := []form{first}
	if s.cfg.Endpoint != "" && s.cfg.CheckSumAlgorithm == "" && first.algorithm != "" {
		forms = append(forms, form{"", first.conditional})
	}
	if s.cfg.Endpoint != "" && first.conditional {
		for _, f := range forms {
			forms = append(forms, form{f.algorithm, false})
		}
	}
	var firstErr error
	for _, f := range forms {
		if t.IfAbsent && !f.conditional {
			if err := s.requireAbsent(ctx, t.Key); err != nil {
				return err
			}
		}
		echoed, err := s.put(ctx, t, c, f.algorithm, f.conditional)
		if err == nil {
			if !echoed && s.cfg.Endpoint != "" {
				s.noCRC.Store(true)
			}
			if f.conditional != first.conditional {
				s.noConditions.Store(true)
			}
			return nil
		}
		if !answerOf(err).lacksFeature() {
			return s.translate(err)
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return s.translate(firstErr)
}

// put reports whether the service showed that it has checked a CRC32C.
func (s *service) put(ctx context.Context, t objectstore.Target, c objectstore.Chunk, algorithm types.ChecksumAlgorithm, conditional bool) (_ bool, err error) {
	in := s.newObject(t)
	in.Body, in.ContentLength = c.Body(ctx), &c.Size
	if in.ChecksumCRC32C, in.ContentMD5, err = digests(algorithm, c); err != nil {
		return false, err
	} else if in.ChecksumCRC32C == nil {
		in.ChecksumAlgorithm = algorithm
	}
	if conditional {
		in.IfNoneMatch = new("*")
	}
	out, err := s.client.PutObject(ctx, in, unsigned)
	return err == nil && out.ChecksumCRC32C != nil, err
}

func (s *service) requireAbsent(ctx context.Context, key string) error {
	_, err := s.Stat(ctx, key)
	if err == nil {
		return storage.ErrExists
	} else if errors.Is(err, storage.ErrNotFound) {
		return nil
	}
	return err
}

// upload is a multipart upload.
type upload struct {
	*service
	target    objectstore.Target
	id        *string
	algorithm types.ChecksumAlgorithm

	mu    sync.Mutex
	parts []types.CompletedPart
}

func (s *service) Begin(ctx context.Context, t objectstore.Target) (objectstore.Upload, error) {
	u, err := s.begin(ctx, t, s.algorithm())
	// Some services check a CRC32C on single objects only.
	if s.cfg.Endpoint != "" && s.cfg.CheckSumAlgorithm == "" && answerOf(err).lacksFeature() {
		u, err = s.begin(ctx, t, "")
	}
	return u, s.translate(err)
}

func (s *service) begin(ctx context.Context, t objectstore.Target, algorithm types.ChecksumAlgorithm) (*upload, error) {
	o := s.newObject(t)
	in := &s3.CreateMultipartUploadInput{
		Bucket: o.Bucket, Key: o.Key, RequestPayer: o.RequestPayer, ACL: o.ACL, StorageClass: o.StorageClass, Tagging: o.Tagging,
		ServerSideEncryption: o.ServerSideEncryption, SSEKMSKeyId: o.SSEKMSKeyId, SSEKMSEncryptionContext: o.SSEKMSEncryptionContext,
		SSECustomerAlgorithm: o.SSECustomerAlgorithm, SSECustomerKey: o.SSECustomerKey, SSECustomerKeyMD5: o.SSECustomerKeyMD5,
		ObjectLockMode: o.ObjectLockMode, ObjectLockRetainUntilDate: o.ObjectLockRetainUntilDate, ChecksumAlgorithm: algorithm,
	}
	if algorithm == types.ChecksumAlgorithmCrc32c {
		in.ChecksumType = types.ChecksumTypeFullObject
	}
	out, err := s.client.CreateMultipartUpload(ctx, in)
	if err != nil {
		return nil, err
	}
	return &upload{service: s, target: t, id: out.UploadId, algorithm: algorithm}, nil
}

func (u *upload) ID() string { return aws.ToString(u.id) }

func (u *upload) Write(ctx context.Context, c objectstore.Chunk) (err error) {
	in := &s3.UploadPartInput{
		Bucket: u.bucket, Key: &u.target.Key, UploadId: u.id, PartNumber: new(int32(c.Number)), Body: c.Body(ctx), ContentLength: &c.Size,
		RequestPayer: u.payer, SSECustomerAlgorithm: u.key.algorithm, SSECustomerKey: u.key.key, SSECustomerKeyMD5: u.key.md5,
	}
	if in.ChecksumCRC32C, in.ContentMD5, err = digests(u.algorithm, c); err != nil {
		return err
	} else if in.ChecksumCRC32C == nil {
		in.ChecksumAlgorithm = u.algorithm
	}
	out, err := u.client.UploadPart(ctx, in, unsigned)
	if err != nil {
		return u.translate(err)
	}
	part := types.CompletedPart{PartNumber: in.PartNumber, ETag: out.ETag, ChecksumCRC32C: in.ChecksumCRC32C}
	if in.ChecksumAlgorithm != "" {
		part.ChecksumCRC32, part.ChecksumCRC64NVME, part.ChecksumSHA1, part.ChecksumSHA256 = out.ChecksumCRC32, out.ChecksumCRC64NVME, out.ChecksumSHA1, out.ChecksumSHA256
	}
	u.add(part)
	return nil
}

func (u *upload) add(part types.CompletedPart) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.parts = append(u.parts, part)
}

func (u *upload) Commit(ctx context.Context, whole transfer.Checksum) error {
	slices.SortFunc(u.parts, func(a, b types.CompletedPart) int { return int(*a.PartNumber - *b.PartNumber) })
	in := &s3.CompleteMultipartUploadInput{
		Bucket: u.bucket, Key: &u.target.Key, UploadId: u.id, MultipartUpload: &types.CompletedMultipartUpload{Parts: u.parts},
		RequestPayer: u.payer, SSECustomerAlgorithm: u.key.algorithm, SSECustomerKey: u.key.key, SSECustomerKeyMD5: u.key.md5,
	}
	if u.algorithm == types.ChecksumAlgorithmCrc32c {
		in.ChecksumType, in.ChecksumCRC32C = types.ChecksumTypeFullObject, new(objectstore.EncodeCRC(whole.CRC32C))
	}
	if u.target.IfAbsent {
		if err := u.requireAbsent(ctx, u.target.Key); err != nil {
			return err
		}
	}
	_, err := u.client.CompleteMultipartUpload(ctx, in)
	return u.translate(err)
}

func (s *service) Abort(ctx context.Context, key, uploadID string) error {
	_, err := s.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: s.bucket, Key: &key, UploadId: &uploadID, RequestPayer: s.payer})
	if err = s.translate(err); errors.Is(err, objectstore.ErrNoUpload) || errors.Is(err, storage.ErrNotFound) {
		return nil
	}
	return err
}
