//go:build measure

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// These time the first build and test in a new worktree, before and after the shared cache is filled:
//
//	go test ./e2e -tags measure -run Measure -v -timeout 30m
//
// MOTOR_MEASURE_MODULE names another Go project among the modules that this one requires.
// The Rust project needs Debian's librust-{aho-corasick,anyhow,clap,rand,rayon,regex,serde-derive,serde-json,tokio,toml}-dev.
func measureFirstBuild(t *testing.T, w *world.World, script string) {
	aft := w.BehindDaemon().Bind(daemon.AFT())
	first := func(name string) (wall time.Duration, cpu float64) {
		task := w.In(w.Worktree(name).Dir)
		began := time.Now()
		got := task.Start("TIMEFORMAT='cpu %U %S'; time { " + script + "; }").WaitFor(20 * time.Minute).OK()
		var user, system float64
		_, err := fmt.Sscanf(got.Stderr[strings.LastIndex(got.Stderr, "cpu "):], "cpu %f %f", &user, &system)
		testrig.Check(t, err)
		return time.Since(began), user + system
	}
	w.Run("true").OK() // Neither figure includes the download.
	coldWall, coldCPU := first("cold")
	tip := pushTip(t, w.Checkout)
	w.Run("true").OK()
	awaitFill(t, aft, "ok", tip)
	wall, cpu := first("warm")
	t.Logf("cold %v, %.1f s of CPU; warm %v, %.1f s; %.1fx by the clock, %.1fx by CPU", coldWall, coldCPU, wall, cpu, float64(coldWall)/float64(wall), coldCPU/cpu)
}

func TestMeasureGo(t *testing.T) {
	source := testrig.Output(t, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", cmp.Or(os.Getenv("MOTOR_MEASURE_MODULE"), "github.com/spf13/cobra")))
	proxy := httptest.NewServer(http.FileServer(http.Dir(testrig.Output(t, exec.Command("go", "env", "GOMODCACHE")) + "/cache/download")))
	defer proxy.Close()
	w := newReleaseWorld(t, world.Options{Server: testrig.ServerOptions{Files: testrig.Files{
		".profile":       "PATH=$PATH:" + testrig.Output(t, exec.Command("go", "env", "GOROOT")) + "/bin",
		".config/go/env": "GOPROXY=" + proxy.URL + "\nGOSUMDB=off\n",
	}}})
	testrig.Check(t, os.CopyFS(w.Dir, os.DirFS(source)))
	testrig.Output(t, exec.Command("go", "-C", w.Dir, "mod", "download"))
	w.Commit("project")
	measureFirstBuild(t, w, "go build ./... && go test ./...")
}

func TestMeasureRust(t *testing.T) {
	const debian = "[source.crates-io]\nreplace-with = 'debian'\n[source.debian]\ndirectory = '/usr/share/cargo/registry'\n"
	w := newReleaseWorld(t, world.Options{
		Server: testrig.ServerOptions{Files: testrig.Files{".cargo/config.toml": debian, ".profile": "PATH=" + os.Getenv("MOTOR_MEASURE_PATH") + ":$PATH"}},
		Files: testrig.Files{
			".gitignore": "target\n",
			"Cargo.toml": `package = {name = "app", version = "0.1.0", edition = "2021"}
				[dependencies]
				anyhow = "1"
				clap = {version = "4", features = ["derive"]}
				rand = "0.8"
				rayon = "1"
				regex = "1"
				serde = {version = "1", features = ["derive"]}
				serde_json = "1"
				tokio = {version = "1", features = ["full"]}
				toml = "0.5"`,
			"src/main.rs": `use rayon::prelude::*;
				#[derive(clap::Parser, serde::Serialize, serde::Deserialize)] struct Args { pattern: String }
				async fn count(args: Args) -> anyhow::Result<usize> {
					let (regex, text) = (regex::Regex::new(&args.pattern)?, serde_json::to_string(&args)?);
					Ok(vec![text; 2 + rand::random::<usize>() % 1].par_iter().filter(|t| regex.is_match(t)).count())
				}
				#[tokio::main] async fn main() { println!("{:?}", count(clap::Parser::parse()).await) }
				#[tokio::test] async fn counts() { assert_eq!(count(toml::from_str("pattern = 'p'").unwrap()).await.unwrap(), 2) }`,
		},
	})
	lock := exec.Command("/usr/bin/cargo", "generate-lockfile", "--offline")
	home := testrig.TempDir(t)
	testrig.WriteFiles(t, home, testrig.Files{".cargo/config.toml": debian})
	lock.Dir, lock.Env = w.Dir, []string{"PATH=/usr/bin", "HOME=" + home}
	testrig.Output(t, lock)
	w.Commit("lock")
	measureFirstBuild(t, w, "cargo build && cargo test")
}
