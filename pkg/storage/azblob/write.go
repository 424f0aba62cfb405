package azblob

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/objectstore"
	"clickhouse-backup/pkg/internal/transfer"
	"clickhouse-backup/pkg/storage"
)

func conditions(t objectstore.Target) *blob.AccessConditions {
	if !t.IfAbsent {
		return nil
	}
	return &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}}
}

// inContainer makes a request, and again after creating the container if that is what it lacks.
func (s *service) inContainer(ctx context.Context, request func() error) error {
	err := request()
	if s.absent(err) {
		if _, err = s.client.Create(ctx, nil); err == nil || bloberror.HasCode(err, bloberror.ContainerAlreadyExists) {
			err = request()
		}
	}
	return s.translate(err)
}

func (s *service) Write(ctx context.Context, t objectstore.Target, c objectstore.Chunk) error {
	sum, err := c.MD5()
	if err != nil {
		return err
	}
	return s.inContainer(ctx, func() error {
		_, err := s.client.NewBlockBlobClient(t.Key).Upload(ctx, streaming.NopCloser(c.Body(ctx)), &blockblob.UploadOptions{
			TransactionalValidation: blob.TransferValidationTypeMD5(sum), CPKInfo: s.key, AccessConditions: conditions(t),
		})
		return err
	})
}

// blocks is a blob of several blocks. Those that are never committed expire in a week.
type blocks struct {
	*service
	target objectstore.Target
	blob   *blockblob.Client
	// token keeps the blocks of two writers apart.
	token string
	count atomic.Int64
}

func (s *service) Begin(_ context.Context, t objectstore.Target) (objectstore.Upload, error) {
	return &blocks{service: s, target: t, blob: s.client.NewBlockBlobClient(t.Key), token: rand.Text()}, nil
}

func (b *blocks) ID() string { return "" }

// id has the length that the SDK's own uploads use, as all blocks of a blob must agree in it.
func (b *blocks) id(number int) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%-56s%08d", b.token, number))
}

func (b *blocks) Write(ctx context.Context, c objectstore.Chunk) error {
	sum, err := c.MD5()
	if err != nil {
		return err
	}
	if c.Whole != nil {
		b.count.Store(int64(c.Number))
	}
	return b.inContainer(ctx, func() error {
		_, err := b.blob.StageBlock(ctx, b.id(c.Number), streaming.NopCloser(c.Body(ctx)), &blockblob.StageBlockOptions{
			TransactionalValidation: blob.TransferValidationTypeMD5(sum), CPKInfo: b.key,
		})
		return err
	})
}

func (b *blocks) Commit(ctx context.Context, _ transfer.Checksum) error {
	ids := make([]string, b.count.Load())
	for i := range ids {
		ids[i] = b.id(i + 1)
	}
	_, err := b.blob.CommitBlockList(ctx, ids, &blockblob.CommitBlockListOptions{CPKInfo: b.key, AccessConditions: conditions(b.target)})
	return b.translate(err)
}

func (s *service) Abort(context.Context, string, string) error { return nil }

// Copy works inside one account, where the request's own credentials cover the source.
func (s *service) Copy(ctx context.Context, t objectstore.Target, from objectstore.Service, fromKey string, _ int64) error {
	source, ok := from.(*service)
	if !ok || source.cfg.ServiceURL() != s.cfg.ServiceURL() || s.key != nil || source.key != nil {
		return storage.ErrUnsupported
	}
	target := s.client.NewBlobClient(t.Key)
	return s.policy.Do(ctx, "copy "+fromKey, func(ctx context.Context) error {
		var status blob.CopyStatusType
		err := s.inContainer(ctx, func() error {
			started, err := target.StartCopyFromURL(ctx, source.client.NewBlobClient(fromKey).URL(), nil)
			status = value(started.CopyStatus)
			return err
		})
		for progress := ""; err == nil && status == blob.CopyStatusTypePending; {
			select {
			case <-time.After(time.Second / 2):
			case <-ctx.Done():
			}
			var now blob.GetPropertiesResponse
			now, err = target.GetProperties(ctx, nil)
			if status, err = value(now.CopyStatus), s.translate(err); value(now.CopyProgress) != progress {
				progress = value(now.CopyProgress)
				transfer.WatchOf(ctx).Moved()
			}
		}
		if err == nil && status != blob.CopyStatusTypeSuccess {
			return errors.Errorf("the copy ended as %q", status)
		}
		return err
	})
}
