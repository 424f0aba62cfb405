package fsutil

import "golang.org/x/sys/unix"

// Size returns the size of a file without opening it.
func (d *Dir) Size(name string) (int64, error) {
	var st unix.Stat_t
	_, err := retry(func() (int, error) { return 0, unix.Fstatat(d.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return st.Size, File{dir: d, name: name}.fail("stat", err)
}
