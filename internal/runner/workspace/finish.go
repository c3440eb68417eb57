package workspace

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/kept"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// The limits of the terminal record's lists.
const (
	maxChanges   = 10_000
	maxUntracked = 100
	maxIgnored   = 20
)

// Report is what a job did to its workspace.
type Report struct {
	// Changes lists the files, not ignored, that the job changed, made or deleted.
	Changes   []string
	Untracked contract.UntrackedFiles
	// Ignored is nil if it is not known, and Git if nothing changed.
	Ignored *contract.IgnoredWrites
	Git     *contract.GitStateChange
	Kept    kept.Summary
	Notes   []string
}

// Into fills in a job's last message.
func (r Report) Into(f *wire.Finished) {
	t := &f.Terminal
	t.WorkspaceChanges, t.UntrackedFiles, t.IgnoredWrites, t.GitStateChanged = r.Changes, &r.Untracked, r.Ignored, r.Git
	f.Returned, f.Kept = r.Kept.Returned, r.Kept.Others
	f.Notes = slices.Concat(f.Notes, r.Notes, r.Kept.Notes)
}

// Finish tells what the job changed, once no process of it is left. It saves those files in jobDir, and with them the
// files that match one of the globs.
func (w *Workspace) Finish(jobDir string, globs []string) (Report, error) {
	m := w.main
	if err := ensureDir(m.dir); err != nil {
		return Report{}, err
	}
	opener, err := openWriter(m.dir, time.Time{})
	if err != nil {
		return Report{}, err
	}
	defer opener.close()
	view, err := m.look(context.Background(), opener)
	if err != nil {
		return Report{}, err
	}
	before := m.rules.Base
	report := Report{Changes: []string{}, Untracked: contract.UntrackedFiles{Paths: []string{}}, Git: m.git.Changed()}
	for c := range tree.Diff(before, view.Tree) {
		report.Changes = append(report.Changes, c.Path)
		if old, _ := before.Lookup(c.Path); !old.Mode.IsBlob() {
			report.Untracked.Paths = append(report.Untracked.Paths, c.Path)
		}
	}
	slices.Sort(report.Changes)
	if len(report.Changes) > maxChanges {
		report.Notes = append(report.Notes, fmt.Sprintf("the job changed %d files, of which its record names the first %d", len(report.Changes), maxChanges))
		report.Changes = report.Changes[:maxChanges]
	}
	if paths := report.Untracked.Paths; len(paths) > maxUntracked {
		report.Untracked = contract.UntrackedFiles{Paths: paths[:maxUntracked], Truncated: true}
	}
	if written := m.tracker.TakeIgnoredWrites(); w.adopted == nil {
		sample := append([]string{}, written[:min(len(written), maxIgnored)]...)
		report.Ignored = &contract.IgnoredWrites{Count: uint64(len(written)), SamplePaths: sample}
	}
	report.Kept, err = kept.Save(jobDir, kept.Source{
		Dir: m.dir, Workspace: w.slot.key.Path, Format: m.repository.format, Before: before, After: view.Tree, Return: globs,
	})
	if err != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("the job's files could not be kept: %v", err))
	}
	return report, nil
}
