package faults

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"clickhouse-backup/test/harness"
	"clickhouse-backup/test/s3proxy"
)

// schedule is one seed's scenario. The seed fixes every choice; the order of concurrent requests still varies.
type schedule struct {
	*campaign
	t      *testing.T
	random *rand.Rand
	format string
	runs   []faultyRun
	story  []string // shown if the schedule fails
}

type faultyRun struct {
	key     tallyKey
	outcome outcome
}

func pick[V any](s *schedule, choices ...V) V { return choices[s.random.IntN(len(choices))] }

func (s *schedule) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func (s *schedule) logf(format string, args ...any) {
	s.story = append(s.story, fmt.Sprintf(format, args...))
}

func (s *schedule) record() {
	if s.t.Failed() {
		s.t.Log(strings.Join(s.story, "\n"))
	}
	for i, run := range s.runs {
		if s.tally[run.key] == nil {
			s.tally[run.key] = new([outcomes]int)
		}
		if s.t.Failed() && i == len(s.runs)-1 {
			run.outcome = wrong
		}
		s.tally[run.key][run.outcome]++
	}
}

// untilDone runs a command under up to three faults in turn, and then without, until it succeeds.
// afterFailure checks the state that a stopped run left, and reports whether the job is done all the same.
func (s *schedule) untilDone(phase string, faulty func() (string, bool, harness.Result), afterFailure func() bool, sound func()) {
	for range 1 + s.random.IntN(3) {
		s.runs = append(s.runs, faultyRun{key: tallyKey{phase, "crash or hang"}}) // in case faulty fails the test
		fault, fired, result := faulty()
		s.logf("%s under %s, fired %t: %s", s.format, fault, fired, result)
		run := &s.runs[len(s.runs)-1]
		run.key.fault = fault
		switch {
		case !fired:
			require.Zero(s.t, result.Code, "failed without a fault")
			return
		case result.Code == 0:
			run.outcome = absorbed
			return
		}
		run.outcome = stopped
		if afterFailure() {
			return
		}
	}
	sound()
}

// spoil changes the live tables, so that a restore that does nothing cannot pass, and returns their rows.
func spoil(e *harness.Env) harness.Snapshot {
	e.SQL("INSERT INTO d.a VALUES (9, 9)", "ALTER TABLE d.b DROP PARTITION 0")
	return e.Snapshot()
}

func (s *schedule) upload() {
	e := withFormat(s.env.For(s.t).InNewFolder(), s.format)
	want, args, aim := s.want, []string{"create_remote", "b"}, s.costs["upload "+s.format]
	if s.oneIn(4) {
		args = append(args, "--delete-source")
	}
	if s.oneIn(12) { // a multipart upload
		want, aim.requests = e.LoadBlob(6), aim.requests+4
		defer e.SQL("DROP DATABASE IF EXISTS big SYNC")
	}
	s.untilDone("upload", func() (string, bool, harness.Result) {
		return s.underStoreFault(e, uploadFaults, aim, args)
	}, func() bool {
		e.RequireRows(want)
		// Once the lock is gone after the commit, the run has finished, and another would be a new backup.
		return e.Remote.Has("b/metadata.json") && !e.Remote.Has("b/.lock") && e.Metadata("b").Tags == "regular"
	}, func() { e.Must(args...) })

	// Credentials that may not delete leave the lock behind, which is no failure.
	if deletes := e.Proxy.Requests(s3proxy.Delete, "b/.lock"); len(deletes) > 0 && deletes[len(deletes)-1].Fault == s3proxy.Forbidden {
		e.Remote.Delete("b/.lock")
	}
	e.RequireTruth("b")
	require.NoError(s.t, e.Server.RemoveBackups())
	spoil(e)
	e.Must("restore_remote", "b")
	e.RequireRows(want)
}

func (s *schedule) download() {
	e := s.env.For(s.t)
	name := s.format + pick(s, "", "-increment")
	live, args := spoil(e), []string{"download", name}
	s.untilDone("download", func() (string, bool, harness.Result) {
		return s.underStoreFault(e, downloadFaults, s.costs["download "+s.format], args)
	}, func() bool {
		if e.Run("restore", name).Code == 0 { // only if the download had in fact finished
			e.RequireRows(s.want)
			return true
		}
		e.RequireRows(live)
		return false
	}, func() { e.Must(args...) })
	e.Must("restore", name)
	e.RequireRows(s.want)
}

func (s *schedule) restore() {
	e := s.env.For(s.t)
	e.Must("download", s.format)
	dataOnly, args := s.oneIn(2), []string{"restore", s.format}
	if dataOnly {
		e.SQL("TRUNCATE TABLE d.a", "TRUNCATE TABLE d.b")
		args = append(args, "--data")
	} else {
		spoil(e)
	}
	s.untilDone("restore", func() (string, bool, harness.Result) {
		// A kill by the clock can come after the last step, and then a second --data is meant to add the rows again.
		if !dataOnly && s.oneIn(2) {
			return s.killByTheClock(e, s.costs["restore"], args)
		}
		moment := harness.Moment{Statement: "ATTACH PART", Nth: 1 + s.random.IntN(2), After: s.oneIn(2)}
		if !dataOnly {
			moment.Statement, moment.Nth = "DROP TABLE|CREATE TABLE|ATTACH PART", 1+s.random.IntN(8)
		}
		s.logf("%+v", moment)
		result := e.KillAtSQL(moment, args...)
		return "kill at a statement", result.Code == harness.Killed, result
	}, func() bool { return false }, func() { e.Must(args...) })
	e.RequireRows(s.want)
	require.Empty(s.t, e.SQL("SELECT name FROM system.detached_parts"))
}

// rot flips any one bit of any one stored object.
func (s *schedule) rot() {
	e := s.env.For(s.t)
	key := pick(s, e.Remote.Keys(s.format+"/")...)
	sound := e.Remote.Get(key)
	damaged, bit := bytes.Clone(sound), int(s.random.Float64()*float64(8*len(sound)))
	damaged[bit/8] ^= 1 << (bit % 8)
	e.Remote.Put(key, damaged)
	mend := func() { e.Remote.Put(key, sound) }
	defer mend()
	s.logf("bit %d of %s", bit, key)

	s.runs = append(s.runs, faultyRun{tallyKey{"download", "bit flipped in the store"}, absorbed})
	live := spoil(e)
	if e.Run("restore_remote", s.format).Code != 0 {
		s.runs[0].outcome = stopped
		e.RequireRows(live)
		e.Fail("verify", "--level=deep", "remote", s.format)
		mend()
		e.Must("restore_remote", s.format)
	}
	e.RequireRows(s.want)
}
