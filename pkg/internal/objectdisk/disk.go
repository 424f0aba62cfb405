package objectdisk

import (
	"cmp"
	"context"
	"encoding/xml"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/config"
	"clickhouse-backup/pkg/internal/ddl"
	"clickhouse-backup/pkg/internal/fsutil"
	"clickhouse-backup/pkg/internal/pool"
	"clickhouse-backup/pkg/internal/serverconfig"
	"clickhouse-backup/pkg/internal/stores"
	"clickhouse-backup/pkg/storage"
)

// diskConfig is one disk of the server's storage_configuration.
type diskConfig struct {
	XMLName xml.Name
	// Below is the disk that a cache or an encrypted disk wraps.
	Below      serverconfig.Text `xml:"disk"`
	Type       serverconfig.Text `xml:"type"`
	ObjectType serverconfig.Text `xml:"object_storage_type"`
	Endpoint   serverconfig.Text `xml:"endpoint"`

	Subpath      serverconfig.Text `xml:"endpoint_subpath"`
	Region       serverconfig.Text `xml:"region"`
	AccessKey    serverconfig.Text `xml:"access_key_id"`
	SecretKey    serverconfig.Text `xml:"secret_access_key"`
	StorageClass serverconfig.Text `xml:"s3_storage_class"`
	CustomerKey  serverconfig.Text `xml:"server_side_encryption_customer_key_base64"`
	KMSKey       serverconfig.Text `xml:"server_side_encryption_kms_key_id"`
	KMSContext   serverconfig.Text `xml:"server_side_encryption_kms_encryption_context"`

	AccountURL     serverconfig.Text `xml:"storage_account_url"`
	Container      serverconfig.Text `xml:"container_name"`
	AccountName    serverconfig.Text `xml:"account_name"`
	AccountKey     serverconfig.Text `xml:"account_key"`
	ConnectionText serverconfig.Text `xml:"connection_string"`
}

type storageConfig struct {
	Disks struct {
		All []diskConfig `xml:",any"`
	} `xml:"storage_configuration>disks"`
}

// bucket is where a disk keeps its objects.
type bucket struct {
	storage.Store
	// prefix starts the disk's keys. It is "" or ends in "/".
	prefix string
}

// Disks reaches the buckets of a server's object disks, each on first use. It is safe for concurrent use.
type Disks struct {
	cfg     *config.Config
	dataDir string
	expand  func(context.Context, string) (string, error)
	// Copies bounds the copies in flight.
	Copies *pool.Slots

	mu      sync.Mutex
	buckets map[string]*bucket
	// inline are the disks that only tables define.
	inline    map[string]diskConfig
	streaming sync.Once
}

// NewDisks is given the server's data folder, and the function that replaces its macros.
func NewDisks(cfg *config.Config, dataDir string, expand func(context.Context, string) (string, error)) *Disks {
	return &Disks{cfg: cfg, dataDir: dataDir, expand: expand, buckets: map[string]*bucket{}, inline: map[string]diskConfig{},
		Copies: pool.NewSlots(cfg.General.ObjectDiskServerSideCopyConcurrency)}
}

// Close closes the buckets.
func (d *Disks) Close() (err error) {
	for _, b := range d.buckets {
		err = fsutil.First(err, b.Close())
	}
	return err
}

// Learn notes the disk(...) in the statement of a table that has parts on disk, if there is one.
func (d *Disks) Learn(disk, statement string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.inline[disk]; known || d.buckets[disk] != nil {
		return
	}
	var config diskConfig
	arguments, fields := ddl.DiskArguments(statement), reflect.ValueOf(&config).Elem()
	for i := range fields.NumField() { // the arguments have the names of the elements
		if value, given := arguments[fields.Type().Field(i).Tag.Get("xml")]; given && fields.Field(i).Kind() == reflect.String {
			fields.Field(i).SetString(value)
		}
	}
	d.inline[disk] = config
}

// Check reports why the bucket of a disk cannot be used, as far as that shows without a request.
func (d *Disks) Check(ctx context.Context, disk string) error {
	_, err := d.bucket(ctx, disk)
	return err
}

func (d *Disks) bucket(ctx context.Context, disk string) (*bucket, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.buckets[disk] == nil {
		b, err := d.open(ctx, disk)
		if err != nil {
			return nil, errors.WithMessagef(err, "object disk %s", disk)
		}
		d.buckets[disk] = b
	}
	return d.buckets[disk], nil
}

func (d *Disks) open(ctx context.Context, name string) (*bucket, error) {
	server, err := serverconfig.Read[storageConfig](d.dataDir, d.cfg.ClickHouse.ConfigDir)
	if err != nil {
		return nil, err
	}
	disk := d.inline[name]
	name = cmp.Or(string(disk.Below), name)
	for range len(server.Disks.All) {
		if i := slices.IndexFunc(server.Disks.All, func(c diskConfig) bool { return c.XMLName.Local == name }); i >= 0 {
			disk = server.Disks.All[i]
			name = string(disk.Below)
		}
	}
	endpoint, err := d.expand(ctx, string(disk.Endpoint))
	if err != nil {
		return nil, err
	}
	cfg, b, root := *d.cfg, &bucket{}, ""
	switch kind := strings.ToLower(string(cmp.Or(disk.ObjectType, disk.Type))); kind {
	case "s3":
		subpath, expandErr := d.expand(ctx, string(disk.Subpath))
		cfg.General.RemoteStorage = "s3"
		cfg.S3, b.prefix, err = s3Settings(d.cfg.S3, disk, strings.TrimSuffix(endpoint, "/")+"/"+subpath)
		err = fsutil.First(expandErr, err)
	case "azure", "azure_blob_storage":
		cfg.General.RemoteStorage = "azblob"
		// Here even the full keys of a pointer leave out the endpoint's folder.
		cfg.AzureBlob, root, err = azureSettings(d.cfg.AzureBlob, disk, endpoint)
	case "":
		err = errors.New("it is neither in the server's storage_configuration nor in the table's definition: check clickhouse.config_dir, or skip it with skip_disks")
	default:
		err = errors.Errorf("its type %s is not supported: skip it with skip_disks, or use use_embedded_backup_restore", kind)
	}
	if err != nil {
		return nil, err
	}
	if b.prefix = strings.Trim(b.prefix, "/"); b.prefix != "" {
		b.prefix += "/"
	}
	b.Store, err = stores.Open(ctx, &cfg, stores.Options{Path: root})
	return b, err
}

var (
	// virtualHost is the server's own rule for an address that starts with the bucket.
	virtualHost = regexp.MustCompile(`^(.+)\.((?:s3express[\-a-z0-9]+|s3|cos|obs|oss|eos)[.\-][a-z0-9\-.:]+)$`)
	awsRegion   = regexp.MustCompile(`^s3[.\-](?:dualstack\.)?([a-z]+-[a-z\-]+-\d+)\.amazonaws\.com`)
)

// s3Settings takes from the backup's own settings only how to connect.
func s3Settings(own config.S3, disk diskConfig, endpoint string) (_ config.S3, prefix string, _ error) {
	address, err := url.Parse(endpoint)
	if err != nil || address.Host == "" {
		return own, "", errors.New("its endpoint is not an address")
	}
	s := config.S3{
		AccessKey: string(disk.AccessKey), SecretKey: string(disk.SecretKey), StorageClass: string(disk.StorageClass),
		SSECustomerKey: string(disk.CustomerKey), SSEKMSKeyID: string(disk.KMSKey), SSEKMSEncryptionContext: string(disk.KMSContext),
		DisableCertVerification: own.DisableCertVerification, Concurrency: own.Concurrency, DeleteConcurrency: own.DeleteConcurrency, Debug: own.Debug,
	}
	if disk.KMSKey != "" {
		s.SSE = "aws:kms"
	}
	host := address.Host
	if match := virtualHost.FindStringSubmatch(host); match != nil {
		s.Bucket, host, prefix = match[1], match[2], address.Path
	} else {
		s.Bucket, prefix, _ = strings.Cut(strings.TrimPrefix(address.Path, "/"), "/")
		s.ForcePathStyle = true
	}
	s.Endpoint, s.Region = address.Scheme+"://"+host, cmp.Or(string(disk.Region), own.Region)
	if match := awsRegion.FindStringSubmatch(host); match != nil {
		s.Region = match[1]
	}
	return s, prefix, nil
}

func azureSettings(own config.AzureBlob, disk diskConfig, endpoint string) (_ config.AzureBlob, prefix string, _ error) {
	address, err := url.Parse(cmp.Or(endpoint, string(disk.AccountURL)))
	if err != nil || address.Host == "" || disk.ConnectionText != "" {
		return own, "", errors.New("it needs an endpoint or a storage_account_url, and no connection_string")
	}
	s := config.AzureBlob{
		EndpointSchema: address.Scheme, AccountName: string(disk.AccountName), AccountKey: string(disk.AccountKey), SAS: address.RawQuery,
		Container: string(disk.Container), AssumeContainerExists: true,
		BufferCount: own.BufferCount, MaxPartsCount: own.MaxPartsCount, Timeout: own.Timeout, DeleteConcurrency: own.DeleteConcurrency, Debug: own.Debug,
	}
	s.UseManagedIdentity = s.AccountKey == "" && s.SAS == ""
	path := strings.Trim(address.Path, "/")
	if account, suffix, hosted := strings.Cut(address.Host, ".blob."); hosted {
		s.AccountName, s.EndpointSuffix = account, suffix
	} else {
		s.AccountName, path, _ = strings.Cut(path, "/")
		s.EndpointSuffix = address.Host
	}
	if endpoint != "" {
		s.Container, prefix, _ = strings.Cut(path, "/")
	}
	return s, prefix, nil
}
