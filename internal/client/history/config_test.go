package history

import (
	"testing"
)

func TestWithoutSecrets(t *testing.T) {
	for address, want := range map[string]string{
		"https://example.invalid/a.git":                   "https://example.invalid/a.git",
		"https://me:secret@example.invalid/a.git":         "https://example.invalid/a.git",
		"https://secret@example.invalid:8443/a.git":       "https://example.invalid:8443/a.git",
		"https://me:se/cr@et@example.invalid/a.git":       "https://example.invalid/a.git",
		"https://example.invalid/a.git?token=secret":      "https://example.invalid/a.git",
		"https://example.invalid/a.git?token=se@cret":     "https://",
		"ssh://git:secret@example.invalid/a.git":          "ssh://git@example.invalid/a.git",
		"ssh://git@[::1]/a.git":                           "ssh://git@[::1]/a.git",
		"git@example.invalid:me/a.git":                    "git@example.invalid:me/a.git",
		"me:secret@example.invalid:a.git":                 "example.invalid:a.git",
		"hg::https://me:secret@example.invalid/a":         "hg::https://example.invalid/a",
		"ext::sshpass -p secret ssh example.invalid %S a": "ext::",
		"file:///srv/a@b.git":                             "file:///srv/a@b.git",
		"../a.git":                                        "../a.git",
	} {
		if got := withoutSecrets(address); got != want {
			t.Errorf("%q became %q, want %q", address, got, want)
		}
	}
}

func FuzzWithoutSecrets(f *testing.F) {
	f.Add("me", "p@ss/w::rd?")
	f.Fuzz(func(t *testing.T, user, password string) {
		got := withoutSecrets("https://" + user + ":" + password + "@example.invalid/a.git")
		if got != "https://example.invalid/a.git" && got != "https://" {
			t.Errorf("got %q", got)
		}
	})
}
