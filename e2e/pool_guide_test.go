package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

const guardedServer = `acl {
  enabled = true
}
tls {
  http = true
  ca_file = "%[1]s/cert.pem"
  cert_file = "%[1]s/cert.pem"
  key_file = "%[1]s/key.pem"
}
`

// TestThePoolGuide follows the page, with its agent config, policy, client config and commands, to a Nomad with ACLs
// and TLS. It replaces only names and addresses, and adds what the page asks for an agent without root.
func TestThePoolGuide(t *testing.T) {
	t.Parallel()
	var files []string
	for _, block := range docPages(t)["docs/pools.md"] {
		if block.language == "hcl" || block.language == "jsonc" {
			files = append(files, block.text)
		}
	}
	if len(files) != 3 {
		t.Fatalf("the page has %d config files", len(files))
	}
	agent, config, policy := files[0], files[1], files[2]

	certificates := selfSigned(t)
	var token *nomad.ACLToken
	w := poolAround(t, newWorld(t, world.Options{Files: docProject()}), world.PoolOptions{
		Server: fmt.Sprintf(guardedServer, certificates),
		Client: nomad.Config{TLSConfig: &nomad.TLSConfig{CACert: certificates + "/cert.pem"}},
		Led: func(api *nomad.Client) {
			admin, _, err := api.ACLTokens().Bootstrap(nil)
			testrig.Check(t, err)
			api.SetSecretID(admin.SecretID)
			_, err = api.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "motor", Rules: policy}, nil)
			testrig.Check(t, err)
			token, _, err = api.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"motor"}}, nil)
			testrig.Check(t, err)
		},
		Node: docReplace(t, agent, "nomad.example.com:4647", world.ServerRPC, "motor@build-1.example.com", "NODE",
			"config {", "config {\nno_cgroups = true"),
	})
	w.Client.Write(testrig.Files{
		".config/ck-motor/config.jsonc": docReplace(t, config, "nomad.example.com:4646", w.pool.Link.Addr, "amd64", runtime.GOARCH),
	})

	w.Run("true").Expect(200).Says("certificate")
	w.Client.Setenv("NOMAD_CACERT", certificates+"/cert.pem")
	w.Run("true").Expect(200).Says("set NOMAD_TOKEN")
	w.Client.Setenv("NOMAD_TOKEN", token.SecretID)
	w.Client.Setenv("CK_MOTOR_HOST", "")
	if said := docStart(w.World, strings.Join(docScripts(t, docWithPool), "")).Wait().OK().Stdout; !strings.Contains(said, "check done\n") {
		t.Errorf("the commands printed:\n%s", said)
	}
	testrig.Eventually(t, "the token to remove motor's jobs", func() bool {
		jobs, _, err := w.pool.API.Jobs().List(nil)
		return err == nil && len(jobs) == 0
	})
	w.settled()
	cliEqual(t, "the token's being in a log", strings.Contains(w.Logs(), token.SecretID), false)
}

// selfSigned returns a directory with cert.pem and key.pem for 127.0.0.1.
func selfSigned(t *testing.T) string {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testrig.Check(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	testrig.Check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	testrig.Check(t, err)
	dir := testrig.TempDir(t)
	testrig.WriteFiles(t, dir, testrig.Files{
		"cert.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		"key.pem":  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	})
	return dir
}
