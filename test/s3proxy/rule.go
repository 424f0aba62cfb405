package s3proxy

import (
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
)

// Fault is what a client meets in place of a normal answer.
type Fault string

// The faults that a Rule can inject.
const (
	// These answer with an S3 error. The server never sees the request.
	Forbidden     Fault = "403"
	NotFound      Fault = "404"
	InternalError Fault = "500"
	SlowDown      Fault = "503"

	Reset       Fault = "reset"        // a TCP reset halfway through a Get's response, or any other request's body
	Truncate    Fault = "truncate"     // half of the response body, then an orderly close
	Flip        Fault = "flip"         // one bit changed in the middle of the response body
	FlipRequest Fault = "flip-request" // one bit changed in the middle of the request body
	LoseReply   Fault = "lose-reply"   // the server acts, and the client gets a reset
	Hang        Fault = "hang"         // no answer until the client gives up or Armed.Release lets the request through
	Stall       Fault = "stall"        // half of the response body, then silence
)

// Rule injects a fault into chosen requests. It counts the requests that Op and Key match, retries included.
// Without Nth, Every or From it fires on all of them. When several rules fire, the first one added wins.
type Rule struct {
	Op    Op     // zero matches every operation
	Key   string // a regular expression for any part of the key, or of a listing's prefix
	Nth   int    // fire on this match only, counting from 1
	Every int    // fire on every Every-th match
	From  int    // fire from this match on
	Times int    // stop after firing this often; zero has no limit
	Do    Fault
}

func (r Rule) String() string {
	return fmt.Sprintf("%s on %s %q (nth %d, every %d, from %d, times %d)", r.Do, r.Op, r.Key, r.Nth, r.Every, r.From, r.Times)
}

// Armed is a Rule in force.
type Armed struct {
	rule     Rule
	key      *regexp.Regexp
	matched  int // guarded by the proxy's mutex
	fired    atomic.Int64
	first    chan struct{}
	released chan struct{}
	release  sync.Once
}

func arm(rule Rule) *Armed {
	return &Armed{rule: rule, key: regexp.MustCompile(rule.Key), first: make(chan struct{}), released: make(chan struct{})}
}

// Fired returns how many requests have met the fault.
func (a *Armed) Fired() int { return int(a.fired.Load()) }

// First is closed when the first request meets the fault.
func (a *Armed) First() <-chan struct{} { return a.first }

// Release ends the rule and passes on the requests that it holds.
func (a *Armed) Release() { a.release.Do(func() { close(a.released) }) }

// due counts the request and reports whether the rule wants to fire on it.
func (a *Armed) due(request Request) bool {
	select {
	case <-a.released:
		return false
	default:
	}
	r := a.rule
	if (r.Op != 0 && r.Op&request.Op == 0) || !a.key.MatchString(request.Key) {
		return false
	}
	a.matched++
	return (r.Nth == 0 || a.matched == r.Nth) && (r.Every == 0 || a.matched%r.Every == 0) &&
		a.matched >= r.From && (r.Times == 0 || a.Fired() < r.Times)
}

func (a *Armed) fire() {
	if a.fired.Add(1) == 1 {
		close(a.first)
	}
}
