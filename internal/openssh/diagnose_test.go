package openssh

import "testing"

// The link's tests provoke the other complaints from a real ssh. These would need a resolver or another version.
func TestDiagnose(t *testing.T) {
	for stderr, want := range map[string]Diagnosis{
		"ssh: Could not resolve hostname box: Name or service not known":                     {Cause: Name, Permanent: true},
		"ssh: Could not resolve hostname box: nodename nor servname provided, or not known":  {Cause: Name, Permanent: true},
		"ssh: Could not resolve hostname box: Temporary failure in name resolution":          {Cause: Name},
		"command-line: line 0: Bad configuration option: stdinnull":                          {Cause: Config, Permanent: true},
		"ssh: connect to host box port 22: Permission denied":                                {Cause: Network},
		"Received disconnect from 127.0.0.1 port 22:2: Too many authentication failures":     {Cause: SignIn, Permanent: true},
		"Unable to negotiate with 127.0.0.1 port 22: no matching key exchange method found.": {Cause: Config, Permanent: true},
	} {
		if got := Diagnose("box", stderr); got.Cause != want.Cause || got.Permanent != want.Permanent || got.Remedy == "" {
			t.Errorf("%s: got %+v", stderr, got)
		}
	}
}
