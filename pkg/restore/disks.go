package restore

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/ddl"
	"clickhouse-backup/pkg/internal/fsutil"
	"clickhouse-backup/pkg/internal/local"
	"clickhouse-backup/pkg/internal/places"
	"clickhouse-backup/pkg/metadata"
)

// diskChooser spreads parts over disks by free space.
type diskChooser struct {
	repo *local.Repo
	// free is what the disks that were asked about have left after the choices so far.
	free map[string]int64
}

func newDiskChooser(repo *local.Repo) *diskChooser {
	return &diskChooser{repo: repo, free: map[string]int64{}}
}

// holds reports whether a disk can take the files of a part from a disk of that type.
func (c *diskChooser) holds(name, kind string) bool {
	disk, ok := c.repo.Disk(name)
	family := func(kind string) string { return strings.TrimSuffix(strings.ToLower(kind), "_blob_storage") }
	return ok && family(disk.Type) == family(kind) && (disk.Type == metadata.DiskLocal) == strings.EqualFold(kind, metadata.DiskLocal)
}

// choose returns the roomiest of the disks that holds kind, or "" if none does.
// The part takes no room there if it lies on the same file system, on disk from.
func (c *diskChooser) choose(disks []string, kind, from string, size int64) (string, error) {
	best := ""
	for _, name := range disks {
		if !c.holds(name, kind) {
			continue
		}
		disk, _ := c.repo.Disk(name)
		if disk.MetadataType != "" {
			continue // it has no folder here
		}
		if _, known := c.free[name]; !known {
			free, err := fsutil.FreeSpace(disk.Path)
			if err != nil {
				return "", err
			}
			c.free[name] = free
		}
		if best == "" || c.free[name] > c.free[best] {
			best = name
		}
	}
	if best != "" && !c.sameFileSystem(from, best) {
		c.free[best] -= size
	}
	return best, nil
}

func (c *diskChooser) sameFileSystem(a, b string) bool {
	first, _ := c.repo.Disk(a)
	second, _ := c.repo.Disk(b)
	x, y := statOf(first.Path), statOf(second.Path)
	return x != nil && y != nil && x.Dev == y.Dev
}

// statOf is nil for a file that cannot be examined.
func statOf(path string) *syscall.Stat_t {
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	stat, _ := info.Sys().(*syscall.Stat_t)
	return stat
}

// placeParts sets RebalancedDisk on each part and sidecar that a download must not
// put on its own disk: because this server lacks that disk, or under force_rebalance.
// A folder that an earlier attempt has begun stays where it is.
func placeParts(ctx context.Context, p *places.Places, b *local.Backup, meta *metadata.Backup, tables []*metadata.Table) error {
	repo, err := p.Local(ctx)
	if err != nil {
		return err
	}
	chooser := newDiskChooser(repo)
	var policies map[string][]string
	for _, table := range tables {
		var preferred []string
		for _, f := range table.Folders() {
			kind := cmp.Or(meta.DiskTypes[f.Disk], metadata.DiskLocal)
			if f.RebalancedDisk = ""; chooser.holds(f.Disk, kind) && !p.Config.ClickHouse.ForceRebalance {
				continue
			}
			if policies == nil {
				if policies, err = readPolicies(ctx, p); err != nil {
					return err
				}
			}
			if statement, err := ddl.Parse(table.Query); preferred == nil && err == nil {
				preferred, _ = disksOf(statement, policies)
			}
			if err := chooser.place(b, table.TableName, f, kind, preferred); err != nil {
				return errors.WithMessagef(err, "table %s", table.TableName)
			}
		}
	}
	return nil
}

func readPolicies(ctx context.Context, p *places.Places) (map[string][]string, error) {
	ch, err := p.ClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	return ch.Policies(ctx)
}

// place picks the disk of one folder, among preferred if one of them will do.
func (c *diskChooser) place(b *local.Backup, table metadata.TableName, f metadata.Folder, kind string, preferred []string) error {
	settle := func(disk string) error {
		if f.RebalancedDisk = disk; disk == f.Disk {
			f.RebalancedDisk = ""
		}
		return nil
	}
	var all []string
	for _, disk := range c.repo.Disks {
		if !c.holds(disk.Name, kind) {
			continue
		}
		all, f.RebalancedDisk = append(all, disk.Name), disk.Name
		dir, err := b.PartDir(table, f)
		if err != nil {
			return err
		}
		if begun, err := fsutil.Exists(dir); begun || err != nil {
			return fsutil.First(err, settle(disk.Name))
		}
	}
	// Pointers to objects are a few bytes, and restore puts them on whichever disk the table has.
	pointers := !slices.Contains([]string{metadata.DiskLocal, "encrypted"}, strings.ToLower(kind))
	if pointers && !c.holds(f.Disk, kind) && len(all) == 0 {
		return settle(metadata.DefaultDisk)
	}
	for _, disks := range [][]string{preferred, {f.Disk}, all} {
		if disk, err := c.choose(disks, kind, "", f.Size); disk != "" || err != nil {
			return fsutil.First(err, settle(disk))
		}
	}
	if c.holds(f.Disk, kind) {
		return settle(f.Disk)
	}
	return errors.Errorf("part %s was on disk %q of type %s, and this server has no disk of that type: add one, or skip it with skip_disks", f.Name, f.Disk, kind)
}
