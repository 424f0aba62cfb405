package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/pkg/errors"
	"github.com/rs/zerolog/log"
)

// guard lets through the requests that carry the right credentials and do not come from another site's web page.
func (in *instance) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		log.Debug().Str("method", r.Method).Str("path", r.URL.Path).Str("from", r.RemoteAddr).Msg("API request")
		switch {
		case crossSite(r) || !in.authenticates() && rebound(r):
			writeError(w, "", withStatus(http.StatusForbidden, errors.New("requests from other sites' web pages are refused")))
		case !in.authorized(r):
			log.Warn().Str("path", r.URL.Path).Str("from", r.RemoteAddr).Msg("API login failed")
			w.Header().Set("WWW-Authenticate", `Basic realm="clickhouse-backup"`)
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, "401 Unauthorized\n")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (in *instance) authenticates() bool {
	return in.api.Username != "" || in.api.Password != "" || in.api.CAKeyFile != ""
}

func (in *instance) authorized(r *http.Request) bool {
	user, password, _ := r.BasicAuth()
	query := r.URL.Query()
	if query.Has("user") {
		user = query.Get("user")
	}
	if query.Has("pass") {
		password = query.Get("pass")
	}
	return same(user, in.api.Username)&same(password, in.api.Password) == 1
}

// same compares digests, so that the time taken shows neither the content nor the length.
func same(a, b string) int {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:])
}

// crossSite covers every method, unlike http.CrossOriginProtection, because GET can kill, restart and watch.
func crossSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	for _, header := range []string{"Origin", "Referer"} {
		if value := r.Header.Get(header); value != "" {
			page, err := url.Parse(value)
			return err != nil || page.Host != r.Host
		}
	}
	return false
}

// rebound spots a browser that reached the loopback interface through someone else's domain name. To the browser
// that is the same site, so crossSite cannot see it.
func rebound(r *http.Request) bool {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	browser := r.Header.Get("Origin") != "" || r.Header.Get("Sec-Fetch-Site") != "" || strings.HasPrefix(r.UserAgent(), "Mozilla/")
	host := (&url.URL{Host: r.Host}).Hostname()
	return browser && isLoopback(local) && host != "localhost" && net.ParseIP(host) == nil
}
