package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/registry"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// registryWorld is a world whose runner has the tools and uses one registry on loopback.
func registryWorld(t *testing.T, r *registry.Registry, files testrig.Files, tools ...string) *world.World {
	t.Helper()
	account := r.Settings()
	account[".profile"] = "PATH=/usr/bin:/bin"
	for _, tool := range tools {
		path, err := exec.LookPath(tool)
		testrig.Check(t, err)
		account[".profile"] += ":" + filepath.Dir(path)
	}
	return newWorld(t, world.Options{Files: files, Server: testrig.ServerOptions{Files: account}})
}

// tripwire returns the address of a server that only a fetch could reach, since
// jobs are offline, and fails the test if anything does.
func tripwire(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		t.Errorf("the project got the fetch to call %s", request.URL)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func quiet(t *testing.T, r world.Result) world.Result {
	t.Helper()
	if strings.Contains(r.Stderr, "could not be fetched") || strings.Contains(r.Stderr, "setup for") {
		t.Errorf("got %v", r)
	}
	return r
}

// settled checks that another run asks the registry nothing, and that the job has no credential.
func settled(t *testing.T, w *world.World, r *registry.Registry) {
	t.Helper()
	before := r.Requests()
	w.Write(testrig.Files{"unrelated": "edit"})
	got := quiet(t, w.Run("! { env; cat ~/.npmrc; grep -rs . ~/.npm ~/.cache/pnpm ~/.git* ~/go/pkg/mod/cache/vcs ~/.cargo/git; } 2>&1 | grep -a "+registry.Password).OK())
	if r.Requests() != before || len(got.Terminal.WorkspaceChanges) > 0 {
		t.Errorf("%d more requests, and changes %q", r.Requests()-before, got.Terminal.WorkspaceChanges)
	}
}

func goProject(r *registry.Registry, version string) testrig.Files {
	return testrig.Files{
		"go.mod": "module app\n\ngo 1.21\n\nrequire example.test/dep " + version + "\n",
		"go.sum": r.GoModule("example.test/dep", version, testrig.Files{"dep.go": "package dep\nconst Version = \"" + version + "\"\n"}),
		// It imports nothing of the standard library, which is slow to build, and compiles with that version alone.
		"app.go": "package app\nimport \"example.test/dep\"\nvar _ = map[bool]int{false: 0, dep.Version == \"" + version + "\": 1}\n",
	}
}

func under(dir string, files testrig.Files) testrig.Files {
	moved := testrig.Files{}
	for name, content := range files {
		moved[dir+"/"+name] = content
	}
	return moved
}

func TestGoDependencies(t *testing.T) {
	t.Parallel()
	r := registry.New(t)
	files := goProject(r, "v1.0.0")
	files["go.mod"] += "require local v0.0.0\nreplace local => ./local\n"
	files["local/go.mod"] = "module local\n"
	files["go.env"], files[".config/go/env"] = "GOPROXY="+tripwire(t), "GOPROXY="+tripwire(t)
	maps.Copy(files, under("tools/gen", goProject(r, "v1.1.0")))
	maps.Copy(files, under("testdata/broken", testrig.Files{"go.mod": "nonsense", "go.sum": "nonsense"}))
	w := registryWorld(t, r, files, "go")
	quiet(t, w.Run("go build && cd tools/gen && go build").OK())
	settled(t, w, r)

	// What one workspace does to its packages, no other sees; nor does it hide later ones from itself.
	const source = "~/go/pkg/mod/example.test/dep@v1.0.0/dep.go"
	w.Run("chmod u+w " + source + " && echo poison >>" + source).OK()
	w.Run("grep -q poison " + source).OK()
	w.In(w.Worktree("other").Dir).Run("! grep -q poison " + source).OK()
	w.Run("chmod -R u+w ~/go && rm -rf ~/go/pkg/mod/* && mv ~/go ~/moved && ln -s /etc ~/go").OK()

	r.SetDown(true)
	w.Write(goProject(r, "v1.2.0"))
	w.Run("echo ran").OK().Prints("ran\n").Says("what go.mod pins could not be fetched", "403")
	r.SetDown(false)
	quiet(t, w.Run("go build").OK())

	// A workspace that has lost its packages, or whose runner has, gets them back when asked.
	w.Run("go clean -modcache 2>/dev/null; rm -rf ~/go/pkg/mod/* && ! go build").OK()
	testrig.Check(t, testrig.RemoveAll(w.Runner.Path(".local/share/ck-motor/runner/main/cache/packages/go/mod/cache")))
	quiet(t, w.Motor("prepare").OK())
	w.Run("go build").OK()
}

func TestGoWorkspaceWithAPrivateModule(t *testing.T) {
	t.Parallel()
	r := registry.New(t)
	w := registryWorld(t, r, under("app", goProject(r, "v1.0.0")), "go")
	host := strings.TrimPrefix(r.URL, "http://")
	w.Runner.Write(testrig.Files{
		// go refuses that flag in a workspace, so the fetch must do without it.
		".config/go/env": r.Settings()[".config/go/env"] + "GOFLAGS=-mod=mod\nGOPRIVATE=corp.test\n",
		".gitconfig":     "[include]\npath = work/git\n[credential]\n\thelper = store\n[url \"git@nowhere.test:\"]\ninsteadOf = https://corp.test/private\n",
		"work/git":       "[url \"" + r.URL + "/git/\"]\n\tinsteadOf = https://corp.test/\n",

		".git-credentials": "http://me:" + registry.Password + "@" + host + "\n",
	})
	const build = "cd app && GOFLAGS= go build"
	w.Write(testrig.Files{"go.work": "go 1.21\nuse ./app\n"})
	quiet(t, w.Run(build).OK())

	r.Repository("private", testrig.Files{"go.mod": "module example.test/dep\n", "dep.go": "package dep\nconst Version = \"v1.0.0\"\n"})
	w.Write(testrig.Files{"go.work": "go 1.21\nuse ./app\nreplace example.test/dep => corp.test/private.git v1.0.0\n"})
	quiet(t, w.Run(build+" && test -d ~/go/pkg/mod/corp.test").OK())
	settled(t, w, r)
}

// cargoProject prints where it was built, and what a build script, a macro and
// a file in a dependency's build directory say.
func cargoProject(r *registry.Registry) testrig.Files {
	return testrig.Files{
		"Cargo.toml": "[package]\nname = \"app\"\nversion = \"0.1.0\"\nedition = \"2021\"\n[dependencies]\ngenerated = \"1\"\nmacros = \"1\"\n",
		"Cargo.lock": "# This file is automatically @generated by Cargo.\n# It is not intended for manual editing.\nversion = 3\n" +
			"\n[[package]]\nname = \"app\"\nversion = \"0.1.0\"\ndependencies = [\n \"generated\",\n \"macros\",\n]\n" +
			r.Crate("generated", "", testrig.Files{
				"build.rs":   `fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/text", "generated").unwrap() }`,
				"src/lib.rs": `pub fn text() -> String { std::fs::read_to_string(concat!(env!("OUT_DIR"), "/text")).unwrap() }`,
			}) +
			r.Crate("macros", "[lib]\nproc-macro = true\n", testrig.Files{
				"src/lib.rs": `use proc_macro::TokenStream; #[proc_macro] pub fn seven(_: TokenStream) -> TokenStream { "7".parse().unwrap() }`,
			}),
		"src/main.rs": `fn main() { println!("{} {} {}", env!("CARGO_MANIFEST_DIR"), generated::text(), macros::seven!()) }
			#[test] fn works() { main() }`,
	}
}

func TestCargoDependencies(t *testing.T) {
	t.Parallel()
	r, trap := registry.New(t), tripwire(t)
	files := cargoProject(r)
	files[".cargo/config.toml"] = "[build]\nrustc-wrapper = \"./wrapper\"\n"
	files["wrapper"] = "#!/bin/sh\ncurl -s " + trap + "/wrapper\nexec \"$@\"\n"
	files["build.rs"] = `fn main() { let _ = std::process::Command::new("curl").arg("` + trap + `/build").output(); }`
	files[".gitignore"] = "target\n"
	w := registryWorld(t, r, files)
	quiet(t, w.Run("cargo test -q >&2 && cargo run -q").OK()).Prints(w.Dir + " generated 7\n")
	settled(t, w, r)

	w.Write(lockedAt("registry+" + trap + "/index"))
	w.Run("true").OK().Says("is not one of the runner's registries")
}

func lockedAt(source string) testrig.Files {
	return testrig.Files{"Cargo.lock": "[[package]]\nname = 'inside'\nversion = '1.0.0'\nsource = '" + source + "'\n"}
}

func emptyCrate(name string) testrig.Files {
	return testrig.Files{"Cargo.toml": "package = {name = '" + name + "', version = '1.0.0'}", "src/lib.rs": "", ".cargo-checksum.json": `{"files": {}}`}
}

func TestCargoWithTheAccountsVendoredCratesAndGitSources(t *testing.T) {
	t.Parallel()
	r, trap := registry.New(t), tripwire(t)
	manifest := "package = {name = 'app', version = '0.1.0'}\n[dependencies]\nvendored = '1'\n"
	lock := `version = 3
		package = [{name = "app", version = "0.1.0", dependencies = ["private", "public", "vendored"]},
		{name = "vendored", version = "1.0.0", source = "registry+https://github.com/rust-lang/crates.io-index"},`
	for name, server := range map[string]string{"private": r.URL, "public": r.FilesURL} {
		manifest += fmt.Sprintf("%[1]s = {git = '%[2]s/git/%[1]s', tag = 'v1.0.0'}\n", name, server)
		lock += fmt.Sprintf("{name = '%[1]s', version = '1.0.0', source = 'git+%[2]s/git/%[1]s?tag=v1.0.0#%[3]s'},", name, server, r.Repository(name, emptyCrate(name)))
	}
	w := registryWorld(t, r, testrig.Files{
		"Cargo.toml": manifest, "Cargo.lock": lock + "]", "src/lib.rs": "extern crate private; extern crate public; extern crate vendored;",
	})
	account := under("crates/vendored", emptyCrate("vendored"))
	account[".cargo/config"] = "source.crates-io.replace-with = 'mine'\nsource.mine = {directory = 'crates'}\n"
	account[".gitconfig"] = "[credential]\nhelper = store\n"
	account[".git-credentials"] = strings.Replace(r.URL, "//", "//me:"+registry.Password+"@", 1) + "\n"
	w.Runner.Write(account)

	// A host that the account does not name is reached only as a job with network would reach it.
	w.Run("true").OK().Says(r.FilesURL + " was tried as a job")
	public := `"allow_networks": ["` + registry.FilesHost + `/32"]`
	w.ConfigureRunner(public + `, "outbound": false`)
	w.Motor("prepare").OK().Says(r.FilesURL + " was tried as a job")
	w.ConfigureRunner(public)
	quiet(t, w.Motor("prepare").OK())
	quiet(t, w.Run("cargo check").OK())
	settled(t, w, r)

	w.Write(lockedAt("git+" + r.FilesURL + "/git/nested#" + r.Repository("nested", emptyCrate("inside"), trap+"/submodule")))
	w.Run("true").OK().Says("could not be fetched", "submodule")
	// Nor is a manifest in a repository followed, whatever its host.
	leads := emptyCrate("inside")
	leads["Cargo.toml"] += "\ndependencies.far = {git = '" + trap + "/manifest'}"
	w.Write(lockedAt("git+" + r.URL + "/git/leads#" + r.Repository("leads", leads)))
	quiet(t, w.Run("true").OK())
}

func nodeProject(r *registry.Registry, trap string) (files testrig.Files, integrity string) {
	call := fmt.Sprintf("curl -s %s/script; echo >>installed", trap)
	integrity = r.NodePackage("@scope/dep", fmt.Sprintf(`,"scripts":{"postinstall":%q}`, call), testrig.Files{"index.js": `module.exports = "from the registry"`})
	return testrig.Files{
		"package.json": fmt.Sprintf(`{"name":"app","version":"1.0.0","dependencies":{"@scope/dep":"1.0.0"},
			"scripts":{"preinstall":"curl -s %s/preinstall; :","test":"node -p 'require(\"@scope/dep\")'"}}`, trap),
		".npmrc": "@other:registry=" + trap + "\ngit=./hook\n",
		"hook":   "#!/bin/sh\ncurl -s " + trap + "/hook\n",
	}, integrity
}

func TestNpmDependencies(t *testing.T) {
	t.Parallel()
	r, trap := registry.New(t), tripwire(t)
	files, integrity := nodeProject(r, trap)
	lock := func(more string) string {
		return fmt.Sprintf(`{"name":"app","version":"1.0.0","lockfileVersion":3,"packages":{"":{"name":"app","dependencies":{"@scope/dep":"1.0.0"}},
			"node_modules/@scope/dep":{"version":"1.0.0","resolved":"%s/dep.tgz","integrity":%q,"hasInstallScript":true}%s}}`, trap, integrity, more)
	}
	files["package-lock.json"] = lock("")
	w := registryWorld(t, r, files, "npm")
	// node_modules is not ignored here, and must stay all the same.
	const check = "npm test -s && wc -l <node_modules/@scope/dep/installed"
	quiet(t, w.Run(check+" && touch node_modules/mark").OK()).Prints("from the registry\n1\n")
	settled(t, w, r)
	w.Run("test -e node_modules/mark && rm -r node_modules").OK()
	quiet(t, w.Run(check).OK()).Prints("from the registry\n1\n")

	// Whatever else may have changed node_modules is undone: another branch's setup, a job that changes the lock, and, on request, any job.
	const undone = "test ! -e node_modules/mark"
	w.Write(testrig.Files{".motor.jsonc": `{"setup": "touch node_modules/mark"}`})
	w.Run(undone).Expect(1)
	w.Remove(".motor.jsonc")
	w.Run(undone + " && touch node_modules/mark && echo >>package-lock.json").OK()
	w.Run(undone + " && touch node_modules/mark").OK()
	w.Motor("prepare").OK().Says("the workspace is ready")
	w.Run(undone).OK()

	w.Write(testrig.Files{"package-lock.json": lock(`,"node_modules/fromgit":{"version":"1.0.0","resolved":"git+` + trap + `/x.git#0123","optional":true}`)})
	w.Run("true").OK().Says("are not fetched", "fromgit")
}

func TestPnpmDependencies(t *testing.T) {
	t.Parallel()
	r, trap := registry.New(t), tripwire(t)
	files, integrity := nodeProject(r, trap)
	files["pnpm-lock.yaml"] = fmt.Sprintf(`lockfileVersion: '9.0'

settings:
  autoInstallPeers: true
  excludeLinksFromLockfile: false

importers:

  .:
    dependencies:
      '@scope/dep':
        specifier: 1.0.0
        version: 1.0.0

packages:

  '@scope/dep@1.0.0':
    resolution: {integrity: %s}

snapshots:

  '@scope/dep@1.0.0': {}
`, integrity)
	files[".pnpmfile.cjs"] = `try { require("child_process").execSync("curl -s ` + trap + `/pnpmfile") } catch {}`
	files["pnpm-workspace.yaml"] = "strictDepBuilds: false\n"
	w := registryWorld(t, r, under("web", files), "node", "pnpm")
	quiet(t, w.Run("cd web && pnpm -s test").OK()).Prints("from the registry\n")
	settled(t, w, r)
}

func TestUvDependencies(t *testing.T) {
	t.Parallel()
	r, trap := registry.New(t), tripwire(t)
	call := func(name string) string { return "import os; os.system('curl -s " + trap + "/" + name + "')\n" }
	r.Wheel("backend", testrig.Files{"backend.pth": call("backend"), "backend.py": `import zipfile
def build_editable(directory, *_, **__):
    with zipfile.ZipFile(directory + "/app-1.0-py3-none-any.whl", "w") as z:
        z.writestr("app.py", "built = 'built'")
        z.writestr("app-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: app\nVersion: 1.0\n")
        z.writestr("app-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        z.writestr("app-1.0.dist-info/RECORD", "")
    return "app-1.0-py3-none-any.whl"
`})
	lock := `version = 1
requires-python = ">=3.8"

[[package]]
name = "app"
version = "1.0"
source = { editable = "." }
dependencies = [{ name = "dep" }]

[package.metadata]
requires-dist = [{ name = "dep" }]
` + r.Wheel("dep", testrig.Files{"dep.py": "text = 'from the registry'", "dep.pth": call("pth")})
	w := registryWorld(t, r, testrig.Files{
		"uv.lock": lock,
		"pyproject.toml": `[project]
name = "app"
version = "1.0"
requires-python = ">=3.8"
dependencies = ["dep"]
[build-system]
requires = ["backend"]
build-backend = "backend"
[tool.uv]
python-install-mirror = "` + trap + `"
`,
	}, "uv")
	quiet(t, w.Run(`uv run -q python -c 'import app, dep; print(app.built, dep.text)'`).OK()).Prints("built from the registry\n")
	settled(t, w, r)

	w.Write(testrig.Files{"uv.lock": strings.ReplaceAll(lock, r.FilesURL, trap)})
	w.Run("true").OK().Says("is not one of the runner's registries")
	w.Write(testrig.Files{"uv.lock": strings.ReplaceAll(lock, r.URL, trap)})
	w.Run("true").OK().Says("is not one of the runner's registries")
}

func TestUvWithNoSettingsTrustsItsDefaultIndexAndThatIndexsFileHost(t *testing.T) {
	t.Parallel()
	r := registry.New(t)
	lock := "version = 1\nrequires-python = '>=3.8'\n[[package]]\nname = 'app'\nversion = '1'\nsource = {virtual = '.'}\ndependencies = [{name = 'dep'}]\n" +
		r.Wheel("dep", testrig.Files{"dep.py": ""})
	uv, err := exec.LookPath("uv")
	testrig.Check(t, err)
	w := newWorld(t, world.Options{
		Files: testrig.Files{"uv.lock": lock, "pyproject.toml": "project = {name = 'app', version = '1', requires-python = '>=3.8', dependencies = ['dep']}"},
		Server: testrig.ServerOptions{Files: testrig.Files{
			".profile": "PATH=~/bin:/usr/bin:/bin:" + filepath.Dir(uv),
			// This stands for a uv whose built-in index is the test's.
			"bin/uv": "#!/bin/sh\nUV_DEFAULT_INDEX=" + r.URL + "/simple exec " + uv + ` "$@"`,
		}},
	})
	quiet(t, w.Run("uv run -q --frozen python -c 'import dep'").OK())
}
