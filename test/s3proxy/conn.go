package s3proxy

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// traffic is what all connections share: the cap of each, and the totals.
type traffic struct{ rate, up, down atomic.Int64 }

type shapedListener struct {
	net.Listener
	traffic *traffic
}

func (l shapedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &shapedConn{Conn: conn, traffic: l.traffic}, nil
}

type shapedConn struct {
	net.Conn
	traffic       *traffic
	reads, writes pacer
}

func (c *shapedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.traffic.up.Add(int64(n))
	c.reads.pace(n, c.traffic.rate.Load())
	return n, err
}

func (c *shapedConn) Write(b []byte) (int, error) {
	c.writes.pace(len(b), c.traffic.rate.Load())
	n, err := c.Conn.Write(b)
	c.traffic.down.Add(int64(n))
	return n, err
}

// pacer holds the time at which the bytes so far are paid for.
type pacer struct{ paid time.Time }

// slack is the credit that a connection keeps, so that a late wake-up does not lower its rate.
const slack = 2 * time.Millisecond

func (p *pacer) pace(n int, rate int64) {
	if rate == 0 {
		return
	}
	if floor := time.Now().Add(-slack); p.paid.Before(floor) {
		p.paid = floor
	}
	p.paid = p.paid.Add(time.Duration(int64(n) * int64(time.Second) / rate))
	if wait := time.Until(p.paid); wait > time.Millisecond {
		time.Sleep(wait)
	}
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// resetConn ends the request with a TCP reset.
func resetConn(r *http.Request) {
	conn := r.Context().Value(connKey{}).(*shapedConn).Conn.(*net.TCPConn)
	_ = conn.SetLinger(0)
	_ = conn.Close()
	panic(http.ErrAbortHandler)
}
