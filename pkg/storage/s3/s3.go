// Package s3 keeps backups in Amazon S3 and in the services that speak its API, Tencent COS among them.
//
// Each byte is hashed once, as CRC32C, which the service checks. A service that refuses or ignores that checksum
// is sent Content-MD5 instead.
package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/pkg/errors"

	"clickhouse-backup/pkg/config"
	"clickhouse-backup/pkg/internal/objectstore"
	"clickhouse-backup/pkg/internal/transfer"
	"clickhouse-backup/pkg/storage"
)

const (
	minChunk    = 5 << 20
	maxChunks   = 10_000
	deleteBatch = 1000
)

// service is one bucket.
type service struct {
	cfg     config.S3
	client  *s3.Client
	http    *http.Client
	policy  *transfer.Policy
	classes objectstore.Classes
	bucket  *string
	payer   types.RequestPayer
	key     customerKey

	// What the service has shown that it lacks.
	noCRC, noConditions, noBatches atomic.Bool
	versionsKept                   sync.Once
}

// customerKey holds the SSE-C headers, which are nil without such a key.
type customerKey struct{ algorithm, key, md5 *string }

// Open returns the store under the folder root of the bucket that cfg.S3 names. It makes no request.
func Open(ctx context.Context, cfg *config.Config, root string) (storage.Store, error) {
	return open(ctx, cfg.S3, &cfg.General, root)
}

var cosHost = regexp.MustCompile(`^([^.]+)\.(cos\.([^.]+)\..+)$`)

// OpenCOS is Open for cfg.COS. Its url is https://BUCKET.cos.REGION.myqcloud.com, or an endpoint followed by /BUCKET.
func OpenCOS(ctx context.Context, cfg *config.Config, root string) (storage.Store, error) {
	cos := cfg.COS
	settings := config.S3{
		AccessKey: cos.SecretID, SecretKey: cos.SecretKey, RequestContentMD5: true, Debug: cos.Debug, Concurrency: cos.Concurrency,
		MaxPartsCount: cos.MaxPartsCount, DeleteConcurrency: cos.DeleteConcurrency,
	}
	address, err := url.Parse(cos.URL)
	if err != nil || address.Host == "" || cos.SecretID == "" || cos.SecretKey == "" {
		return nil, errors.New("set cos.url, as https://BUCKET.cos.REGION.myqcloud.com, and cos.secret_id and cos.secret_key")
	}
	if match := cosHost.FindStringSubmatch(address.Host); match != nil {
		settings.Bucket, settings.Endpoint, settings.Region = match[1], address.Scheme+"://"+match[2], match[3]
	} else {
		settings.Bucket, settings.Endpoint = strings.Trim(address.Path, "/"), address.Scheme+"://"+address.Host
		settings.Region, settings.ForcePathStyle = "us-east-1", true
	}
	if settings.Bucket == "" {
		return nil, errors.New("cos.url names no bucket: write it as https://BUCKET.cos.REGION.myqcloud.com")
	}
	general := cfg.General
	general.StallTimeout = cmp.Or(cos.Timeout, general.StallTimeout)
	return open(ctx, settings, &general, root)
}

func open(ctx context.Context, cfg config.S3, general *config.General, root string) (_ storage.Store, err error) {
	if cfg.Bucket == "" {
		return nil, errors.New("s3.bucket is empty; set it, or S3_BUCKET")
	}
	s := &service{cfg: cfg, bucket: &cfg.Bucket, payer: types.RequestPayer(cfg.RequestPayer)}
	if s.key, err = newCustomerKey(cfg); err != nil {
		return nil, err
	}
	if s.classes, err = objectstore.NewClasses(cfg.StorageClass, cfg.CustomStorageClassMap); err != nil {
		return nil, err
	}
	if s.policy, err = transfer.NewPolicy(general); err != nil {
		return nil, err
	}
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	return objectstore.New(s, root, objectstore.Limits{
		ChunkSize: max(cfg.ChunkSize, minChunk), MaxChunks: maxChunks, WantedChunks: cmp.Or(cfg.MaxPartsCount, maxChunks),
		Writers: cfg.Concurrency, Readers: cfg.Concurrency, DeleteBatch: deleteBatch, Deleters: cfg.DeleteConcurrency,
	}, s.policy), nil
}

func (s *service) connect(ctx context.Context) error {
	cfg := s.cfg
	options := []func(*awsconfig.LoadOptions) error{
		awsconfig.WithRegion(cfg.Region), awsconfig.WithLogger(logging.Nop{}),
		awsconfig.WithHTTPClient(awshttp.NewBuildableClient()), // AWS_CA_BUNDLE needs this type
	}
	if cfg.AccessKey != "" && cfg.SecretKey != "" {
		options = append(options, awsconfig.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(cfg.AccessKey, cfg.SecretKey, "")))
	}
	base, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return errors.Wrap(err, "read the AWS settings")
	}
	base.Region = cmp.Or(base.Region, "us-east-1")
	transport := &http.Transport{}
	if built, ok := base.HTTPClient.(*awshttp.BuildableClient); ok {
		transport = built.GetTransport()
	}
	s.http = objectstore.NewClient(tuned(transport, cfg), cfg.Debug)
	// With a web identity, the SDK's chain has assumed AWS_ROLE_ARN already.
	if role := cfg.AssumeRoleARN; role != "" && (role != os.Getenv("AWS_ROLE_ARN") || os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") == "") {
		base.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(base), role))
	}
	s.client = s3.NewFromConfig(base, func(o *s3.Options) {
		o.HTTPClient, o.Retryer, o.RetryMaxAttempts, o.ContinueHeaderThresholdBytes = s.http, aws.NopRetryer{}, 0, -1
		o.UsePathStyle, o.EndpointOptions.DisableHTTPS = cfg.ForcePathStyle, cfg.DisableSSL
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		if cfg.Endpoint != "" {
			o.BaseEndpoint = new(cfg.EndpointURL())
			o.APIOptions = append(o.APIOptions, plainRequests)
		}
	})
	return nil
}

func tuned(t *http.Transport, cfg config.S3) *http.Transport {
	objectstore.Tune(t)
	t.MaxIdleConns, t.MaxIdleConnsPerHost = cmp.Or(cfg.HTTPMaxIdleConns, t.MaxIdleConns), cmp.Or(cfg.HTTPMaxIdleConnsPerHost, t.MaxIdleConnsPerHost)
	t.MaxConnsPerHost, t.IdleConnTimeout = cfg.HTTPMaxConnsPerHost, cmp.Or(cfg.HTTPIdleConnTimeout.Value(), t.IdleConnTimeout)
	t.WriteBufferSize, t.ReadBufferSize = cfg.HTTPWriteBufferSize, cfg.HTTPReadBufferSize
	t.HTTP2 = &http.HTTP2Config{
		SendPingTimeout: cfg.HTTP2SendPingTimeout.Value(), PingTimeout: cfg.HTTP2PingTimeout.Value(), WriteByteTimeout: cfg.HTTP2WriteByteTimeout.Value(),
	}
	if t.TLSClientConfig == nil {
		t.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	t.TLSClientConfig.InsecureSkipVerify = cfg.DisableCertVerification
	return t
}

// plainRequests removes two additions of the SDK's with which other services, such as GCS, reject the signature.
func plainRequests(stack *middleware.Stack) error {
	return stack.Finalize.Insert(middleware.FinalizeMiddlewareFunc("PlainRequests", func(
		ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler,
	) (middleware.FinalizeOutput, middleware.Metadata, error) {
		if request, ok := in.Request.(*smithyhttp.Request); ok {
			request.Header.Del("Accept-Encoding")
			if query := request.URL.Query(); query.Has("x-id") {
				query.Del("x-id")
				request.URL.RawQuery = query.Encode()
			}
		}
		return next.HandleFinalize(ctx, in)
	}), "Signing", middleware.Before)
}

// unsigned spares a body its SHA-256. Another checksum must go with it.
var unsigned = s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)

func (s *service) Close() error {
	s.http.CloseIdleConnections()
	return nil
}

// text is nil for "", which leaves a header out.
func text(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}
