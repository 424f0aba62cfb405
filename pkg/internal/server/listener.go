package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	stdlog "log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/pkg/errors"
	"github.com/rs/zerolog/log"

	"clickhouse-backup/pkg/config"
)

const (
	maxHeaderBytes = 256 << 10
	maxBodyBytes   = 1 << 20
	headerTimeout  = 10 * time.Second
	// transferTimeout bounds reading a body and writing an answer. Working out the answer may take longer.
	transferTimeout = time.Minute
	idleTimeout     = 2 * time.Minute
	drainTimeout    = 5 * time.Second
)

// socket is the listening port. It stays open across restarts, so that clients queue and are not refused.
type socket struct {
	address  string
	listener *net.TCPListener
}

// bind moves the socket to address. If that cannot be had, it returns to the address that it held.
func (s *socket) bind(address string) error {
	if s.listener != nil && s.address == address {
		return nil
	}
	previous, moving := s.address, s.listener != nil
	s.close()
	listener, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", address)
	if err != nil && moving {
		log.Error().Err(err).Msgf("cannot move to api.listen, staying on %s", previous)
		return s.bind(previous)
	} else if err != nil {
		return errors.Wrap(err, "api.listen")
	}
	s.address = address
	s.listener, _ = listener.(*net.TCPListener) // the network is tcp
	return nil
}

// duplicate returns a listener on the socket that can be closed without closing the port.
func (s *socket) duplicate() (net.Listener, error) {
	file, err := s.listener.File()
	if err != nil {
		return nil, errors.Wrap(err, "api.listen")
	}
	defer func() { _ = file.Close() }()
	listener, err := net.FileListener(file)
	return listener, errors.Wrap(err, "api.listen")
}

func (s *socket) close() {
	if s.listener != nil {
		_ = s.listener.Close()
		s.listener = nil
	}
}

// listen starts answering requests. The function that it returns stops that and closes every connection.
func (in *instance) listen() (stop func(), failed <-chan error, err error) {
	listener, err := in.socket.duplicate()
	if err != nil {
		return nil, nil, err
	}
	address := listener.Addr()
	if in.tls != nil {
		listener = tls.NewListener(listener, in.tls)
	}
	var fresh freshConnections
	web := &http.Server{
		ConnState:         fresh.track,
		Handler:           in.handler(),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          stdlog.New(httpLog{}, "", 0),
	}
	errs := make(chan error, 1)
	var accepting sync.WaitGroup
	accepting.Go(func() { errs <- errors.Wrap(web.Serve(listener), "serve the API") })
	log.Info().Stringer("address", address).Bool("tls", in.tls != nil).Msg("API is listening")
	if !isLoopback(address) && !in.authenticates() {
		log.Warn().Msg("anyone who can reach api.listen can delete and restore backups: set api.username and api.password")
	}
	return func() {
		_ = listener.Close() // Serve reports what matters
		accepting.Wait()
		fresh.await(time.Second)
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if web.Shutdown(ctx) != nil {
			_ = web.Close()
		}
	}, errs, nil
}

// freshConnections are those that have had no answer yet. Shutdown would drop one whose request it has not read.
type freshConnections struct{ set sync.Map }

func (f *freshConnections) track(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		f.set.Store(conn, true)
	} else if state != http.StateActive {
		f.set.Delete(conn)
	}
}

func (f *freshConnections) await(limit time.Duration) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		waiting := false
		f.set.Range(func(_, _ any) bool { waiting = true; return false })
		if !waiting {
			return
		}
	}
}

func isLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// tlsConfig returns nil for plain HTTP.
func tlsConfig(api config.API) (*tls.Config, error) {
	if !api.Secure {
		if api.CAKeyFile != "" {
			return nil, errors.New("api.ca_key_file asks for client certificates, which need api.secure: true")
		}
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(api.CertificateFile, api.PrivateKeyFile)
	if err != nil {
		return nil, errors.Wrap(err, "load api.certificate_file and api.private_key_file")
	}
	conf := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if api.CAKeyFile == "" {
		return conf, nil
	}
	authority, err := os.ReadFile(api.CAKeyFile)
	if err != nil {
		return nil, errors.Wrap(err, "load api.ca_key_file")
	}
	conf.ClientAuth, conf.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !conf.ClientCAs.AppendCertsFromPEM(authority) {
		return nil, errors.Errorf("api.ca_key_file: %s holds no PEM certificate", api.CAKeyFile)
	}
	return conf, nil
}

// httpLog passes net/http's complaints, such as failed handshakes, to our log.
type httpLog struct{}

func (httpLog) Write(line []byte) (int, error) {
	log.Warn().Msg(strings.TrimSpace(string(line)))
	return len(line), nil
}
