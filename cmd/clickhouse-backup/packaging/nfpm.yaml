# The deb and the rpm. `make dist` fills STAGE and sets the variables.
name: clickhouse-backup
version: ${VERSION}
arch: ${ARCH}
section: database
priority: optional
maintainer: clickhouse-backup maintainers <clickhouse-backup@localhost>
description: |-
  Back up and restore ClickHouse databases
  Saves tables to object storage or a directory, in full or as increments,
  and checks the backup on the way out and on the way back.
recommends: [ca-certificates]
rpm:
  buildhost: localhost
scripts:
  postinstall: cmd/clickhouse-backup/packaging/postinstall.sh
  preremove: cmd/clickhouse-backup/packaging/preremove.sh
contents:
  - {src: "${STAGE}/linux-${ARCH}/bin/clickhouse-backup", dst: /usr/bin/clickhouse-backup, expand: true, file_info: {mode: 0755}}
  - {src: "${STAGE}/share/man/man1/clickhouse-backup.1.gz", dst: /usr/share/man/man1/, expand: true}
  - {src: "${STAGE}/share/doc/clickhouse-backup", dst: /usr/share/doc/clickhouse-backup, type: tree, expand: true}
  - {src: "${STAGE}/share/bash-completion/completions/clickhouse-backup", dst: /usr/share/bash-completion/completions/, expand: true}
  - {src: "${STAGE}/share/fish/vendor_completions.d/clickhouse-backup.fish", dst: /usr/share/fish/vendor_completions.d/, expand: true}
  - {src: "${STAGE}/share/zsh/site-functions/_clickhouse-backup", dst: /usr/share/zsh/vendor-completions/, expand: true, packager: deb}
  - {src: "${STAGE}/share/zsh/site-functions/_clickhouse-backup", dst: /usr/share/zsh/site-functions/, expand: true, packager: rpm}
  - {src: cmd/clickhouse-backup/packaging/config.yml.example, dst: /etc/clickhouse-backup/config.yml.example, type: config, file_info: {mode: 0644}}
  - {src: cmd/clickhouse-backup/packaging/clickhouse-backup.service, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
  - {src: cmd/clickhouse-backup/packaging/clickhouse-backup.timer, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
  - {src: cmd/clickhouse-backup/packaging/clickhouse-backup-server.service, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
