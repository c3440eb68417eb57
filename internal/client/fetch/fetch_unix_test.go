//go:build unix

package fetch

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const fromJob = "from the job"

func blob(content string) tree.ID { return tree.SHA1.Sum("blob", []byte(content)) }

func made(path string) wire.KeptFile {
	return wire.KeptFile{Change: tree.Change{Path: path, Mode: tree.File, ID: blob(fromJob), Size: int64(len(fromJob))}}
}

func changed(path string) wire.KeptFile {
	file := made(path)
	file.Was, file.WasMode = blob("as sent"), tree.File
	return file
}

func ignored(path string) wire.KeptFile {
	file := made(path)
	file.Ignored, file.Returned = true, true
	return file
}

// receive plays a runner that keeps these files. It calls picked before it sends their bytes.
func receive(t *testing.T, to Target, picked func(), files ...wire.KeptFile) (written []string, skipped map[string]string) {
	near, far := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		conn := wire.NewConn(far, false)
		_ = conn.Send(wire.Kept{Files: files})
		pick, _ := wire.Expect[wire.Pick](conn)
		picked()
		for range pick.Files {
			_ = conn.WriteData(wire.KindData, nil, []byte(fromJob))
		}
		_ = conn.Flush()
	}()
	result, err := Receive(wire.NewConn(near, false), to)
	testrig.Check(t, err)
	<-done
	skipped = map[string]string{}
	for _, s := range result.Skipped {
		skipped[s.Path] = s.Why
	}
	for _, c := range result.Written {
		written = append(written, c.Path)
	}
	if drafts, _ := filepath.Glob(filepath.Join(to.Dir, ".ck-motor-*")); len(drafts) > 0 {
		t.Errorf("drafts are left: %q", drafts)
	}
	return written, skipped
}

func TestLocalWorkIsNeverReplaced(t *testing.T) {
	dir := testrig.TempDir(t)
	testrig.WriteFiles(t, dir, testrig.Files{
		"private": "as sent", "edited": "mine", "late": "as sent", "new here too": "mine", "same": fromJob,
		"deleted there": "as sent", "now a directory/": "", "now executable": "as sent", "damaged": "as sent", "build": "earlier",
	})
	testrig.Check(t, os.Chmod(filepath.Join(dir, "private"), 0o600))
	testrig.Check(t, os.Chmod(filepath.Join(dir, "now executable"), 0o755))
	deleted, damaged, lost := changed("deleted there"), changed("damaged"), made("lost")
	deleted.Change, damaged.Change.ID, lost.Lost = tree.Change{Path: "deleted there"}, blob("other"), "too large"
	files := []wire.KeptFile{
		changed("private"), changed("edited"), changed("late"), made("new here too"), changed("same"), deleted, changed("deleted here"),
		changed("now a directory"), changed("now executable"), damaged, lost, made("deep/new"), ignored("build"),
	}
	before := Target{Dir: dir, Submitted: time.Now().Add(-time.Hour)}
	written, skipped := receive(t, before, func() { testrig.WriteFiles(t, dir, testrig.Files{"late": "mine"}) }, files...)
	if !slices.Equal(written, []string{"private", "deep/new"}) || len(skipped) != 10 {
		t.Errorf("wrote %q and skipped %q", written, skipped)
	}
	for path, want := range map[string]string{
		"private": fromJob, "deep/new": fromJob, "edited": "mine", "late": "mine", "new here too": "mine",
		"deleted there": "as sent", "now executable": "as sent", "damaged": "as sent", "build": "earlier",
	} {
		if got := testrig.ReadFile(t, dir, path); got != want {
			t.Errorf("%s holds %q, want %q", path, got, want)
		}
	}
	if info, _ := os.Stat(filepath.Join(dir, "private")); info.Mode() != 0o600 {
		t.Errorf("a private file has become %v", info.Mode())
	}

	after := Target{Dir: dir, Submitted: time.Now().Add(time.Second), ReturnedOnly: true}
	if written, skipped := receive(t, after, func() {}, files...); !slices.Equal(written, []string{"build"}) || len(skipped) > 0 {
		t.Errorf("of an ignored file from before the job, wrote %q and skipped %q", written, skipped)
	}
}

func TestFilesStayInTheCheckout(t *testing.T) {
	parent := testrig.TempDir(t)
	dir := filepath.Join(parent, "checkout")
	testrig.WriteFiles(t, dir, testrig.Files{
		".git/config": "mine", "store/config": "mine", "sub/": "", "../outside/file": "mine",
		"out": testrig.Symlink("../outside"), "in": testrig.Symlink("sub"), "last": testrig.Symlink("../outside/file"),
	})
	var files []wire.KeptFile
	for _, path := range []string{"../escaped", parent + "/escaped", ".git/config", ".GIT/hook", "sub/.git", "store/config", "out/file", "in/file", "last"} {
		files = append(files, ignored(path))
	}
	to := Target{Dir: dir, GitDirs: []string{filepath.Join(dir, "store")}, Submitted: time.Now().Add(time.Second)}
	written, skipped := receive(t, to, func() {}, files...)
	if !slices.Equal(written, []string{"last"}) || !strings.Contains(skipped["in/file"], "link") {
		t.Errorf("wrote %q and skipped %q", written, skipped)
	}
	for _, path := range []string{".git/config", "store/config", "../outside/file"} {
		if got := testrig.ReadFile(t, dir, path); got != "mine" {
			t.Errorf("%s holds %q", path, got)
		}
	}
}
