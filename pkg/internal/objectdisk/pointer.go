// Package objectdisk saves and restores tables on S3 and Azure disks, where each file of a part is a small pointer
// to objects in a bucket.
//
// A backup holds its own copy of every pointer and of every object, and a restore copies the objects again to new
// keys. So a backup, its table and each restored copy share nothing, and any of them can be dropped alone. No
// pointer is ever linked or changed in place, because the server keeps a reference count in it.
package objectdisk

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/fsutil"
	"clickhouse-backup/pkg/internal/layout"
)

// The versions of a pointer. Those between the first and the last hold keys relative to the disk's prefix.
const (
	versionAbsolute = 1
	versionReadOnly = 3
	versionInline   = 4
	versionFullKey  = 5
)

// maxPointerSize allows for a file that was appended to some 200,000 times.
const maxPointerSize = 16 << 20

var errNoPointer = errors.New("it is not an object-disk pointer of version 1 to 5")

// blob is one object of a file.
type blob struct {
	Key  string
	Size int64
}

// pointer is the content of a file on an object disk, less its reference count and read-only flag.
type pointer struct {
	Version int
	// Objects hold the file's bytes in order. Their keys are as the pointer has them.
	Objects []blob
	inline  string // still escaped
}

// parsePointer reads a pointer of any version.
func parsePointer(data []byte) (pointer, error) {
	lines := strings.Split(string(data), "\n")
	version, err := strconv.Atoi(lines[0])
	if err != nil || version < versionAbsolute || version > versionFullKey || len(lines) < 2 {
		return pointer{}, errNoPointer
	}
	countText, _, _ := strings.Cut(lines[1], "\t")
	count, err := strconv.Atoi(countText)
	if err != nil || count < 0 || count > len(lines)-3 {
		return pointer{}, errors.New("the pointer is cut short")
	}
	p := pointer{Version: version}
	for _, line := range lines[2 : 2+count] {
		sizeText, key, _ := strings.Cut(line, "\t")
		size, err := strconv.ParseInt(sizeText, 10, 64)
		if err != nil || size < 0 || key == "" {
			return pointer{}, errors.Errorf("the pointer has the line %q in place of an object", line)
		}
		object := blob{Key: keyUnescaper.Replace(key), Size: size}
		if _, err := layout.Member(p.shortKey(object.Key)); err != nil {
			return pointer{}, err
		}
		p.Objects = append(p.Objects, object)
	}
	if at := 2 + count + 2; version >= versionInline && at < len(lines) {
		p.inline = lines[at]
	}
	return p, nil
}

var (
	keyEscaper   = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\t", `\t`, "\n", `\n`)
	keyUnescaper = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\t`, "\t", `\n`, "\n")
)

// encode writes the pointer of a file that has no other link and may be written to.
func (p pointer) encode() []byte {
	var total int64
	for _, object := range p.Objects {
		total += object.Size
	}
	data := fmt.Appendf(nil, "%d\n%d\t%d\n", p.Version, len(p.Objects), total)
	for _, object := range p.Objects {
		data = fmt.Appendf(data, "%d\t%s\n", object.Size, keyEscaper.Replace(object.Key))
	}
	data = append(data, "0\n"...)
	if p.Version >= versionReadOnly {
		data = append(data, "0\n"...)
	}
	if p.Version >= versionInline {
		data = append(append(data, p.inline...), '\n')
	}
	return data
}

// absolute reports whether the keys include the disk's prefix.
func (p pointer) absolute() bool { return p.Version == versionAbsolute || p.Version == versionFullKey }

func (p pointer) shortKey(key string) string {
	if !p.absolute() {
		return key
	}
	segments := strings.Split(strings.TrimPrefix(key, "/"), "/")
	return strings.Join(segments[max(0, len(segments)-2):], "/")
}

// eachPointer calls visit for every file in and below dir, by name.
func eachPointer(dir string, skip func(folder string) bool, visit func(name string, p pointer) error) error {
	names, err := fsutil.Files(dir, skip)
	if err != nil {
		return err
	}
	for _, name := range names {
		if filepath.Base(name) == layout.FrozenMetadata {
			continue
		}
		p, err := readPointer(filepath.Join(dir, name))
		if err == nil {
			err = visit(name, p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readPointer(path string) (pointer, error) {
	f, err := os.Open(path)
	if err != nil {
		return pointer{}, errors.WithStack(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxPointerSize))
	if err != nil {
		return pointer{}, errors.WithStack(err)
	}
	p, err := parsePointer(data)
	return p, errors.WithMessage(err, path)
}

// blobs returns the objects that a backup holds for the file, under their short keys. Empty ones are not copied.
func (p pointer) blobs() []blob {
	var blobs []blob
	for _, object := range p.Objects {
		if object.Size > 0 {
			blobs = append(blobs, blob{Key: p.shortKey(object.Key), Size: object.Size})
		}
	}
	return blobs
}

// CopyPointers creates the folder dst with a copy of each pointer in src, leaving out the sub-folders that skip, if
// set, names. A copy depends only on the objects, so an unchanged part has the same identity in every backup.
func CopyPointers(src, dst string, owner fsutil.Owner, skip func(folder string) bool) error {
	return eachPointer(src, skip, func(name string, p pointer) error { return writePointer(filepath.Join(dst, name), p, owner) })
}

func writePointer(path string, p pointer, owner fsutil.Owner) error {
	return owner.WriteFile(path, p.encode())
}
