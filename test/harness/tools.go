package harness

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"github.com/pkg/errors"
)

const (
	chdbVersion   = "26.7.3-stable.1"
	chdbPackage   = "@chdb/lib-linux-x64-gnu@" + chdbVersion
	chdbIntegrity = "sha512-XP97mMqnc5tZpKQywR8N7cLTsHNiTmHr30pC5mzo3jWmukjKn2IBa60c2B/gWUNcuFjOMjWoorQICCqBVj5wpw=="

	versitygwVersion = "v1.8.0"
)

// Binary returns the path of the binary under test: $BACKUP_BIN, or bin/clickhouse-backup after building it.
func Binary(t T) string {
	t.Helper()
	return shared(t, buildBinary)
}

var buildBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("BACKUP_BIN"); path != "" {
		return filepath.Abs(path)
	}
	_, source, _, _ := runtime.Caller(0)
	repository := filepath.Join(filepath.Dir(source), "..", "..")
	path := filepath.Join(repository, "bin", "clickhouse-backup")
	return path, withLock(filepath.Dir(path), func() error {
		_, err := runTool(repository, nil, "go", "build", "-ldflags=-s -w", "-o", path, "./cmd/clickhouse-backup")
		return err
	})
})

// Fetch puts the servers that tests need into the cache, so that no test has to wait for them.
func Fetch() error {
	if os.Getenv(fullServerVariable) == "" {
		if _, err := libchdb(); err != nil {
			return err
		}
	}
	_, err := s3Program()
	return err
}

var libchdb = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("LIBCHDB"); path != "" {
		return filepath.Abs(path)
	}
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return "", errors.Errorf("ClickHouse is fetched for linux/amd64 only: set LIBCHDB to the path of libchdb %s", chdbVersion)
	}
	return cached("libchdb-"+chdbVersion, "libchdb.so", func(work string) error {
		name, err := runTool(work, nil, "npm", "pack", "--loglevel=error", chdbPackage)
		if err != nil {
			return errors.WithMessage(err, "fetch ClickHouse (or set LIBCHDB)")
		}
		archive := filepath.Join(work, name)
		if err := checkIntegrity(archive, chdbIntegrity); err != nil {
			return err
		}
		return extract(archive, "package/libchdb.so", filepath.Join(work, "libchdb.so"))
	})
})

// s3Program is MinIO when it is on PATH and versitygw otherwise, unless $TEST_S3 names one of them.
var s3Program = sync.OnceValues(func() (string, error) {
	switch choice := os.Getenv("TEST_S3"); choice {
	case "", "minio":
		if path, err := exec.LookPath("minio"); err == nil || choice != "" {
			return path, errors.Wrap(err, "TEST_S3")
		}
	case "versitygw":
	default:
		return "", errors.Errorf("TEST_S3 is %q: use minio or versitygw", choice)
	}
	return cached("versitygw-"+versitygwVersion, "versitygw", func(work string) error {
		_, err := runTool(work, []string{"GOBIN=" + work, "CGO_ENABLED=0"},
			"go", "install", "-ldflags=-s -w", "github.com/versity/versitygw/cmd/versitygw@"+versitygwVersion)
		return err
	})
})

// cached returns a file of the user's cache. If it is missing, build must make it in the work folder.
func cached(folder, file string, build func(work string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "clickhouse-backup-test", folder)
	path := filepath.Join(dir, file)
	return path, withLock(dir, func() error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		fmt.Fprintf(os.Stderr, "Fetching %s into %s; this happens once.\n", folder, filepath.Dir(dir))
		work, err := os.MkdirTemp(dir, "work-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(work)
		if err := build(work); err != nil {
			return err
		}
		return os.Rename(filepath.Join(work, file), path)
	})
}

// withLock keeps test packages that run at once from building the same thing in dir.
func withLock(dir string, work func() error) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return errors.Wrapf(err, "lock %s", dir)
	}
	return work()
}

func runTool(dir string, env []string, name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(context.Background(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	stdout, err := cmd.Output()
	return strings.TrimSpace(string(stdout)), errors.Wrapf(err, "%s\n%s", cmd, tail(stderr.String()))
}

func checkIntegrity(path, want string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha512.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if got := "sha512-" + base64.StdEncoding.EncodeToString(hash.Sum(nil)); got != want {
		return errors.Errorf("%s has the digest %s, not the pinned %s", filepath.Base(path), got, want)
	}
	return nil
}

func extract(archive, member, target string) error {
	found := false
	err := WalkTarGz(archive, func(name string, body io.Reader) error {
		if name != member {
			return nil
		}
		found = true
		file, err := os.Create(target)
		if err != nil {
			return err
		}
		defer file.Close()
		if _, err := io.Copy(file, body); err != nil {
			return err
		}
		return file.Sync()
	})
	if err == nil && !found {
		return errors.Errorf("%s does not hold %s", archive, member)
	}
	return err
}

// WalkTarGz calls visit for each regular file of a .tar.gz file.
func WalkTarGz(path string, visit func(name string, body io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return errors.Wrap(err, path)
	}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && header.Typeflag == tar.TypeReg {
			err = visit(strings.TrimPrefix(header.Name, "./"), archive)
		}
		if err != nil {
			return errors.Wrap(err, path)
		}
	}
}
