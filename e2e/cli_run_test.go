package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func cliEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

func cliDecode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}

func cliContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// cliWith runs ck-motor with more variables in its environment.
func cliWith(w *world.World, env []string, args ...string) world.Result {
	cmd := w.Command(args...)
	cmd.Env = slices.Concat(cmd.Env, env)
	return w.Launch(cmd).Wait()
}

// cliSubtests returns a function that runs a subtest in the shared world, one after another.
func cliSubtests(t *testing.T, shared *world.World) func(string, func(*testing.T, *world.World)) {
	return func(name string, body func(*testing.T, *world.World)) {
		t.Run(name, func(t *testing.T) { body(t, shared.For(t)) })
	}
}

func TestRunOptions(t *testing.T) {
	t.Parallel()
	shared := newWorld(t, world.Options{Files: testrig.Files{"top": "top\n", "crates/a/own": "own\n"}})
	test := cliSubtests(t, shared)

	test("several words arrive unchanged", func(_ *testing.T, w *world.World) {
		words := []string{"", "a b", "it's", "$HOME", "*", "new\nline", "--", "-q", "\xff"}
		w.Motor(append([]string{"run", "--", "printf", `%s\0`}, words...)...).OK().Prints(strings.Join(words, "\x00") + "\x00")
	})
	test("one word is shell source", func(_ *testing.T, w *world.World) {
		w.Motor("run", "--", "echo t* | tr a-z A-Z").OK().Prints("TOP\n")
	})
	test("a likely slip gets a hint", func(_ *testing.T, w *world.World) {
		w.Motor("run", "--", "A=1", "env").Expect(127).Says("exact argument list", "--env")
		w.Motor("run", "--", "bash").OK().Says("run -t -- bash")
	})
	test("the job starts where the caller is and sees the whole checkout", func(_ *testing.T, w *world.World) {
		want := w.Path("crates/a") + "\nown\ntop\n"
		w.In(w.Path("crates/a")).Run("pwd; cat own ../../top").OK().Prints(want)
		w.Run("pwd; cat own ../../top", "--cwd", "crates/a").OK().Prints(want)
	})
	test("only typed variables arrive, and the last of a name wins", func(_ *testing.T, w *world.World) {
		cliWith(w, []string{"MINE=inherited"}, "run", "--env", "A=1", "--env=MY_TOKEN=a=b,c", "--env", "A=2", "--",
			`echo "$A $MY_TOKEN ${MINE-unset}"`).OK().Prints("2 a=b,c unset\n")
	})
	test("streams stay apart and stdin is empty", func(t *testing.T, w *world.World) {
		cmd := w.RunCommand(`cat; printf 'out\0\r\n'; printf err >&2; test -t 1`, "-q")
		cmd.Stdin = strings.NewReader("unwanted")
		cliEqual(t, "stderr", w.Launch(cmd).Wait().Expect(1).Prints("out\x00\r\n").Stderr, "err")
	})
	test("motor's only line names the job", func(t *testing.T, w *world.World) {
		r := w.Run("true").OK()
		cliEqual(t, "stderr", r.Stderr, "ck motor run: job_id="+r.Terminal.JobID+"\n")
	})
	test("-q saves a note that is given only once, and hides no fault", func(t *testing.T, w *world.World) {
		testrig.NewCheckoutAt(t, w.Path("their-clone"), testrig.Files{"a": ""})
		cliEqual(t, "stderr", w.Run("true", "-q").OK().Stderr, "")
		w.Run("true").OK().Says("their-clone")
		w.Remove("their-clone")
		w.Run("true", "-q", "--include", "absent").OK().Says("matches no ignored file")
	})
	test("statuses", func(t *testing.T, w *world.World) {
		cliEqual(t, "stderr", w.Run("exit 201", "-q").Expect(201).Stderr, "")
		w.Run("kill -TERM $$").Expect(143)
		w.Run("sleep 600", "-q", "--timeout", "1").Expect(202).Says("reached its timeout")
		w.Run("true", "-q", "--timeout", "7201").Expect(200).Says("refused before start: request_rejected", "cap of 7200 seconds")
		w.Run("true", "--sibling", "absent").Expect(200).Says("refused before start", "absent")
		w.Run("true", "--cwd", "absent").Expect(200).Says("refused before start")
		w.Run("true", "--platform", "windows").Expect(200).Says("platform_unsupported")
	})
	test("the result file", func(t *testing.T, w *world.World) {
		var record struct {
			ExitStatus int                `json:"exit_status"`
			Host       string             `json:"host"`
			OS         string             `json:"runner_os"`
			BytesSent  int64              `json:"bytes_sent"`
			Phases     map[string]float64 `json:"phases_ms"`
		}
		w.Write(testrig.Files{"new": "content"})
		hash := w.TreeHash()
		r := w.Motor("run", "--result-file", w.Path("result.json"), "--", "exit 3").Expect(3)
		r.Decode(&record)
		cliEqual(t, "outcome", r.Terminal.Outcome, contract.Outcome{Type: contract.Exit, Code: 3})
		cliEqual(t, "tree", *r.Terminal.TreeHash, hash)
		if record.ExitStatus != 3 || record.Host != world.Host || record.OS != "linux" || record.BytesSent == 0 || len(record.Phases) != 7 {
			t.Errorf("got %s", r.File)
		}
		w.Remove("result.json")
		w.Client.Shell("cd " + w.Dir + "; { ck-motor run --result-file /dev/stdout -- echo first; echo last; } >~/log")
		cliContains(t, testrig.ReadFile(t, w.Client.Path("log")), "first\n{", "}\nlast\n")
		cliEqual(t, "outcome", w.In(testrig.TempDir(t)).Run("true").Expect(200).Terminal.Outcome.Reason, contract.WorkspaceKeyRejected)
		w.Motor("run", "--result-file", "absent/r.json", "--", "echo ran").Expect(204).Prints("").Says("cannot write the result file")
	})
	test("claims", func(_ *testing.T, w *world.World) {
		w.Run(`echo $GOMAXPROCS`, "--vcpus", "1", "--memory", "256M").OK().Prints("1\n")
		w.Run("true", "--vcpus", "100000").Expect(200).Says("runner_full")
	})
}

func TestWhereARunGoes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	unnamed := []string{"CK_MOTOR_HOST="}
	hostOf := func(env []string, options ...string) (string, world.Result) {
		r := cliWith(w, env, slices.Concat([]string{"run", "--result-file=/dev/stdout"}, options, []string{"--", "true"})...).OK()
		return cliDecode[struct{ Host string }](t, r.Stdout).Host, r
	}

	host, r := hostOf(unnamed)
	cliEqual(t, "the host of last resort", host, "local")
	r.Says("on this machine", "--host")

	w.Configure(`"host": "buildbox"`)
	host, _ = hostOf(unnamed)
	cliEqual(t, "the host of an edited config", host, world.Host)
	host, _ = hostOf([]string{"CK_MOTOR_HOST=local"})
	cliEqual(t, "the host of the variable", host, "local")
	host, r = hostOf([]string{"CK_MOTOR_HOST=local"}, "--host", world.Host)
	cliEqual(t, "the host of the option", host, world.Host)

	// CortexKit outranks the config, and a daemon that is down sends nothing anywhere else.
	w.Client.Write(testrig.Files{".config/cortexkit/subc.jsonc": "{}"})
	cliWith(w, unnamed, "run", "--", "echo ran").Expect(200).Prints("").Says("refused before start", "daemon")
	cliWith(w, unnamed, "run", "--return", "x", "--", "echo ran").Expect(200).Says("--return cannot go through")
	cliWith(w, unnamed, "ps").Expect(200).Says("ps cannot go through")
	cliWith(w, unnamed, "attach", r.JobID()).OK()
	cliWith(w, unnamed, "attach", "0192a64a-1234-7000-8000-000000000001").Expect(201).Says("connect to the subc daemon")

	w.Configure(`"hots": "buildbox"`)
	w.Run("echo ran").Expect(200).Prints("").Says("config.jsonc:1", `unknown key "hots"; did you mean host?`)
	w.Motor("attach", r.JobID()).OK()

	w.Write(testrig.Files{"other.jsonc": `{"direct_exec_max_timeout_secs": 1}`})
	cliWith(w, []string{"CK_MOTOR_CONFIG=other.jsonc"}, "run", "--", "sleep 600").Expect(202)
	cliWith(w, []string{"CK_MOTOR_CONFIG=missing.jsonc"}, "run", "--", "echo ran").Expect(204).Prints("").Says("missing.jsonc")
}

func TestProjectDefaultsAndGrants(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Embedded: true})
	parent := testrig.TempDir(t)
	far := testrig.NewCheckout(t, testrig.Files{"far": "far\n"})
	testrig.NewCheckoutAt(t, filepath.Join(parent, "lib"), testrig.Files{"lib": "lib\n"})
	w = w.In(testrig.NewCheckoutAt(t, filepath.Join(parent, "app"), testrig.Files{
		".gitignore":   "*.env\nout\n",
		".motor.jsonc": `{"siblings": ["../lib"], "return": ["out"]}`,
	}).Dir)
	w.Write(testrig.Files{"a.env": "granted\n"})
	w.Run("cat ../lib/lib | tee out; test ! -e a.env").OK().Prints("lib\n")
	cliEqual(t, "the returned file", w.Read("out"), "lib\n")

	w.Write(testrig.Files{".motor.jsonc": `{"include": ["a.env"]}`})
	w.Run("echo ran").Expect(200).Prints("").Says("a project cannot give itself")
	w.Write(testrig.Files{".motor.jsonc": `{"siblings": ["` + far.Dir + `"]}`})
	w.Run("echo ran").Expect(200).Prints("").Says("outside the repository's parent directory")
	// A link beside the checkout leads no further than its target would.
	testrig.Check(t, os.Symlink(far.Dir, filepath.Join(parent, "near")))
	w.Write(testrig.Files{".motor.jsonc": `{"siblings": ["../near"]}`})
	w.Run("echo ran").Expect(200).Says("outside the repository's parent directory")

	w.Configure(`"repositories": {"` + w.Dir + `": {"include": ["*.env"], "siblings": ["` + far.Dir + `"]}}`)
	w.Run("cat a.env " + far.Path("far")).OK().Prints("granted\nfar\n")
}

func TestProjectDefaultsThroughTheDaemon(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	w.BehindDaemon()
	parent := testrig.TempDir(t)
	testrig.NewCheckoutAt(t, filepath.Join(parent, "lib"), testrig.Files{"lib": "lib\n"})
	w = w.In(testrig.NewCheckoutAt(t, filepath.Join(parent, "app"), testrig.Files{".motor.jsonc": `{"siblings": ["../lib"], "return": ["out"]}`}).Dir)
	w.Run("cat ../lib/lib").OK().Prints("lib\n").Says("no files will come back")
	for _, option := range []string{"--memory=1G", "--include=a", "--rescan", "--return=a", "--interactive", "--tty", "--forward=0:80", "--watch"} {
		name, _, _ := strings.Cut(option, "=")
		w.Run("echo ran", option).Expect(200).Prints("").Says(name + " cannot go through")
	}
	cliEqual(t, "the number of services", len(w.Processes(world.Service)), 0)
}

func TestUsage(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Embedded: true})
	const job, secret = "0192a64a-1234-7000-8000-000000000001", "aaaabbbbccccdddd"
	for line, want := range map[string]string{
		"run":                                   "missing -- before the command",
		"run go test -v":                        "try `ck-motor run -- go test -v`",
		"run --":                                "no command after --",
		"run make -- all":                       `unexpected "make"`,
		"run --timout 5 -- true":                "unknown option --timout; did you mean --timeout?",
		"run -host local -- true":               "did you mean --host?",
		"run --vcpus":                           "--vcpus needs a value",
		"run --vcpus 0 -- true":                 `--vcpus needs a positive integer, got "0"`,
		"run --timeout -1 -- true":              "--timeout needs a positive number of seconds",
		"run --env A -- true":                   "--env needs NAME=VALUE",
		"run --env =" + secret + " -- true":     "NAME=VALUE",
		"run --memory 512 -- true":              "--memory needs a size",
		"run --platform mac -- true":            "linux or windows",
		"run --host=-oProxyCommand=x -- true":   "not an SSH destination",
		"run --return [a -- true":               "not a valid glob",
		"run --forward 70000 -- true":           "--forward needs PORT",
		"run --detach -i -- true":               "cannot be used together",
		"run --json -- true":                    "--json goes with --dry-run",
		"run --secret-file README -- true":      "cannot create secret file",
		"run -e A=1 -- true":                    "did you mean --env?",
		"help rnu":                              "did you mean run?",
		"attach " + job + " --host box":         "needs no --host",
		"rnu -- true":                           `unknown command "rnu"; did you mean run?`,
		"--timout 5 run -- true":                "did you mean --timeout?",
		"service sotp":                          "did you mean stop?",
		"logs":                                  "did you mean attach?",
		"ps extra":                              `unexpected "extra"`,
		"completion tcsh":                       "bash, zsh or fish",
		"attach":                                "attach needs a job ID",
		"attach " + secret:                      "attach needs a job ID",
		"attach " + job + " " + secret:          "accepts only JOB_ID",
		"attach " + job + " --" + secret:        "accepts only JOB_ID",
		"attach " + job + " --secret=" + secret: "did you mean --secret-file?",
		"attach " + job + " --status=" + secret: "accepts only JOB_ID",
		"cancel " + job + " --secret-file":      "--secret-file needs a value",
	} {
		if r := w.Motor(strings.Fields(line)...).Expect(204).Prints("").Says(want); strings.Contains(r.Stderr, secret) {
			t.Errorf("the secret is echoed: %v", r)
		}
	}
	w.Motor("--ck-domain").OK().Prints("run a command on the remote build server (ck motor run --help)\n")
	cliContains(t, w.Motor("--version").OK().Stdout, " (", ")\n")
	for _, args := range [][]string{{}, {"help"}, {"-h"}, {"--help"}} {
		cliContains(t, w.Motor(args...).OK().Stdout, "attach", "Examples:")
	}
	cliContains(t, w.Motor("run", "-h").OK().Stdout, "--result-file PATH", "204")
	w.Motor("help", "run").OK().Prints(w.Motor("run", "-h").Stdout)
	w.Motor("--nonsense").Expect(1)
	cliEqual(t, "the number of processes left", len(w.Processes()), 0)
}

func TestCompletions(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Embedded: true})
	w.Client.Write(testrig.Files{".ssh/config": "Include more/*\nHost alpha *.wild\n", ".ssh/more/a": "host=alps # comment\nInclude ~/.ssh/config\n"})
	job := w.Run("true").OK().JobID()

	complete := func(shell, script string) string {
		cmd := w.Client.Command(shell, "-c", script)
		cmd.Dir = w.Dir
		return w.Launch(cmd).Wait().OK().Stdout
	}
	const fish = "ck-motor completion fish | source; complete -C "
	cliEqual(t, "fish's hosts", complete("fish", fish+"'ck-motor run --host al'"), "alpha\nalps\n")
	cliContains(t, complete("fish", fish+"'ck-motor attach '"), job+"\t"+w.Dir)
	cliContains(t, complete("bash", `. /usr/share/bash-completion/bash_completion; . <(ck-motor completion bash)
		COMP_LINE='ck-motor cancel ' COMP_POINT=16 COMP_WORDS=(ck-motor cancel '') COMP_CWORD=2
		__start_ck-motor 2>/dev/null; echo "${COMPREPLY[@]}"`), job)
	cliEqual(t, "zsh's function", complete("zsh", `autoload compinit; compinit -D -u; . <(ck-motor completion zsh); echo $_comps[ck-motor]`), "_ck-motor\n")
}
