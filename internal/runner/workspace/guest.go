package workspace

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
)

// placesFile, under the root, says where the mirrors are on a system without mounts.
const placesFile = "places"

// heldOpenPatience is how long another program may hold a file that must be replaced. Virus scanners and indexers
// let go within it.
const heldOpenPatience = 3 * time.Second

// place gives the mirrors their directories under the guest prefix, on Windows. It needs the slot's lock.
func (w *Workspace) place(pinned *Pinned, next *manifest) error {
	if runtime.GOOS != "windows" {
		return nil
	}
	checkouts := map[string]string{}
	for i, root := range pinned.roots {
		checkouts[filepath.Join(w.slot.dir, next.Mirrors[i].Name)] = root.path
	}
	prefix, moved, err := w.store.places.Assign(w.store.opts.Config().GuestPrefix, checkouts)
	if moved {
		w.store.closeMirrors(w.slot)
	}
	if prefix == "" && err == nil {
		return errors.New("guest_prefix in runner.jsonc is empty")
	}
	w.mapping = &contract.PathMapping{HostPrefix: "/", GuestPrefix: prefix}
	return err
}

// PathMapping says where the caller's paths are, or is nil if a job sees them as they are.
func (w *Workspace) PathMapping() *contract.PathMapping { return w.mapping }

// prepareWhenFree is prepare, repeated for a while if another program's open file is in its way.
func (w *Workspace) prepareWhenFree(ctx context.Context, pinned *Pinned, opts AcquireOptions) error {
	began := time.Now()
	for pause := 10 * time.Millisecond; ; pause *= 2 {
		err := w.prepare(ctx, pinned, opts)
		if !heldOpen(err) {
			return err
		}
		if time.Since(began) > heldOpenPatience {
			// Not wrapped: starting the workspace afresh would not help, and would lose its build output.
			return fmt.Errorf("%s; close the program on the runner that holds the file open", err.Error())
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
