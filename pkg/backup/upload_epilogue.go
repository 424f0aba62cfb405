package backup

import (
	"context"
	"time"

	"github.com/pkg/errors"
	"github.com/rs/zerolog/log"

	"clickhouse-backup/pkg/internal/fsutil"
	"clickhouse-backup/pkg/internal/layout"
	"clickhouse-backup/pkg/internal/part"
	"clickhouse-backup/pkg/internal/pool"
	"clickhouse-backup/pkg/internal/remote"
	"clickhouse-backup/pkg/manifest"
	"clickhouse-backup/pkg/metadata"
	"clickhouse-backup/pkg/storage"
)

// uploadEpilogue publishes what the store holds. The order matters: only the listing can show that a recorded object
// is gone, metadata.json must be settled before the manifest can list it, and it commits the backup.
func (u *uploader) uploadEpilogue(ctx context.Context) (*metadata.Backup, error) {
	if u.journal.earlier || u.lock.Earlier || u.published != nil {
		if err := u.compareWithStore(ctx); err != nil {
			return nil, err
		}
	}
	meta, docs, err := u.reconcile(ctx)
	if err != nil {
		return nil, err
	}
	header := manifest.Header{Backup: meta.Name, UploadID: meta.UploadID}
	if header.Document, err = meta.Encode(); err != nil {
		return nil, err
	}
	if header.Tables, err = remote.Index(meta, docs); err != nil {
		return nil, err
	}
	if u.published != nil {
		header.Superseded = []manifest.Entry{u.published.MetaEntry}
	}
	if err := u.lock.UploadManifest(ctx, u.journal.Writer, header, u.backup.Dir); err != nil {
		return nil, err
	}
	return meta, u.lock.Publish(ctx, header.Document)
}

// compareWithStore is the one listing of a resume. Afterwards the journal and the store agree.
func (u *uploader) compareWithStore(ctx context.Context) error {
	comparison, err := u.journal.Compare()
	if err != nil {
		return err
	}
	jobs := u.plan.byKey()
	strays := u.newStrays(jobs)
	err = u.repo.Walk(ctx, u.opts.Name, "", func(o storage.Object) error {
		if recorded, err := comparison.See(o.Key, o.Size); recorded || err != nil {
			return err
		}
		return strays.add(ctx, o)
	})
	if err = fsutil.First(err, strays.flush(ctx)); err != nil {
		return err
	}
	var again []*job
	for _, unit := range comparison.Lost() {
		log.Warn().Str("backup", u.opts.Name).Msgf("the store has lost %s, which is sent again", unit)
		again = append(again, jobs[unit])
	}
	if err := pool.Each(ctx, u.repo.Reads.Size(), again, u.forget); err != nil {
		return err
	}
	if u.hollow {
		adopted, err := u.adopt(ctx)
		if err != nil {
			return err
		}
		again = append(again, adopted...)
	}
	return u.transfer(ctx, again)
}

// forget drops a lost unit, and keeps on record those of its objects that are left, in case it cannot be sent again.
func (u *uploader) forget(ctx context.Context, j *job) error {
	entries, err := u.journal.Entries(j.Key)
	if err != nil {
		return err
	}
	err = u.repo.Reads.Run(ctx, len(entries), func(ctx context.Context, i int) error {
		left, err := u.repo.Store.Stat(ctx, layout.Prefix(u.opts.Name)+entries[i].Key)
		if errors.Is(err, storage.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		return u.journal.Found(manifest.Entry{Key: entries[i].Key, Size: left.Size})
	})
	if err != nil {
		return err
	}
	return u.journal.Forget(j.Key)
}

// adopt takes over units that the journal does not know and whose source is gone, if they pass every check of a
// download. It returns what is then left to do for their tables.
func (u *uploader) adopt(ctx context.Context) (again []*job, _ error) {
	if u.journal.encryption != nil {
		return nil, nil
	}
	for _, t := range u.plan.tables {
		if !t.failed() {
			continue
		}
		err := pool.Each(ctx, u.repo.Reads.Size(), t.parts, func(ctx context.Context, j *job) error {
			found, err := u.journal.FoundIn(j.Key)
			if _, stored := u.journal.Stored(j.Key); stored || len(found) == 0 || err != nil {
				return err
			}
			wanted := make([]remote.Wanted, len(j.Folders))
			for i, f := range j.Folders {
				wanted[i] = remote.Wanted{Folder: f, Spec: part.SpecOf(u.plan.source, t.doc, f)}
			}
			entries, err := u.repo.Adopt(ctx, u.opts.Name, j.Key, found, wanted)
			if remote.IsDamage(err) {
				return nil // it is sent again, or fails its table for good
			} else if err != nil {
				return err
			}
			return u.journal.Record(j.Key, stampOf(j, nil), entries)
		})
		if err != nil {
			return nil, err
		}
		t.failure.Store(nil)
		if again = append(again, t.parts...); len(t.parts) == 0 {
			again = append(again, t.document)
		}
	}
	return again, nil
}

// reconcile returns metadata.json, with only those tables whose every unit is in the manifest, and their documents.
func (u *uploader) reconcile(ctx context.Context) (*metadata.Backup, []*metadata.Table, error) {
	meta := u.describe()
	var docs []*metadata.Table
	for _, t := range u.plan.tables {
		documentSize, whole := u.journal.Stored(t.document.Key)
		var stored, plain int64
		for _, j := range t.parts {
			size, ok := u.journal.Stored(j.Key)
			stored, plain, whole = stored+size, plain+j.size(), whole && ok
		}
		if !whole || t.failed() {
			t.fail(errors.New("not all of it is in the store"))
			meta.MissingTables = append(meta.MissingTables, t.doc.TableName)
			continue
		}
		docs, meta.Tables = append(docs, t.doc), append(meta.Tables, t.doc.TableName)
		meta.MetadataSize, meta.CompressedSize, meta.DataSize = meta.MetadataSize+documentSize, meta.CompressedSize+stored, meta.DataSize+plain
	}
	if len(docs) == 0 && len(u.plan.tables) > 0 {
		return nil, nil, errors.WithMessage(u.plan.firstFailure(), "no table could be stored, so nothing is published")
	}
	for _, j := range u.plan.extras {
		if j.bundle != "" {
			*layout.BundleSize(meta, j.bundle), _ = u.journal.Stored(j.Key)
		}
	}
	meta.SetTag(metadata.TagPartial, len(meta.MissingTables) > 0)
	return meta, docs, u.confirmBase(ctx)
}

// describe returns metadata.json as far as it does not depend on what was stored.
func (u *uploader) describe() *metadata.Backup {
	source := u.plan.source
	meta := &metadata.Backup{
		Name: u.opts.Name, Disks: source.Disks, DiskTypes: source.DiskTypes, DiskMetadataTypes: source.DiskMetadataTypes,
		Version: source.Version, CreationDate: source.CreationDate, Tags: source.Tags, ClickHouseVersion: source.ClickHouseVersion,
		ObjectDiskSize: source.ObjectDiskSize, InStore: source.InStore, BrokenParts: source.BrokenParts,
		DataFormat: u.plan.format.Name, RequiredBackup: u.plan.baseName(),
		UploadID: u.journal.id, UploadedAt: time.Now().UTC(), Encryption: u.journal.encryption,
	}
	if meta.Encryption == nil {
		meta.Databases, meta.Functions = source.Databases, source.Functions
	}
	return meta
}

// confirmBase makes sure that the required parts are still where the plan found them.
func (u *uploader) confirmBase(ctx context.Context) error {
	if u.plan.base == nil {
		return nil
	}
	now, err := u.repo.Metadata(ctx, u.plan.baseName())
	if err == nil && (!now.CreationDate.Equal(u.plan.base.CreationDate) || len(now.Tables) < len(u.plan.base.Tables)) {
		err = errors.Errorf("'%s' was replaced during the upload: run the command again", now.Name)
	}
	return errors.WithMessage(err, "base backup")
}
