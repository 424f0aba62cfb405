package s3proxy

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
)

func (p *Proxy) inject(armed *Armed, op Op, w http.ResponseWriter, r *http.Request) {
	switch fault := armed.rule.Do; fault {
	case Forbidden:
		refuse(w, r, http.StatusForbidden, "AccessDenied")
	case NotFound:
		refuse(w, r, http.StatusNotFound, "NoSuchKey")
	case InternalError:
		refuse(w, r, http.StatusInternalServerError, "InternalError")
	case SlowDown:
		refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
	case Reset:
		if op == Get {
			send(w, p.record(r), half)
		} else {
			_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
		}
		resetConn(r)
	case Truncate:
		send(w, p.record(r), half)
		panic(http.ErrAbortHandler)
	case Flip:
		send(w, p.record(r), flip)
	case FlipRequest:
		flip(bufferBody(r))
		p.backend.ServeHTTP(w, r)
	case LoseReply:
		p.record(r)
		resetConn(r)
	case Hang:
		bufferBody(r) // the server notices a closed connection only after the body
		p.hold(armed, r)
		p.backend.ServeHTTP(w, r)
	case Stall:
		response := p.record(r)
		send(w, response, half)
		p.hold(armed, r)
		_, _ = w.Write(response.Body.Bytes()[response.Body.Len()/2:])
	default:
		panic(fmt.Sprintf("s3proxy: unknown fault %q", fault))
	}
}

// hold returns when the rule is released, and aborts the request if the client leaves first.
func (p *Proxy) hold(armed *Armed, r *http.Request) {
	p.track(0, 1)
	defer p.track(0, -1)
	select {
	case <-armed.released:
	case <-r.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

func (p *Proxy) record(r *http.Request) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	p.backend.ServeHTTP(recorder, r)
	return recorder
}

func send(w http.ResponseWriter, response *httptest.ResponseRecorder, change func([]byte) []byte) {
	maps.Copy(w.Header(), response.Header())
	w.WriteHeader(response.Code)
	_, _ = w.Write(change(response.Body.Bytes()))
	_ = http.NewResponseController(w).Flush()
}

func bufferBody(r *http.Request) []byte {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

func half(b []byte) []byte { return b[:len(b)/2] }

func flip(b []byte) []byte {
	if len(b) > 0 {
		b[len(b)/2] ^= 1
	}
	return b
}

// refuse answers with an S3 error.
func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, http.StatusText(status))
}
