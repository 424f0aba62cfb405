// Package s3proxy stands between a client and an S3 server on loopback. It counts requests, makes loopback behave
// like a distant store, and breaks chosen requests. The Host header, path and query pass unchanged, so signatures
// hold. Clients must use plain HTTP and path-style addresses.
//
// Null is an S3 server that keeps keys and sizes but no large part data, to measure a client without a store's cost.
package s3proxy

import (
	"context"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
)

// Proxy is a running proxy. Its methods are safe for concurrent use.
type Proxy struct {
	// URL is the endpoint to give to a client.
	URL string

	server  *http.Server
	backend http.Handler
	latency atomic.Int64
	traffic traffic

	mu       sync.Mutex
	rules    []*Armed
	requests []Request
	stats    Stats
	inFlight int
	held     int
	changed  time.Time
}

// Stats holds the counters since the last Reset.
type Stats struct {
	Requests     int
	Ops          map[Op]int
	PeakInFlight int
	BytesUp      int64
	BytesDown    int64
}

// logLimit bounds the request log, which a benchmark would grow to millions of entries.
const logLimit = 100_000

// Start serves a proxy for the S3 server at target, which must be on loopback.
func Start(target string) (*Proxy, error) {
	address, err := url.Parse(target)
	if err != nil {
		return nil, errors.Wrap(err, "parse the proxy's target")
	}
	if !net.ParseIP(address.Hostname()).IsLoopback() {
		return nil, errors.Errorf("proxy target %s is not a loopback address", target)
	}
	return Serve(newForwarder(address.Host))
}

// Serve puts a proxy in front of a handler, such as Null.
func Serve(backend http.Handler) (*Proxy, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Wrap(err, "listen")
	}
	p := &Proxy{URL: "http://" + listener.Addr().String(), backend: backend}
	p.Reset()
	p.server = &http.Server{Handler: http.HandlerFunc(p.serve), ConnContext: withConn, ReadHeaderTimeout: time.Minute}
	go func() { _ = p.server.Serve(shapedListener{listener, &p.traffic}) }()
	return p, nil
}

// Close stops the proxy and cuts its connections.
func (p *Proxy) Close() {
	_ = p.server.Close()
	if f, ok := p.backend.(*forwarder); ok {
		f.transport.CloseIdleConnections()
	}
}

// Shape delays each request and caps each connection, in each direction. Zero turns either off.
func (p *Proxy) Shape(latency time.Duration, bytesPerSecond int64) {
	p.latency.Store(int64(latency))
	p.traffic.rate.Store(bytesPerSecond)
}

// Add puts a rule in force.
func (p *Proxy) Add(rule Rule) *Armed {
	armed := arm(rule)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, armed)
	return armed
}

// Heal removes every rule. A request that hangs already never reaches the server.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = nil
}

// Reset zeroes the counters and empties the request log.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests, p.stats = nil, Stats{Ops: map[Op]int{}}
	p.traffic.up.Store(0)
	p.traffic.down.Store(0)
}

// Stats returns the counters.
func (p *Proxy) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Ops = maps.Clone(stats.Ops)
	stats.BytesUp, stats.BytesDown = p.traffic.up.Load(), p.traffic.down.Load()
	return stats
}

// Requests returns the logged requests of the given operations (zero: all) whose key contains text, oldest first.
func (p *Proxy) Requests(ops Op, text string) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r Request) bool {
		return (ops != 0 && ops&r.Op == 0) || !strings.Contains(r.Key, text)
	})
}

// Listings counts the listings that can return keys under prefix: those of the prefix or of a folder in it, and
// recursive ones from above. All pages of one listing count once.
func (p *Proxy) Listings(prefix string) int {
	n := 0
	for _, r := range p.Requests(List, "") {
		if !r.NextPage && (strings.HasPrefix(r.Key, prefix) || (r.Delimiter == "" && strings.HasPrefix(prefix, r.Key))) {
			n++
		}
	}
	return n
}

// Settle returns once nothing but hanging requests has been in flight for the given time.
func (p *Proxy) Settle(quiet time.Duration) {
	for {
		p.mu.Lock()
		settled := p.inFlight == p.held && time.Since(p.changed) >= quiet
		p.mu.Unlock()
		if settled {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	request := classify(r)
	armed := p.begin(request)
	defer p.track(-1, 0)
	time.Sleep(time.Duration(p.latency.Load()))
	if armed == nil {
		p.backend.ServeHTTP(w, r)
		return
	}
	p.inject(armed, request.Op, w, r)
}

// begin counts the request and returns the rule that fires on it, if any.
func (p *Proxy) begin(request Request) *Armed {
	p.mu.Lock()
	defer p.mu.Unlock()
	var winner *Armed
	for _, armed := range p.rules {
		if armed.due(request) && winner == nil {
			winner, request.Fault = armed, armed.rule.Do
		}
	}
	p.inFlight++
	p.changed = time.Now()
	p.stats.Requests++
	p.stats.Ops[request.Op]++
	p.stats.PeakInFlight = max(p.stats.PeakInFlight, p.inFlight)
	if len(p.requests) < logLimit {
		p.requests = append(p.requests, request)
	}
	if winner != nil {
		winner.fire()
	}
	return winner
}

func (p *Proxy) track(inFlight, held int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight += inFlight
	p.held += held
	p.changed = time.Now()
}
