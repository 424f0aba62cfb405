// Package remote keeps backups in a store: it lists them, locks them, reads them
// with every checksum applied, follows chains of increments, and publishes and
// deletes them in an order that a crash cannot turn into a false backup.
package remote

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/archive"
	"clickhouse-backup/pkg/internal/crypt"
	"clickhouse-backup/pkg/internal/layout"
	"clickhouse-backup/pkg/internal/pool"
	"clickhouse-backup/pkg/metadata"
	"clickhouse-backup/pkg/storage"
)

// ErrNotFound means that no published backup has the name.
var ErrNotFound = errors.New("is not found on remote storage")

// Repo is the set of backups under one path of a store.
type Repo struct {
	Store storage.Store
	// Location names the store and path, for comparing one with another.
	Location string
	Keys     *crypt.Keyring
	Archiver *archive.Archiver
	// Reads and Writes bound the requests in flight.
	Reads, Writes *pool.Slots
	// DeleteBatch is how many keys one delete call is given.
	DeleteBatch int
	// UploadEnded, if set, reports whether the upload that holds a lock is known
	// to be dead although the lock has not expired.
	UploadEnded func(ctx context.Context, name, host string) (bool, error)
}

// Entry is one row of a listing.
type Entry struct {
	Name string
	// Meta is nil if the backup is broken.
	Meta     *metadata.Backup
	Uploaded time.Time
	// Broken says why the backup cannot be used, or is empty.
	Broken string
	// Uploading is set while a live command holds the backup's lock.
	Uploading bool
	// Base is the backup that an unfinished upload builds on.
	Base string
}

// List returns all entries under the path, oldest upload first. A request that
// fails is an error, and never a broken backup that a clean-up would delete.
func (r *Repo) List(ctx context.Context) ([]Entry, error) {
	var tops []storage.Object
	err := r.Store.Walk(ctx, "", false, func(o storage.Object) error {
		if strings.Trim(o.Key, "/") != "" {
			tops = append(tops, o)
		}
		return nil
	})
	if err != nil {
		return nil, errors.WithMessage(err, "list remote backups")
	}
	entries, err := pool.Map(ctx, r.Reads.Size(), tops, r.entry)
	if err != nil {
		return nil, errors.WithMessage(err, "list remote backups")
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.Uploaded.Compare(b.Uploaded), cmp.Compare(a.Name, b.Name)) })
	return entries, nil
}

func (r *Repo) entry(ctx context.Context, top storage.Object) (Entry, error) {
	name, isFolder := strings.CutSuffix(top.Key, "/")
	entry := Entry{Name: name, Uploaded: top.Modified, Broken: "broken (can't stat metadata.json)"}
	if !isFolder {
		return entry, nil
	}
	meta, err := r.Metadata(ctx, name)
	switch {
	case errors.Is(err, metadata.ErrInvalid):
		entry.Broken = "broken (bad metadata.json)"
	case errors.Is(err, ErrNotFound):
	case err != nil:
		return entry, err
	default:
		entry.Meta, entry.Broken, entry.Uploaded = meta, "", meta.UploadedAt
		if meta.UploadedAt.IsZero() {
			object, err := r.Store.Stat(ctx, layout.Prefix(name)+layout.Metadata)
			if err != nil && !errors.Is(err, storage.ErrNotFound) {
				return entry, err
			}
			entry.Uploaded = object.Modified
		}
		if !meta.HasTag(metadata.TagPartial) {
			return entry, nil
		}
	}
	return entry, r.addLockState(ctx, &entry)
}

func (r *Repo) addLockState(ctx context.Context, entry *Entry) error {
	holder, err := r.readLock(ctx, entry.Name)
	if holder == nil || err != nil {
		return err
	}
	if entry.Base = holder.Base; entry.Meta == nil {
		entry.Uploaded = holder.Renewed
	}
	entry.Uploading, err = r.isLive(ctx, entry.Name, holder)
	return err
}

// Metadata reads a backup's metadata.json alone. It returns ErrNotFound if there
// is none, and metadata.ErrInvalid if it does not parse.
func (r *Repo) Metadata(ctx context.Context, name string) (meta *metadata.Backup, err error) {
	err = Reread(func() error {
		meta, _, err = r.readMetadata(ctx, name)
		return err
	})
	return meta, err
}

func (r *Repo) readMetadata(ctx context.Context, name string) (*metadata.Backup, []byte, error) {
	data, err := r.readDocument(ctx, layout.Prefix(name)+layout.Metadata)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, nil, fmt.Errorf("'%s' %w", name, ErrNotFound)
	}
	var meta *metadata.Backup
	if err == nil {
		meta, err = metadata.DecodeBackup(data)
	}
	return meta, data, errors.WithMessagef(err, "read %s%s", layout.Prefix(name), layout.Metadata)
}

func (r *Repo) readDocument(ctx context.Context, key string) ([]byte, error) {
	body, err := r.Store.Get(ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return metadata.ReadDocument(body)
}

// Walk visits every object of a backup but folder markers, with keys relative to its prefix.
func (r *Repo) Walk(ctx context.Context, name, prefix string, fn func(storage.Object) error) error {
	err := r.Store.Walk(ctx, layout.Prefix(name)+prefix, true, func(o storage.Object) error {
		if strings.HasSuffix(o.Key, "/") {
			return nil
		}
		o.Key = strings.TrimPrefix(o.Key, layout.Prefix(name))
		return fn(o)
	})
	return errors.WithMessagef(err, "list the objects of %s", name)
}
