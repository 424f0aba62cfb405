---
general:
  remote_storage: sftp
  disable_progress_bar: True
  backups_to_keep_local: 3
  backups_to_keep_remote: 30
clickhouse:
  username: default
  password: 004711
  host: localhost
  port: 19000
  data_path:
  auto_clean_shadow: True
  skip_tables: ['system.*', 'INFORMATION_SCHEMA.*', 'information_schema.*']
  timeout: 10m
  freeze_by_part: False
  secure: no
s3:
  access_key:
  secret_key:
  bucket:
  acl:
  part_size: 104857600
  compression_format: lz4
gcs:
sftp:
  address: 127.0.0.1
  port: 19022
  username: chbackup
  password:
  key: /etc/clickhouse-backup/id_ed25519
  path: /srv/backups/ch-03/daily/
  compression_format: gzip
  compression_level: 5
  concurrency: 4
