package backup

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/fsutil"
	"clickhouse-backup/pkg/internal/layout"
	"clickhouse-backup/pkg/internal/objectdisk"
	"clickhouse-backup/pkg/internal/part"
	"clickhouse-backup/pkg/internal/pool"
	"clickhouse-backup/pkg/metadata"
)

func (c *creator) capture(ctx context.Context, plan *createPlan) ([]*source, error) {
	return plan.sources, pool.Each(ctx, c.cfg.ClickHouse.MaxConnections, plan.sources, func(ctx context.Context, s *source) (err error) {
		if !s.live.HasParts() || s.doc.MetadataOnly {
			return nil
		}
		name := layout.FreezeName(c.opts.Name, rand.Text()[:12])
		defer func() { err = fsutil.First(err, objectdisk.ReleaseShadow(ctx, c.ch, c.repo.Disks, name)) }()
		if _, _, err := c.ch.Freeze(ctx, s.live, "", name); err != nil {
			return err
		}
		s.doc.HashOfAllFiles = map[string]string{}
		for _, disk := range c.repo.Disks {
			dirs, _ := filepath.Glob(filepath.Join(layout.Shadow(disk.Path), name, "*/*/*/*"))
			for _, dir := range dirs {
				p := metadata.Part{Name: filepath.Base(dir)}
				if !s.partitions.Has(p.PartitionID()) {
					s.doc.Subset = true
					continue
				}
				if c.meta.OpaqueDisk(disk.Name) {
					return errors.Errorf("disk %s is not supported", disk.Name)
				}
				dst, err := c.out.PartDir(s.doc.TableName, metadata.Folder{Part: &p, Disk: disk.Name})
				if err = fsutil.First(err, c.out.Owner().MkdirAll(filepath.Dir(dst)), os.Rename(dir, dst)); err != nil {
					return err
				}
				d, err := part.Describe(dst, false)
				if err != nil {
					return err
				}
				if p.Identity, err = part.Identity(ctx, dst, false); err != nil {
					return err
				}
				p.Size, p.Rows, s.doc.HashOfAllFiles[p.Name] = d.Size, d.Rows, d.HashOfAllFiles
				s.doc.Parts[disk.Name] = append(s.doc.Parts[disk.Name], p)
				s.doc.Size[disk.Name] += p.Size
			}
		}
		return nil
	})
}
