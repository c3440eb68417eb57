// Package config reads motor's three JSONC files: the client's, the runner's and a project's.
//
// Every key is optional, null means "the default", and an unknown or repeated key is refused
// with its line. A loaded value is never changed afterwards, so goroutines may share it.
package config

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cortexkit/ck-motor/internal/suggest"
)

// maxFileSize keeps a wrong path, such as a log file, from being parsed whole.
const maxFileSize = 1 << 20

// A document is a parsed file whose top level is an object.
type document struct {
	path string
	text []byte
	root *hujson.Object
}

func newDocument(path string) *document { return &document{path: path, root: &hujson.Object{}} }

// readDocument parses the file at path. A missing or blank file is an empty object.
func readDocument(path string) (*document, error) {
	doc := newDocument(path)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return doc, nil
	case err != nil:
		return nil, err
	case info.IsDir() || info.Size() > maxFileSize:
		return nil, fmt.Errorf("%s: a config is a JSONC file of at most 1 MiB", path)
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return doc, doc.parse(raw)
}

func (d *document) parse(raw []byte) error {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return fmt.Errorf("%s: %w; save the file as UTF-8", d.path, err)
	}
	// The parser ends a line comment only at "\n", and wants a value after the comments.
	d.text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)) + "\n")
	value, err := hujson.Parse(d.text)
	if err != nil {
		if _, blank := hujson.Parse(append(bytes.Clone(d.text), "{}"...)); blank == nil {
			return nil
		}
		return d.syntaxError(err)
	}
	root, ok := value.Value.(*hujson.Object)
	if !ok {
		return d.errorAt(value, "the file must hold one object, {...}")
	}
	d.root = root
	return nil
}

// syntaxError words a parser's error. For a file that is cut short the parser names a line past the end.
func (d *document) syntaxError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		last := hujson.Value{StartOffset: len(bytes.TrimRight(d.text, " \t\n"))}
		return d.errorAt(last, `the file ends too soon; look for a missing }, ], " or */`)
	}
	return fmt.Errorf("%s: %s", d.path, strings.TrimPrefix(err.Error(), "hujson: "))
}

func (d *document) errorAt(v hujson.Value, format string, args ...any) error {
	line := 1 + bytes.Count(d.text[:v.StartOffset], []byte("\n"))
	return fmt.Errorf("%s:%d: %s", d.path, line, fmt.Sprintf(format, args...))
}

// member finds a top-level key, whatever its value.
func (d *document) member(key string) (hujson.ObjectMember, bool) {
	for _, m := range d.root.Members {
		if memberName(m) == key {
			return m, true
		}
	}
	return hujson.ObjectMember{}, false
}

// invalid reports a rule broken by a top-level key, at that key's line.
func (d *document) invalid(key, format string, args ...any) error {
	m, _ := d.member(key)
	return d.errorAt(m.Name, "%s %s", key, fmt.Sprintf(format, args...))
}

func memberName(m hujson.ObjectMember) string {
	return m.Name.Value.(hujson.Literal).String() //nolint:forcetypeassert // The parser admits only strings as names.
}

// decode fills the struct that into points at, leaving fields that the file does not name.
// It walks the tree itself because encoding/json ignores case and repeats, and knows no lines.
func (d *document) decode(into any) error {
	return d.decodeValue(hujson.Value{Value: d.root}, reflect.ValueOf(into).Elem(), "")
}

func (d *document) decodeValue(v hujson.Value, into reflect.Value, key string) error {
	if v.Value.Kind() == 'n' {
		return nil
	}
	switch into.Addr().Interface().(type) {
	case *hujson.Value:
		into.Set(reflect.ValueOf(v))
		return nil
	case json.Unmarshaler, encoding.TextUnmarshaler:
		return d.decodeLeaf(v, into, key)
	}
	switch into.Kind() {
	case reflect.Struct, reflect.Map:
		return d.decodeObject(v, into, key)
	case reflect.Slice:
		return d.decodeList(v, into, key)
	default:
		return d.decodeLeaf(v, into, key)
	}
}

func (d *document) decodeList(v hujson.Value, into reflect.Value, key string) error {
	list, ok := v.Value.(*hujson.Array)
	if !ok {
		return d.errorAt(v, "%s must be a list, [...]", key)
	}
	into.Set(reflect.MakeSlice(into.Type(), len(list.Elements), len(list.Elements)))
	for i, element := range list.Elements {
		if element.Value.Kind() == 'n' {
			return d.errorAt(element, "%s must not hold null", key)
		}
		if err := d.decodeValue(element, into.Index(i), fmt.Sprintf("%s[%d]", key, i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) decodeObject(v hujson.Value, into reflect.Value, parent string) error {
	object, ok := v.Value.(*hujson.Object)
	if !ok {
		return d.errorAt(v, "%s must be an object, {...}", parent)
	}
	seen := map[string]bool{}
	for _, m := range object.Members {
		name := memberName(m)
		key := strings.TrimPrefix(parent+"."+name, ".")
		if seen[name] {
			return d.errorAt(m.Name, "%s is set twice; keep one", key)
		}
		seen[name] = true
		if err := d.decodeMember(m, into, key); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) decodeMember(m hujson.ObjectMember, into reflect.Value, key string) error {
	name := memberName(m)
	if into.Kind() == reflect.Map {
		if m.Value.Value.Kind() == 'n' {
			return nil
		}
		if into.IsNil() {
			into.Set(reflect.MakeMap(into.Type()))
		}
		element := reflect.New(into.Type().Elem()).Elem()
		if err := d.decodeValue(m.Value, element, key); err != nil {
			return err
		}
		into.SetMapIndex(reflect.ValueOf(name), element)
		return nil
	}
	var known []string
	for _, field := range reflect.VisibleFields(into.Type()) {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if tag == "" || tag == "-" {
			continue
		}
		if tag == name {
			return d.decodeValue(m.Value, into.FieldByIndex(field.Index), key)
		}
		known = append(known, tag)
	}
	hint := suggest.Hint(name, "", known)
	if hint == "" {
		hint = "; the keys are " + strings.Join(known, ", ")
	}
	return d.errorAt(m.Name, "unknown key %q%s", key, hint)
}

func (d *document) decodeLeaf(v hujson.Value, into reflect.Value, key string) error {
	literal, ok := v.Value.(hujson.Literal)
	if !ok {
		return d.errorAt(v, "%s must be %s, not a list or an object", key, expected(into))
	}
	if !utf8.Valid(literal) {
		return d.errorAt(v, "%s is not valid UTF-8; save the file as UTF-8", key)
	}
	err := json.Unmarshal(literal, into.Addr().Interface())
	if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); wrongType {
		return d.errorAt(v, "%s must be %s, not %s", key, expected(into), string(literal))
	}
	if err != nil {
		return d.errorAt(v, "%s: %v", key, err)
	}
	return nil
}

func expected(v reflect.Value) string {
	switch {
	case v.Kind() == reflect.Bool:
		return "true or false"
	case v.Type() == reflect.TypeFor[Size]():
		return `a size such as "4GiB"`
	case v.CanInt() || v.CanUint():
		return "a whole number, zero or more"
	default:
		return "a string"
	}
}

// absolute expands a leading "~" and reports whether the result is an absolute path.
func absolute(path string) (string, bool) {
	path = expandHome(path)
	return filepath.Clean(path), filepath.IsAbs(path)
}

func expandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		if home, err := os.UserHomeDir(); err == nil {
			return home + path[1:]
		}
	}
	return path
}

// absoluteAll applies absolute to each of the paths under key, in place.
func (d *document) absoluteAll(key string, paths []string) error {
	for i, path := range paths {
		var ok bool
		if paths[i], ok = absolute(path); !ok {
			return d.invalid(key, "holds %q; paths here must be absolute or start with ~/", path)
		}
	}
	return nil
}

// sets reports whether a top-level key has a value other than null.
func (d *document) sets(key string) bool {
	m, present := d.member(key)
	return present && m.Value.Value.Kind() != 'n'
}
