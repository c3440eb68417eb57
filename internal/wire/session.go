package wire

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cortexkit/ck-motor/internal/build"
)

// Protocol numbers the messages of this package. Builds talk to each other only if theirs are equal.
const Protocol = 1

// RunnerHome is the directory, under the runner account's home, that holds its program and its instances.
const RunnerHome = ".local/share/ck-motor"

// RunnerBin is the directory of the installed runner. It never changes, so a security profile can name it.
const RunnerBin = RunnerHome + "/bin"

// Word names a line of the handshake that comes before a session. Those lines are text, so that a shell script can
// write them, and their form is the same in every Protocol, so that any two builds can learn that they differ.
type Word string

// The words, and what follows each on its line.
const (
	// WordHost is the bootstrap's first line: the machine's system and processor, as plain text.
	WordHost Word = "host"
	// WordHello and WordGreeting start a session: a Hello from the runner, then a Greeting from the client.
	WordHello    Word = "hello"
	WordGreeting Word = "greeting"
	// WordRelay comes in place of a Hello from an instance that passes its link on: a Relay.
	WordRelay Word = "relay"
	// WordPayload has nothing after it. The program to install follows the line.
	WordPayload Word = "payload"
	// WordBuild gives the build.Info of the installed program.
	WordBuild Word = "build"
	// WordFailed ends any exchange: a string that says why.
	WordFailed Word = "failed"
)

const (
	linePrefix = "ck-motor:"
	// maxNoise bounds what start-up files may print before a line of ours.
	maxNoise = 16 << 20
)

// Hello is how a runner introduces itself.
type Hello struct {
	Protocol int `json:"protocol"`
	// Build is the running process's. Installed is that of the program on its disk, which is newer while an
	// upgrade waits for the queue to empty.
	Build     build.Info `json:"build"`
	Installed build.Info `json:"installed"`
	// Ledger identifies the runner's record of jobs.
	Ledger string `json:"ledger"`
	// OS and Arch are as Go names them.
	OS   string `json:"os"`
	Arch string `json:"arch"`
	PID  int    `json:"pid"`
}

// Greeting is how a client introduces itself.
type Greeting struct {
	Protocol int        `json:"protocol"`
	Build    build.Info `json:"build"`
	// Client identifies the caller's machine, and with it its workspaces.
	Client string `json:"client"`
	// Address is the caller's IP address as the runner's sshd saw it, or empty. The runner fills it in.
	Address string `json:"-"`
}

// Relay says that an instance stands for another machine.
type Relay struct {
	Host string `json:"host"`
	// Installed is the build of the program that relays.
	Installed build.Info `json:"installed"`
}

// Marker is the text with which a line of this word begins.
func (w Word) Marker() string { return linePrefix + string(w) }

// WriteLine writes a handshake line, with value as JSON, in one write.
func WriteLine[T any](w io.Writer, word Word, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	// The first newline ends whatever a start-up file left unfinished.
	_, err = fmt.Fprintf(w, "\n%s %s\n", word.Marker(), text)
	return err
}

// Line is a line of the handshake.
type Line struct {
	Word Word
	Text string
}

// ReadLine returns the next handshake line. It copies all else that comes before it to noise.
func ReadLine(r *bufio.Reader, noise io.Writer) (Line, error) {
	atStart := true
	for skipped := 0; skipped < maxNoise; {
		text, err := r.ReadSlice('\n')
		if rest, ours := bytes.CutPrefix(text, []byte(linePrefix)); ours && atStart && err == nil {
			word, value, _ := strings.Cut(strings.TrimSpace(string(rest)), " ")
			return Line{Word(word), value}, nil
		}
		_, _ = noise.Write(text)
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return Line{}, err
		}
		skipped, atStart = skipped+len(text), err == nil
	}
	return Line{}, fmt.Errorf("more than %d MiB of other output came first", maxNoise>>20)
}

// DecodeLine returns the value of a line that should have the given word. A WordFailed line is returned as the error.
func DecodeLine[T any](line Line, word Word) (T, error) {
	var value T
	switch line.Word {
	case word:
		return value, json.Unmarshal([]byte(line.Text), &value)
	case WordFailed:
		var why string
		if err := json.Unmarshal([]byte(line.Text), &why); err != nil {
			return value, err
		}
		return value, errors.New(why)
	default:
		return value, fmt.Errorf("the peer said %q in place of %q", line.Word, word)
	}
}

// ExpectLine reads the next handshake line, which must have the given word.
func ExpectLine[T any](r *bufio.Reader, word Word) (T, error) {
	line, err := ReadLine(r, io.Discard)
	if err != nil {
		return *new(T), err
	}
	return DecodeLine[T](line, word)
}
