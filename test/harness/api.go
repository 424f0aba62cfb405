package harness

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// API is the binary running as a REST server, and a client of it.
type API struct {
	*Process
	// URL is the scheme and the address, and may hold a login.
	URL    string
	Client *http.Client
	config string
}

// Reply is the answer to one request.
type Reply struct {
	Code   int
	Header http.Header
	Body   string
}

// Row is one line of an answer. It has the fields of acknowledgements, of the history and of lists of backups.
type Row struct {
	Status, Command, Error, Output string
	ID                             string `json:"operation_id"`
	Name, Location, Required, Desc string
	Progress                       *struct {
		Bytes       int64
		Total       int64 `json:"total_bytes"`
		Rate        int64 `json:"bytes_per_second"`
		SecondsLeft int64 `json:"seconds_left"`
	}
}

// Serve starts "server" with the given flags on a free port, and returns when the port is open.
func (e *Env) Serve(flags ...string) *API {
	e.T.Helper()
	port := FreePort(e.T)
	cmd := e.With("API_LISTEN=" + loopback(port)).Command(append([]string{"server"}, flags...)...)
	a := &API{Process: e.StartCommand(cmd), URL: "http://" + loopback(port), config: filepath.Join(cmd.Dir, "config.yml"),
		Client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}}
	err := a.child.await(func() error { return dial(port) })
	require.NoError(e.T, err, "%s", tail(a.Log()))
	return a
}

// As returns a client of the same server that logs in by basic auth.
func (a *API) As(user, password string) *API {
	other := *a
	other.URL = strings.Replace(a.URL, "://", "://"+url.UserPassword(user, password).String()+"@", 1)
	return &other
}

// Rewrite replaces the server's configuration file in one step.
func (a *API) Rewrite(config []byte) {
	a.t.Helper()
	require.NoError(a.t, os.WriteFile(a.config+".new", config, 0o644))
	require.NoError(a.t, os.Rename(a.config+".new", a.config))
}

// Try sends a request, given as "METHOD /path?query". Each header is "Name: value".
func (a *API) Try(line, body string, headers ...string) (Reply, error) {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(context.Background(), method, a.URL+path, strings.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := a.Client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Reply{response.StatusCode, response.Header, string(text)}, err
}

// Send is Try for a request that must be answered with the given status.
func (a *API) Send(code int, line, body string, headers ...string) Reply {
	a.t.Helper()
	reply, err := a.Try(line, body, headers...)
	require.NoError(a.t, err, "%s", tail(a.Log()))
	require.Equal(a.t, code, reply.Code, "%s %.200s: %s", line, body, reply.Body)
	return reply
}

// Rows sends a request without a body and decodes the answer.
func (a *API) Rows(code int, line string) []Row {
	a.t.Helper()
	return a.decode(a.Send(code, line, ""))
}

// One is Rows for an answer of one line.
func (a *API) One(code int, line string) Row {
	a.t.Helper()
	rows := a.Rows(code, line)
	require.Len(a.t, rows, 1, line)
	return rows[0]
}

// Act posts command lines to /backup/actions, and returns the first line of the answer.
func (a *API) Act(code int, commands ...string) Row {
	a.t.Helper()
	var body strings.Builder
	for _, command := range commands {
		require.NoError(a.t, json.NewEncoder(&body).Encode(map[string]string{"command": command}))
	}
	return a.decode(a.Send(code, "POST /backup/actions", body.String()))[0]
}

func (a *API) decode(reply Reply) (rows []Row) {
	a.t.Helper()
	for line := range strings.Lines(reply.Body) {
		var row Row
		require.NoError(a.t, json.Unmarshal([]byte(line), &row), line)
		rows = append(rows, row)
	}
	return rows
}

// Await returns the row of an operation once it has ended, which must be with the given status.
func (a *API) Await(status, id string) (row Row) {
	a.t.Helper()
	a.Until("the end of "+id, func() bool {
		row = a.One(http.StatusOK, "GET /backup/status?operationid="+id)
		return row.Status != "in progress"
	})
	require.Equal(a.t, status, row.Status, "%+v", row)
	return row
}

// Metrics returns the value of each series, under its name less the prefix clickhouse_backup_.
func (a *API) Metrics() map[string]float64 {
	a.t.Helper()
	values := map[string]float64{}
	for line := range strings.Lines(a.Send(http.StatusOK, "GET /metrics", "").Body) {
		if fields := strings.Fields(line); len(fields) == 2 {
			value, err := strconv.ParseFloat(fields[1], 64)
			require.NoError(a.t, err, line)
			values[strings.TrimPrefix(fields[0], "clickhouse_backup_")] = value
		}
	}
	return values
}

// Until polls until the condition holds. The test fails if the process ends first.
func (p *Process) Until(what string, condition func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if p.child.exited() || time.Now().After(deadline) {
			require.FailNow(p.t, "waited in vain for "+what, "%s", p.Kill())
		}
	}
}
