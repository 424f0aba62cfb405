package remote

import (
	"context"
	"hash/crc32"
	"io"
	"strings"
	"sync"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/crypt"
	"clickhouse-backup/pkg/internal/layout"
	"clickhouse-backup/pkg/internal/part"
	"clickhouse-backup/pkg/manifest"
	"clickhouse-backup/pkg/metadata"
	"clickhouse-backup/pkg/storage"
)

// CheckStored compares an object of the named backup with its entry: by size and,
// if sums is set, by checksum. The object is read only if the store reports no
// checksum. It returns the entry with the checksum that the store reported.
func CheckStored(ctx context.Context, store storage.Store, name string, want manifest.Entry, sums bool) (manifest.Entry, error) {
	key := layout.Prefix(name) + want.Key
	got, err := store.Stat(ctx, key)
	switch {
	case errors.Is(err, storage.ErrNotFound):
		return want, Damaged("%s is missing", key)
	case err != nil:
		return want, errors.WithMessage(err, key)
	case got.Size != want.Size:
		return want, Damaged("%s has %d bytes and should have %d", key, got.Size, want.Size)
	case !want.HasCRC32C:
		want.CRC32C, want.HasCRC32C = got.CRC32C, got.HasCRC32C
		return want, nil
	case !got.HasCRC32C && !sums:
		return want, nil
	}
	return want, Reread(func() (err error) {
		if !got.HasCRC32C {
			got.CRC32C, err = sumOf(ctx, store, key)
		}
		if err == nil && got.CRC32C != want.CRC32C {
			return Damaged("%s has the CRC32C %08x and should have %08x", key, got.CRC32C, want.CRC32C)
		}
		return errors.WithMessage(err, key)
	})
}

func sumOf(ctx context.Context, store storage.Store, key string) (uint32, error) {
	body, err := store.Get(ctx, key, 0, -1)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	sum := crc32.New(castagnoli)
	_, err = io.Copy(sum, body)
	return sum.Sum32(), errors.WithStack(err)
}

// CheckAllStored applies CheckStored to many objects at once, and updates their entries.
func (r *Repo) CheckAllStored(ctx context.Context, store storage.Store, name string, entries []manifest.Entry, sums bool) error {
	return r.Reads.Run(ctx, len(entries), func(ctx context.Context, i int) (err error) {
		entries[i], err = CheckStored(ctx, store, name, entries[i], sums)
		return err
	})
}

// Adopt reads plain objects that an unpublished backup has for one unit, with no
// record of them. It returns their entries if they hold the folders whole.
func (r *Repo) Adopt(ctx context.Context, name, unit string, found []manifest.Entry, folders []Wanted) ([]manifest.Entry, error) {
	var mu sync.Mutex
	var entries []manifest.Entry
	b := &Backup{Name: name, Meta: &metadata.Backup{}, repo: r, opener: func() (crypt.Opener, error) { return nil, nil }}
	b.OnRead = func(e manifest.Entry) error {
		mu.Lock()
		defer mu.Unlock()
		entries = append(entries, e)
		return nil
	}
	if !strings.HasSuffix(unit, "/") {
		err := Batch{Owner: b, Folders: folders, Units: []string{unit}}.Read(ctx, false, Discard)
		return entries, err
	}
	checker := part.NewChecker(folders[0].Spec)
	err := r.Reads.Run(ctx, len(found), func(ctx context.Context, i int) error {
		return b.Read(ctx, found[i].Key, func(content io.Reader) error {
			return checker.Copy(io.Discard, strings.TrimPrefix(found[i].Key, unit), -1, content)
		})
	})
	if err != nil {
		return nil, err
	}
	return entries, checker.Finish()
}

// Entries describes the objects of a unit: from an exact manifest, or else by asking the store.
func (b *Backup) Entries(ctx context.Context, unit string) (entries []manifest.Entry, err error) {
	switch {
	case b.Exact:
		err = b.Manifest.Each(unit, func(e manifest.Entry) error { entries = append(entries, e); return nil })
	case strings.HasSuffix(unit, "/"):
		err = b.repo.Walk(ctx, b.Name, unit, func(o storage.Object) error {
			entries = append(entries, manifest.Entry{Key: o.Key, Size: o.Size})
			return nil
		})
	default:
		var o storage.Object
		o, err = b.repo.Store.Stat(ctx, layout.Prefix(b.Name)+unit)
		entries = []manifest.Entry{{Key: unit, Size: o.Size, CRC32C: o.CRC32C, HasCRC32C: o.HasCRC32C}}
	}
	return entries, errors.WithMessage(err, unit)
}
