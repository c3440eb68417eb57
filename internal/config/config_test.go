package config_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.jsonc")
	testrig.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestClientDefaults(t *testing.T) {
	t.Setenv("XDG_DATA_HOME", "/data")
	want := &config.Client{
		RunnerInstance: "main", WorktreeRoots: []string{"/data/cortexkit/alfonso/worktrees"},
		QueueWaitLimitS: 300, DirectExecMaxTimeoutSecs: 7200, WatchFiles: true,
		HistoryBudget: 256 << 20, MaxUntracked: 2 << 30, Repositories: map[string]config.Repository{},
	}
	paths := []string{"", filepath.Join(t.TempDir(), "absent")}
	for _, content := range []string{"", " \n", "// nothing yet", "{}", `{"host": null, "watch_files": null,}`} {
		paths = append(paths, write(t, content))
	}
	for _, path := range paths {
		got, err := config.LoadClient(path)
		testrig.Check(t, err)
		equal(t, got, want)
	}
}

func TestClientIsReadHoweverItWasSaved(t *testing.T) {
	const text = "// mine\n{\n\t\"host\": \"büro\", /* far */\n\t\"history_budget\": \"1.5 GiB\",\n} // end"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	testrig.Check(t, err)
	for _, content := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), utf16} {
		got, err := config.LoadClient(write(t, content))
		testrig.Check(t, err)
		equal(t, got.Host, "büro")
		equal(t, got.HistoryBudget, 1536*config.MiB)
	}
}

func TestGrantsFollowTheRepository(t *testing.T) {
	home := testrig.TempDir(t)
	t.Setenv("HOME", home)
	testrig.WriteFiles(t, home, testrig.Files{"src/app/": "", "app": testrig.Symlink("src/app")})
	c, err := config.LoadClient(write(t, `{"repositories": {"~/app/": {"net": true, "include": [".env"], "siblings": ["../lib", "/opt/x"]}}}`))
	testrig.Check(t, err)
	want := config.Repository{Net: true, Include: []string{".env"}, Siblings: []string{home + "/src/lib", "/opt/x"}}
	equal(t, c.Grants("/worktrees/task", home+"/src/app"), want)
	equal(t, c.Grants(home+"/src/other", home+"/src/other"), config.Repository{})
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	client := func(path string) error { _, err := config.LoadClient(path); return err }
	runner := func(path string) error { _, err := config.LoadRunner(path, "main"); return err }
	project := func(path string) error { _, err := config.LoadProject(path); return err }
	for _, c := range []struct {
		load          func(string) error
		content, want string
	}{
		{client, "{\n\"hots\": \"a\"}", `:2: unknown key "hots"; did you mean host?`},
		{client, `{"watchFiles": false}`, `unknown key "watchFiles"; did you mean watch_files?`},
		{client, `{"Host": "a"}`, `unknown key "Host"`},
		{client, `{"zebra": 1}`, `the keys are runner_instance, `},
		{client, `{"repositories": {"/a": {"nett": true}}}`, `unknown key "repositories./a.nett"; did you mean net?`},
		{client, "{\"host\": \"a\",\n\n\"host\": \"b\"}", `:3: host is set twice`},
		{client, `{"watch_files": "no"}`, `watch_files must be true or false, not "no"`},
		{client, `{"queue_wait_limit_s": -1}`, `must be a whole number`},
		{client, `{"forward_env": "A"}`, `forward_env must be a list`},
		{client, `{"history_budget": "1,5G"}`, `"1,5G" is not a size`},
		{client, "{\"host\": \"b\xfcro\"}", `save the file as UTF-8`},
		{client, `{"host": "-oProxyCommand=x"}`, `is not an SSH destination`},
		{client, `{"worktree_roots": ["here"]}`, `must be absolute`},
		{client, `{"repositories": {"app": {}}}`, `absolute path`},
		{client, `{"repositories": {"/a": {"include": ["../x"]}}}`, `outside the checkout`},
		{client, `[]`, `must hold one object`},
		{client, "{\n\"host\" \"a\"}", `line 2`},
		{client, "{\n\"host\": \"a\"", `:2: the file ends too soon`},
		{client, "{\n\"host\": \"a", `:2: the file ends too soon`},
		{client, "{\r\n\"host\":\r\n\r\n", `:2: the file ends too soon`},
		{client, "{} /* more\n", `:1: the file ends too soon`},
		{client, `{"runner_instance": ""}`, `runner_instance must be made of`},
		{client, `{"runner_instance": "a/b"}`, `runner_instance must be made of`},
		{client, `{"windows_runner_instance": "w"}`, `both or neither`},
		{client, `{"windows_runner_state_root": "/w"}`, `both or neither`},
		{client, `{"windows_runner_instance": "main", "windows_runner_state_root": "/w"}`, `must differ`},
		{client, `{"windows_runner_instance": "w", "windows_runner_state_root": "w"}`, `must be an absolute path`},
		{client, `{"windows_runner_instance": "w", "windows_runner_state_root": "/a b"}`, `must be an absolute path`},
		{client, `{"ssh_config_override": null}`, `ssh_config_override is a test control`},
		{client, `{"inject_tree_hash_mismatch": false}`, `inject_tree_hash_mismatch is a test control`},
		{client, `{"runner_instance": "main", "inject_snapshot_failure": true}`, `inject_snapshot_failure is a test control`},
		{runner, `{"allow_networks": ["10.0.0.1"]}`, `allow_networks[0]`},
		{runner, `{"allow_networks": [""]}`, `must hold ranges`},
		{runner, `{"metrics_address": "9464"}`, `must look like`},
		{runner, `{"env": {"A=B": "c"}}`, `cannot set "A=B"`},
		{runner, "{\"instances\": {\"other\": {\n\"mounts\": [\"x\"]}}}", `:2: mounts holds "x"`},
		{runner, `{"instances": {"other": {"vcpu": 1}}}`, `unknown key "instances.other.vcpu"; did you mean vcpus?`},
		{project, `{"net": true}`, `a project cannot give itself`},
		{project, `{"include": [".env"]}`, `a project cannot give itself`},
		{project, `{"return": ["/etc/*"]}`, `outside the checkout`},
		{project, `{"return": ["[a"]}`, `not a valid glob`},
		{project, `{"warm": 3}`, `give a shell command`},
	} {
		path := write(t, c.content)
		if err := c.load(path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), path) {
			t.Errorf("%s: got %v, want the path and %s", c.content, err, c.want)
		}
	}
}

func TestControlsAreAllowedOffMain(t *testing.T) {
	path := write(t, `{"runner_instance": "test", "ssh_config_override": "ssh", "inject_snapshot_failure": true}`)
	c, err := config.LoadClient(path)
	testrig.Check(t, err)
	equal(t, c.SSHConfigOverride, filepath.Join(filepath.Dir(path), "ssh"))
	equal(t, c.InjectSnapshotFailure, true)
}

func TestRunnerInstancesOverlayTheTopLevel(t *testing.T) {
	path := write(t, `{"vcpus": 8, "memory": "16G", "env": {"A": "1"}, "allow_networks": ["10.1.0.0/16"],
		"instances": {"small": {"vcpus": 2, "outbound": false, "env": {"B": "2"}}}}`)
	want := config.DefaultRunner()
	want.VCPUs, want.Memory, want.Env = 8, 16<<30, map[string]string{"A": "1"}
	want.AllowNetworks = []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}
	got, err := config.LoadRunner(path, "main")
	testrig.Check(t, err)
	equal(t, got, want)

	want.VCPUs, want.Outbound, want.Env["B"] = 2, false, "2"
	got, err = config.LoadRunner(path, "small")
	testrig.Check(t, err)
	equal(t, got, want)
	equal(t, got.Floor(100*config.GiB), 5*config.GiB)
	equal(t, got.Floor(config.TiB), 10*config.GiB)
}

func TestProject(t *testing.T) {
	got, err := config.ParseProject("p", []byte(`{"siblings": ["../lib"], "return": ["out/**"], "setup": "make deps", "warm": false}`))
	testrig.Check(t, err)
	equal(t, got, &config.Project{
		Siblings: []string{"../lib"}, Return: []string{"out/**"},
		Setup: config.Command{Script: "make deps"}, Warm: config.Command{Off: true},
	})
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]config.Size{
		"0": 0, "17": 17, "17B": 17, "4k": 4096, "512M": 512 << 20, " 1.5 GiB ": 3 << 29, "2Gi": 2 << 30, "2GB": 2e9, "1t": 1 << 40,
	} {
		got, err := config.ParseSize(text)
		testrig.Check(t, err)
		equal(t, got, want)
	}
	for _, text := range []string{"", "G", "-1", "1e3", "1.2.3", "1,5G", "4 gigs", "99999999999T", "NaN"} {
		if got, err := config.ParseSize(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
	for size, want := range map[config.Size]string{0: "0 B", 1023: "1023 B", 1024: "1 KiB", 3 << 29: "1.5 GiB", 1 << 52: "4096 TiB"} {
		equal(t, size.String(), want)
	}
}

func TestReloaderFollowsEditsAndKeepsTheLastGoodValue(t *testing.T) {
	path := filepath.Join(t.TempDir(), "c.jsonc")
	loads := 0
	r := config.NewReloader(path, config.DefaultClient(), func(path string) (*config.Client, error) {
		loads++
		return config.LoadClient(path)
	})
	save := func(content string, at time.Time) {
		testrig.Check(t, os.WriteFile(path, []byte(content), 0o600))
		testrig.Check(t, os.Chtimes(path, at, at))
	}
	equal(t, r.Current().Host, "")

	save(`{"host": "a"}`, time.Now().Add(-time.Hour))
	equal(t, r.Current().Host, "a")
	before := loads
	r.Current()
	equal(t, loads, before)

	save(`{"host": `, time.Now())
	if c, err := r.Load(); err == nil || c.Host != "a" {
		t.Errorf("a broken file gave host %q and error %v", c.Host, err)
	}
	testrig.Check(t, os.Remove(path))
	equal(t, r.Current().Host, "")
}

func FuzzProject(f *testing.F) {
	f.Add([]byte(`{"siblings": ["../lib"], /* c */ "return": ["a"], "warm": false,}`))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		p, err := config.ParseProject("p", content)
		if (p == nil) == (err == nil) || err != nil && !strings.HasPrefix(err.Error(), "p:") {
			t.Errorf("got %v and %v", p, err)
		}
	})
}

func FuzzSize(f *testing.F) {
	f.Add("1.5 GiB")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := config.ParseSize(text); err == nil && size < 0 {
			t.Errorf("%q is %d", text, size)
		}
	})
}
