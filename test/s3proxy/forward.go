package s3proxy

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"sync"
)

// forwarder passes a request on as it came. httputil.ReverseProxy would clean the query and add headers.
type forwarder struct {
	host      string
	transport *http.Transport
}

var copyBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func newForwarder(host string) *forwarder {
	return &forwarder{host: host, transport: &http.Transport{
		MaxIdleConnsPerHost: 256, DisableCompression: true, WriteBufferSize: 64 << 10, ReadBufferSize: 64 << 10,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return pouringConn{conn}, err
		},
	}}
}

// pouringConn sends bodies in large pieces. The proxy shares its cores with what it measures, and a network costs none.
type pouringConn struct{ net.Conn }

func (c pouringConn) ReadFrom(body io.Reader) (int64, error) { return pour(c.Conn, body) }

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := r.Clone(r.Context())
	out.RequestURI, out.URL.Scheme, out.URL.Host = "", "http", f.host
	out.Header.Del("Expect")
	if r.ContentLength == 0 {
		out.Body = http.NoBody
	}
	response, err := f.transport.RoundTrip(out)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer response.Body.Close()
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	if _, err := pour(w, response.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

// pour copies through a large pooled buffer, whatever shortcuts the two ends offer.
func pour(w io.Writer, r io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[256 << 10]byte)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, buffer[:])
}
