package config

import (
	"encoding/json"
	"errors"
	"strings"
)

// Project holds a checkout's defaults. Whoever wrote the repository wrote this, so it grants nothing.
type Project struct {
	// Siblings are as written: relative to the checkout, unless absolute.
	Siblings []string `json:"siblings"`
	// Return names files, from the checkout's root, that every run brings back.
	Return []string `json:"return"`
	// Setup runs in the job's sandbox when a lock file has changed.
	Setup Command `json:"setup"`
	// Warm fills the repository's shared cache.
	Warm Command `json:"warm"`
}

// Command is shell source, or false to turn a step off. The zero value asks for the default.
type Command struct {
	Script string
	Off    bool
}

// UnmarshalJSON accepts a string or a boolean; true is the default.
func (c *Command) UnmarshalJSON(data []byte) error {
	var on bool
	if json.Unmarshal(data, &on) == nil {
		*c = Command{Off: !on}
		return nil
	}
	if json.Unmarshal(data, &c.Script) != nil || strings.TrimSpace(c.Script) == "" {
		return errors.New("give a shell command as a string, or false to turn the step off")
	}
	return nil
}

// LoadProject reads the file at path. A missing file gives the defaults.
func LoadProject(path string) (*Project, error) {
	doc, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	return decodeProject(doc)
}

// ParseProject reads a project file's content. Errors call the file name.
func ParseProject(name string, content []byte) (*Project, error) {
	doc := newDocument(name)
	if err := doc.parse(content); err != nil {
		return nil, err
	}
	return decodeProject(doc)
}

func decodeProject(doc *document) (*Project, error) {
	for _, key := range []string{"include", "net"} {
		if _, present := doc.member(key); present {
			return nil, doc.invalid(key, `is a grant, which a project cannot give itself; put it under "repositories" in your own config`)
		}
	}
	p := &Project{}
	if err := doc.decode(p); err != nil {
		return nil, err
	}
	if err := CheckGlobs(p.Return); err != nil {
		return nil, doc.invalid("return", "is wrong: %v", err)
	}
	return p, nil
}
