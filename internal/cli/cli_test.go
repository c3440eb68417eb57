package cli

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestExitTable(t *testing.T) {
	type outcome = contract.Outcome
	for _, c := range []struct {
		terminal contract.Terminal
		status   int
		line     string
	}{
		{contract.Terminal{Outcome: outcome{Type: contract.Exit}}, 0, ""},
		{contract.Terminal{Outcome: outcome{Type: contract.Exit, Code: 200}}, 200, ""},
		{contract.Terminal{Outcome: outcome{Type: contract.Exit, Code: 255}}, 255, ""},
		{contract.Terminal{Outcome: outcome{Type: contract.Exit, Code: -1}}, 1, "status -1"},
		{contract.Terminal{Outcome: outcome{Type: contract.WindowsExit, Code: 256}}, 1, "status 256"},
		{contract.Terminal{Outcome: outcome{Type: contract.WindowsExit, Code: 0xC0000005}}, 1, "0xc0000005"},
		{contract.Terminal{Outcome: outcome{Type: contract.Signal, Signal: 9}}, 137, ""},
		{contract.Terminal{Outcome: outcome{Type: contract.Signal, Signal: 128}}, 255, ""},
		{contract.Terminal{Outcome: outcome{Type: contract.Exit}, Killed: contract.KilledDeadline}, 202, "job_id=J reached its timeout"},
		{contract.Terminal{Outcome: outcome{Type: contract.Exit}, Killed: contract.KilledCancel}, 203, "job_id=J was cancelled"},
		{contract.Terminal{Outcome: outcome{Type: contract.Cancelled}}, 203, "job_id=J was cancelled"},
		{
			contract.Terminal{Outcome: outcome{Type: contract.RefusedBeforeStart, Reason: "novel"}, RefusalDetail: "why\nremedy", RetryAfterMS: new(uint64(5))},
			200, "refused before start: novel: why (retry after 5 ms) (job_id=J)\nremedy",
		},
		{contract.Terminal{Outcome: outcome{Type: contract.OutcomeUnknown}}, 201, "job_id=J"},
		{contract.Terminal{Outcome: outcome{Type: contract.HistoryExpired}}, 201, "history_expired"},
		{contract.Terminal{Outcome: outcome{Type: "novel"}}, 201, "outcome unknown (novel)"},
	} {
		c.terminal.JobID = "J"
		if end := endingOf(c.terminal); end.status != c.status || !strings.Contains(end.line, c.line) || (end.line == "") != (c.line == "") {
			t.Errorf("%+v gave %d %q, want %d %q", c.terminal.Outcome, end.status, end.line, c.status, c.line)
		}
	}
}

func TestSecretIsOneLineAndLeavesTheRest(t *testing.T) {
	for text, want := range map[string][2]string{
		"abc\nnext\n": {"abc", "next\n"}, "abc\r\n": {"abc", ""}, "abc": {"abc", ""}, "": {"", ""},
		strings.Repeat("a", 70): {strings.Repeat("a", 67), "aaa"},
	} {
		from := strings.NewReader(text)
		secret := readSecret(from)
		if rest, _ := io.ReadAll(from); [2]string{secret, string(rest)} != want {
			t.Errorf("%q gave %q and left %q", text, secret, rest)
		}
	}
}

func TestTimeoutsRoundUpAndNeverWrap(t *testing.T) {
	for text, want := range map[string]time.Duration{"90": 90 * time.Second, "20m": 20 * time.Minute, "1ms": time.Second} {
		if got, err := parseTimeout(text); got != want || err != nil {
			t.Errorf("%s gave %v, %v", text, got, err)
		}
	}
	if got, err := parseTimeout("18446744073709551615"); got < 200*365*24*time.Hour || err != nil {
		t.Errorf("the largest number gave %v, %v", got, err)
	}
}

func TestUploadProgressGivesRateAndTimeLeft(t *testing.T) {
	began := time.Now()
	p := progress{notice: wire.Notice{Phase: wire.PhaseUpload, Text: "uploading", Done: 30 << 20, Total: 100 << 20}, began: began, doneThen: 10 << 20}
	if got, want := p.describe(began.Add(2*time.Second)), "uploading 30 MiB of 100 MiB, 10 MiB/s, 7s left"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOthersTextCannotSteerTheTerminal(t *testing.T) {
	if got, want := printable("a\x1b[2J\rb\u009b\r\n\tc"), "a\uFFFD[2J\uFFFDb\uFFFD\n\tc"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzOptionValues(f *testing.F) {
	f.Add("8080:80")
	f.Add("1h30m")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := parseTimeout(text); err == nil && (d < time.Second || d%time.Second != 0) {
			t.Errorf("the timeout %q is %v", text, d)
		}
		if pair, err := parsePortPair(text); err == nil && pair.job == 0 {
			t.Errorf("%q forwards to port 0", text)
		}
	})
}
