package objectstore

import (
	"context"
	"crypto/md5" //nolint:gosec // the services ask for it, as a check against damage on the way
	"io"
	"sync"
	"time"

	"github.com/pkg/errors"
	"github.com/rs/zerolog/log"

	"clickhouse-backup/pkg/internal/buffers"
	"clickhouse-backup/pkg/internal/fsutil"
	"clickhouse-backup/pkg/internal/transfer"
	"clickhouse-backup/pkg/storage"
)

const mebibyte = 1 << 20

// Chunk is a piece of an object, in memory.
type Chunk struct {
	// Number counts from 1.
	Number int
	Offset int64
	transfer.Checksum
	// Whole is set on the last chunk, and covers the whole object.
	Whole *transfer.Checksum

	buffer *buffers.Buffer
	policy *transfer.Policy
}

// Body returns the content for the request that ctx belongs to.
func (c Chunk) Body(ctx context.Context) io.ReadSeeker { return c.policy.Body(ctx, c.buffer.Reader()) }

// MD5 serves the services that check no CRC32C.
func (c Chunk) MD5() ([]byte, error) {
	sum := md5.New() //nolint:gosec // see the import
	_, err := io.Copy(sum, c.buffer.Reader())
	return sum.Sum(nil), errors.WithStack(err)
}

// Put implements storage.Store. The source is written once: a retry sends one chunk again from memory.
func (s *Store) Put(ctx context.Context, key string, src storage.Source) (storage.Object, error) {
	if err := transfer.CheckKey(key); err != nil {
		return storage.Object{}, err
	}
	p := &put{store: s, key: key, src: src, target: s.target(key), writers: transfer.NewSlots(s.limits.Writers)}
	p.target.IfAbsent, p.target.Hot, p.target.Transient = src.IfAbsent, src.Hot, src.Transient
	p.chunkSize = s.limits.chunkSize(src.SizeHint, s.policy.Budget.Size())
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	defer p.cancel(nil)
	p.chunk = p.newChunk(1)

	err := src.Write(p)
	if err == nil {
		err = p.finish()
	}
	if err != nil {
		p.cancel(err)
		p.sending.Wait()
		p.abort(ctx)
		err = fsutil.First(ctx.Err(), context.Cause(p.ctx))
	}
	p.chunk.buffer.Release()
	return p.whole.Object(key, time.Now()), err
}

// chunkSize picks the size of an object's chunks before its first byte, as some services want them equal.
func (l Limits) chunkSize(hint, budget int64) int64 {
	if hint <= budget/4 { // one request, in place of three or more
		return max(l.ChunkSize, (hint+mebibyte-1)/mebibyte*mebibyte)
	}
	size := max(l.ChunkSize, min(hint/int64(max(l.WantedChunks, 1))+1, budget/4), hint/int64(l.steadyChunks())+1)
	if size == l.ChunkSize {
		return size
	}
	return (size + mebibyte - 1) / mebibyte * mebibyte
}

// steadyChunks leaves a fifth of the service's limit to content that outruns its hint.
func (l Limits) steadyChunks() int { return l.MaxChunks / 5 * 4 }

// sizeOf doubles the size ten times over that last fifth.
func (l Limits) sizeOf(number int, first int64) int64 {
	const largest = 4000 * mebibyte
	if extra := number - l.steadyChunks(); extra > 0 {
		return min(first<<min(1+(extra-1)/max(l.MaxChunks/50, 1), 10), max(first, largest))
	}
	return first
}

// put is the io.Writer that one source fills.
type put struct {
	store  *Store
	key    string
	src    storage.Source
	target Target
	ctx    context.Context
	cancel context.CancelCauseFunc

	chunkSize int64
	chunk     Chunk
	whole     transfer.Checksum
	upload    Upload
	writers   transfer.Slots
	sending   sync.WaitGroup
}

func (p *put) newChunk(number int) Chunk {
	c := Chunk{Number: number, Offset: p.whole.Size, policy: p.store.policy, buffer: p.store.policy.Budget.NewBuffer()}
	if p.src.Transient { // a lock must be renewed on time
		c.buffer = buffers.Unbudgeted()
	}
	return c
}

// Room implements buffers.Roomy.
func (p *put) Room() []byte {
	room := p.chunk.buffer.Room()
	return room[:min(int64(len(room)), p.chunkLimit()-p.chunk.buffer.Len())]
}

func (p *put) chunkLimit() int64 { return p.store.limits.sizeOf(p.chunk.Number, p.chunkSize) }

func (p *put) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		if p.ctx.Err() != nil {
			return 0, context.Cause(p.ctx)
		}
		limit, buffer := p.chunkLimit(), p.chunk.buffer
		if buffer.Len() == limit {
			if err := p.send(); err != nil {
				return 0, err
			}
			continue
		}
		if buffer.Len() == buffer.Cap() {
			expected := max(p.src.SizeHint-p.chunk.Offset, 2*buffer.Len(), buffer.Len()+int64(len(rest)))
			if p.chunk.Number > 1 && p.src.SizeHint < p.chunk.Offset {
				expected = limit
			}
			if err := buffer.Grow(p.ctx, min(expected, limit)); err != nil {
				return 0, err
			}
		}
		n := buffer.Append(rest[:min(int64(len(rest)), limit-buffer.Len())])
		p.chunk.Add(rest[:n])
		rest = rest[n:]
	}
	return len(data), nil
}

// send starts the current chunk on its way, and makes an empty one current.
func (p *put) send() error {
	if p.chunk.Number > p.store.limits.MaxChunks {
		return errors.Errorf("write %s: it is larger than the store allows", p.key)
	}
	if p.upload == nil {
		err := p.do(func(ctx context.Context) error {
			upload, err := p.store.service.Begin(ctx, p.target)
			if err == nil {
				p.upload = upload
			}
			return err
		})
		if err != nil {
			return err
		}
		if p.src.Started != nil && p.upload.ID() != "" {
			p.src.Started(p.upload.ID())
		}
	}
	if err := p.writers.Take(p.ctx); err != nil {
		return context.Cause(p.ctx)
	}
	full := p.chunk
	p.whole.Join(full.Checksum)
	p.chunk = p.newChunk(full.Number + 1)
	p.sending.Go(func() {
		defer p.writers.Give()
		defer full.buffer.Release()
		if err := p.do(func(ctx context.Context) error { return p.upload.Write(ctx, full) }); err != nil {
			p.cancel(err)
		}
	})
	return nil
}

func (p *put) finish() error {
	p.chunk.buffer.Trim()
	whole := p.whole
	whole.Join(p.chunk.Checksum)
	p.chunk.Whole = &whole
	if p.upload == nil {
		p.whole = whole
		return p.settle(func(ctx context.Context) error { return p.store.service.Write(ctx, p.target, p.chunk) })
	}
	if err := p.send(); err != nil {
		return err
	}
	if p.sending.Wait(); p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	return p.settle(func(ctx context.Context) error {
		transfer.WatchOf(ctx).AllowFor(whole.Size)
		return p.upload.Commit(ctx, whole)
	})
}

func (p *put) do(request func(context.Context) error) error {
	return p.store.policy.Do(p.ctx, "write "+p.key, request)
}

// settle makes the request that shows the object. A repeat of it may fail only because an earlier try worked.
func (p *put) settle(request func(context.Context) error) error {
	tries := 0
	err := p.do(func(ctx context.Context) error {
		tries++
		return request(ctx)
	})
	if tries > 1 && (errors.Is(err, storage.ErrExists) || errors.Is(err, ErrNoUpload)) && transfer.Holds(p.ctx, p.store, p.key, p.whole) {
		return nil
	}
	return err
}

// ErrNoUpload means that the service no longer knows an upload.
var ErrNoUpload = transfer.Permanent(errors.New("the store has forgotten the upload"))

func (p *put) abort(ctx context.Context) {
	if p.upload == nil || p.upload.ID() == "" {
		return
	}
	ctx, cancel := transfer.CleanUp(ctx)
	defer cancel()
	// The Put fails anyway, with its own cause, and the caller was told the id.
	if err := p.store.Abort(ctx, p.key, p.upload.ID()); err != nil {
		log.Warn().Err(err).Msg("an unfinished object takes space until the upload is resumed or a lifecycle rule ends it")
	}
}
