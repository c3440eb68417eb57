package sandbox

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
	"golang.org/x/sys/unix"
)

// What a sandbox shows and stops is tested from inside jobs, in package supervisor.

func TestExplain(t *testing.T) {
	for _, c := range []struct {
		err                    error
		setting, value, remedy string
	}{
		{ErrNamespaceLimit, "user/max_net_namespaces", "0", "user.max_net_namespaces=16384"},
		{unix.EPERM, "kernel/unprivileged_userns_clone", "0", "kernel.unprivileged_userns_clone=1"},
		{unix.EACCES, "kernel/apparmor_restrict_unprivileged_userns", "1", "apparmor_parser -r"},
		{unix.EPERM, "kernel/apparmor_restrict_unprivileged_userns", "0", "seccomp=unconfined"},
		{ErrNamespaceLimit, "user/max_user_namespaces", "1000", ""},
		{unix.ENOENT, "kernel/apparmor_restrict_unprivileged_userns", "1", ""},
	} {
		sysctls := t.TempDir()
		testrig.WriteFiles(t, sysctls, testrig.Files{c.setting: c.value + "\n"})
		err := explain(c.err, sysctls)
		obstacle, found := errors.AsType[*Obstacle](err)
		if !errors.Is(err, c.err) || found != (c.remedy != "") || found && !strings.Contains(obstacle.Remedy, c.remedy) {
			t.Errorf("%v with %s=%s: %v", c.err, c.setting, c.value, err)
		}
	}
}

func TestTheAppArmorRemedyWritesAProfileForThisProgram(t *testing.T) {
	program, err := os.Executable()
	testrig.Check(t, err)
	printer, _, _ := strings.Cut(appArmorRemedy(), " | sudo ")
	profile := testrig.Output(t, exec.Command("sh", "-c", printer))
	if !strings.HasPrefix(profile, "abi <abi/4.0>,\n") || !strings.HasSuffix(profile, `"`+program+"\" flags=(unconfined) {\n  userns,\n}") {
		t.Fatal(profile)
	}
}

func TestCheckLogout(t *testing.T) {
	const main, kill = "etc/systemd/logind.conf", "[Login]\nKillUserProcesses=yes\n"
	for name, c := range map[string]struct {
		files testrig.Files
		want  wire.Verdict
	}{
		"no systemd": {nil, wire.OK},
		"commented":  {testrig.Files{main: "#KillUserProcesses=yes\n"}, wire.OK},
		"kills":      {testrig.Files{main: kill}, wire.Warning},
		"drop-in":    {testrig.Files{main: "KillUserProcesses=no", "usr/lib/systemd/logind.conf.d/a.conf": kill}, wire.Warning},
		"overridden": {testrig.Files{main + ".d/a.conf": "", "usr/lib/systemd/logind.conf.d/a.conf": kill}, wire.OK},
		"excluded":   {testrig.Files{main: kill + "KillExcludeUsers=me\n", main + ".d/a.conf": "KillExcludeUsers=root"}, wire.OK},
		"only":       {testrig.Files{main: "KillOnlyUsers=me"}, wire.Warning},
	} {
		root := t.TempDir()
		testrig.WriteFiles(t, root, c.files)
		if got := checkLogout(root, account{name: "me", uid: 1000}); got.Verdict != c.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

// surveyPackages returns what an account with these files gives to jobs and to a fetch, by path.
func surveyPackages(t *testing.T, files testrig.Files) (job, fetch map[string]string) {
	v := &view{account: account{home: t.TempDir()}, login: &login{env: variables{}}, env: variables{}}
	testrig.WriteFiles(t, v.account.home, files)
	v.addPackages()
	byPath := func(steps []step) map[string]string {
		found := map[string]string{}
		for _, s := range steps {
			found[s.Target] = s.Data
		}
		return found
	}
	return byPath(v.publicSettings), byPath(v.settings)
}

func TestAFetchGetsOnlyTheGitSettingsThatItCanUseSafely(t *testing.T) {
	const kept = "[url \"https://token@a.test/\"]\ninsteadOf = https://a.test/\n[credential \"https://b.test\"]\nhelper = !token\n"
	job, fetch := surveyPackages(t, testrig.Files{
		".config/git/config": "[Include]\n\tpath = \"more\"\n",
		".config/git/more":   kept,
		".gitconfig": "[include]\npath = ~/.gitconfig\n[url \"git@a.test:\"]\ninsteadOf = https://a.test/x\n[credential]\nhelper = !token\n" +
			"[http]\nextraHeader = token\n[filter \"lfs\"]\nsmudge = lfs\n[core]\nhooksPath = hooks\n",
	})
	if got := fetch[HomePath+"/.gitconfig"]; got != kept || len(job) > 0 {
		t.Errorf("a fetch gets %q, and a job %q", got, job)
	}
}

func TestAContinuedGitSettingStaysWholeAndWithItsHost(t *testing.T) {
	_, fetch := surveyPackages(t, testrig.Files{".gitconfig": "[credential \"https://a.test\"]\r\n\thelper = \"!f() { echo \\\"a\\\"; \\\r\n}; f\"\r\n" +
		"# a comment \\\n[credential \"https://b.test\"]\nusername = b\n"})
	const want = "[credential \"https://a.test\"]\nhelper = \"!f() { echo \\\"a\\\"; }; f\"\n[credential \"https://b.test\"]\nusername = b\n"
	if got := fetch[HomePath+"/.gitconfig"]; got != want {
		t.Errorf("a fetch gets %q", got)
	}
}

func TestRegistrySettingsLoseTheirCredentials(t *testing.T) {
	job, _ := surveyPackages(t, testrig.Files{".cargo/config.toml": `[registry]
token = "secret"
[source.crates-io]
replace-with = "x" # secret
[registries.x]
index="sparse+https://me:secret@r.test/i/"
token = "secret"
[env]
registry = "secret"
`})
	const want = "[source] [source.crates-io] replace-with = 'x' [registries] [registries.x] index = 'sparse+https://r.test/i/'"
	if got := job["/.cargo/config.toml"]; strings.Join(strings.Fields(got), " ") != want {
		t.Errorf("got %q", got)
	}
	for list, want := range map[string]string{
		"https://a:b@x.test|https://token@y.test/p,direct": "https://x.test|https://y.test/p,direct",
		"https://a:b,c'd%@x.test/@scope":                   "https://x.test/@scope",
		"https://x.test,https://a@y.test":                  "https://x.test,https://y.test",
		"-mod=mod -tags=a,b":                               "-mod=mod -tags=a,b",
	} {
		if got := WithoutUsers(list); got != want {
			t.Errorf("%s became %s", list, got)
		}
	}
}

func TestAToolchainInASystemDirectoryLosesItsCredentials(t *testing.T) {
	opt := realPath(t.TempDir())
	testrig.WriteFiles(t, opt, testrig.Files{"conda/bin/": "", "conda/.condarc": "secret"})
	v := &view{account: account{home: t.TempDir()}, login: &login{}, steps: []step{{Kind: readOnly, Source: opt, Target: opt}}}
	v.showPrograms(opt + "/conda/bin")
	v.hideSecrets()
	if len(v.steps) != 2 || v.steps[1].Kind != hidden || v.steps[1].Target != opt+"/conda/.condarc" {
		t.Fatalf("%+v", v.steps)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("[source.x]\n=\n#", "p@ss, word")
	f.Fuzz(func(t *testing.T, text, password string) {
		for line := range settings(text) {
			if strings.Contains(line.section+line.key+line.value, "\n") || strings.Contains(line.section, "]") {
				t.Fatalf("%q would be written back as more than one setting", line)
			}
		}
		if got := WithoutUsers("https://me:" + password + "@r.test/"); got != "https://r.test/" && !strings.Contains(password, "/") {
			t.Fatalf("%q was kept", got)
		}
	})
}
