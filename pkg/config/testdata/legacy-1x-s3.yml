general:
  remote_storage: s3
  max_file_size: 107374182400
  disable_progress_bar: true
  backups_to_keep_local: 2
  backups_to_keep_remote: 14
  log_level: info
  allow_empty_backups: false
  download_concurrency: 2
  upload_concurrency: 2
clickhouse:
  username: default
  password: ""
  host: 127.0.0.1
  port: 19000
  disk_mapping: {}
  skip_tables:
  - system.*
  timeout: 5m
  freeze_by_part: false
  secure: false
  skip_verify: false
  sync_replicated_tables: true
  skip_sync_replica_timeouts: true
  log_sql_queries: false
s3:
  access_key: FAKEACCESSKEY0000001
  secret_key: fake/secret+key=
  bucket: backups
  endpoint: http://127.0.0.1:19002
  region: eu-central-1
  acl: private
  force_path_style: true
  path: /db01/clickhouse/
  disable_ssl: true
  part_size: 536870912
  compression_level: 1
  compression_format: gzip
  sse: ""
  disable_cert_verification: false
  storage_class: STANDARD
gcs:
  credentials_file: ""
  credentials_json: ""
  bucket: ""
  path: ""
  compression_level: 1
  compression_format: lz4
cos:
  url: ""
  timeout: 2m
  secret_id: ""
  secret_key: ""
  path: ""
  compression_format: gzip
  compression_level: 1
api:
  listen: 127.0.0.1:19005
  enable_metrics: true
  enable_pprof: false
  username: ""
  password: ""
  create_integration_tables: false
ftp:
  address: ""
  timeout: 2m
  tls: false
  compression_format: gzip
  compression_level: 1
azblob:
  account_name: ""
  container: ""
  compression_format: tar
  buffer_size: 0
  buffer_count: 3
