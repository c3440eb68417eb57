// Package registry serves packages on loopback as Go's, Cargo's, npm's and
// Python's registries do, and writes the lock files that pin them.
package registry

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Password is what the registry asks of npm and of private repositories, so that tests can follow a credential.
const Password = "registry-password"

// FilesHost is a loopback address that a job with network asks its proxy for, as it does a public one.
const FilesHost = "127.0.0.2"

// Registry is one server for every kind of package.
type Registry struct {
	// FilesURL is the server at FilesHost, which only its Python index names.
	URL, FilesURL string

	t     testrig.T
	index *testrig.Checkout // of crates
	// repositories holds those that Repository published.
	repositories string

	mu       sync.Mutex
	files    map[string][]byte
	requests int
	down     bool
}

// New starts an empty registry.
func New(t testrig.T) *Registry {
	t.Helper()
	r := &Registry{t: t, files: map[string][]byte{}, repositories: testrig.TempDir(t)}
	r.URL, r.FilesURL = r.listen("127.0.0.1"), r.listen(FilesHost)
	r.index = testrig.NewCheckout(t, testrig.Files{"config.json": `{"dl":"` + r.URL + `/crates"}`})
	return r
}

func (r *Registry) listen(host string) (url string) {
	listener, err := net.Listen("tcp", host+":0")
	testrig.Check(r.t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(r.serve)}}
	server.Start()
	r.t.Cleanup(server.Close)
	return server.URL
}

// Settings returns the files of an account that uses this registry and no other.
func (r *Registry) Settings() testrig.Files {
	host := strings.TrimPrefix(r.URL, "http://")
	return testrig.Files{
		".config/go/env":     "GOPROXY=" + r.URL + "/go\nGOSUMDB=off\nGOTOOLCHAIN=local\n",
		".cargo/config.toml": "[source.crates-io]\nreplace-with = \"test\"\n[source.test]\nregistry = \"" + r.URL + "/index\"\n",
		".npmrc":             "registry=" + r.URL + "/npm/\n//" + host + "/npm/:_authToken=" + Password + "\nupdate-notifier=false\n",
		".config/uv/uv.toml": "[[index]]\nurl = \"" + r.URL + "/simple\"\ndefault = true\n",
	}
}

// Requests counts the requests so far.
func (r *Registry) Requests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

// SetDown makes the registry refuse everything, or serve again.
func (r *Registry) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
}

// Repository publishes a git repository at URL/git/name, tagged v1.0.0, and returns its commit.
// Its submodules are given by URL. One whose name starts with "private" asks for Password.
func (r *Registry) Repository(name string, files testrig.Files, submodules ...string) string {
	r.t.Helper()
	c := testrig.NewCheckoutAt(r.t, filepath.Join(r.repositories, name), files)
	for i, url := range submodules {
		dir := fmt.Sprint("sub", i)
		c.Git("config", "--file=.gitmodules", "submodule."+dir+".path", dir)
		c.Git("config", "--file=.gitmodules", "submodule."+dir+".url", url)
		c.Git("update-index", "--add", "--cacheinfo", "160000,"+c.Git("rev-parse", "HEAD")+","+dir)
		c.Git("add", ".gitmodules")
		c.Git("commit", "-m", dir)
	}
	c.Git("tag", "v1.0.0")
	return c.Git("rev-parse", "HEAD")
}

func (r *Registry) put(path string, content []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files[path] = content
}

func (r *Registry) serve(w http.ResponseWriter, request *http.Request) {
	path := strings.TrimSuffix(request.URL.Path, "/")
	r.mu.Lock()
	r.requests++
	content, found := r.files[path]
	down := r.down
	r.mu.Unlock()
	switch _, password, _ := request.BasicAuth(); {
	case down, strings.HasPrefix(path, "/npm/") && request.Header.Get("Authorization") != "Bearer "+Password:
		http.Error(w, "no", http.StatusForbidden)
	case strings.HasPrefix(path, "/git/private") && password != Password:
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
	case strings.HasPrefix(path, "/git/"):
		serveGit(w, request, "/git", r.repositories)
	case strings.HasPrefix(path, "/index/"):
		serveGit(w, request, "/index", r.index.Path(".git"))
	case !found:
		http.NotFound(w, request)
	default:
		if strings.HasPrefix(path, "/simple/") {
			w.Header().Set("Content-Type", "text/html")
		}
		_, _ = w.Write(content)
	}
}

func serveGit(w http.ResponseWriter, request *http.Request, prefix, dir string) {
	git, _ := exec.LookPath("git")
	backend := cgi.Handler{Path: git, Args: []string{"http-backend"}, Root: prefix, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}
	body, _ := io.ReadAll(request.Body) // CGI takes no chunked body.
	request.Body, request.ContentLength, request.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	backend.ServeHTTP(w, request)
}

func (r *Registry) zip(prefix string, files testrig.Files) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, err := archive.Create(prefix + name)
		testrig.Check(r.t, err)
		_, err = io.WriteString(file, files[name])
		testrig.Check(r.t, err)
	}
	testrig.Check(r.t, archive.Close())
	return out.Bytes()
}

func (r *Registry) tarball(prefix string, files testrig.Files) []byte {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		testrig.Check(r.t, archive.WriteHeader(&tar.Header{Name: prefix + name, Mode: 0o644, Size: int64(len(files[name]))}))
		_, err := io.WriteString(archive, files[name])
		testrig.Check(r.t, err)
	}
	testrig.Check(r.t, archive.Close())
	testrig.Check(r.t, compressed.Close())
	return out.Bytes()
}
