package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/pkg/errors"
	"github.com/rs/zerolog/log"

	"clickhouse-backup/pkg/internal/fsutil"
	"clickhouse-backup/pkg/internal/human"
	"clickhouse-backup/pkg/internal/layout"
	"clickhouse-backup/pkg/internal/objectdisk"
	"clickhouse-backup/pkg/internal/pack"
	"clickhouse-backup/pkg/internal/pool"
	"clickhouse-backup/pkg/internal/remote"
	"clickhouse-backup/pkg/internal/selector"
	"clickhouse-backup/pkg/internal/subset"
	"clickhouse-backup/pkg/metadata"
)

// uploadPlan is all that an upload sends. It holds a small record for each part, and none for a file.
type uploadPlan struct {
	source      *metadata.Backup
	format      pack.Format
	projections selector.Projections
	// base is the backup that holds the required parts, if any.
	base   *metadata.Backup
	tables []*tableUpload
	// extras are the bundles and definitions, without which nothing is published.
	extras []*job
	// narrowed is set if a part or a bundle of the local backup is left out.
	narrowed atomic.Bool
}

// tableUpload is one table's share of the plan.
type tableUpload struct {
	// doc is the document as the store gets it.
	doc   *metadata.Table
	parts []*job
	// document follows the parts.
	document *job
	// left counts the parts that this round has yet to store.
	left    atomic.Int64
	failure atomic.Pointer[error]
}

func (t *tableUpload) fail(err error) {
	if err = errors.WithMessagef(err, "table %s", t.doc.TableName); t.failure.CompareAndSwap(nil, &err) {
		log.Error().Err(err).Msg("a table cannot be uploaded; going on with the others")
	}
}

func (t *tableUpload) failed() bool { return t.failure.Load() != nil }

// job is one unit. It is a table's folders, a bundle or a document.
type job struct {
	pack.Unit
	table  *tableUpload
	bundle string
	// native is set for a file that ClickHouse wrote into an embedded backup.
	native   bool
	document func() ([]byte, error)
}

func (j *job) size() (size int64) {
	for _, f := range j.Folders {
		size += f.Size
	}
	return size
}

func (u *uploader) makePlan(ctx context.Context) (p *uploadPlan, err error) {
	p = &uploadPlan{}
	if p.source, err = u.backup.ReadMetadata(); err != nil {
		return nil, err
	}
	if p.format, err = pack.FormatOf(u.cfg); err != nil {
		return nil, err
	}
	if p.projections, err = selector.ParseProjections(u.opts.SkipProjections); err != nil {
		return nil, err
	}
	if p.source.HasTag(metadata.TagEmbedded) && !p.projections.Empty() || p.source.InStore && (len(u.opts.Partitions) > 0 || u.repo.Keys.Enabled()) {
		return nil, errors.New("an embedded backup cannot be uploaded with --skip-projections, nor with --partitions or encryption if its data is in the store already")
	}
	filter, err := subset.Parse(u.places, u.opts.subset())
	if err != nil {
		return nil, err
	}
	docs, err := u.selectTables(ctx, p, filter)
	if err != nil {
		return nil, err
	}
	if p.base, err = u.markRequired(ctx, p.source, docs); err != nil {
		return nil, err
	}
	for _, doc := range docs {
		t := &tableUpload{doc: doc}
		for _, unit := range p.format.Units(doc) {
			t.parts = append(t.parts, &job{Unit: unit, table: t})
		}
		t.document = &job{Unit: pack.Unit{Key: layout.ForTable(doc.TableName).Document()}, table: t, document: doc.Encode}
		p.tables = append(p.tables, t)
	}
	if err := u.planExtras(p, filter); err != nil || !u.opts.DeleteSource {
		return p, err
	}
	if len(p.tables) < len(p.source.Tables) || p.narrowed.Load() {
		return nil, errors.New("--delete-source would also delete what this upload leaves out: upload all of the backup, or delete it yourself afterwards")
	}
	return p, nil
}

func (u *uploader) selectTables(ctx context.Context, p *uploadPlan, filter *subset.Filter) ([]*metadata.Table, error) {
	if lacking := filter.Named(slices.Concat(p.source.OmittedTables, p.source.MissingTables)); len(lacking) > 0 {
		return nil, errors.Errorf("this local copy was downloaded without %s: choose other tables with --tables", metadata.JoinNames(lacking))
	}
	docs, err := u.backup.ReadTables(filter.Candidates(p.source.Tables))
	if err != nil {
		return nil, err
	}
	docs = selector.Pick(docs, filter.Patterns, filter.Skip)
	switch {
	case !filter.WantsTables():
		log.Warn().Msg("no table is uploaded: on upload, --rbac, --configs and --named-collections mean only those")
	case len(docs) == 0 && len(p.source.Tables) > 0 && !u.cfg.General.AllowEmptyBackups:
		return nil, errors.New("no table of the backup is selected: check --tables and clickhouse.skip_tables, or set general.allow_empty_backups")
	}
	return pool.Map(ctx, u.cfg.ClickHouse.MaxConnections, docs, func(ctx context.Context, doc *metadata.Table) (*metadata.Table, error) {
		narrowed, err := u.narrow(ctx, p, filter, doc)
		return narrowed, errors.WithMessagef(err, "table %s", doc.TableName)
	})
}

// narrow returns the document of what is sent of a table.
func (u *uploader) narrow(ctx context.Context, p *uploadPlan, filter *subset.Filter, whole *metadata.Table) (*metadata.Table, error) {
	keep, err := filter.Folders(ctx, p.source, whole)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(whole.Omitted(), keep); i >= 0 {
		return nil, errors.Errorf("this local copy was downloaded without %s: download all of it first", whole.Omitted()[i].Name)
	}
	doc := whole.Filter(keep)
	if len(doc.Folders()) < len(whole.Folders())+len(whole.OmittedParts) {
		p.narrowed.Store(true)
		doc.Subset, doc.Size = !filter.Schema, map[string]int64{}
		for _, f := range doc.Folders() {
			doc.Size[f.Disk] += f.Size
		}
		if len(doc.Folders()) == 0 && len(u.opts.Partitions) > 0 {
			log.Warn().Msgf("--partitions selects no part of %s", doc.TableName)
		}
	}
	doc.OmittedParts, doc.MetadataOnly = nil, doc.MetadataOnly || filter.Schema
	doc.ProjectionsSkipped = doc.ProjectionsSkipped || !p.projections.Empty() && strings.Contains(doc.Query, "PROJECTION")
	for _, f := range doc.Folders() {
		f.Required, f.Owner = false, ""
		if u.repo.Keys.Enabled() && objectdisk.Holds(p.source, f.Disk) {
			return nil, errors.Errorf("its data on object disk %s would stay readable in the bucket: leave the table out, or turn encryption off", f.Disk)
		}
	}
	return doc, nil
}

// markRequired flags the parts that the base holds, and returns the base.
func (u *uploader) markRequired(ctx context.Context, source *metadata.Backup, docs []*metadata.Table) (_ *metadata.Backup, err error) {
	if u.opts.DiffFrom != "" && u.opts.DiffFromRemote != "" {
		return nil, errors.New("--diff-from and --diff-from-remote exclude each other")
	}
	named := cmp.Or(u.opts.DiffFrom, u.opts.DiffFromRemote)
	if source.InStore { // the server has settled what is in which backup
		named = source.RequiredBackup
	}
	if named == "" && source.RequiredBackup == "" {
		return nil, nil
	}
	name, err := layout.CleanName(cmp.Or(named, source.RequiredBackup))
	if err != nil || name == u.opts.Name {
		return nil, fsutil.First(err, errors.New("a backup cannot be its own base"))
	}
	chain := u.repo.Chain(u.backup.Dir)
	defer func() { err = fsutil.First(err, chain.Close()) }()
	base, err := chain.Open(ctx, name)
	if errors.Is(err, remote.ErrNotFound) && named == "" {
		log.Warn().Msgf("base %s is not in the store, so this upload is a full one", name)
		return nil, nil
	} else if err != nil {
		return nil, errors.WithMessage(err, "base backup (upload it first, or leave out the --diff-from flag)")
	}
	if same, err := u.repo.Keys.Matches(base.Meta.Encryption); err != nil {
		return nil, err
	} else if !same {
		log.Warn().Msgf("base %s is not encrypted to the configured keys, so this upload is a full one", name)
		return nil, nil
	}
	return base.Meta, pool.Each(ctx, u.repo.Reads.Size(), docs, func(ctx context.Context, doc *metadata.Table) error {
		owners, err := chain.Inherited(ctx, name, source, doc)
		for _, f := range doc.Folders() {
			f.Required = !f.Sidecar && owners[f.Name] != ""
		}
		return err
	})
}

func (u *uploader) planExtras(p *uploadPlan, filter *subset.Filter) error {
	for _, bundle := range layout.Bundles {
		if !filter.WantsBundle(bundle) {
			p.narrowed.CompareAndSwap(false, *layout.BundleSize(p.source, bundle) > 0)
			continue
		} else if slices.Contains(p.source.OmittedBundles, bundle) {
			return errors.Errorf("this local copy was downloaded without %s: download all of it first", bundle)
		}
		files, err := fsutil.Files(u.backup.Path(bundle), nil)
		if err != nil && (!errors.Is(err, os.ErrNotExist) || *layout.BundleSize(p.source, bundle) > 0) {
			return errors.WithMessagef(err, "the local backup's %s", bundle)
		}
		if len(files) > 0 {
			p.extras = append(p.extras, &job{Unit: pack.Unit{Key: p.format.Bundle(bundle)}, bundle: bundle})
		}
	}
	if p.source.OnBackupDisk() {
		var names []metadata.TableName
		for _, t := range p.tables {
			names = append(names, t.doc.TableName)
		}
		for _, key := range layout.NativeFiles(names) {
			p.extras = append(p.extras, &job{Unit: pack.Unit{Key: key}, native: true})
		}
	}
	if u.repo.Keys.Enabled() {
		p.extras = append(p.extras, &job{Unit: pack.Unit{Key: layout.Definitions}, document: func() ([]byte, error) {
			return json.Marshal(remote.Definitions{Databases: p.source.Databases, Functions: p.source.Functions})
		}})
	}
	return nil
}

// jobs returns the first round's work. A document is there only if no part comes before it.
func (p *uploadPlan) jobs() []*job {
	jobs := slices.Clone(p.extras)
	for _, t := range p.tables {
		if jobs = append(jobs, t.parts...); len(t.parts) == 0 {
			jobs = append(jobs, t.document)
		}
	}
	return jobs
}

// byKey returns every job.
func (p *uploadPlan) byKey() map[string]*job {
	jobs := map[string]*job{}
	for _, j := range p.jobs() {
		if jobs[j.Key] = j; j.table != nil {
			jobs[j.table.document.Key] = j.table.document
		}
	}
	return jobs
}

func (p *uploadPlan) size() (size int64) {
	for _, j := range p.jobs() {
		size += j.size()
	}
	return size
}

func (p *uploadPlan) baseName() string {
	if p.base == nil {
		return ""
	}
	return p.base.Name
}

func (p *uploadPlan) firstFailure() error {
	for _, t := range p.tables {
		if err := t.failure.Load(); err != nil {
			return *err
		}
	}
	return nil
}

func (p *uploadPlan) print(w io.Writer, stored bool) error {
	if stored {
		_, err := fmt.Fprintln(w, "keep\tbackup\t"+p.source.Name+"\tthe store has it already")
		return errors.WithStack(err)
	}
	var text strings.Builder
	for _, t := range p.tables {
		var size int64
		own := 0
		for _, j := range t.parts {
			own, size = own+len(j.Folders), size+j.size()
		}
		fmt.Fprintf(&text, "upload\ttable\t%s\t%d of %d parts, %s\n", t.doc.TableName, own, len(t.doc.Folders()), human.Bytes(size))
	}
	for _, j := range p.extras {
		fmt.Fprintf(&text, "upload\tfiles\t%s\n", j.Key)
	}
	_, err := io.WriteString(w, text.String())
	return errors.WithStack(err)
}
