#!/bin/sh
# Stops the units on removal, but not on an upgrade. dpkg says "remove", and rpm counts the versions that will remain.
set -e
if [ -d /run/systemd/system ] && { [ "$1" = remove ] || [ "$1" = 0 ]; }; then
	systemctl disable --now clickhouse-backup.timer clickhouse-backup-server.service
	systemctl stop clickhouse-backup.service
fi
