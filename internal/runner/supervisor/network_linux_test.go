package supervisor

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
	"golang.org/x/sys/unix"
)

const islandVariable = "MOTOR_TEST_ISLAND"

// onIsland runs the test again in user, mount and network namespaces of its own, and is true in that run. The island
// has only a loopback, so nothing leaves it; every address used below is routed to that, and served by the test.
func onIsland(t *testing.T) bool {
	t.Parallel()
	if os.Getenv(islandVariable) == "" {
		self, err := os.Executable()
		testrig.Check(t, err)
		cmd := exec.Command(self, "-test.run=^"+t.Name()+"$", "-test.v")
		cmd.Env = append(slices.Clone(realEnv), islandVariable+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: 1234, HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: 1234, HostID: os.Getgid(), Size: 1}},
			AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_RESOURCE},
		}
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
			t.Fatalf("%v\n%s", err, out)
		}
		return false
	}
	setUp := exec.Command("ip", "-batch", "-")
	setUp.Stdin = strings.NewReader(`link set lo up
		route add local 11.0.0.0/24 dev lo
		route add local 10.0.0.0/24 dev lo
		route add local 169.254.7.0/24 dev lo
		address add 11.0.1.1/32 dev lo
		address add 2600::1/64 dev lo nodad
		`)
	testrig.Output(t, setUp)
	dir := testrig.TempDir(t)
	testrig.WriteFiles(t, dir, testrig.Files{"hosts": "127.0.0.1 localhost loop.test\n11.0.0.5 public.test registry.test\n10.0.0.5 private.test\n"})
	testrig.Check(t, unix.Mount(dir+"/hosts", "/etc/hosts", "", unix.MS_BIND, ""))
	return true
}

func TestOutboundReachesPublicAddressesOnly(t *testing.T) {
	if !onIsland(t) {
		return
	}
	var served atomic.Int32
	listener, err := net.Listen("tcp", ":8000")
	testrig.Check(t, err)
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			served.Add(1)
			if r.URL.Path == "/redirect" {
				http.Redirect(w, r, "http://private.test:8000/", http.StatusFound)
			}
			body, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprintf(w, "%s %s", r.URL.RequestURI(), body)
		}))
	}()
	b := newBench(t, nil).withProbe()
	b.holds("no curl -f http://11.0.0.5:8000/")

	b.spec.Network = true
	b.holds(`is "$(curl -fsS -d body 'http://public.test:8000/a%2Fb?c;d')" '/a%2Fb?c;d body'
		is "$(curl -fsSp http://public.test:8000/)" '/ '
		no /probe dial tcp 11.0.0.5:8000
		no curl -fL http://public.test:8000/redirect`)
	want(t, served.Swap(0), 3)

	for host, why := range map[string]string{
		"private.test": "not a public", "loop.test": "not a public", "10.0.0.5": "not a public", "127.0.0.1": "not a public",
		"0.0.0.0": "not a public", "169.254.7.7": "not a public", "[::1]": "not a public", "[::ffff:10.0.0.5]": "not a public",
		"11.0.1.1": "the runner's own address", "[2600::1]": "the runner's own address", "11.0.0.9": "the caller's address",
	} {
		testrig.Output(t, exec.Command("curl", "-fsS", "http://"+host+":8000/"))
		r := b.start(Command{Caller: "11.0.0.9", Env: []string{"URL=http://" + host + ":8000/"}, Script: `
			curl -s --noproxy '' -w '%{http_code} ' -o /dev/null $URL; curl -sp --noproxy '' -w '%{http_connect}' $URL`})
		mentions(t, r.end().Note, why, "allow_networks")
		want(t, r.stdout.String(), "403 403")
		want(t, served.Swap(0), 1)
	}

	b.configure(func(r *config.Runner) { r.AllowNetworks = []netip.Prefix{netip.MustParsePrefix("10.0.0.4/30")} })
	b.holds("curl -fsS http://private.test:8000/; no curl -f http://10.0.0.8:8000/")

	r := b.start(Command{Stdin: true, Script: "cat; curl -fsS http://public.test:8000/later"})
	r.Detach()
	testrig.Check(t, b.pool.Close())
	testrig.Check(t, r.adopt().CloseInput())
	want(t, r.succeeds(), "/later ")
}

// TestPackageManagers fetches with each tool through the proxy. Then the account downloads the same packages, and a
// job with no network and a new HOME uses those.
func TestPackageManagers(t *testing.T) {
	if !onIsland(t) {
		return
	}
	real := func(name string) string {
		return testrig.Output(t, &exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-c", `echo "` + name + `"`}, Env: realEnv})
	}
	b := newBench(t, testrig.Files{
		"ca.pem": serveRegistry(t),
		".profile": "export " + testrig.Quote("PATH="+real("$PATH"), "RUSTUP_HOME="+real("${RUSTUP_HOME:-$HOME/.rustup}"),
			"PYENV_ROOT="+real("${PYENV_ROOT:-$HOME/.pyenv}")) + " SSL_CERT_FILE=~/ca.pem NODE_EXTRA_CA_CERTS=~/ca.pem\n",
		".config/go/env":       "GOPROXY=" + registryURL + "/go\nGOSUMDB=off\nGOFLAGS=-mod=mod\nGOTOOLCHAIN=local\n",
		".cargo/config.toml":   "[source.crates-io]\nreplace-with = \"mirror\"\n[source.mirror]\nregistry = \"sparse+" + registryURL + "/cargo/\"\n",
		".npmrc":               "registry=" + registryURL + "/npm/\n",
		".config/pip/pip.conf": "[global]\nindex-url = " + registryURL + "/pip/\n",
	})
	env := []string{"PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "npm_config_audit=false", "npm_config_update_notifier=false"}
	for _, name := range []string{"CARGO_HTTP_CAINFO", "PIP_CERT", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE", "npm_config_cafile"} {
		env = append(env, name+"="+b.account+"/ca.pem")
	}
	sources := testrig.Files{
		"go.mod": "module app\ngo 1.21\nrequire example.test/dep v1.0.0\n", "app.go": "package app\nimport \"example.test/dep\"\nconst _ = dep.Word\n",
		"Cargo.toml": "[package]\nname = \"app\"\nversion = \"1.0.0\"\nedition = \"2021\"\n[dependencies]\ndep = \"1\"\n",
		"src/lib.rs": "pub use dep::WORD;\n", "package.json": `{"dependencies":{"dep":"1"}}`,
	}
	// Past pyenv's shim, whose hook fails after pip because it cannot write the account's shims.
	const build = `python=$(python3 -c 'import sys; print(sys.executable)')
		go build . ; cargo check -q; npm install --loglevel=http --fetch-retries=0 >&2; $python -m pip install -q --user dep
		node -p 'require("dep")'; python3 -c 'import dep; print(dep.WORD)'`

	testrig.WriteFiles(t, b.tree, sources)
	b.spec.Network = true
	want(t, b.holds(build+"; git clone -q "+registryURL+"/repo.git; cat repo/word; curl -fsS "+registryURL+"/npm/dep >/dev/null", env...), "npm\npip\ngit\n")

	outside := exec.Command("bash", "-ec", ". ~/.profile; "+build)
	outside.Dir, outside.Env = testrig.TempDir(t), append(env, "HOME="+b.account)
	testrig.WriteFiles(t, outside.Dir, sources)
	testrig.Output(t, outside)
	fingerprint := func() string {
		return testrig.Output(t, exec.Command("sh", "-c", `cd "$0"; find go .cargo .npm .local/lib -printf '%p %C@\n'`, b.account))
	}
	before := fingerprint()

	testrig.Check(t, testrig.RemoveAll(b.tree))
	testrig.WriteFiles(t, b.tree, sources)
	b.spec.Network, b.spec.Home = false, testrig.TempDir(t)
	want(t, b.holds(build+"; $python -m pip uninstall -qy dep; rm -r ~/.cargo/registry/src; chmod -R u+w ~/go; rm -r ~/go/pkg/mod/*", env...), "npm\npip\n")
	want(t, fingerprint(), before)
}

func TestForbiddenUserNamespacesRefuseTheJob(t *testing.T) {
	if !onIsland(t) {
		return
	}
	testrig.Check(t, os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0))
	b := newBench(t, nil)
	_, err := b.pool.Take(b.context(), b.spec)
	mentions(t, fmt.Sprint(err), "user namespaces are forbidden", "user.max_user_namespaces=")
	check := b.pool.Check(b.context())[0]
	want(t, check.Verdict, wire.Failed)
	mentions(t, check.Remedy, "sysctl")
}

func TestAFullDiskLosesNeitherStatusNorOutputSilently(t *testing.T) {
	if !onIsland(t) {
		return
	}
	b := newBench(t, nil)
	jobs := b.root + "/jobs"
	testrig.WriteFiles(t, jobs, testrig.Files{"./": ""})
	testrig.Check(t, unix.Mount("tmpfs", jobs, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { _ = unix.Unmount(jobs, unix.MNT_DETACH) })
	const script = "cat; seq 4000000; exit 42"
	whole := testrig.Output(t, exec.Command("seq", "4000000")) + "\n"

	followed, alone := b.start(Command{Script: script, Stdin: true}), b.start(Command{Script: script, Stdin: true})
	testrig.Check(t, followed.CloseInput())
	result := followed.end()
	want(t, result.Outcome, exit(42))
	want(t, followed.stdout.String() == whole && !followed.cut, true)
	mentions(t, result.Note, "no space left")

	for os.WriteFile(fmt.Sprint(jobs, "/filler", b.jobs.Add(1)), []byte("x"), 0o600) == nil {
	}
	testrig.Check(t, alone.CloseInput())
	alone.Detach()
	<-alone.child.process.reaped
	want(t, alone.adopt().end().Outcome, exit(42))
	want(t, alone.cut, true)

	replay := &running{Process: followed.Process, b: b, reader: joblog.Open(followed.dir, 1)}
	defer replay.reader.Close()
	replay.end()
	want(t, replay.cut, true)

	_, err := b.take().Start(b.fill(Command{Script: "touch ran"}))
	mentions(t, fmt.Sprint(err), "no space left")
	_, err = os.Stat(b.tree + "/ran")
	want(t, os.IsNotExist(err), true)
}
