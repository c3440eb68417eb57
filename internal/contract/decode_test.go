package contract

import (
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

const (
	someID   = "0192a64a-1234-7000-8000-00000000000a"
	leastRun = `"workspace_key":"/w","repository_root":"/r","cwd":"/w","command":"true"`
)

func terminalWith(members string) string {
	return `{"type":"terminal","job_id":"` + someID + `","wall_ms":0,"queue_wait_ms":0,"bundle_bytes":0,` + members + `}`
}

func TestRecordsThatDoNotDecode(t *testing.T) {
	for _, body := range []string{
		``, `null`, `[]`, `{}`, `{"type":1}`, `{"TYPE":"x"}`, `{"type":"x"} 1`, "{\"type\":\"\xff\"}",
		`{"type":"later","seq":null}`, `{"type":"later","seq":-1}`, `{"type":"later","seq":"1"}`, `{"type":"later","seq":1.0}`,
		`{"type":"accepted","job_id":"x","queue_position":0}`,
		`{"type":"accepted","job_id":"` + someID + `"}`,
		`{"type":"accepted","job_id":"` + someID + `","queue_position":4294967296}`,
		`{"type":"accepted","job_id":"` + someID + `","queue_position":0,"network":true}`,
		`{"type":"accepted","job_id":"` + someID + `","queue_position":0,"env_not_forwarded":[null]}`,
		`{"type":"started","seq":0,"queue_wait_ms":0}`,
		`{"type":"output","seq":1,"stream":"stdout","bytes":"4g"}`,
		`{"type":"output","seq":1,"stream":"stdout","bytes":"-_-_"}`,
		`{"type":"output","seq":1,"stream":"stdout","bytes":[1]}`,
		`{"type":"output","seq":1,"stream":"stdout","bytes":null}`,
		"{\"type\":\"output\",\"seq\":1,\"stream\":\"stdout\",\"bytes\":\"4g\n==\"}",
		`{"type":"output","seq":01,"stream":"stdout","bytes":""}`,
		`{"type":"output","seq":1,"stream":null,"bytes":""}`,
		terminalWith(`"ran":"remote"`),
		terminalWith(`"outcome":null`),
		terminalWith(`"outcome":{"type":"exit"}`),
		terminalWith(`"outcome":{"type":"exit","code":null}`),
		terminalWith(`"outcome":{"type":"exit","code":2147483648}`),
		terminalWith(`"outcome":{"type":"windows_exit","code":-1}`),
		terminalWith(`"outcome":{"type":"signal"}`),
		terminalWith(`"outcome":{"type":"refused_before_start","reason":1}`),
		terminalWith(`"outcome":{"type":"cancelled"},"killed":1`),
		terminalWith(`"outcome":{"type":"cancelled"},"untracked_files":{"paths":[]}`),
	} {
		if record, err := DecodeRecord([]byte(body), nil); err == nil {
			t.Errorf("%s decodes as %+v", body, record)
		}
	}
}

func TestRecordsThatDecode(t *testing.T) {
	ended := func(outcome Outcome) Record { return Record{Terminal: &Terminal{JobID: someID, Outcome: outcome}} }
	for body, want := range map[string]Record{
		`{"type":"later"}`: {Unknown: &UnknownRecord{Type: "later"}},
		`{"type":"later","seq":18446744073709551615,"bytes":1}`:                            {Unknown: &UnknownRecord{"later", new(uint64(math.MaxUint64))}},
		`{"type":"output","seq":2,"stream":"stderr","bytes":""}`:                           {Output: &Output{Seq: 2, Stream: Stderr, Bytes: []byte{}}},
		terminalWith(`"outcome":{"type":"windows_exit","code":3221225477}`):                ended(Outcome{Type: WindowsExit, Code: 0xC0000005}),
		terminalWith(`"outcome":{"type":"later","code":"x"},"killed":null,"ran":null`):     ended(Outcome{Type: "later"}),
		terminalWith(`"outcome":{"type":"exit","code":-1,"CODE":0},"Outcome":{"type":""}`): ended(Outcome{Type: Exit, Code: -1}),
		`{"type":"started","seq":0,"queue_wait_ms":1,"started_at_ms":2,"path_mapping":{"host_prefix":"/","guest_prefix":"C:\\m"},
			"direct_job":{"job_id":"` + strings.ToUpper(someID) + `","secret":"s"}}`: {
			Started: &Started{0, 1, 2, &PathMapping{"/", `C:\m`}}, DirectJob: &DirectJob{someID, "s"},
		},
	} {
		got, err := DecodeRecord([]byte(body), nil)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", body, err, diff)
		}
	}
}

func TestRunParams(t *testing.T) {
	got, err := Decode[RunParams]([]byte(`{` + leastRun + `,"timeout":null,"queue_wait_limit_s":0,"COMMAND":"rm","later":{}}`))
	want := RunParams{WorkspaceKey: "/w", RepositoryRoot: "/r", Cwd: "/w", Command: "true", Env: map[string]string{}, Siblings: []string{}, QueueWaitLimitS: new(uint64(0))}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	for members, field := range map[string]string{
		`"env":null`: "env", `"siblings":null`: "siblings", `"env":{"A":987654321}`: `"A"`, `"env":{"A":null}`: `"A"`,
		`"weight_hint":-987654321`: "weight_hint", `"timeout":1.5`: "timeout", `"platform":1`: "platform", `"cwd":null`: "cwd",
	} {
		_, err := Decode[RunParams]([]byte(`{` + leastRun + `,` + members + `}`))
		if err == nil || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "987654321") {
			t.Errorf("%s: %v", members, err)
		}
	}
	if Seconds(math.MaxUint64) < 24*time.Hour || time.Now().Add(Seconds(math.MaxUint64)).Before(time.Now()) {
		t.Error("a huge timeout overflows")
	}
}

func TestEnvelope(t *testing.T) {
	empty := json.RawMessage("{}")
	for body, want := range map[string]Envelope{
		`{"op":"exec.status"}`:                            {Op: OpStatus, Params: empty},
		`{"method":"exec.run","params":[1],"preset":"p"}`: {Op: OpRun, Params: json.RawMessage("[1]"), Preset: new("p")},
		`{"op":"x","params":null,"direct_secret":"s"}`:    {Op: "x", Params: empty, DirectSecret: "s"},
		`{"op":"x","direct_secret":{"a":[1]}}`:            {Op: "x", Params: empty},
	} {
		got, err := DecodeEnvelope([]byte(body))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", body, err, diff)
		}
	}
	for _, body := range []string{``, `{}`, `{"op":1}`, `{"op":"x","method":"x"}`, `{"op":"x","preset":1}`} {
		if _, err := DecodeEnvelope([]byte(body)); err == nil {
			t.Errorf("%s decodes", body)
		}
	}
}

func TestConformingTerminal(t *testing.T) {
	ran := Terminal{
		JobID: someID, Outcome: Outcome{Type: Exit}, Ran: new(RanRemote), RetryAfterMS: new(uint64(1)),
		UntrackedFiles: &UntrackedFiles{}, IgnoredWrites: &IgnoredWrites{},
	}
	body, err := json.Marshal(ran.Conforming())
	testrig.Check(t, err)
	const want = `{"job_id":"` + someID + `","outcome":{"type":"exit","code":0},"wall_ms":0,"queue_wait_ms":0,"bundle_bytes":0,"ran":"remote","tree_hash":null,` +
		`"workspace_changes":[],"untracked_files":{"paths":[],"truncated":false},"ignored_writes":{"count":0,"sample_paths":[]}}`
	if string(body) != want {
		t.Errorf("got %s", body)
	}
	refused := (&Refusal{RunnerFull, "x" + strings.Repeat("é", 600)}).Terminal(someID)
	refused.WorkspaceChanges = []string{}
	if got := refused.Conforming(); got.WorkspaceChanges != nil || len(got.RefusalDetail) != 1023 || !utf8.ValidString(got.RefusalDetail) {
		t.Errorf("got %+v", got)
	}
}

func TestEnvironmentFilter(t *testing.T) {
	kept := strings.Fields(`CARGO_BUILD_JOBS CARGO_TERM_COLOR CI CLICOLOR CLICOLOR_FORCE GOFLAGS MY_TOKEN NEXTEST_PROFILE NODE_ENV NO_COLOR
		PYTHONHASHSEED RUSTDOCFLAGS RUSTFLAGS RUST_LOG`)
	dropped := strings.Fields(`CARGO_BUILD_TARGET CARGO_HOME CARGO_INSTALL_ROOT CARGO_REGISTRY_CREDENTIAL_PROVIDER CARGO_REGISTRY_TOKEN CARGO_TARGET_DIR
		GOPATH GOPROXY HOME NEXTEST_PASSWORD NODE_OPTIONS PATH PYTHONPATH RUSTC_WRAPPER RUST_A=B RUST_KEY RUST_SECRET rust_log`)
	env := map[string]string{}
	for _, name := range slices.Concat(kept, dropped) {
		env[name] = "value"
	}
	forwarded, names := FilterEnv(env, []string{"MY_TOKEN"})
	if got := slices.Sorted(maps.Keys(forwarded)); !slices.Equal(got, kept) || !slices.Equal(names, dropped) || forwarded["CI"] != "value" {
		t.Errorf("forwarded %q, dropped %q", got, names)
	}
	if _, names := FilterEnv(nil, nil); names == nil {
		t.Error("no names must be an empty list")
	}
}

// The quick reader of output must agree with the general one, and what decodes
// must survive being written again.
func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"type":"output","seq":10,"stream":"stdout","bytes":"4g=="}`))
	f.Add([]byte(`{"type":"accepted","job_id":"` + someID + `","queue_position":0,"env_not_forwarded":["A"]}`))
	f.Add([]byte(terminalWith(`"outcome":{"type":"signal","signal":9},"workspace_changes":[],"pipestatus":[1]`)))
	f.Fuzz(func(t *testing.T, body []byte) {
		record, err := DecodeRecord(body, nil)
		general, generalErr := decodeRecord(body)
		if (err == nil) != (generalErr == nil) || !reflect.DeepEqual(record, general) {
			t.Fatalf("%+v, %v; but in general %+v, %v", record, err, general, generalErr)
		}
		if err != nil {
			return
		}
		written, err := record.AppendJSON(nil)
		testrig.Check(t, err)
		if again, err := DecodeRecord(written, nil); err != nil || !reflect.DeepEqual(record, again) {
			t.Fatalf("%s: %v", written, err)
		}
	})
}

func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"op":"exec.run","params":{` + leastRun + `,"env":{"CI":"1"},"siblings":["/s"],"timeout":1,"network":"outbound"}}`))
	f.Add([]byte(`{"method":"exec.attach","params":{"job_id":"` + someID + `","from_seq":0,"base_commit":"HEAD","disk":true},"direct_secret":1}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		envelope, err := DecodeEnvelope(body)
		if err != nil {
			return
		}
		// Access is granted for the job that NamedJob finds, so the params must name the same.
		named, _ := envelope.NamedJob()
		if attach, err := Decode[AttachParams](envelope.Params); err == nil && attach.JobID != named {
			t.Errorf("checked %q, but would attach to %q", named, attach.JobID)
		}
		stable[RunParams](t, envelope.Params)
		stable[AttachParams](t, envelope.Params)
		stable[JobRef](t, envelope.Params)
		stable[RunnerParams](t, envelope.Params)
		stable[PrepareParams](t, envelope.Params)
		stable[DropParams](t, envelope.Params)
	})
}

func stable[T any](t *testing.T, body []byte) {
	value, err := Decode[T](body)
	if err != nil {
		return
	}
	written, err := json.Marshal(value)
	testrig.Check(t, err)
	if again, err := Decode[T](written); err != nil || !reflect.DeepEqual(value, again) {
		t.Errorf("%s became %s: %v", body, written, err)
	}
}
