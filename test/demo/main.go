// Demo backs up a real ClickHouse to an S3 server, kills the upload half way, resumes it, drops the database and
// restores it. Everything runs on loopback, in a temporary folder.
package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"clickhouse-backup/test/harness"
	"clickhouse-backup/test/s3proxy"
)

const (
	backup = "nightly"
	months = 12
)

func main() { harness.Script(demo) }

func demo(t harness.T) {
	say("Start ClickHouse and an S3 server")
	e := harness.New(t)
	fmt.Printf("ClickHouse %s on port %d, %s at %s\n", e.SQL("SELECT version()"), e.Server.TCPPort, e.S3.Program, e.S3.Endpoint)

	say("Load a year of events")
	before := load(e)
	showRows(before)

	say("Back up, and kill -9 the upload half way")
	prompt("create_remote", backup)
	e.KillAt(s3proxy.Rule{Op: s3proxy.Put | s3proxy.MultipartCreate, Key: "/shadow/", From: months/2 + 1}, "create_remote", backup)
	fmt.Printf("Killed with %d parts in the bucket.\n", len(e.Remote.Keys(backup+"/shadow/")))
	run(e, "list", "remote")

	say("Resume")
	e.Proxy.Reset()
	run(e, "upload", "--resume", backup)
	e.RequireTruth(backup)
	fmt.Printf("Sent %d more parts after %d listing. The manifest names all %d objects.\n",
		len(e.Proxy.Requests(s3proxy.Put|s3proxy.MultipartCreate, "/shadow/")), e.Listings(backup), len(e.Manifest(backup)))
	run(e, "verify", "--level=deep", "remote", backup)

	say("Lose the database and the local backup")
	fmt.Println(":) DROP DATABASE web")
	e.SQL("DROP DATABASE web SYNC")
	run(e, "delete", "local", backup)

	say("Restore")
	run(e, "restore_remote", backup)
	showRows(e.Snapshot())
	e.RequireRows(before)
	say("Row counts and hashes match")
}

func load(e *harness.Env) harness.Snapshot {
	e.SQL("CREATE DATABASE web",
		"CREATE TABLE web.events (day Date, user UInt32, url String) ENGINE = MergeTree PARTITION BY toYYYYMM(day) ORDER BY (day, user)",
		"CREATE TABLE web.users ENGINE = MergeTree ORDER BY id AS SELECT number AS id, concat('user-', toString(id)) AS name FROM numbers(50000)",
		"INSERT INTO web.events SELECT toDate('2025-01-01') + number % 365, intHash32(number) % 50000, "+
			"concat('/item/', toString(intHash64(number) % 9973)) FROM numbers(1000000)")
	return e.Snapshot()
}

func say(step string) { fmt.Printf("\n== %s\n", step) }

func prompt(args ...string) { fmt.Println("$ clickhouse-backup", strings.Join(args, " ")) }

func run(e *harness.Env, args ...string) {
	prompt(args...)
	result := e.Must(args...)
	fmt.Print(result.Stderr, result.Stdout)
}

func showRows(snapshot harness.Snapshot) {
	for _, table := range slices.Sorted(maps.Keys(snapshot)) {
		fmt.Printf("%-12s %9d rows, hash %016x\n", table, snapshot[table].Count, snapshot[table].Hash)
	}
}
