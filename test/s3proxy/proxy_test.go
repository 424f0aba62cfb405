package s3proxy

import (
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// overNull returns a proxy that forwards over HTTP to a null S3, and that server.
func overNull(t *testing.T) (*Proxy, *Null) {
	null := NewNull()
	server, err := Serve(null)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	proxy, err := Start(server.URL)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy, null
}

// call returns the status and the body, or "broken" for a failed connection.
func call(p *Proxy, method, path, body string) string {
	request, err := http.NewRequest(method, p.URL+"/bucket/"+path, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	request.Close = true // net/http would retry on a connection that it reused
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return "broken"
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return "broken"
	}
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

func TestFaults(t *testing.T) {
	for fault, want := range map[Fault]struct{ put, stored, get string }{
		Forbidden:   {"403", "404", "403"},
		SlowDown:    {"503", "404", "503"},
		Reset:       {"broken", "404", "broken"},
		LoseReply:   {"broken", "200 abcd", "broken"},
		Truncate:    {"", "200 abcd", "broken"},
		Flip:        {"200", "200 abcd", "200 abbd"},
		FlipRequest: {"200", "200 abbd", "200 abcd"},
	} {
		t.Run(string(fault), func(t *testing.T) {
			p, _ := overNull(t)
			call(p, "PUT", "old", "abcd")
			p.Add(Rule{Do: fault, Times: 2})
			require.Contains(t, call(p, "PUT", "new", "abcd"), want.put)
			require.Contains(t, call(p, "GET", "old", ""), want.get)
			require.Contains(t, call(p, "GET", "new", ""), want.stored)
		})
	}
}

func TestRulesCountTheirOwnMatches(t *testing.T) {
	for want, rule := range map[string]Rule{
		"xxxxxx": {}, ".x....": {Nth: 2}, "..x..x": {Every: 3}, "...xx.": {From: 4, Times: 2}, "......": {Op: Get}, "x.....": {Key: "0$"},
	} {
		armed, got := arm(rule), ""
		for i := range 6 {
			if armed.due(Request{Op: Put, Key: fmt.Sprint(i)}) {
				armed.fire()
				got += "x"
			} else {
				got += "."
			}
		}
		require.Equal(t, want, got, "%s", rule)
	}
}

func TestHeldRequestGoesOnWhenReleased(t *testing.T) {
	p, null := overNull(t)
	held := p.Add(Rule{Do: Hang})
	answer := make(chan string)
	go func() { answer <- call(p, "PUT", "key", "x") }()
	<-held.First()
	p.Settle(0)
	require.Zero(t, null.Len())
	held.Release()
	require.Equal(t, "200 ", <-answer)
	require.Equal(t, 1, null.Len())
}

func TestPagedListingCountsOnce(t *testing.T) {
	p, null := overNull(t)
	for i := range 1500 {
		null.store(fmt.Sprintf("p/b1/shadow/%04d", i), nullObject{size: 1})
	}
	call(p, "PUT", "p/b2/shadow/part", "12345")
	list := func(query string) (page listing) {
		require.NoError(t, xml.Unmarshal([]byte(strings.TrimPrefix(call(p, "GET", "?list-type=2&"+query, ""), "200 ")), &page))
		return page
	}

	first := list("prefix=p/b1/")
	second := list("prefix=p/b1/&continuation-token=" + url.QueryEscape(first.NextContinuationToken))
	require.Len(t, append(first.Contents, second.Contents...), 1500)
	require.False(t, second.IsTruncated)
	require.Equal(t, []listedPrefix{{"p/b1/"}, {"p/b2/"}}, list("prefix=p/&delimiter=/").CommonPrefixes)
	require.EqualValues(t, 5, list("prefix=p/b2/").Contents[0].Size)
	require.Equal(t, 1, p.Listings("p/b1/"))
	list("prefix=p/")
	require.Equal(t, 2, p.Listings("p/b1/"))
}

func TestTargetMustBeLoopback(t *testing.T) {
	_, err := Start("http://store.invalid")
	require.ErrorContains(t, err, "loopback")
}
