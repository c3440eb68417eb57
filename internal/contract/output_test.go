package contract

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func plainOutput(t *testing.T, size int) (Record, []byte) {
	record := Record{Output: &Output{Seq: 1, Stream: Stdout, Bytes: make([]byte, size)}}
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(record.Output.Bytes)
	body, err := record.AppendJSON(nil)
	testrig.Check(t, err)
	return record, body
}

// The vector instructions take blocks of several sizes, and leave a rest.
func TestOutputOfEverySizeIsStandardBase64(t *testing.T) {
	for size := range 300 {
		record, body := plainOutput(t, size)
		var standard Output
		testrig.Check(t, json.Unmarshal(body, &standard))
		if fast := decodePlain(body, nil); !reflect.DeepEqual(&standard, record.Output) || !reflect.DeepEqual(fast, record.Output) {
			t.Fatalf("%s was read as %+v and as %+v", body, standard, fast)
		}
	}
}

func TestOutputTakesNoByteOutsideTheAlphabet(t *testing.T) {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
	_, body := plainOutput(t, 150)
	// The last place may hold padding.
	for at := bytes.Index(body, []byte(stdoutMembers)) + len(stdoutMembers); at < len(body)-len(outputClosing)-1; at++ {
		changed := bytes.Clone(body)
		for b := range 256 {
			changed[at] = byte(b)
			if taken := decodePlain(changed, nil) != nil; taken != (bytes.IndexByte([]byte(alphabet), byte(b)) >= 0) {
				t.Fatalf("%q: taken is %v", changed, taken)
			}
		}
	}
}
