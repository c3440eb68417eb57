package credential

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	cryptossh "golang.org/x/crypto/ssh"
	sshagent "golang.org/x/crypto/ssh/agent"

	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/vault"
)

func TestMain(m *testing.M) { testrig.RunWithoutLeaks(m) }

type vaultFunc func(request []byte) ([]byte, error)

func (f vaultFunc) Call(_ context.Context, request []byte) ([]byte, error) { return f(request) }

// fixture is an identity whose ssh is a test client's, with a real sshd behind the alias.
type fixture struct {
	*Identity
	t      *testing.T
	vault  *vault.Vault
	client *testrig.Client
	server *testrig.Server
	root   string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, vault: vault.New(t), client: testrig.NewClient(t), server: testrig.NewServer(t, testrig.ServerOptions{})}
	f.client.AddHost(Alias, f.server, f.server.Addr)
	f.server.Authorize(f.vault.AuthorizedKey())
	f.root = testrig.TempDir(t)
	t.Setenv("PATH", f.client.Getenv("PATH"))
	return f
}

func (f *fixture) start() *fixture {
	identity := New(Options{Root: f.root, Log: slog.New(slog.DiscardHandler), Vault: vaultFunc(func(request []byte) ([]byte, error) {
		reply, failure := f.vault.Handle(daemon.Reserved(daemon.MotorID).Principal, request)
		if failure != nil {
			return nil, &VaultError{Code: failure.Code}
		}
		return reply, nil
	})})
	f.Identity = identity
	identity.Start()
	f.t.Cleanup(func() { testrig.Check(f.t, identity.Close()) })
	return f
}

func (f *fixture) run(remote string) (string, error) {
	cmd, err := f.Command(f.t.Context(), Alias, nil, remote)
	if err != nil {
		return "", err
	}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (f *fixture) mustConnect() {
	f.t.Helper()
	if out, err := f.run("echo in"); err != nil || out != "in\n" {
		f.t.Errorf("ssh gave %q, %v", out, err)
	}
}

func (f *fixture) masters() []testrig.Process {
	return slices.DeleteFunc(f.client.Processes(), func(p testrig.Process) bool { return !slices.Contains(p.Args, "-M") })
}

func (f *fixture) dialAgent() net.Conn {
	f.t.Helper()
	testrig.Check(f.t, f.Check(f.t.Context()))
	conn, err := net.Dial("unix", f.agent.dir.agentSocket())
	testrig.Check(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func wantFault(t *testing.T, err error, code Code) {
	t.Helper()
	want := contract.Refusal{Reason: contract.RunnerAuthenticationFailed, Detail: string(code)}
	if refusal, ok := errors.AsType[*contract.Refusal](err); !ok || *refusal != want {
		t.Fatalf("got %v, want %v", err, &want)
	}
}

func TestVaultAgentHasNoPrivateMaterialOnDiskAndShutsDown(t *testing.T) {
	f := newFixture(t).start()
	f.mustConnect()
	dir := string(f.agent.dir)
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 || filepath.Dir(dir) != f.root {
		t.Fatalf("the agent's directory %s: %v, %v", dir, info, err)
	}
	var names []string
	testrig.Check(t, filepath.WalkDir(f.root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, entry.Name())
		}
		return err
	}))
	if want := []string{"identity.pub", "m", "s"}; !slices.Equal(names, want) {
		t.Errorf("the root holds %q, want %q", names, want)
	}
	if got := testrig.ReadFile(t, f.agent.dir.publicKey()); got != f.vault.AuthorizedKey()+"\n" {
		t.Errorf("the one regular file holds %q, want the public key alone", got)
	}

	testrig.Check(t, f.Close())
	if left, _ := os.ReadDir(f.root); len(left) > 0 || len(f.client.Processes()) > 0 {
		t.Errorf("left behind: %v, %v", left, f.client.Processes())
	}
	_, err := f.run("true")
	wantFault(t, err, AgentStopped)
}

func TestMasterStopsBeforeTheAgent(t *testing.T) {
	f := newFixture(t).start()
	f.mustConnect()
	stopAgent := f.agent.cancel
	f.agent.cancel = func() {
		if masters := f.masters(); len(masters) > 0 {
			t.Errorf("the agent is stopped while %v runs", masters)
		}
		stopAgent()
	}
	testrig.Check(t, f.Close())
}

func TestSessionsShareOneMasterWhichIsReplacedWhenItDies(t *testing.T) {
	f := newFixture(t).start()
	var sessions sync.WaitGroup
	for range 5 {
		sessions.Go(f.mustConnect)
	}
	sessions.Wait()
	if n, masters := f.vault.Calls(vault.Sign), f.masters(); n != 1 || len(masters) != 1 {
		t.Fatalf("%d signatures for %v", n, masters)
	}
	f.masters()[0].Signal(os.Kill)
	<-f.Identity.masters[Alias].process.exited
	f.mustConnect()
	if signatures, lookups := f.vault.Calls(vault.Sign), f.vault.Calls(vault.PublicKey); signatures != 2 || lookups != 1 {
		t.Errorf("%d signatures and %d lookups, want 2 and 1", signatures, lookups)
	}
}

func TestEachNodeOfAPoolHasItsOwnMaster(t *testing.T) {
	f, node := newFixture(t), testrig.NewServer(t, testrig.ServerOptions{})
	f.client.AddHost("node", node, node.Addr)
	node.Authorize(f.vault.AuthorizedKey())
	f.start().mustConnect()
	cmd, err := f.Command(t.Context(), "ssh://"+node.User+"@"+node.Addr, nil, "echo $HOME")
	testrig.Check(t, err)
	if home := testrig.Output(t, cmd); home != node.Home || len(f.masters()) != 2 {
		t.Errorf("reached %s through %v", home, f.masters())
	}
	testrig.Check(t, f.Close())
	if left, _ := os.ReadDir(f.root); len(left) > 0 || len(f.masters()) > 0 {
		t.Errorf("left behind: %v, %v", left, f.masters())
	}
}

func TestOnlyAnUnusedNodesMasterIsStopped(t *testing.T) {
	f := newFixture(t)
	f.client.AddHost("node", f.server, f.server.Addr)
	f.start().linger = 0
	connect := func(host string) (end func()) {
		ctx, end := context.WithCancel(t.Context())
		cmd, err := f.Command(ctx, host, nil, "true")
		testrig.Check(t, err)
		testrig.Output(t, cmd)
		return end
	}
	connect(Alias)()
	for round := range 2 {
		end := connect("node")
		connect("node")()
		connect("node")()
		if n := f.vault.Calls(vault.Sign); n != 2+round {
			t.Errorf("%d signatures in round %d", n, round)
		}
		end()
		testrig.Eventually(t, "the alias's master alone to be left", func() bool {
			dirs, _ := os.ReadDir(f.root)
			masters := f.masters()
			return len(dirs) == 1 && len(masters) == 1 && slices.Contains(masters[0].Args, Alias)
		})
	}
}

func TestOnlyHostUserAndPortComeFromTheUsersConfig(t *testing.T) {
	f := newFixture(t)
	f.client.Write(testrig.Files{".ssh/config": "ProxyCommand false\nForwardAgent yes\n" + testrig.ReadFile(t, f.client.Path(".ssh/config"))})
	t.Setenv("SSH_AUTH_SOCK", "/nowhere")
	t.Setenv("SUBC_LAUNCH_NONCE", "secret")
	f.start().mustConnect()
	master := f.masters()[0]
	for _, want := range []string{"-F /dev/null", "IdentitiesOnly=yes", "BatchMode=yes", "ForwardAgent=no"} {
		if !strings.Contains(strings.Join(master.Args, " "), want) {
			t.Errorf("%q lacks %q", master.Args, want)
		}
	}
	if env := testrig.ReadFile(t, fmt.Sprintf("/proc/%d/environ", master.PID)); strings.Contains(env, "SSH_AUTH_SOCK=") || strings.Contains(env, "SUBC_") {
		t.Errorf("the master inherited too much: %q", env)
	}
}

func TestUnknownHostAndUnauthorizedKeyAreUnreachableAndLatchNothing(t *testing.T) {
	for stage, spoil := range map[link.Stage]func(*fixture){
		link.StageHostKey: func(f *fixture) { f.client.Write(testrig.Files{".ssh/known_hosts": ""}) },
		link.StageSignIn:  func(f *fixture) { f.vault.Rotate() }, // The user's own key would be let in.
	} {
		t.Run(string(stage), func(t *testing.T) {
			f := newFixture(t)
			spoil(f)
			_, err := f.start().run("true")
			if e, ok := errors.AsType[*link.Error](err); !ok || e.Reason != contract.Unreachable || e.Stage != stage || !e.Permanent {
				t.Errorf("got %#v", err)
			}
			if fault, _ := f.Health(); fault != nil || len(f.masters()) > 0 {
				t.Errorf("fault %v, masters %v", fault, f.masters())
			}
		})
	}
}

func TestAwkwardAndLongestStorageRootsWork(t *testing.T) {
	f := newFixture(t)
	f.root = filepath.Join(f.root, `a b%h "c" 'd' #\`)
	f.root += strings.Repeat("x", MaxRoot-len(f.root))
	testrig.Check(t, errors.Join(CheckRoot(f.root), os.Mkdir(f.root, 0o700)))
	f.start().mustConnect()
	for _, unfit := range []string{f.root + "x", "/${HOME}", "/a\nb"} {
		if CheckRoot(unfit) == nil {
			t.Errorf("%q passes", unfit)
		}
	}
}

func TestOrphanedMasterIsStoppedAndNotAdopted(t *testing.T) {
	f := newFixture(t).start()
	f.mustConnect()
	orphan, dir := f.masters()[0], f.agent.dir
	f.start().mustConnect()
	testrig.Eventually(t, "the orphan to go", func() bool { return !orphan.Alive() })
	if _, err := os.Stat(string(dir)); err == nil || f.vault.Calls(vault.Sign) != 2 {
		t.Errorf("%s is left, or the master was adopted", dir)
	}
}

func TestAgentStartFailureRecoversWithoutRestart(t *testing.T) {
	f := newFixture(t)
	f.root = filepath.Join(f.root, "missing")
	wantFault(t, f.start().Check(t.Context()), AgentStartFailed)
	testrig.Check(t, os.Mkdir(f.root, 0o700))
	testrig.Eventually(t, "recovery in the background", func() bool {
		fault, _ := f.Health()
		return fault == nil
	})
	f.mustConnect()
}

func TestUnresolvableAliasIsNotRetried(t *testing.T) {
	f := newFixture(t)
	good := testrig.ReadFile(t, f.client.Path(".ssh/config"))
	f.client.Write(testrig.Files{".ssh/config": "NoSuchOption yes\n"})
	wantFault(t, f.start().Check(t.Context()), SSHConfigInvalid)
	f.client.Write(testrig.Files{".ssh/config": good})
	wantFault(t, f.Check(t.Context()), SSHConfigInvalid)
	if n := f.vault.Calls(vault.PublicKey); n != 1 {
		t.Errorf("%d attempts", n)
	}
}

func TestLostAgentIsReported(t *testing.T) {
	f := newFixture(t).start()
	testrig.Check(t, f.Check(t.Context()))
	testrig.Check(t, os.Remove(f.agent.dir.agentSocket()))
	_, err := f.run("true")
	wantFault(t, err, AgentStopped)
}

func TestRefusedSignatureIsLatched(t *testing.T) {
	signature := func(size int, keyID string) string {
		return fmt.Sprintf(`{"result":{"signature_b64":%q,"key_id":%q}}`, base64.StdEncoding.EncodeToString(make([]byte, size)), keyID)
	}
	ownID := func(v *vault.Vault) string { return keyID(ed25519.PublicKey(v.Key()[ed25519.SeedSize:])) }
	answer := func(reply string) func(*vault.Vault) { return func(v *vault.Vault) { v.Answer(vault.Sign, reply) } }
	for name, test := range map[string]struct {
		spoil func(*vault.Vault)
		want  Code
	}{
		"no grant":        {answer(vault.NotFound()), SignMissing},
		"retired":         {answer(vault.Refusal("needs_reauth", "auth_required")), SignGrantRefused},
		"locked":          {answer(vault.Refusal("vault_locked", "transient")), SignUnavailable},
		"short signature": {func(v *vault.Vault) { v.Answer(vault.Sign, signature(63, ownID(v))) }, SignUnavailable},
		"false signature": {func(v *vault.Vault) { v.Answer(vault.Sign, signature(64, ownID(v))) }, SignInvalidResponse},
		"rotated key":     {(*vault.Vault).Rotate, SignInvalidResponse},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).start()
			testrig.Check(t, f.Check(t.Context()))
			test.spoil(f.vault)
			_, err := f.run("true")
			wantFault(t, err, test.want)

			f.vault.Answer(vault.Sign, "")
			wantFault(t, f.Check(t.Context()), test.want)
			if f.agent.sign([]byte("data")) != nil || f.vault.Calls(vault.Sign) != 1 {
				t.Errorf("the vault was asked again")
			}
		})
	}
}

func TestPublicKeyFailuresHaveTheirCodes(t *testing.T) {
	const key, id = "3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c", "39f713d0a644253f"
	reply := func(key, id, algorithm string) string {
		return fmt.Sprintf(`{"result":{"public_key_hex":%q,"key_id":%q,"algorithm":%q}}`, key, id, algorithm)
	}
	for body, want := range map[string]Code{
		reply(key, id, "ed25519"):                      "",
		vault.NotFound():                               CredentialMissing,
		vault.Refusal("x", "credential_absent"):        CredentialMissing,
		vault.Refusal("auth_required", "permanent"):    CredentialGrantRefused,
		vault.Refusal("needs_reauth", "auth_required"): CredentialGrantRefused,
		vault.Refusal("x", "unauthorized"):             CredentialGrantRefused,
		vault.Refusal("vault_locked", "transient"):     CredentialUnavailable,
		reply(key, id, "rsa"):                          CredentialUnavailable,
		reply(key, "0000000000000000", "ed25519"):      CredentialUnavailable,
		reply(strings.ToUpper(key), id, "ed25519"):     CredentialUnavailable,
		reply(key[2:], id, "ed25519"):                  CredentialUnavailable,
		"{}":                                           CredentialUnavailable,
		"[":                                            CredentialUnavailable,
	} {
		var got Code
		if _, fault := fetchPublicKey(t.Context(), vaultFunc(func([]byte) ([]byte, error) { return []byte(body), nil })); fault != nil {
			got = fault.Code
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", body, got, want)
		}
	}
}

func TestCredentialBackoffDoublesCapsAndStopsOnShutdown(t *testing.T) {
	root := testrig.TempDir(t)
	synctest.Test(t, func(t *testing.T) {
		attempts := make(chan time.Time, 100)
		identity := New(Options{Root: root, Log: slog.New(slog.DiscardHandler), Vault: vaultFunc(func([]byte) ([]byte, error) {
			attempts <- time.Now()
			return nil, errors.New("down")
		})})
		identity.Start()
		last := <-attempts
		for _, want := range []int{1, 2, 4, 8, 16, 30, 30} {
			next := <-attempts
			if next.Sub(last) != time.Duration(want)*time.Second {
				t.Fatalf("paused %v, want %ds", next.Sub(last), want)
			}
			last = next
		}
		synctest.Wait()
		wantFault(t, identity.Check(t.Context()), CredentialUnavailable)
		if !(<-attempts).Equal(last) {
			t.Errorf("a wanted connection waited for the pause")
		}
		testrig.Check(t, identity.Close())
		time.Sleep(time.Hour)
		if len(attempts) > 0 {
			t.Errorf("%d attempts after shutdown", len(attempts))
		}
	})
}

func TestWaitingRunsShareOneAttempt(t *testing.T) {
	root := testrig.TempDir(t)
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		identity := New(Options{Root: root, Log: slog.New(slog.DiscardHandler), Vault: vaultFunc(func([]byte) ([]byte, error) {
			attempts++
			time.Sleep(5 * time.Second)
			return []byte(vault.NotFound()), nil
		})})
		identity.Start()
		var runs sync.WaitGroup
		for range 20 {
			runs.Go(func() { wantFault(t, identity.Check(t.Context()), CredentialMissing) })
		}
		runs.Wait()
		testrig.Check(t, identity.Close())
		if attempts != 1 {
			t.Errorf("%d attempts", attempts)
		}
	})
}

func TestAgentOffersOneKeyAndDoesNothingElse(t *testing.T) {
	f := newFixture(t).start()
	client := sshagent.NewClient(f.dialAgent())
	keys, err := client.List()
	if err != nil || len(keys) != 1 || keys[0].String() != f.vault.AuthorizedKey() {
		t.Fatalf("keys %v, %v", keys, err)
	}
	other, err := cryptossh.NewPublicKey(vault.New(t).Key().Public())
	testrig.Check(t, err)
	_, otherKey := client.Sign(other, []byte("data"))
	_, flags := client.SignWithFlags(keys[0], []byte("data"), sshagent.SignatureFlagRsaSha256)
	_, extension := client.Extension("session-bind@openssh.com", nil)
	for i, err := range []error{otherKey, flags, extension, client.RemoveAll(), client.Add(sshagent.AddedKey{PrivateKey: f.vault.Key()})} {
		if err == nil {
			t.Errorf("request %d was served", i)
		}
	}
	if n := f.vault.Calls(vault.Sign); n != 0 {
		t.Errorf("the vault was asked %d times", n)
	}
	for _, data := range []string{"data", ""} {
		signature, err := client.Sign(keys[0], []byte(data))
		testrig.Check(t, err)
		testrig.Check(t, keys[0].Verify([]byte(data), signature))
	}
}

func TestAgentClosesBadAndSilentClients(t *testing.T) {
	for name, test := range map[string]struct {
		sent  []byte
		after time.Duration
	}{
		"empty packet":    {[]byte{0, 0, 0, 0}, 0},
		"oversize packet": {[]byte{0, 4, 0, 1}, 0},
		"half a packet":   {[]byte{0, 0, 0, 2, agentListKeys}, packetTimeout},
		"unread reply":    {[]byte{0, 0, 0, 1, agentListKeys}, replyTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := net.Pipe()
			go func() { _, _ = theirs.Write(test.sent) }()
			began := time.Now()
			new(agent).serve(t.Context(), ours)
			if time.Since(began) != test.after {
				t.Errorf("%s: closed after %v, want %v", name, time.Since(began), test.after)
			}
		})
	}
}

func TestOverrideUsesOnlyItsFile(t *testing.T) {
	f := newFixture(t)
	cmd, err := Override(f.client.Path(".ssh/config")).Command(t.Context(), Alias, nil, "echo in")
	testrig.Check(t, err)
	if out := testrig.Output(t, cmd); out != "in" || !slices.Contains(cmd.Args, "IdentityAgent=none") {
		t.Errorf("%q gave %q", cmd.Args, out)
	}
}

func FuzzAgentRequest(f *testing.F) {
	blob := []byte("key")
	request := func(data []byte) []byte {
		return slices.Concat([]byte{agentSignRequest}, sshString(blob), sshString(data), make([]byte, 4))
	}
	f.Add(sshString(request([]byte("data"))))
	f.Add(sshString([]byte{agentListKeys}))
	f.Fuzz(func(t *testing.T, input []byte) {
		packet, err := readPacket(bytes.NewReader(input))
		if err != nil {
			return
		}
		(&agent{blob: blob, sign: func(data []byte) []byte {
			if !bytes.Equal(packet, request(data)) {
				t.Errorf("signed %q for %q", data, packet)
			}
			return nil
		}}).answer(packet)
	})
}
