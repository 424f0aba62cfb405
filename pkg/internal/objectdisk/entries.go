package objectdisk

import (
	"context"
	"io"
	"path"
	"sync"

	"clickhouse-backup/pkg/internal/layout"
	"clickhouse-backup/pkg/internal/local"
	"clickhouse-backup/pkg/internal/remote"
	"clickhouse-backup/pkg/manifest"
	"clickhouse-backup/pkg/metadata"
)

// Entries returns the objects that a local backup's part points to, with keys relative to the prefix of the backup
// that owns them.
func Entries(b *local.Backup, table metadata.TableName, f metadata.Folder) ([]manifest.Entry, error) {
	dir, err := b.PartDir(table, f)
	if err != nil {
		return nil, err
	}
	blobs, err := PartBlobs(dir)
	return EntriesOf(f.Disk, blobs), err
}

// EntriesOf gives the blobs of a disk their keys in a backup.
func EntriesOf(disk string, blobs []Blob) []manifest.Entry {
	entries := make([]manifest.Entry, len(blobs))
	for i, blob := range blobs {
		entries[i] = manifest.Entry{Key: layout.Blob(disk, blob.Key), Size: blob.Size}
	}
	return entries
}

// collector gathers the blobs of a remote batch's parts as their pointers are read.
type collector struct {
	mu    sync.Mutex
	blobs map[int][]Blob
}

// Sink is a remote.Sink.
func (c *collector) Sink(folder int, name string) (io.WriteCloser, error) {
	return &pointerSink{all: c, folder: folder, name: name}, nil
}

// Entries returns the objects of the ith folder, which lies on disk.
func (c *collector) Entries(i int, disk string) []manifest.Entry {
	return EntriesOf(disk, sortedBlobs(c.blobs[i]))
}

type pointerSink struct {
	all    *collector
	folder int
	name   string
	data   []byte
}

func (s *pointerSink) Write(p []byte) (int, error) {
	if s.data = append(s.data, p...); len(s.data) > maxPointerSize {
		return 0, remote.Damaged("%s is too large for a pointer", s.name)
	}
	return len(p), nil
}

func (s *pointerSink) Close() error {
	if path.Base(s.name) == layout.FrozenMetadata {
		return nil
	}
	p, err := ParsePointer(s.data)
	if err != nil {
		return remote.Damaged("%s: %v", s.name, err)
	}
	c := s.all
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blobs == nil {
		c.blobs = map[int][]Blob{}
	}
	c.blobs[s.folder] = append(c.blobs[s.folder], p.Blobs()...)
	return nil
}

// Stored returns the objects of each of a batch's folders: from an exact manifest, or else by reading the pointers.
func Stored(ctx context.Context, batch remote.Batch) ([][]manifest.Entry, error) {
	entries := make([][]manifest.Entry, len(batch.Folders))
	var c collector
	if !batch.Owner.Exact {
		if err := batch.Read(ctx, true, c.Sink); err != nil {
			return nil, err
		}
	}
	for i, f := range batch.Folders {
		if entries[i] = c.Entries(i, batch.Disk); !batch.Owner.Exact {
			continue
		}
		err := batch.Owner.Manifest.EachBlob(layout.ForTable(batch.Table).Part(batch.Disk, f.Name), func(e manifest.Entry) error {
			entries[i] = append(entries[i], e)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}
