package subc

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestMain(m *testing.M) { testrig.RunWithoutLeaks(m) }

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.DecodeString(string(text))
	return err
}

func encode(f Frame) []byte { return append(f.AppendHeader(nil), f.Body...) }

func TestWireVectors(t *testing.T) {
	var vectors struct {
		Proofs []struct {
			Domain      string
			Key         hexBytes `json:"key_hex"`
			ClientNonce hexBytes `json:"client_nonce_hex"`
			ServerNonce hexBytes `json:"server_nonce_hex"`
			DaemonID    hexBytes `json:"daemon_id_hex"`
			Want        hexBytes `json:"expected_proof_hex"`
		} `json:"proof_vectors"`
		Frames []struct {
			Route
			Type  Type `json:"ty"`
			Flags Flags
			Corr  uint64
			Body  hexBytes `json:"body_hex"`
			Want  hexBytes `json:"expected_frame_hex"`
		} `json:"frame_vectors"`
	}
	testrig.Check(t, json.Unmarshal(testrig.Vectors(t, "subc/wire_vectors.json")["wire_vectors.json"], &vectors))
	if len(vectors.Proofs) != 2 || vectors.Proofs[0].Domain != ServerDomain || vectors.Proofs[1].Domain != ClientDomain || len(vectors.Frames) == 0 {
		t.Fatalf("got %+v", vectors)
	}
	for _, v := range vectors.Proofs {
		if got := Proof(v.Key, v.Domain, v.ClientNonce, v.ServerNonce, v.DaemonID); !bytes.Equal(got, v.Want) {
			t.Errorf("%s: got %x", v.Domain, got)
		}
	}
	for _, v := range vectors.Frames {
		want := Frame{v.Type, v.Flags, v.Route, v.Corr, v.Body}
		got, err := readFrame(bytes.NewReader(v.Want), nil)
		if err != nil || !reflect.DeepEqual(got, want) || !bytes.Equal(encode(want), v.Want) {
			t.Errorf("%x: read %+v, %v; wrote %x", v.Want, got, err, encode(want))
		}
	}
}

// contains reports whether every member of part is in whole with the same value.
func contains(whole, part any) bool {
	switch part := part.(type) {
	case map[string]any:
		object, _ := whole.(map[string]any)
		for key, value := range part {
			if member, ok := object[key]; ok && !contains(member, value) || !ok && value != nil && !reflect.ValueOf(value).IsZero() && key != "capabilities" {
				return false
			}
		}
		return true
	case []any:
		list, _ := whole.([]any)
		for i := range part {
			if len(list) != len(part) || !contains(list[i], part[i]) {
				return false
			}
		}
		return true
	default:
		return whole == part
	}
}

func TestControlVectorsDecode(t *testing.T) {
	for name, body := range testrig.Vectors(t, "subc/*_*_*.json") {
		var message any = new(Control) // Pushes need only be recognized as such.
		for prefix, typed := range map[string]any{
			"management_surface_manifest": new(Manifest), "module_hello_body": new(Registration), "module_hello_ack": new(Acknowledgement),
			"module_control_request_route_bind": new(Bind), "module_control_response_health": new(Health), "error_body": new(Error),
			"client_control_response_catalog": new(Catalog), "client_control_request_route_open": new(Open), "client_control_response_route_open": new(Opened),
		} {
			if strings.HasPrefix(name, prefix) {
				message = typed
			}
		}
		var whole, understood any
		testrig.Check(t, errors.Join(json.Unmarshal(body, message), json.Unmarshal(body, &whole)))
		testrig.Check(t, json.Unmarshal(Encode(message), &understood))
		if reflect.ValueOf(message).Elem().IsZero() || !contains(whole, understood) {
			t.Errorf("%s was read as %s", name, Encode(message))
		}
	}
}

func TestInvalidHeadersAreRefusedBeforeTheBody(t *testing.T) {
	oversize := Frame{}.AppendHeader(nil)
	binary.LittleEndian.PutUint32(oversize, MaxBody+1)
	for name, header := range map[string][]byte{
		"another version":   {0, 0, 0, 0, 1},
		"unknown type":      Frame{Type: 12}.AppendHeader(nil),
		"illegal priority":  Frame{Flags: 0x06}.AppendHeader(nil),
		"illegal admission": Frame{Flags: 0x30}.AppendHeader(nil),
		"sheddable request": Frame{Flags: 0x20}.AppendHeader(nil),
		"cancel with body":  Frame{Type: Cancel, Body: []byte("x")}.AppendHeader(nil),
		"goodbye with body": Frame{Type: Goodbye, Body: []byte("x")}.AppendHeader(nil),
		"control epoch":     Frame{Route: Route{Epoch: 1}}.AppendHeader(nil),
		"oversize":          oversize,
	} {
		if _, err := readFrame(bytes.NewReader(header), nil); !errors.Is(err, ErrInvalidFrame) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyAnEndBetweenFramesIsClean(t *testing.T) {
	whole := encode(Frame{Flags: 0xC2, Body: []byte("{}")})
	for n := range len(whole) {
		want := io.ErrUnexpectedEOF
		if n == 0 {
			want = io.EOF
		}
		if _, err := readFrame(bytes.NewReader(whole[:n]), nil); !errors.Is(err, want) {
			t.Errorf("after %d bytes: %v", n, err)
		}
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add(encode(Frame{StreamData, Interactive, Route{1, 2}, 3, []byte("{}")}))
	f.Fuzz(func(t *testing.T, input []byte) {
		if frame, err := readFrame(bytes.NewReader(input), nil); err == nil && !bytes.HasPrefix(input, encode(frame)) {
			t.Errorf("%x was read as %+v", input, frame)
		}
	})
}
