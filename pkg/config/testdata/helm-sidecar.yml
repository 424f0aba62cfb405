general:
  remote_storage: s3
  max_file_size: 1.073741824e+09
  backups_to_keep_local: -1
  backups_to_keep_remote: 48
  log_level: warn
  allow_empty_backups: true
  restore_schema_on_cluster: "{cluster}"
  restore_database_mapping: {}
  retries_on_failure: 5
  retries_pause: 30s
  watch_interval: 1h
  full_interval: 24h
  watch_backup_name_template: "shard{shard}-{type}-{time:20060102150405}"
  sharded_operation_mode: none
  rbac_backup_always: true
  rbac_resolve_conflicts: "ignore"
clickhouse:
  username: "backup"
  password: ""
  host: 127.0.0.1
  port: 19000
  skip_tables:
    - system.*
    - INFORMATION_SCHEMA.*
    - information_schema.*
  skip_table_engines: []
  timeout: 15m
  config_dir: "/bitnami/clickhouse/etc"
  restart_command: "sql:SYSTEM RELOAD USERS; sql:SYSTEM RELOAD CONFIG"
  embedded_backup_threads: 0
  embedded_restore_threads: 0
  max_connections: 0
s3:
  access_key: ""
  secret_key: ""
  bucket: "backups"
  endpoint: "http://127.0.0.1:19002"
  acl: ""
  force_path_style: true
  path: "observability/shard-{shard}/"
  object_disk_path: ""
  disable_ssl: true
  compression_format: tar
  concurrency: 1
  part_size: 0
  max_parts_count: 10000
  checksum_algorithm: ""
  object_labels: {}
api:
  listen: "127.0.0.1:19005"
  enable_metrics: true
  create_integration_tables: true
  integration_tables_host: "localhost"
  allow_parallel: true
  complete_resumable_after_restart: true
