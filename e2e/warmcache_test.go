package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/registry"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// pushTip commits the checkout and makes that the tip of an origin of its own. It returns the commit.
func pushTip(t *testing.T, c *testrig.Checkout) string {
	t.Helper()
	if c.Git("remote") == "" {
		origin := testrig.TempDir(t)
		c.Git("init", "--bare", "--initial-branch=main", origin)
		c.Git("remote", "add", "origin", origin)
	}
	c.Git("add", "-A")
	c.Git("commit", "--allow-empty", "-m", "tip")
	c.Git("push", "origin", "HEAD:main")
	return c.Git("rev-parse", "HEAD")
}

func runnerStatus(aft *daemon.Caller) contract.RunnerStatus {
	return daemon.Reply[contract.RunnerStatus](aft, daemon.Request(contract.OpStatus, "{}"))
}

// awaitFill waits until the one repository's last fill has this result, and its seed is of this commit.
func awaitFill(t *testing.T, aft *daemon.Caller, result, commit string) {
	t.Helper()
	// A real build can outlast the usual patience on a busy machine.
	if !testrig.Within(10*testrig.Patience, func() bool {
		all := runnerStatus(aft).Repositories
		if len(all) != 1 || all[0].LastRebuildResult == nil || *all[0].LastRebuildResult != result {
			return false
		}
		return commit == "" && all[0].PublishedCommit == nil || all[0].PublishedCommit != nil && *all[0].PublishedCommit == commit
	}) {
		t.Fatalf("no fill is %s at %q: %s", result, commit, subc.Encode(runnerStatus(aft)))
	}
}

func TestNewWorktreeStartsWarmAndBuildsWhatAColdOneWould(t *testing.T) {
	t.Parallel()
	r := registry.New(t)
	files := cargoProject(r)
	files["build.rs"] = "fn main() {}"
	w := registryWorld(t, r, files)
	c := w.BehindDaemon()
	tip := pushTip(t, w.Checkout)
	params := contract.PrepareParams{WorkspaceKey: w.Dir, RepositoryRoot: w.Dir, BaseCommit: "HEAD", Siblings: []string{}}
	daemon.Reply[contract.PrepareReply](c.Bind(daemon.Core()), daemon.Request(contract.OpPrepare, params))
	aft := c.Bind(daemon.AFT())
	awaitFill(t, aft, "ok", tip)

	// builds checks the program's answer, and which crates were compiled for it.
	builds := func(w *world.World, prefix string, dependencies bool) {
		t.Helper()
		got := w.Run(prefix + "cargo test >&2 && " + prefix + "cargo run").OK().Prints(w.Dir + " generated 7\n").Says("Compiling app")
		if strings.Contains(got.Stderr, "Compiling generated") != dependencies || strings.Contains(got.Stderr, "Compiling macros") != dependencies {
			t.Errorf("got %v", got)
		}
	}
	first, second := w.In(w.Worktree("first").Dir), w.In(w.Worktree("second").Dir)
	builds(first, "", false)
	builds(w, "", false) // prepared before there was a seed
	first.Run(`for f in target/debug/deps/*.rlib /run/motor/seed/target/debug/build/*/out/text; do ! echo poison >>$f || exit; done
		echo poison | tee target/debug/build/*/out/text >/dev/null`).OK()
	builds(second, "", false)
	builds(first, "RUSTFLAGS=--cfg=other ", true)
	first.Run("cargo clean && test ! -e target").OK()
	configured := w.Worktree("configured")
	configured.Write(testrig.Files{".cargo/config.toml": "[env]\nMODE = \"other\"\n"})
	w.In(configured.Dir).Run("test ! -e target").OK()

	// A later seed builds on the last, and leaves a workspace with the one it took.
	w.Write(testrig.Files{"README": "next"})
	tip = pushTip(t, w.Checkout)
	w.Run("true").OK()
	awaitFill(t, aft, "ok", tip)
	builds(w.In(w.Worktree("third").Dir), "", false)
	if got := second.Run("cargo run").OK(); strings.Contains(got.Stderr, "Compiling") {
		t.Errorf("got %v", got)
	}

	// Without its seed a workspace is only cold.
	w.Kill(world.Runner)
	testrig.Check(t, testrig.RemoveAll(w.Runner.Path(".local/share/ck-motor/runner/main/cache/seeds")))
	builds(second, "", true)
}

func TestGoBuildCacheIsSharedButNotItsWrites(t *testing.T) {
	t.Parallel()
	r := registry.New(t)
	files := goProject(r, "v1.0.0")
	files["broken/broken.go"] = "package broken\nimport _ \"embed\"\n//go:embed not-built-yet\nvar page string\n"
	files["app_test.go"] = "package app\nimport \"testing\"\nfunc TestApp(*testing.T) {}\n"
	w := registryWorld(t, r, files, "go")
	aft := w.BehindDaemon().Bind(daemon.AFT())
	tip := pushTip(t, w.Checkout)
	w.Run("true").OK()
	awaitFill(t, aft, "ok", tip)
	for _, name := range []string{"first", "second"} {
		w.In(w.Worktree(name).Dir).Run(`go build -v testing example.test/dep 2>&1 && ! go vet -x 2>&1 | grep 'cd .*/src/runtime$' &&
			test "$(stat -c %Y "$(go tool -n nm)")" -gt $(date +%s -d tomorrow) &&
			go test >&2 && test ! -e ~/.cache/go-build/mine &&
			touch ~/.cache/go-build/mine && find ~/.cache/go-build -name '*-a' -exec truncate -s 1 {} +`).OK().Prints("").Says("PASS")
	}
}

// leavesMark is a project whose warm command leaves a mark in a shared cache.
func leavesMark(script string) testrig.Files {
	return testrig.Files{".motor.jsonc": `{"warm": "sh ./warm"}`, "warm": "mkdir -p $CCACHE_DIR && " + script}
}

const readMark = "cat ~/.cache/ccache/mark 2>/dev/null || echo cold"

func TestOnlyAVerifiedTipFillsTheCache(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: leavesMark(`mkdir .venv; touch ~/home; cat ../lib/text text >$CCACHE_DIR/mark`)})
	c := w.BehindDaemon()
	aft := c.Bind(daemon.AFT())
	lib := testrig.NewCheckoutAt(t, filepath.Join(filepath.Dir(w.Dir), "lib"), testrig.Files{"text": "lib "})
	pushTip(t, lib)
	lib.Write(testrig.Files{"text": "dirty "})
	w.Write(testrig.Files{"text": "verified\n"})
	tip := pushTip(t, w.Checkout)

	w.Write(testrig.Files{"text": "forged\n"})
	w.Git("commit", "-am", "forged")
	w.Git("update-ref", "refs/remotes/origin/main", "HEAD")
	w.Git("replace", tip, "HEAD")
	w.Run("true", "--sibling", lib.Dir).OK()
	testrig.Eventually(t, "the check to fail", func() bool { return strings.Contains(c.Motor.Stderr(), "not verified") })
	if got := runnerStatus(aft).Repositories; len(got) > 0 || strings.Contains(testrig.ReadFile(t, c.Root+"/state.json"), "verified_tips") {
		t.Fatalf("a forged tip gave %+v", got)
	}

	w.Git("fetch", "origin")
	testrig.Eventually(t, "the true tip to be offered", func() bool {
		w.Run("true", "--sibling", lib.Dir).OK()
		return len(runnerStatus(aft).Repositories) > 0
	})
	awaitFill(t, aft, "ok", tip)
	w.In(w.Worktree("task").Dir).Run("test ! -e .venv && test ! -e ~/home && " + readMark).OK().Prints("lib verified\n")

	// A fill that fails publishes nothing, and the last seed stays.
	w.Git("replace", "-d", tip)
	w.Write(leavesMark("echo half >$CCACHE_DIR/mark; false"))
	pushTip(t, w.Checkout)
	w.Run("true").OK()
	awaitFill(t, aft, "failed", tip)
	w.Kill(world.Runner)
	w.In(w.Worktree("later").Dir).Run(readMark).OK().Prints("lib verified\n")
}

func TestFillGivesWayToJobs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{RunnerConfig: `"vcpus": 1`})
	aft, gate := w.BehindDaemon().Bind(daemon.AFT()), w.NewGate()
	w.Write(leavesMark("echo begun >>$CCACHE_DIR/mark; " + gate.Wait))
	tip := pushTip(t, w.Checkout)
	w.Run("true").OK()
	begun := func(times int) {
		t.Helper()
		testrig.Eventually(t, "the fill to begin", func() bool {
			marks, _ := filepath.Glob(w.Runner.Path(".local/share/ck-motor/runner/main/cache/seeds/*/draft/ccache/mark"))
			text, _ := os.ReadFile(strings.Join(marks, ""))
			return strings.Count(string(text), "begun") == times
		})
	}
	begun(1)
	awaitFill(t, aft, "building", "")
	if status := runnerStatus(aft); status.QueueDepth != 0 || len(status.RunningJobs) != 1 || status.RunningJobs[0].WorkspaceKey != "base:"+w.Dir {
		t.Errorf("got %+v", status)
	}
	job := w.Job(readMark)
	job.QueueWaitLimitS = new(uint64(0))
	if got := aft.Run(job).Exits(0).Stdout; got != "cold\n" {
		t.Errorf("a job saw %q of an unpublished fill", got)
	}
	begun(2)
	gate.Open()
	awaitFill(t, aft, "ok", tip)
	w.Run(readMark).OK().Prints("begun\nbegun\n")
}

// runningFill waits for `ps` to list a fill, and returns its ID.
func runningFill(t *testing.T, w *world.World) (jobID string) {
	t.Helper()
	testrig.Eventually(t, "a fill to be listed", func() bool {
		for line := range strings.Lines(w.Motor("ps").OK().Stdout) {
			if strings.Contains(line, "filling the shared cache") {
				jobID = strings.Fields(line)[0]
			}
		}
		return jobID != ""
	})
	return jobID
}

func TestAFillCanBeCancelledOrDropped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: leavesMark("exec sleep 8888")})
	filling := func() bool { return strings.Contains(fmt.Sprint(w.Processes(world.Other)), "sleep 8888") }
	start := func() string {
		w.Run("true").OK()
		testrig.Eventually(t, "the fill to begin", filling)
		return runningFill(t, w)
	}
	stopped := func() bool { return !filling() }

	pushTip(t, w.Checkout)
	first := start()
	task := w.In(w.Worktree("task").Dir)
	task.Motor("drop").OK()
	if runningFill(t, w) != first {
		t.Error("dropping another worktree stopped the fill")
	}
	w.Motor("drop").OK()
	testrig.Eventually(t, "the dropped fill to end", stopped)

	// A new service offers the same tip at once.
	w.Motor("service", "stop").OK()
	w.Motor("cancel", start()).OK().Prints("cancelled\n")
	testrig.Eventually(t, "the cancelled fill to end", stopped)
	if got := w.Motor("ps", "--json").OK().Stdout; !strings.Contains(strings.ReplaceAll(got, " ", ""), `"last_rebuild_result":"failed"`) {
		t.Errorf("a cancelled fill should rest as a failed one does: %s", got)
	}
}

func TestAPoolsNodeFillsItsCache(t *testing.T) {
	t.Parallel()
	w := newPoolWorld(t)
	gate := w.NewGate()
	w.pool.ShareMounts()
	w.Write(leavesMark("echo warm >$CCACHE_DIR/mark; " + gate.Wait))
	tip := pushTip(t, w.Checkout)
	w.Run("true").OK()
	w.Motor("attach", runningFill(t, w.World), "--status").OK()
	gate.Open()
	testrig.Eventually(t, "the fill to be published", func() bool { return strings.Contains(w.Motor("ps", "--json").OK().Stdout, tip) })
	// The node may still be reserved for the first workspace, which would send this one to the other.
	w.Motor("service", "stop").OK()
	w.pool.AwaitEmpty()
	w.In(w.Worktree("task").Dir).Run(readMark).OK().Prints("warm\n")
}

func TestWarmCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	r := registry.New(t)
	files := cargoProject(r)
	maps.Copy(files, testrig.Files{".motor.jsonc": `{"warm": false}`})
	w := registryWorld(t, r, files)
	aft := w.BehindDaemon().Bind(daemon.AFT())
	pushTip(t, w.Checkout)
	w.Run("true").OK()
	testrig.Eventually(t, "the fill to end with no result", func() bool {
		all := runnerStatus(aft).Repositories
		return len(all) == 1 && all[0] == contract.Repository{RepositoryRoot: w.Dir}
	})
}
