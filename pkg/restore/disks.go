package restore

import (
	"os"
	"strings"
	"syscall"

	"clickhouse-backup/pkg/internal/fsutil"
	"clickhouse-backup/pkg/internal/local"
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
