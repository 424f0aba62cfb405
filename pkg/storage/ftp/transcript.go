package ftp

import (
	"bytes"
	"net/textproto"
	"regexp"
	"strconv"
	"strings"

	"github.com/rs/zerolog/log"

	"clickhouse-backup/pkg/internal/transfer"
)

var (
	replyLine = regexp.MustCompile(`^[1-5]\d\d[ -]`)
	totalLine = regexp.MustCompile(`^total \d+$`)
)

// transcript sees a connection's commands, replies and listings, and so what
// the library keeps to itself.
type transcript struct {
	debug bool
	watch *transfer.Watch

	partial []byte
	reply   string // the last line of the last reply
	// listing is set during a listing, and inData between its replies 150 and 226.
	listing, inData bool
	entries         int
}

func (t *transcript) Write(p []byte) (int, error) {
	t.watch.Moved()
	rest := p
	for {
		line, after, whole := bytes.Cut(rest, []byte("\n"))
		if t.partial = append(t.partial, line...); !whole {
			return len(p), nil
		}
		t.note(strings.TrimSuffix(string(t.partial), "\r"))
		t.partial, rest = t.partial[:0], after
	}
}

func (t *transcript) note(line string) {
	switch {
	case replyLine.MatchString(line):
		t.reply = line
		t.inData = t.listing && line[0] == '1' && line[3] == ' '
	case t.inData && line != "" && !totalLine.MatchString(line):
		t.entries++
	case strings.HasPrefix(line, "PASS "):
		line = "PASS ******"
	}
	if t.debug {
		log.Info().Msgf("ftp: %s", line)
	}
}

func (t *transcript) startListing() { t.listing, t.entries = true, 0 }

// endListing returns the number of entries that the server sent, and its last word.
func (t *transcript) endListing() (entries int, reply string) {
	t.listing, t.inData = false, false
	return t.entries, t.reply
}

// lastReply returns the last reply as the library reports one that it does not expect.
func (t *transcript) lastReply() error {
	digits, message, _ := strings.Cut(t.reply, " ")
	code, _ := strconv.Atoi(digits) // 0 if there was no reply
	return &textproto.Error{Code: code, Msg: message}
}
