package config

import (
	"bytes"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"go.yaml.in/yaml/v3"
)

// maxEntries bounds the work that nested merges of anchors can cause.
const maxEntries = 100_000

// fileReader applies a YAML tree key by key. Decoding straight into Config would quote secrets in its errors, refuse
// quoted numbers and say nothing of unknown keys.
type fileReader struct {
	config  *Config
	entries int
}

type entry struct {
	name  string
	line  int
	value *yaml.Node
}

// quoted matches where the parser repeats text of the file, as for a password that starts with "*".
var quoted = regexp.MustCompile(` '.{2,}'`)

// applyYAML applies the first document of text, and reports whether that was empty or absent.
func (c *Config) applyYAML(text []byte) (empty bool, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	empty = true
	for documents := 0; ; documents++ {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return empty, nil
		case err != nil:
			reason := quoted.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "")
			return false, errors.Errorf("%s (indent with spaces, and quote values that hold punctuation)", reason)
		case isEmpty(document.Content[0]):
		case documents == 0:
			empty = false
			if err := (&fileReader{config: c}).readSections(document.Content[0]); err != nil {
				return false, err
			}
		default:
			c.warnf("the config file has another YAML document at line %d, which has no effect", document.Line)
		}
	}
}

func (r *fileReader) readSections(root *yaml.Node) error {
	sections, err := r.mapping("the file", root)
	if err != nil {
		return err
	}
	keys := r.config.keys()
	for _, section := range sections {
		prefix := section.name + "."
		if !slices.ContainsFunc(keys, func(k key) bool { return strings.HasPrefix(k.name, prefix) }) {
			if section.value.Anchor == "" { // otherwise it is there to be merged into others
				r.config.warnUnknown("", section)
			}
			continue
		}
		if err := r.readKeys(section.name, section.value, keys); err != nil {
			return err
		}
	}
	return nil
}

func (r *fileReader) readKeys(section string, node *yaml.Node, keys []key) error {
	entries, err := r.mapping(section, node)
	if err != nil {
		return err
	}
	for _, e := range entries {
		at := slices.IndexFunc(keys, func(k key) bool { return k.name == section+"."+e.name })
		if at < 0 {
			r.config.warnUnknown(section, e)
		} else if err := r.readValue(keys[at], e.value); err != nil {
			return err
		}
	}
	return nil
}

func (r *fileReader) readValue(k key, node *yaml.Node) error {
	kind := k.value.Kind()
	switch {
	case !strings.HasPrefix(node.ShortTag(), "!!"):
		return errors.Errorf("line %d: %s starts with \"!\"; put the value in quotes", node.Line, k.name)
	case (kind == reflect.Slice || kind == reflect.Map) && isEmpty(node):
		k.value.SetZero()
	case node.ShortTag() == "!!null": // the default stays
	case node.Kind == yaml.ScalarNode:
		text := node.Value
		if node.ShortTag() == "!!binary" && node.Decode(&text) != nil {
			return errors.Errorf("line %d: %s must be base64", node.Line, k.name)
		}
		if err := k.set(text); err != nil {
			return errors.Errorf("line %d: %s %v", node.Line, k.name, err)
		}
	case kind == reflect.Slice && node.Kind == yaml.SequenceNode:
		return r.readList(k, node)
	case kind == reflect.Map:
		return r.readMap(k, node)
	case kind == reflect.Slice:
		return errors.Errorf("line %d: %s must be a list", node.Line, k.name)
	default:
		return errors.Errorf("line %d: %s must be one value; put it in quotes if it holds brackets or braces", node.Line, k.name)
	}
	return nil
}

func (r *fileReader) readList(k key, node *yaml.Node) error {
	k.value.SetZero()
	for _, child := range node.Content {
		if child = resolve(child); child.ShortTag() == "!!null" {
			continue
		}
		item := reflect.New(k.value.Type().Elem()).Elem()
		var err error
		if item.Kind() == reflect.Struct {
			err = r.readKeys(k.name, child, fieldKeys(k.name+".", item))
		} else {
			err = r.readValue(key{name: "each item of " + k.name, value: item}, child)
		}
		if err != nil {
			return err
		}
		k.value.Set(reflect.Append(k.value, item))
	}
	return nil
}

func (r *fileReader) readMap(k key, node *yaml.Node) error {
	entries, err := r.mapping(k.name, node)
	if err != nil {
		return err
	}
	pairs := make(map[string]string, len(entries))
	for _, e := range entries {
		var value string
		if err := r.readValue(key{name: "each entry of " + k.name, value: reflect.ValueOf(&value).Elem()}, e.value); err != nil {
			return err
		}
		pairs[e.name] = value
	}
	k.value.Set(reflect.ValueOf(pairs))
	return nil
}

// mapping returns the entries of a YAML mapping, followed by those that "<<" merges into it.
func (r *fileReader) mapping(what string, node *yaml.Node) ([]entry, error) {
	if isEmpty(node) {
		return nil, nil
	}
	if node.Kind != yaml.MappingNode {
		return nil, errors.Errorf("line %d: %s must consist of \"key: value\" lines", node.Line, what)
	}
	var entries []entry
	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := resolve(pair[0]), resolve(pair[1])
		switch {
		case name.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case name.ShortTag() == "!!merge":
			merged = append(merged, value)
		case lines[name.Value] != 0:
			return nil, errors.Errorf("line %d repeats the key of line %d; keep one of them", name.Line, lines[name.Value])
		default:
			lines[name.Value] = name.Line
			entries = append(entries, entry{name.Value, name.Line, value})
		}
	}
	if r.entries += len(entries) + len(merged); r.entries > maxEntries {
		return nil, errors.Errorf("has more than %d entries once its anchors are merged", maxEntries)
	}
	for _, source := range merged {
		inherited, err := r.mapping(what, resolve(source))
		if err != nil {
			return nil, err
		}
		for _, e := range inherited {
			if lines[e.name] == 0 {
				lines[e.name] = e.line
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// isEmpty is true for null, "", [] and {}, which templates write interchangeably.
func isEmpty(node *yaml.Node) bool {
	return node.ShortTag() == "!!null" || (node.Value == "" && len(node.Content) == 0)
}
