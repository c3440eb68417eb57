package resident

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime/debug"

	"github.com/gofrs/flock"
)

// Claim is the right to be a place's one process. The kernel gives it up if
// the process dies.
type Claim struct {
	place Place
	lock  *flock.Flock
	// awaited says that Connect started this process and reads its stderr.
	awaited bool
}

// Claim makes the directory, private to this user, and takes the place's lock.
// It returns ErrRunning if the holder answers on the socket, and waits for one
// that does not, since that one is starting or leaving.
//
// Claim first, then open whatever may fail, and Listen last.
func (p Place) Claim(ctx context.Context) (*Claim, error) {
	if err := makePrivate(p.Dir); err != nil {
		return nil, err
	}
	claim := &Claim{place: p, lock: flock.New(p.file(".lock")), awaited: os.Getenv(startedVariable) != ""}
	if err := os.Unsetenv(startedVariable); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout/2)
	defer cancel()
	for {
		mine, err := claim.lock.TryLock()
		if err != nil {
			return nil, fmt.Errorf("lock %s: %w", claim.lock.Path(), err)
		}
		if mine {
			return claim, nil
		}
		if conn, err := p.Dial(ctx); err == nil {
			return nil, errors.Join(ErrRunning, conn.Close())
		}
		if err := pause(ctx); err != nil {
			return nil, fmt.Errorf("another %s holds %s but does not answer; end that process, "+
				"which may be on another machine if the directory is shared: %w", p.Name, claim.lock.Path(), err)
		}
	}
}

// Listen opens the socket, in place of any that a dead process left. The
// listener yields only connections from this user.
//
// In a process that Connect started, Listen also tells the starter to go on, and
// closes stderr. From then on the trace of a crash goes to the file Name.crash.
func (c *Claim) Listen() (net.Listener, error) {
	listener, err := c.place.listen()
	if err != nil {
		return nil, fmt.Errorf("listen in %s: %w", c.place.Dir, err)
	}
	if c.awaited {
		KeepMemoryLow()
		// Neither a full disk nor a starter that has gone is a reason not to serve.
		_ = c.recordCrashes()
		if err := releaseStarter(); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return listener, nil
}

func (c *Claim) recordCrashes() error {
	const maxCrashes = 1 << 20
	path, flags := c.place.file(".crash"), os.O_WRONLY|os.O_CREATE|os.O_APPEND
	if stat, err := os.Stat(path); err == nil && stat.Size() > maxCrashes {
		flags |= os.O_TRUNC
	}
	crashes, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(debug.SetCrashOutput(crashes, debug.CrashOptions{}), crashes.Close())
}

// Held reports whether some process has the place's Claim.
func (p Place) Held() bool {
	lock := flock.New(p.file(".lock"), flock.SetFlag(os.O_RDONLY))
	defer func() { _ = lock.Close() }()
	free, err := lock.TryRLock()
	return !free && !errors.Is(err, fs.ErrNotExist)
}

// Lost reports whether the directory was removed under this process, which
// nobody can then reach and which should leave.
func (c *Claim) Lost() bool {
	held, err := c.lock.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(c.lock.Path())
	return errors.Is(err, fs.ErrNotExist) || (err == nil && !os.SameFile(held, named))
}

// Close gives the place up. Close the listener first, and anything that a
// successor will open.
func (c *Claim) Close() error { return c.lock.Close() }
