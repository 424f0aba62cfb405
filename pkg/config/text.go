package config

import (
	"bytes"
	"io"
	"os"
	"regexp"
	"unicode/utf8"

	"github.com/pkg/errors"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize is about a hundred times the size of a file that sets every key.
const maxFileSize = 1 << 20

var noBreakAfterKey = regexp.MustCompile(`^ *\w+(:\x{a0}|\x{a0}:)`)

// readText returns the file as UTF-8 without a byte-order mark. Windows editors also save UTF-16.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.WithStack(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, errors.WithStack(err)
	}
	if len(data) > maxFileSize {
		return nil, errors.Errorf("is larger than the limit of %d MiB; check that the path names the right file", maxFileSize>>20)
	}
	var unmarked transform.Transformer = transform.Nop
	switch bytes.IndexByte(data, 0) {
	case 0:
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	case 1:
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unmarked), data); err != nil {
		return nil, errors.Wrap(err, "decode text")
	}
	for i, line := range bytes.Split(data, []byte("\n")) {
		if !utf8.Valid(line) {
			return nil, errors.Errorf("line %d is not UTF-8; save the file in that encoding", i+1)
		}
		// Text pasted from a web page: YAML would read the indentation as a part of the key.
		if bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\u00a0")) {
			return nil, errors.Errorf("line %d is indented with no-break spaces; use plain spaces", i+1)
		}
		if noBreakAfterKey.Match(line) {
			return nil, errors.Errorf("line %d has a no-break space after its key; use a plain space", i+1)
		}
		if bytes.HasPrefix(line, []byte("```")) {
			return nil, errors.Errorf("line %d is a Markdown fence; remove it", i+1)
		}
	}
	return data, nil
}
