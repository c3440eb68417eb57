package contract

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// canonical sorts keys and drops the one key that a vector allows to be lost.
func canonical(t *testing.T, body []byte) string {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	var value any
	testrig.Check(t, decoder.Decode(&value))
	sorted, err := json.Marshal(value)
	testrig.Check(t, err)
	return strings.ReplaceAll(string(sorted), `"future_extension":{"version":3},`, "")
}

func roundTrip[T any](t *testing.T, body []byte) {
	t.Helper()
	value, err := Decode[T](body)
	testrig.Check(t, err)
	again, err := json.Marshal(value)
	testrig.Check(t, err)
	if canonical(t, again) != canonical(t, body) {
		t.Errorf("%s\nbecame\n%s", body, again)
	}
}

func roundTripRecord(t *testing.T, body []byte) {
	t.Helper()
	record, err := DecodeRecord(body, nil)
	testrig.Check(t, err)
	again, err := record.AppendJSON(nil)
	testrig.Check(t, err)
	if canonical(t, again) != canonical(t, body) {
		t.Errorf("%s\nbecame\n%s", body, again)
	}
}

func TestRunVectorsSurviveARoundTrip(t *testing.T) {
	for name, body := range testrig.Vectors(t, "exec-remote/outcomes/*.jcs") {
		t.Run(name, func(t *testing.T) {
			var vector struct {
				Request json.RawMessage
				Stream  []json.RawMessage
			}
			testrig.Check(t, json.Unmarshal(body, &vector))
			roundTrip[RunParams](t, vector.Request)
			for _, record := range vector.Stream {
				roundTripRecord(t, record)
			}
		})
	}
}

func TestRecordVectorsSurviveARoundTrip(t *testing.T) {
	for _, body := range testrig.Vectors(t, "exec-remote/records/*.jcs") {
		roundTripRecord(t, body)
	}
}

func TestReplyVectorsSurviveARoundTrip(t *testing.T) {
	for name, body := range testrig.Vectors(t, "exec-remote/replies/*.jcs") {
		t.Run(name, func(t *testing.T) {
			switch {
			case strings.Contains(name, "prepare"):
				roundTrip[PrepareReply](t, body)
			case strings.Contains(name, "drop"):
				roundTrip[Dropped](t, body)
			case strings.Contains(name, "cancel"):
				roundTrip[JobRef](t, body)
			default:
				roundTrip[RunnerStatus](t, body)
			}
		})
	}
}
