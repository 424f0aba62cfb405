general:
  remote_storage: s3
  backups_to_keep_remote: 7
clickhouse:
  host: 127.0.0.1
  port: 19000
s3:
  endpoint: http://127.0.0.1:19002
  bucket: backups
  path: nightly
  access_key: fake-access-key
  secret_key: fake-secret-key
  force_path_style: true
  disable_ssl: true
