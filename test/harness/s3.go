package harness

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// The buckets that every S3 server starts with.
const (
	BackupBucket = "backups"
	DiskBucket   = "disks"
)

// Region is the region of every S3 server.
const Region = "us-east-1"

// S3 is a running S3 server that speaks plain HTTP with path-style addresses.
type S3 struct {
	Program   string // minio or versitygw
	Endpoint  string
	AccessKey string
	SecretKey string
	Client    *s3.Client
}

// SharedS3 returns the S3 server of this test package.
func SharedS3(t T) *S3 {
	t.Helper()
	return shared(t, sharedS3)
}

var sharedS3 = sync.OnceValues(func() (*S3, error) {
	program, err := s3Program()
	if err != nil {
		return nil, err
	}
	dir, err := scratch("s3")
	if err != nil {
		return nil, err
	}
	var port, consolePort int
	if err := freePorts(&port, &consolePort); err != nil {
		return nil, err
	}
	s := &S3{Program: filepath.Base(program), Endpoint: "http://" + loopback(port), AccessKey: "testbed", SecretKey: "testbed-secret"}
	s.Client = s3.New(s3.Options{
		BaseEndpoint: &s.Endpoint, Region: Region, UsePathStyle: true,
		Credentials:                credentials.NewStaticCredentialsProvider(s.AccessKey, s.SecretKey, ""),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	})
	data, versions := filepath.Join(dir, "data"), filepath.Join(dir, "versions")
	if err := cmp.Or(os.Mkdir(data, 0o755), os.Mkdir(versions, 0o755)); err != nil {
		return nil, err
	}
	daemon, err := startDaemon(s.command(program, data, versions, port, consolePort), dir, port)
	if err != nil {
		return nil, err
	}
	for _, bucket := range []string{BackupBucket, DiskBucket} {
		if err := daemon.await(func() error {
			_, err := s.Client.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: &bucket})
			return err
		}); err != nil {
			return nil, err
		}
	}
	return s, nil
})

func (s *S3) command(program, data, versions string, port, consolePort int) *exec.Cmd {
	args := []string{"--quiet", "--port", loopback(port), "posix", "--versioning-dir", versions, data}
	env := []string{"ROOT_ACCESS_KEY=" + s.AccessKey, "ROOT_SECRET_KEY=" + s.SecretKey}
	if s.Program == "minio" {
		args = []string{"server", "--quiet", "--address", loopback(port), "--console-address", loopback(consolePort), data}
		env = []string{"MINIO_ROOT_USER=" + s.AccessKey, "MINIO_ROOT_PASSWORD=" + s.SecretKey,
			"MINIO_BROWSER=off", "MINIO_UPDATE=off", "MINIO_CI_CD=1"}
	}
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Env = append(baseEnviron(filepath.Dir(data)), env...)
	return cmd
}
