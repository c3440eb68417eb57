package state

import (
	"cmp"
	"maps"
	"slices"
)

// maxTips is how many repositories may have a verified tip at once.
const maxTips = 256

// Snapshot is what the runner last accepted for a workspace. It is only a
// hint: the runner checks whatever an upload relies on.
type Snapshot struct {
	// Commits maps a repository's path to its commit.
	Commits  map[string]string
	UsedAtMS uint64
}

// SetSnapshot replaces a workspace's accepted commits, or forgets them if
// commits is nil. Other commits than before are written in the background; a
// mere new time rides on the next write.
func (s *Store) SetSnapshot(workspace string, commits map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unwritten = true
	if !maps.Equal(commits, s.snapshots[workspace].Commits) {
		s.due = true
		s.drafter.soon()
	}
	if commits == nil {
		delete(s.snapshots, workspace)
		return
	}
	s.snapshots[workspace] = Snapshot{maps.Clone(commits), nowMS()}
}

// AcceptedCommit returns the commit of a repository that the runner last
// accepted for a workspace, or "".
func (s *Store) AcceptedCommit(workspace, repository string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshots[workspace].Commits[repository]
}

func (s *Store) pruneSnapshots(now uint64) {
	maps.DeleteFunc(s.snapshots, func(workspace string, snapshot Snapshot) bool {
		return after(snapshot.UsedAtMS, retention) <= now && s.jobs.workspaces[workspace] == 0
	})
}

// Tip is a commit that a repository's origin was seen to have at the head of
// its default branch.
type Tip struct {
	RemoteURL string `json:"remote_url"`
	// Branch is a full ref name.
	Branch       string `json:"branch"`
	Commit       string `json:"commit"`
	VerifiedAtMS uint64 `json:"verified_at_ms"`
}

func (t Tip) fresh(now uint64) bool {
	return t.VerifiedAtMS <= now && now < after(t.VerifiedAtMS, retention)
}

// Tip returns the tip verified in the last 24 hours for the repository with
// this canonical common git directory. Asking does not extend its life.
func (s *Store) Tip(commonDir string) (Tip, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if tip, ok := s.tips[commonDir]; ok && tip.fresh(nowMS()) {
		return tip, true
	}
	return Tip{}, false
}

// SetTip durably records a successful check in place of the repository's last.
func (s *Store) SetTip(commonDir string, tip Tip) error {
	return s.commit(func(b *batch) { b.tips[commonDir] = tip })
}

func pruneTips(tips map[string]Tip, now uint64) {
	maps.DeleteFunc(tips, func(_ string, tip Tip) bool { return !tip.fresh(now) })
	if len(tips) <= maxTips {
		return
	}
	newestFirst := slices.SortedFunc(maps.Keys(tips), func(a, b string) int {
		return cmp.Or(cmp.Compare(tips[b].VerifiedAtMS, tips[a].VerifiedAtMS), cmp.Compare(a, b))
	})
	for _, dir := range newestFirst[maxTips:] {
		delete(tips, dir)
	}
}
