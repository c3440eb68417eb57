package supervisor

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

const registryURL = "https://registry.test"

// serveRegistry serves, at registryURL, one package for each of Go, Cargo, npm and pip, and a git repository.
// It returns the certificate to trust.
func serveRegistry(t *testing.T) string {
	crate := tarball(t, testrig.Files{
		"dep-1.0.0/Cargo.toml": "[package]\nname = \"dep\"\nversion = \"1.0.0\"\n", "dep-1.0.0/src/lib.rs": `pub const WORD: &str = "cargo";`,
	})
	node := tarball(t, testrig.Files{"package/package.json": `{"name":"dep","version":"1.0.0"}`, "package/index.js": `module.exports = "npm"`})
	integrity := sha512.Sum512([]byte(node))
	dir := testrig.TempDir(t)
	testrig.WriteFiles(t, dir, testrig.Files{
		"go/example.test/dep/@v/v1.0.0.info": `{"Version":"v1.0.0"}`,
		"go/example.test/dep/@v/v1.0.0.mod":  "module example.test/dep\n",
		"go/example.test/dep/@v/v1.0.0.zip": zipped(t, testrig.Files{
			"example.test/dep@v1.0.0/go.mod": "module example.test/dep\n", "example.test/dep@v1.0.0/dep.go": "package dep\nconst Word = \"go\"\n",
		}),
		"cargo/config.json": `{"dl":"` + registryURL + `/cargo/{crate}.crate"}`,
		"cargo/3/d/dep":     fmt.Sprintf(`{"name":"dep","vers":"1.0.0","deps":[],"features":{},"cksum":"%x"}`, sha256.Sum256([]byte(crate))),
		"cargo/dep.crate":   crate,
		"npm/dep": fmt.Sprintf(`{"name":"dep","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"dep","version":"1.0.0",`+
			`"dist":{"tarball":"%s/npm/dep.tgz","integrity":"sha512-%s"}}}}`, registryURL, base64.StdEncoding.EncodeToString(integrity[:])),
		"npm/dep.tgz":        node,
		"pip/dep/index.html": `<!DOCTYPE html><a href="../dep-1.0-py3-none-any.whl">dep</a>`,
		"pip/dep-1.0-py3-none-any.whl": zipped(t, testrig.Files{
			"dep.py": "WORD = 'pip'\n", "dep-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n",
			"dep-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "dep-1.0.dist-info/RECORD": "",
		}),
	})
	repository := testrig.NewCheckout(t, testrig.Files{"word": "git\n"})
	repository.Git("clone", "--bare", ".", dir+"/repo.git")
	repository.Git("-C", dir+"/repo.git", "update-server-info")

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testrig.Check(t, err)
	template := &x509.Certificate{
		DNSNames: []string{"registry.test"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "registry.test"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testrig.Check(t, err)
	listener, err := tls.Listen("tcp", ":443", &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}})
	testrig.Check(t, err)
	server := &http.Server{Handler: http.FileServer(http.Dir(dir)), ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
}

func tarball(t *testing.T, files testrig.Files) string {
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressor)
	for name, text := range files {
		testrig.Check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		_, _ = io.WriteString(archive, text)
	}
	testrig.Check(t, archive.Close())
	testrig.Check(t, compressor.Close())
	return out.String()
}

func zipped(t *testing.T, files testrig.Files) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, text := range files {
		w, err := archive.Create(name)
		testrig.Check(t, err)
		_, _ = io.WriteString(w, text)
	}
	testrig.Check(t, archive.Close())
	return out.String()
}
