package supervisor

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestAJobHasItsOwnNamespacesAndNoPrivileges(t *testing.T) {
	t.Parallel()
	script := `is "$(id -u):$(id -g):$(umask)" 1000:1000:0022
		is "$(grep -c '^Cap.*0000000000000000$' /proc/self/status)" 5
		grep -q '^NoNewPrivs:.1' /proc/self/status
		is "$(grep -c '^Sig\(Blk\|Ign\):.0000000000000000' /proc/self/status)" 2
		is "$(grep ' /usr ' /proc/self/mountinfo | grep -c ' ro,nosuid,nodev')" 1
		no mount -o remount,rw /usr
		no /probe keyring
		no /probe vsock
		`
	for _, kind := range []string{"user", "mnt", "pid", "ipc", "net"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		testrig.Check(t, err)
		script += fmt.Sprintf("test \"$(readlink /proc/self/ns/%s)\" != '%s'\n", kind, ours)
	}
	newBench(t, nil).withProbe().holds(script)
}

func TestOnlyTheWorkspaceTmpAndHomeAreWritable(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{"sibling/lib.txt": "lib"})
	b.spec.Mounts = append(b.spec.Mounts, sandbox.Mount{Source: b.account + "/sibling", Target: "/Users/me/src/lib"})
	b.holds(`echo w >made; echo h >~/kept; for d in /tmp /var/tmp /dev/shm; do is "$(stat -c %a $d)" 1777; echo t >$d/gone; done
		is "$(cat ../lib/lib.txt)" lib
		for d in / .. ../lib /dev /run/motor /usr /etc /sys; do no test -w $d; done
		no touch ../lib/lib.txt
		is "$(awk '$6 ~ /^rw/ { print $5 }' /proc/self/mountinfo | sort -u | tr '\n' ' ')" \
			'/Users/me/src/my\040app /dev/pts /dev/shm /proc /run/motor/home /tmp /var/tmp '`)
	want(t, testrig.ReadFile(t, b.tree, "made"), "w\n")
	want(t, testrig.ReadFile(t, sandbox.HomeFiles(b.spec.Home), "kept"), "h\n")
	b.holds(`is "$(cat ~/kept)" h; is "$(find /tmp /var/tmp /dev/shm -name gone)" ''`)
}

func TestANestedNamespaceUncoversNothing(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{".pyenv/pip.conf": "secret", ".pyenv/version": "3"})
	b.holds(`is "$(unshare -Ur id -u)" 0; is "$(cat $ACCOUNT/.pyenv/{version,pip.conf})" 3
		unshare -Urm sh -c 'mount -t tmpfs none /tmp'
		unshare -Urn sh -c 'test -e /proc/self/net/dev'
		no unshare -Urm umount $ACCOUNT/.pyenv/pip.conf
		no unshare -Urm mount -o remount,bind,rw $ACCOUNT/.pyenv
		no unshare -Urm sh -c 'mkdir /tmp/m && mount --bind $ACCOUNT/.pyenv /tmp/m'
		no unshare -Ur touch $ACCOUNT/.pyenv/version`)
	if os.Getuid() != 0 {
		b.holds("unshare -Urmpf --mount-proc test -e /proc/1/exe")
		return
	}
	b.holds(`no test -w /proc/sys/kernel/core_pattern
		is "$(find /proc -maxdepth 1 -type f -writable)" ''
		no unshare -Urmpf --mount-proc true
		no unshare -UrC true
		is "$(find /etc -type f ! -perm -o=r -readable)" ''`)
}

func TestTheAccountOtherJobsAndTheRunnerAreOutOfSight(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{
		".ssh/id_ed25519": "secret", "notes.txt": "secret", ".profile": "export API_TOKEN=secret SSH_CONNECTION=secret\n",
		".local/share/ck-motor/runner/default/two/tree/file": "secret", ".local/share/ck-motor/runner/default/two/home/": "",
	}).withProbe()
	var env []string
	for name, address := range map[string][2]string{
		"PORT": {"tcp", "127.0.0.1:0"}, "SOCKET": {"unix", b.account + "/s"}, "ABSTRACT": {"unix", "@" + b.account},
	} {
		listener, err := net.Listen(address[0], address[1])
		testrig.Check(t, err)
		defer listener.Close()
		env = append(env, name+"="+listener.Addr().String())
	}
	own := b.spec
	b.spec = sandbox.Spec{Home: b.root + "/two/home", Mounts: []sandbox.Mount{{Source: b.root + "/two/tree", Target: "/other", Writable: true}}}
	b.start(Command{Script: "echo secret >/tmp/other; ipcmk -M 1; echo ready; exec sleep 1234"}).until("ready")
	b.spec = own

	b.holds(`no test -e $ACCOUNT; no test -e /other; no test -e /tmp/other
		no sh -c 'env | grep -e secret -e ^SSH_ -e ^GOMAXPROCS'
		pids=(/proc/[0-9]*); is "${pids[*]}" "/proc/1 /proc/$$"
		is "$(wc -l </proc/sysvipc/shm)" 1
		no /probe dial tcp $PORT; no /probe dial unix $SOCKET; no /probe dial unix $ABSTRACT`, env...)
}

func TestAJobCannotTouchItsSupervisor(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil).withProbe()
	b.holds(`for signal in $(seq 64); do for thread in /proc/1/task/*; do kill -$signal ${thread##*/}; done; done
		/probe fault
		no /probe trace
		for entry in fd/0 cwd root exe; do no readlink /proc/1/$entry; done
		no cat /proc/1/environ; no sh -c ': </proc/1/mem'
		for thread in /proc/1/task/*; do
			no prlimit --pid ${thread##*/} --nofile=0; no renice 19 ${thread##*/}; no taskset -p 1 ${thread##*/}
		done
		prlimit --pid $$ --nofile=100; ulimit -n 50
		kill -KILL -1 2>/dev/null || true`)
}

func TestOrdinaryProgramsFindWhatTheyNeed(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil).withProbe()
	b.holds(`no test "$(locale charmap)" = UTF-8`, "LANG=C")
	b.holds(`is "$(getent passwd $(id -u) | cut -d: -f1,6)" "$USER:$HOME"; is "$(id -gn)" $USER
		getent hosts localhost "$(uname -n)"
		for address in localhost:0 127.0.0.1:80 '[::1]:443' 127.8.9.10:1; do /probe loop $address; done
		is "$(ls /sys/class/net)" lo
		is "$(script -qc tty /dev/null </dev/null)" $'/dev/pts/0\r'
		head -c1 /dev/zero /dev/random /dev/urandom >/dev/null; no sh -c 'echo >/dev/full'
		cat <(echo x) /proc/cpuinfo /proc/self/status
		is "$(locale charmap)" UTF-8`)
}

func TestLinksLeftByAJobLeadNowhere(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{"go/pkg/mod/a": "a", "private/objects/key": "secret", "shared/x": "x"})
	b.holds(`mv ~/go ~/moved; ln -s $ACCOUNT/private ~/go; chmod 0 ~; ln -s $ACCOUNT/private out`)
	b.holds(`is "$(cat ~/go/pkg/mod/a)" a`)

	own := b.spec.Mounts
	for _, m := range []sandbox.Mount{
		{Source: b.tree + "/out/objects", Target: "/objects"},
		{Source: b.account + "/shared", Target: project + "/out/shared"},
	} {
		b.spec.Mounts = append(own[:1:1], m)
		_, err := b.pool.Take(b.context(), b.spec)
		mentions(t, fmt.Sprint(err), "cannot build the sandbox", m.Target)
	}
	entries, err := os.ReadDir(b.account + "/private")
	testrig.Check(t, err)
	want(t, len(entries), 1)
}

func TestTheCallersPathMayBeAnything(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{"bin/tool": "#!/bin/sh\n", ".profile": "PATH=$HOME/bin:$PATH\n"})
	testrig.WriteFiles(t, b.tree, testrig.Files{"only": "x"})
	for _, path := range []string{
		"/a", "/tmp/x/y", "/var/tmp/x", "/dev/shm/x", "/usr/no such/x", "/usr/share/doc", "/usr/bin/yes/x", "/etc/x", "/opt/x",
		"/run/x", "/home/a,b:c\\d/\xff\nx", b.account + "/src/x", b.account + "/bin/x", sandbox.HomePath + "/x", "/tmp", b.account,
	} {
		b.spec.Mounts[0].Target = path
		script := `is "$(pwd -P)" "$WHERE"; is "$(ls -A)" only; touch only; no test -w /usr; no test -w /usr/bin; no test -w /etc; id -un`
		if !strings.HasPrefix(b.account, path) {
			script += "; tool"
		}
		b.holds(script, "WHERE="+path)
	}
	for _, path := range []string{"/", "/usr", "/proc/x", "/run"} {
		b.spec.Mounts[0].Target = path
		_, err := b.pool.Take(b.context(), b.spec)
		mentions(t, fmt.Sprint(err), "move the checkout")
	}
}

func TestAJobAtItsProcessLimitHarmsNoOne(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	b.configure(func(r *config.Runner) { r.MaxProcesses = 50 })
	// The count is bounded, so that a sandbox without the limit fails the test and not the machine.
	r := b.start(Command{Memory: 1 << 40, Stdin: true, Script: `exec perl -e '$| = 1; $SIG{TERM} = "IGNORE";
		for ($n = 0; $n < 600 && defined($pid = fork); $n++) { $pid or sleep 1000 }
		print $n < 600 ? "limited\n" : "unlimited\n"; <STDIN>; print "x" x 3e6, "heard\n"; fork while select(undef, undef, undef, .01), $n++ < 600'`})
	want(t, r.until("limited\n").stdout.String(), "limited\n")

	b.holds("for i in $(seq 20); do sleep 1000 >/dev/null 2>&1 & done")
	_, err := r.adopt().Input(0, []byte("\n"))
	testrig.Check(t, err)
	testrig.Check(t, r.until("heard").Cancel())
	result := r.end()
	want(t, result.Lost, false)
	want(t, result.Killed, contract.KilledCancel)
}

func TestAFullTmpHarmsNoOne(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	b.configure(func(r *config.Runner) { r.TmpSize = config.MiB })
	r := b.start(Command{Stdin: true, Script: "head -c 2M /dev/zero >/tmp/a || echo x >/dev/shm/b || echo full; cat; exit 1"}).until("full")
	b.holds("head -c 512K /dev/zero >/tmp/a; no touch /tmp/{1..1000}")
	testrig.Check(t, r.CloseInput())
	mentions(t, r.end().Note, "filled its /tmp", "tmp_size")
}

func TestMemoryLimit(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil).withProbe()
	const limit = 100 << 20
	for _, script := range []string{
		"/probe hog 120 private", "/probe hog 120 shared", "head -c 120M /dev/zero >/tmp/x; sleep 1000",
		"for i in 1 2 3; do setsid /probe hog 40 private & done; wait",
	} {
		result := b.start(Command{Script: script, Memory: limit}).end()
		want(t, result.OutOfMemory, true)
		want(t, result.Outcome, signalled(syscall.SIGKILL))
		mentions(t, result.Note, config.Size(limit).String(), "--memory")
	}
	// Pages that processes share count once, and files on disk not at all.
	b.start(Command{Memory: limit, Script: `head -c 120M /dev/zero >file
		perl -e '$x = "x"; $x x= 30e6; fork; fork; fork; select undef, undef, undef, .5'`}).succeeds()
}

func TestOperatorsMountsAndEnvironment(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{
		"data/set": "data", "data/.netrc": "secret", "one.txt": "one", ".ssh/key": "secret", ".cargo/credentials.toml": "secret",
		".local/share/ck-motor/runner/default/ledger": "secret", "link": testrig.Symlink("data"),
	})
	b.configure(func(r *config.Runner) {
		r.Mounts, r.Env = []string{b.account + "/link", b.account + "/one.txt"}, map[string]string{"A": "runner", "B": "runner", "GOMAXPROCS": "9"}
	})
	b.holds(`is "$(cat $ACCOUNT/link/set $ACCOUNT/one.txt $ACCOUNT/link/.netrc)" dataone; no touch $ACCOUNT/link/set
		is $A,$B,$GOMAXPROCS runner,caller,9`, "B=caller")
	want(t, b.start(Command{Script: "echo $GOMAXPROCS $CARGO_BUILD_JOBS $RUST_TEST_THREADS", VCPUs: 3, ExplicitVCPUs: true, Env: []string{"CARGO_BUILD_JOBS=1"}}).succeeds(), "3 1 3\n")
	want(t, b.start(Command{Script: "echo $CARGO_BUILD_JOBS", VCPUs: 3}).succeeds(), "\n")

	b.configure(func(r *config.Runner) { r.Mounts = []string{b.account} })
	b.holds(`is "$(cat $ACCOUNT/one.txt)" one; no grep -r secret $ACCOUNT/.ssh $ACCOUNT/.cargo $ACCOUNT/.local`)
	b.configure(func(r *config.Runner) { r.Mounts = []string{filepath.Dir(b.account), b.account + "/data"} })
	b.holds(`is "$(ls -A $ACCOUNT)" data`)

	b.configure(func(r *config.Runner) { r.Mounts = []string{b.account + "/missing"} })
	_, err := b.pool.Take(b.context(), b.spec)
	mentions(t, fmt.Sprint(err), "missing", "runner.jsonc")
}

func TestPrivateMountsStackAndKeepWritesApart(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{"go/pkg/mod/own": "own", "go/pkg/mod/both": "lower", "shared/both": "upper", "shared/dir/file": "x"})
	b.spec.Mounts = append(b.spec.Mounts,
		sandbox.Mount{Source: b.account + "/shared", Target: sandbox.HomePath + "/go/pkg/mod", Private: true},
		sandbox.Mount{Source: b.account + "/shared", Target: project + "/target", Private: true})
	b.holds(`cd ~/go/pkg/mod; is "$(cat own both)" ownupper; echo -n new >own; rm -r dir; cd -; echo -n mine >target/both`)
	b.pool.Prepare(b.spec)
	b.holds(`is "$(cat ~/go/pkg/mod/own target/both target/dir/file)" newminex; no test -e ~/go/pkg/mod/dir`)
	want(t, testrig.ReadFile(t, b.account, "go/pkg/mod/own")+testrig.ReadFile(t, b.account, "shared/both")+testrig.ReadFile(t, b.account, "shared/dir/file"), "ownupperx")
}

func TestAFetchHasTheHostsNetworkAndTheRegistrySettings(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{
		".npmrc": "//r.test/:_authToken=${TOKEN}", ".cargo/credentials.toml": "cargo", ".ssh/key": "secret",
		".profile": "export TOKEN=t SSH_AUTH_SOCK=/x CARGO_HOME=$HOME/.cargo\n",
	}).withProbe()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testrig.Check(t, err)
	defer listener.Close()
	b.spec.Registries = true
	b.holds(`/probe dial tcp $PORT; grep authToken ~/.npmrc; is "$(cat ~/.cargo/credentials.toml)" cargo
		is "$TOKEN${SSH_AUTH_SOCK-}${CARGO_HOME-}" t; no test -e $ACCOUNT`, "PORT="+listener.Addr().String())
	b.spec.Registries = false
	b.holds(`no grep -r -e authToken -e cargo ~; is "${TOKEN-}" ''`)
}
