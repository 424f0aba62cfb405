package faults

import (
	"time"

	"clickhouse-backup/test/harness"
	"clickhouse-backup/test/s3proxy"
)

// These two are not faults of the proxy.
const (
	killAtRequest s3proxy.Fault = "kill at a request"
	killByClock   s3proxy.Fault = "kill by the clock"
)

// A fault that is listed twice is chosen twice as often.
var (
	uploadFaults = []s3proxy.Fault{killAtRequest, killAtRequest, killByClock, killByClock, s3proxy.Forbidden,
		s3proxy.InternalError, s3proxy.SlowDown, s3proxy.Reset, s3proxy.LoseReply, s3proxy.LoseReply, s3proxy.FlipRequest}
	downloadFaults = []s3proxy.Fault{killAtRequest, killByClock, killByClock, s3proxy.Forbidden, s3proxy.NotFound,
		s3proxy.InternalError, s3proxy.SlowDown, s3proxy.Reset, s3proxy.Truncate, s3proxy.Truncate, s3proxy.Flip, s3proxy.Flip}
)

// underStoreFault runs a command under one of the faults. It returns the fault, whether it fired, and the result.
func (s *schedule) underStoreFault(e *harness.Env, faults []s3proxy.Fault, aim cost, args []string) (string, bool, harness.Result) {
	fault := pick(s, faults...)
	if fault == killByClock {
		return s.killByTheClock(e, aim, args)
	}
	rule := s.rule(fault, aim)
	s.logf("%s", rule)
	armed := e.Proxy.Add(rule)
	process := e.Start(args...)
	var result harness.Result
	if fault == killAtRequest {
		select {
		case <-armed.First():
		case <-process.Done():
		case <-time.After(harness.Patience):
		}
		result = process.Kill()
	} else {
		result = process.Wait()
	}
	e.Proxy.Heal()
	e.Proxy.Settle(0)
	return string(fault), armed.Fired() > 0, result
}

// rule makes a fault strike once, in a burst, again and again, or from some request to the end.
func (s *schedule) rule(fault s3proxy.Fault, aim cost) s3proxy.Rule {
	rule := s3proxy.Rule{Do: fault, From: 1 + s.random.IntN(aim.requests)}
	rule.Times = pick(s, 1, 1, 3, 12, 0)
	if s.oneIn(3) {
		rule.From, rule.Every = 0, 2+s.random.IntN(5)
	}
	switch fault {
	case killAtRequest:
		rule.Do, rule.Times = s3proxy.Hang, 1
	case s3proxy.FlipRequest:
		rule.Op, rule.From = s3proxy.Put|s3proxy.MultipartPart, rule.From*2/3
	case s3proxy.Flip, s3proxy.Truncate:
		rule.Op = s3proxy.Get
	}
	return rule
}

// killByTheClock reaches the moments between requests, such as the middle of a write to disk.
func (s *schedule) killByTheClock(e *harness.Env, aim cost, args []string) (string, bool, harness.Result) {
	delay := time.Duration(s.random.Float64() * float64(aim.time))
	s.logf("kill after %s", delay)
	process := e.Start(args...)
	select {
	case <-time.After(delay):
	case <-process.Done():
	}
	result := process.Kill()
	e.Proxy.Settle(0)
	return string(killByClock), result.Code == harness.Killed, result
}
