package link

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/openssh"
	"github.com/cortexkit/ck-motor/internal/wire"
	"github.com/cortexkit/ck-motor/internal/wire/mux"
)

// dialer makes sessions to one target.
type dialer struct {
	Options
	build build.Info

	mu sync.Mutex
	// first is how to try the target next time.
	first route
	// stuck is an older build that could not be upgraded, so that every reconnection does not try again.
	stuck build.Info
}

// session is a session with the runner that answered.
type session struct {
	*mux.Session
	hello   wire.Hello
	process *process
}

// contact is what a machine said to the command that connects.
type contact struct {
	platform platform
	// line is the runner's first. Its Word is empty if no runner is installed, or none that works.
	line    wire.Line
	process *process
}

// dial reaches the runner. report is told of slow steps.
func (d *dialer) dial(ctx context.Context, report func(string)) (*session, error) {
	if d.Target.Host == Local {
		return d.dialEmbedded(ctx)
	}
	if err := config.CheckHost(d.Target.Host); err != nil {
		return nil, d.permanent(StageConnect, err, "")
	}
	flags, err := instanceFlags(d.Target)
	if err != nil {
		return nil, d.permanent(StageConnect, err, "")
	}
	d.mu.Lock()
	r := d.first
	d.mu.Unlock()
	c, err := d.reach(ctx, &r, flags, report)
	d.mu.Lock()
	d.first = route{dialect: r.dialect, unshared: r.unshared != errors.Is(err, os.ErrDeadlineExceeded)}
	d.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if relay, err := wire.DecodeLine[wire.Relay](c.line, wire.WordRelay); err == nil {
		c.process.close()
		// The machine behind has one runner, whoever reaches it and however.
		if c, err = d.reach(ctx, &route{dialect: windows, relay: relay.Host, unshared: r.unshared}, "--instance main", report); err != nil {
			return nil, err
		}
	}
	return d.greet(c)
}

func (d *dialer) dialEmbedded(ctx context.Context) (*session, error) {
	if runtime.GOOS != "linux" {
		return nil, d.permanent(StageStart, errors.New("the embedded runner needs Linux"), "Name a Linux machine with --host.")
	}
	p, err := startProcess(ctx, func(ctx context.Context) (*exec.Cmd, error) {
		cmd := exec.CommandContext(ctx, build.Image(), "runner", "connect", "--embedded",
			"--instance", d.Target.Instance, "--state-root", d.Target.StateRoot)
		cmd.Args[0] = "ck-motor"
		openssh.Isolate(cmd)
		return cmd, nil
	})
	if err != nil {
		return nil, d.failure(StageStart, err)
	}
	line, err := p.line()
	if err != nil {
		p.finish()
		return nil, d.failure(StageStart, fmt.Errorf("the runner did not answer: %w %s", err, p.words()))
	}
	return d.greet(contact{line: line, process: p})
}

// reach makes contact with the route's machine, after installing this build there if it has none or an older one.
func (d *dialer) reach(ctx context.Context, r *route, flags string, report func(string)) (contact, error) {
	c, err := d.probe(ctx, r, flags)
	if err != nil {
		return c, err
	}
	installed, works := c.installed()
	d.mu.Lock()
	stuck := d.stuck == installed
	d.mu.Unlock()
	if c.line.Word == wire.WordFailed || (works && (stuck || !d.build.NewerThan(installed))) {
		return c, nil
	}
	c.process.close()

	if err := d.install(ctx, *r, c.platform, report); err != nil {
		if !works || !c.compatible() {
			return c, err
		}
		d.Log.Warn("keeping an older runner", "build", installed.String(), "error", err)
		d.mu.Lock()
		d.stuck = installed
		d.mu.Unlock()
	}
	if c, err = d.probe(ctx, r, flags); err == nil && c.line.Word == "" {
		return c, d.explain(c.process, *r, nil, StageStart, "The runner was installed in ~/"+wire.RunnerBin+" but does not run there.")
	}
	return c, err
}

// probe runs the command that connects. If the machine does not understand it, it tries the other dialect, and
// leaves in r the one that worked.
func (d *dialer) probe(ctx context.Context, r *route, flags string) (contact, error) {
	c, err := d.probeAs(ctx, *r, flags)
	if !isStage(err, StageShell) {
		return c, err
	}
	other := *r
	other.dialect = windows - r.dialect
	if c, otherErr := d.probeAs(ctx, other, flags); !isStage(otherErr, StageShell) {
		*r = other
		return c, otherErr
	}
	return c, err
}

func isStage(err error, stage Stage) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Stage == stage
}

func (d *dialer) probeAs(ctx context.Context, r route, flags string) (contact, error) {
	p, err := d.start(ctx, r, r.dialect.connect(flags))
	if err != nil {
		return contact{}, err
	}
	line, err := p.line()
	if err != nil {
		return contact{}, d.explain(p, r, err, StageShell, "The account must be able to run commands, as in `ssh "+d.Target.Host+" uname`.")
	}
	if line.Word != wire.WordHost {
		return contact{line: line, process: p}, nil // A relay's own failure.
	}
	c := contact{platform: parsePlatform(line.Text), process: p}
	if c.line, err = p.line(); err != nil {
		if e := d.explain(p, r, err, StageInstall, ""); e.Stage != StageInstall {
			return contact{}, e
		}
	}
	return c, nil
}

// installed returns the build on the machine's disk, if one answered.
func (c contact) installed() (build.Info, bool) {
	if relay, err := wire.DecodeLine[wire.Relay](c.line, wire.WordRelay); err == nil {
		return relay.Installed, true
	}
	hello, err := wire.DecodeLine[wire.Hello](c.line, wire.WordHello)
	return hello.Installed, err == nil
}

// compatible reports whether this client can work with what answered.
func (c contact) compatible() bool {
	hello, err := wire.DecodeLine[wire.Hello](c.line, wire.WordHello)
	return c.line.Word == wire.WordRelay || (err == nil && hello.Protocol == wire.Protocol)
}

// greet starts a session with the runner that answered, or ends the contact.
func (d *dialer) greet(c contact) (*session, error) {
	p := c.process
	hello, err := wire.DecodeLine[wire.Hello](c.line, wire.WordHello)
	if err != nil {
		p.close()
		return nil, d.failure(StageStart, err)
	}
	if hello.Protocol != wire.Protocol {
		p.close()
		return nil, d.mismatch(hello)
	}
	// A failed write shows as the session's failure to start.
	_ = wire.WriteLine(p.stdin, wire.WordGreeting, wire.Greeting{Protocol: wire.Protocol, Build: d.build, Client: d.ClientID})
	started, err := mux.Client(mux.Channel{In: p.lines, Out: p.stdin, Close: p.close})
	if err != nil {
		return nil, d.failure(StageSession, err)
	}
	return &session{Session: started, hello: hello, process: p}, nil
}

func (d *dialer) mismatch(hello wire.Hello) *Error {
	remedy := "Upgrade ck-motor on this machine."
	if d.build.NewerThan(hello.Build) {
		remedy = "It is replaced once no job is queued there; try again then."
	}
	e := d.permanent(StageVersion, fmt.Errorf("the runner, %s, speaks protocol %d, and this client, %s, speaks %d",
		hello.Build, hello.Protocol, d.build, wire.Protocol), remedy)
	e.Reason = contract.RunnerVersionMismatch
	return e
}
