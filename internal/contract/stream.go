package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/segmentio/asm/base64"
)

// Record is one item of a run or attach stream. Exactly one of its first five
// fields is set.
type Record struct {
	Accepted *Accepted
	Started  *Started
	Output   *Output
	Terminal *Terminal
	Unknown  *UnknownRecord
	// DirectJob rides on the first record of a direct run, and on no other.
	DirectJob *DirectJob
	// Notes are remarks for people. The contract has no record for them, so for
	// direct callers they ride on the next record, under a key that others ignore.
	Notes []string
}

// UnknownRecord is a record of a later version. It is never the terminal, and
// its Seq counts like any other.
type UnknownRecord struct {
	Type string
	Seq  *uint64
}

// DirectJob gives a direct caller the means to reach its job again.
type DirectJob struct {
	JobID  string `json:"job_id" contract:"uuid"`
	Secret string `json:"secret"`
}

// recordHead is what any record may have beside its own fields.
type recordHead struct {
	Type      string     `json:"type"`
	DirectJob *DirectJob `json:"direct_job,omitempty"`
	Notes     []string   `json:"motor_notes,omitzero"`
}

// Output is nearly all of a stream's bytes, so it is written in one fixed form
// that can be read back without a JSON scanner.
const (
	outputOpening = `{"type":"output","seq":`
	stdoutMembers = `,"stream":"stdout","bytes":"`
	stderrMembers = `,"stream":"stderr","bytes":"`
	outputClosing = `"}`
)

// AppendJSON appends the record's body to b.
func (r Record) AppendJSON(b []byte) ([]byte, error) {
	var kind string
	var fields []byte
	var err error
	switch {
	case r.Output != nil && r.DirectJob == nil && r.Notes == nil && r.Output.isPlain():
		return r.Output.appendPlain(b), nil
	case r.Output != nil:
		kind = "output"
		output := *r.Output
		output.Bytes = List(output.Bytes)
		fields, err = json.Marshal(output)
	case r.Accepted != nil:
		kind = "accepted"
		fields, err = json.Marshal(r.Accepted)
	case r.Started != nil:
		kind = "started"
		fields, err = json.Marshal(r.Started)
	case r.Terminal != nil:
		kind = "terminal"
		fields, err = json.Marshal(r.Terminal)
	case r.Unknown != nil:
		kind = r.Unknown.Type
		if r.Unknown.Seq != nil {
			fields = append(strconv.AppendUint([]byte(`{"seq":`), *r.Unknown.Seq, 10), '}')
		}
	default:
		err = errors.New("the record is empty")
	}
	head, headErr := json.Marshal(recordHead{kind, r.DirectJob, r.Notes})
	if err := errors.Join(err, headErr); err != nil {
		return nil, err
	}
	b = append(b, head...)
	if fields == nil {
		return b, nil
	}
	// The two objects become one.
	b[len(b)-1] = ','
	return append(b, fields[1:]...), nil
}

func (o *Output) isPlain() bool {
	return o.TruncatedBeforeSeq == nil && (o.Stream == Stdout || o.Stream == Stderr)
}

func (o *Output) appendPlain(b []byte) []byte {
	b = strconv.AppendUint(append(b, outputOpening...), o.Seq, 10)
	if o.Stream == Stderr {
		b = append(b, stderrMembers...)
	} else {
		b = append(b, stdoutMembers...)
	}
	start, size := len(b), base64.StdEncoding.EncodedLen(len(o.Bytes))
	b = slices.Grow(b, size+len(outputClosing))[:start+size]
	base64.StdEncoding.Encode(b[start:], o.Bytes)
	return append(b, outputClosing...)
}

// decodePlain is the inverse of appendPlain, and gives nil for any other body.
func decodePlain(data, scratch []byte) *Output {
	rest, opened := bytes.CutPrefix(data, []byte(outputOpening))
	rest, closed := bytes.CutSuffix(rest, []byte(outputClosing))
	comma := bytes.IndexByte(rest, ',')
	if !opened || !closed || comma < 0 {
		return nil
	}
	seq, err := strconv.ParseUint(string(rest[:comma]), 10, 64)
	if err != nil || comma > 1 && rest[0] == '0' {
		return nil
	}
	output := Output{Seq: seq, Stream: Stdout}
	encoded, ok := bytes.CutPrefix(rest[comma:], []byte(stdoutMembers))
	if !ok {
		output.Stream = Stderr
		if encoded, ok = bytes.CutPrefix(rest[comma:], []byte(stderrMembers)); !ok {
			return nil
		}
	}
	most := base64.StdEncoding.DecodedLen(len(encoded))
	scratch = slices.Grow(List(scratch[:0]), most)[:most]
	size, err := base64.StdEncoding.Decode(scratch, encoded)
	// The decoder passes over line breaks, which JSON forbids; the length shows them.
	if err != nil || base64.StdEncoding.EncodedLen(size) != len(encoded) {
		return nil
	}
	output.Bytes = scratch[:size]
	return &output
}

// DecodeRecord reads one record's body. An output's bytes may be put in
// scratch, which may be nil.
func DecodeRecord(data, scratch []byte) (Record, error) {
	if output := decodePlain(data, scratch); output != nil {
		return Record{Output: output}, nil
	}
	return decodeRecord(data)
}

func decodeRecord(data []byte) (Record, error) {
	head, err := Decode[recordHead](data)
	if err != nil {
		return Record{}, err
	}
	r := Record{DirectJob: head.DirectJob, Notes: head.Notes}
	switch head.Type {
	case "accepted":
		r.Accepted, err = Decode[*Accepted](data)
	case "started":
		r.Started, err = Decode[*Started](data)
	case "output":
		r.Output, err = Decode[*Output](data)
	case "terminal":
		r.Terminal, err = Decode[*Terminal](data)
	default:
		r.Unknown = &UnknownRecord{Type: head.Type}
		object, _ := members(data) // It decoded above.
		if seq, ok := object["seq"]; ok {
			r.Unknown.Seq, err = Decode[*uint64](seq)
		}
	}
	if err != nil {
		return Record{}, errors.New(strconv.Quote(head.Type) + " record: " + err.Error())
	}
	return r, nil
}

// List returns list, made empty if it is nil so that it is not written as null.
func List[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
