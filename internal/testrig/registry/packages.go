package registry

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/dirhash"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// GoModule publishes a module and returns its lines of go.sum.
func (r *Registry) GoModule(module, version string, files testrig.Files) string {
	r.t.Helper()
	files["go.mod"] = "module " + module + "\n\ngo 1.21\n"
	prefix, at := module+"@"+version+"/", "/go/"+module+"/@v/"+version
	r.put(at+".info", fmt.Appendf(nil, `{"Version":%q}`, version))
	r.put(at+".mod", []byte(files["go.mod"]))
	r.put(at+".zip", r.zip(prefix, files))
	hash := func(names ...string) string {
		sum, err := dirhash.Hash1(names, func(name string) (io.ReadCloser, error) {
			return io.NopCloser(strings.NewReader(files[strings.TrimPrefix(name, prefix)])), nil
		})
		testrig.Check(r.t, err)
		return sum
	}
	var names []string
	for name := range files {
		names = append(names, prefix+name)
	}
	return fmt.Sprintf("%[1]s %[2]s %[3]s\n%[1]s %[2]s/go.mod %[4]s\n", module, version, hash(names...), hash("go.mod"))
}

// Crate publishes version 1.0.0 of a crate, whose name has four letters or more
// and whose manifest ends with more. It returns the crate's entry in Cargo.lock.
func (r *Registry) Crate(name, more string, files testrig.Files) string {
	r.t.Helper()
	files["Cargo.toml"] = fmt.Sprintf("[package]\nname = %q\nversion = \"1.0.0\"\nedition = \"2021\"\n%s", name, more)
	archive := r.tarball(name+"-1.0.0/", files)
	r.put("/crates/"+name+"/1.0.0/download", archive)
	sum := sha256.Sum256(archive)
	r.index.Write(testrig.Files{
		path.Join(name[:2], name[2:4], name): fmt.Sprintf(`{"name":%q,"vers":"1.0.0","deps":[],"cksum":"%x","features":{},"yanked":false}`+"\n", name, sum),
	})
	r.index.Git("add", "-A")
	r.index.Git("commit", "-m", name)
	return fmt.Sprintf("\n[[package]]\nname = %q\nversion = \"1.0.0\"\nsource = \"registry+https://github.com/rust-lang/crates.io-index\"\nchecksum = \"%x\"\n", name, sum)
}

// NodePackage publishes version 1.0.0 of a package whose package.json has these
// further members, and returns its integrity.
func (r *Registry) NodePackage(name, members string, files testrig.Files) string {
	r.t.Helper()
	manifest := fmt.Sprintf(`"name":%q,"version":"1.0.0"%s`, name, members)
	files["package.json"] = "{" + manifest + "}"
	archive, at := r.tarball("package/", files), "/npm/"+name+"/-/"+path.Base(name)+"-1.0.0.tgz"
	sum := sha512.Sum512(archive)
	integrity := "sha512-" + base64.StdEncoding.EncodeToString(sum[:])
	r.put(at, archive)
	r.put("/npm/"+name, fmt.Appendf(nil, `{"name":%q,"dist-tags":{"latest":"1.0.0"},"time":{"1.0.0":"2020-01-01T00:00:00Z"},
		"versions":{"1.0.0":{%s,"dist":{"tarball":%q,"integrity":%q}}}}`, name, manifest, r.URL+at, integrity))
	return integrity
}

// Wheel publishes version 1.0 of a Python package, and returns its entry in uv.lock.
func (r *Registry) Wheel(name string, files testrig.Files) string {
	r.t.Helper()
	info := name + "-1.0.dist-info/"
	files[info+"METADATA"] = "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0\n"
	files[info+"WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
	files[info+"RECORD"] = strings.Join(append(slices.Collect(maps.Keys(files)), info+"RECORD", ""), ",,\n")
	archive, at := r.zip("", files), "/files/"+name+"-1.0-py3-none-any.whl"
	sum := sha256.Sum256(archive)
	r.put(at, archive)
	r.put("/simple/"+name, fmt.Appendf(nil, `<a href="%s#sha256=%x">%s</a>`, r.FilesURL+at, sum, path.Base(at)))
	return fmt.Sprintf("\n[[package]]\nname = %q\nversion = \"1.0\"\nsource = { registry = %q }\nwheels = [{ url = %q, hash = \"sha256:%x\" }]\n",
		name, r.URL+"/simple", r.FilesURL+at, sum)
}
