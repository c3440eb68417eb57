package gitdir

import (
	"runtime"
	"slices"
	"sync"

	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// Pinned is the git state of one job's snapshot. Its objects stay until Release.
type Pinned struct {
	roots   []*incoming
	release sync.Once
}

// Head is the first root's HEAD in hex, or "" before its first commit.
func (p *Pinned) Head() string {
	if len(p.roots) == 0 {
		return ""
	}
	if top := p.roots[0].checkout.states[0]; top.head != (tree.ID{}) {
		return top.Format.Hex(top.head)
	}
	return ""
}

// Mounts shows the job its objects, read-only.
func (p *Pinned) Mounts() (mounts []sandbox.Mount) {
	for _, in := range p.roots {
		if mount := (sandbox.Mount{Source: in.repo.dir, Target: in.repo.guestDir()}); !slices.Contains(mounts, mount) {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// guestDir is where a job finds the repository's directory.
func (r *repository) guestDir() string {
	if runtime.GOOS == "windows" { // which has no mounts
		return r.dir
	}
	return "/run/motor/git/" + r.key
}

// Release lets the objects be collected, and ends the use of the snapshot's blobs. It may be called again.
func (p *Pinned) Release() {
	p.release.Do(func() { drop(p.roots) })
}
