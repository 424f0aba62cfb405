general:
  remote_storage: custom
  use_resumable_state: false
  backups_to_keep_local: 1
  upload_concurrency: 4
  download_concurrency: 4
  skip_tables:
    - "scratch.*"
clickhouse:
  host: 127.0.0.1
  port: 19000
  username: backup
  password: fake-password
  timeout: 20m
custom:
  upload_command: /etc/clickhouse-backup/hooks/push.sh {{ .backupName }} {{ .diffFromRemote }}
  download_command: /etc/clickhouse-backup/hooks/pull.sh {{ .backup_name }} '{{ .tables }}'
  delete_command: /etc/clickhouse-backup/hooks/forget.sh {{.BACKUP_NAME}}
  list_command: >-
    bash -c "/etc/clickhouse-backup/hooks/snapshots.sh 2>/dev/null"
  command_timeout: 12h
