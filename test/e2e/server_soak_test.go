package e2e

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
)

var soakCycles = flag.Int("soak-cycles", 6, "backup cycles of TestServerSoak, after its warm-up")

// poll reads from the server with 20 clients until the returned function is called, which gives the number of answers.
func poll(t *testing.T, api *harness.API) (stop func() int64) {
	paths := []string{"/backup/status", "/backup/actions", "/metrics", "/backup/list", "/health", "/backup/tables"}
	ctx, cancel := context.WithCancel(t.Context())
	var pollers sync.WaitGroup
	var answers atomic.Int64
	for i := range 20 {
		pollers.Go(func() {
			for n := i; ctx.Err() == nil; n++ {
				reply, err := api.Try("GET "+paths[n%len(paths)], "")
				if !assert.NoError(t, err) || !assert.Equal(t, http.StatusOK, reply.Code, reply.Body) {
					return
				}
				answers.Add(1)
				time.Sleep(400 * time.Millisecond)
			}
		})
	}
	stop = func() int64 {
		cancel()
		pollers.Wait()
		return answers.Load()
	}
	t.Cleanup(func() { stop() })
	return stop
}

type footprint struct{ heap, goroutines, files float64 }

var liveHeap = regexp.MustCompile(`# HeapAlloc = (\d+)`)

// restingFootprint takes the least of several readings, since connections close a moment after their last answer.
// Two collections empty the pools of buffers.
func restingFootprint(t *testing.T, api *harness.API) footprint {
	const collect = "GET /debug/pprof/heap?gc=1&debug=1"
	var least footprint
	for i := range 5 {
		api.Send(200, collect, "")
		heap, err := strconv.ParseFloat(liveHeap.FindStringSubmatch(api.Send(200, collect, "").Body)[1], 64)
		require.NoError(t, err)
		m := api.Metrics()
		now := footprint{heap, m["go_goroutines"], m["process_open_fds"]}
		if i == 0 {
			least = now
		}
		least = footprint{min(least.heap, now.heap), min(least.goroutines, now.goroutines), min(least.files, now.files)}
		time.Sleep(30 * time.Millisecond)
	}
	return least
}

// A cycle makes a backup, deletes the local copy, and restores from the remote one. Retention keeps two.
func TestServerSoak(t *testing.T) {
	e := harness.New(t)
	e.SQL("CREATE DATABASE shop", "CREATE TABLE shop.events (id UInt64) ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id",
		"INSERT INTO shop.events SELECT number FROM numbers(900)")
	want := e.Snapshot()
	api := e.With("API_ENABLE_PPROF=true", "BACKUPS_TO_KEEP_REMOTE=2", "STATUS_HISTORY_SIZE=20", "LOG_LEVEL=warn").Serve()
	made := 0
	soak := func(cycles int) footprint {
		stop := poll(t, api)
		for range cycles {
			made++
			name := fmt.Sprint("b", made)
			api.Send(201, "POST /backup/create_remote?wait=1&name="+name, "")
			api.Send(200, "POST /backup/delete/local/"+name, "")
			api.Send(200, "POST /backup/restore_remote/"+name+"?rm&wait=1", "")
			api.Send(200, "POST /backup/delete/local/"+name, "")
		}
		answers := stop()
		f := restingFootprint(t, api)
		t.Logf("after %d cycles, %d more polls: heap %.0f KiB, %.0f goroutines, %.0f open files", made, answers, f.heap/1024, f.goroutines, f.files)
		return f
	}
	before := soak(max(3, *soakCycles/10))
	after := soak(*soakCycles)

	e.RequireRows(want)
	require.Len(t, api.Rows(200, "GET /backup/list"), 2)
	require.Less(t, after.heap, before.heap+256<<10)
	require.LessOrEqual(t, after.goroutines, before.goroutines)
	require.LessOrEqual(t, after.files, before.files)
	require.Positive(t, min(before.heap, before.goroutines, before.files))
}
