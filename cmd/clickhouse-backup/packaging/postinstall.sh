#!/bin/sh
# Nothing is enabled or restarted: a restart would cancel a running backup or restore.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
