#!/bin/bash
# Runs a program on PATH as it is, and hands any other arguments to clickhouse-backup. Both `server` and `bash -c ...`
# then work as the image's arguments. watch is the one command that is also a program.
if [[ $# -gt 0 && $1 != watch && $1 != -* && -n $(type -P -- "$1") ]]; then
	exec "$@"
fi
exec clickhouse-backup "$@"
