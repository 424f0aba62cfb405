module clickhouse-backup

go 1.26
