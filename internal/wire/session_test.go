package wire

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"
)

func FuzzHandshakeLine(f *testing.F) {
	f.Add([]byte("Welcome!\r\nno newline"), "client")
	f.Add([]byte("+ echo ck-motor:host Linux\n"), "two\nlines")
	f.Add([]byte(strings.Repeat("x", 4096)+"ck-motor:greeting {}\n"), "")
	f.Fuzz(func(t *testing.T, noise []byte, client string) {
		want := Greeting{Protocol: Protocol, Client: strings.ToValidUTF8(client[:min(len(client), 100)], "")}
		channel := bytes.NewBuffer(bytes.Clone(noise))
		if err := WriteLine(channel, WordGreeting, want); err != nil {
			t.Fatal(err)
		}
		channel.WriteString("rest")
		in := bufio.NewReader(channel)
		got, err := ExpectLine[Greeting](in, WordGreeting)
		if bytes.Contains(append([]byte("\n"), noise...), []byte("\n"+linePrefix)) {
			return // The noise holds a line of ours.
		}
		if rest, _ := io.ReadAll(in); err != nil || got != want || string(rest) != "rest" {
			t.Fatalf("got %+v, %v, and then %q", got, err, rest)
		}
	})
}

func TestAFailedLineIsTheError(t *testing.T) {
	var channel bytes.Buffer
	if err := WriteLine(&channel, WordFailed, "no room\nleft"); err != nil {
		t.Fatal(err)
	}
	if _, err := ExpectLine[Hello](bufio.NewReader(&channel), WordHello); err == nil || err.Error() != "no room\nleft" {
		t.Fatalf("got %v", err)
	}
}

func TestEndlessNoiseEndsTheHandshake(t *testing.T) {
	_, err := ReadLine(bufio.NewReader(bytes.NewReader(make([]byte, 2*maxNoise))), io.Discard)
	if err == nil || !strings.Contains(err.Error(), "other output") {
		t.Fatalf("got %v", err)
	}
}
