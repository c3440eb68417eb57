package listen

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// abandonedAfter is the age at which an upload's directory is taken to be left over.
const abandonedAfter = time.Hour

// install is run by a program that was just uploaded into a directory of its own inside wire.RunnerBin. It checks
// its own hash, and moves itself to the stable path unless what is there works and is at least as new.
func install(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("ck-motor runner install", flag.ContinueOnError)
	want := flags.String("sha256", "", "the hash that this program must have")
	stamp := flags.Int64("stamp", 0, "its build's stamp")
	if err := flags.Parse(args); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if got, err := build.Digest(self); err != nil || got != *want {
		return errors.Join(fmt.Errorf("the program arrived damaged: its SHA-256 is %s, not %s", got, *want), err)
	}
	if *stamp != 0 {
		if err := os.Chtimes(self, time.Time{}, time.Unix(*stamp, 0)); err != nil {
			return err
		}
	}
	ours := build.Current()
	bin := filepath.Dir(filepath.Dir(self))
	target := filepath.Join(bin, filepath.Base(self))

	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	lock := flock.New(filepath.Join(bin, "install.lock"))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return fmt.Errorf("wait for another installation in %s: %w", bin, err)
	}
	defer func() { _ = lock.Close() }()
	sweep(bin)

	if theirs, err := buildOf(ctx, target); err == nil && !ours.NewerThan(theirs) {
		return wire.WriteLine(os.Stdout, wire.WordBuild, theirs)
	}
	if err := errors.Join(replace(self, target), durable.SyncDir(bin)); err != nil {
		return fmt.Errorf("install %s: %w", target, err)
	}
	return wire.WriteLine(os.Stdout, wire.WordBuild, ours)
}

func buildOf(ctx context.Context, program string) (build.Info, error) {
	out, err := exec.CommandContext(ctx, program, "runner", "build").Output()
	if err != nil {
		return build.Info{}, err
	}
	return wire.ExpectLine[build.Info](bufio.NewReader(bytes.NewReader(out)), wire.WordBuild)
}

// sweep removes what interrupted uploads left.
func sweep(bin string) {
	entries, _ := os.ReadDir(bin)
	for _, entry := range entries {
		dir := filepath.Join(bin, entry.Name())
		if ours, _ := filepath.Match("upload.*", entry.Name()); ours && abandoned(entry) {
			_ = os.RemoveAll(dir)
		}
	}
}

func abandoned(entry os.DirEntry) bool {
	info, err := entry.Info()
	return err == nil && time.Since(info.ModTime()) > abandonedAfter
}
