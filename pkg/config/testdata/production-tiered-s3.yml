general:
    remote_storage: s3
    max_file_size: 0
    backups_to_keep_local: 1
    backups_to_keep_remote: 35
    log_level: warning
    download_concurrency: 8
    upload_concurrency: 4
    upload_max_bytes_per_second: 314572800
    download_max_bytes_per_second: 0
    object_disk_server_side_copy_concurrency: 64
    allow_object_disk_streaming: true
    use_resumable_state: true
    upload_by_part: true
    download_by_part: true
    retries_on_failure: 6
    retries_pause: 20s
    cpu_nice_priority: 10
    io_nice_priority: best-effort
    rbac_conflict_resolution: fail
    retriesduration: 100ms
    watchduration: 1h0m0s
    fullduration: 24h0m0s
clickhouse:
    username: backup
    password: 'fa#ke: p@ss&word'
    host: 127.0.0.1
    port: 19000
    disk_mapping:
        hdd_old: /var/lib/clickhouse/disks/hdd
    skip_tables:
        - system.*
        - INFORMATION_SCHEMA.*
        - information_schema.*
        - '*.tmp_*'
        - ' staging.* '
    skip_table_engines:
        - Kafka
        - Dictionary
    timeout: 1h30m
    sync_replicated_tables: false
    log_sql_queries: false
    restart_command: sql:SYSTEM RELOAD USERS
    check_parts_columns: false
    default_replica_name: '{replica}'
    max_connections: 8
s3:
    access_key: FAKEACCESSKEY0000002
    secret_key: fake-secret-key
    bucket: backups
    endpoint: http://127.0.0.1:19002
    region: us-west-2
    acl: ""
    force_path_style: true
    path: prod/{cluster}/{shard}
    object_disk_path: prod-objects/{cluster}/{shard}
    disable_ssl: true
    compression_level: 3
    compression_format: zstd
    sse: aws:kms
    sse_kms_key_id: 00000000-0000-0000-0000-000000000000
    storage_class: standard_ia
    custom_storage_class_map:
        ^monthly-: GLACIER_IR
    concurrency: 6
    max_parts_count: 2000
    allow_multipart_download: true
    object_labels:
        backup: '{backupName}'
        shard: '{shard}'
    check_sum_algorithm: CRC32
api:
    listen: 127.0.0.1:19005
    username: monitor
    password: fake-api-password
custom:
    command_timeout: 4h
    commandtimeoutduration: 4h0m0s
