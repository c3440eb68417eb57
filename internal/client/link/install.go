package link

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// install puts this build on the route's machine, unless one at least as new gets there first.
func (d *dialer) install(ctx context.Context, r route, target platform, report func(string)) error {
	if !target.supported() {
		e := d.permanent(StageInstall, fmt.Errorf("there is no runner for %q", target.String()),
			"A runner needs Linux, or Windows with cmd or PowerShell as its SSH shell, on amd64 or arm64.")
		e.Reason = contract.PlatformUnsupported
		return e
	}
	var ownFailure error
	if target == (platform{runtime.GOOS, runtime.GOARCH}) {
		if ownFailure = d.installFile(ctx, r, build.Image(), report); !errors.Is(ownFailure, errNoStart) || !build.LinksLibc() {
			return ownFailure
		}
		d.Log.Warn("this program does not start on the runner; trying a static build", "error", ownFailure)
	}
	path, cleanUp, err := d.staticProgram(ctx, target, report)
	if err != nil {
		if e, ok := errors.AsType[*Error](ownFailure); ok {
			return e.withRemedy("This ck-motor also needs a C library like this machine's. Install one that needs none: CGO_ENABLED=0 go install ./cmd/...")
		}
		return err
	}
	defer cleanUp()
	return d.installFile(ctx, r, path, report)
}

// errNoStart marks the failure of a program that was sent whole and then said nothing.
var errNoStart = errors.New("the program did not start")

// installFile sends the program at path and has it install itself.
func (d *dialer) installFile(ctx context.Context, r route, path string, report func(string)) error {
	digest, err := build.Digest(path)
	if err != nil {
		return d.permanent(StageInstall, err, "")
	}
	report("installing the runner on " + d.Target.Host)
	flags := fmt.Sprintf("--sha256 %s --stamp %d", digest, d.build.Stamp)
	p, err := d.start(ctx, r, r.dialect.install("upload."+rand.Text()[:12], flags))
	if err != nil {
		return err
	}
	defer p.close()

	arrived := false
	line, err := p.line()
	if err == nil && line.Word == wire.WordPayload {
		err = sendProgram(p.stdin, r.dialect, path, func(sent, total int64) {
			report(fmt.Sprintf("installing the runner on %s: %d%%", d.Target.Host, 100*sent/total))
		})
		if arrived = err == nil; arrived {
			line, err = p.line()
		}
	}
	const remedy = "The runner is installed in ~/" + wire.RunnerBin + ", which needs free space and must allow programs to run."
	if err != nil {
		e := d.explain(p, r, err, StageInstall, remedy)
		if arrived && e.Stage == StageInstall {
			e.cause = errors.Join(e.cause, errNoStart)
		}
		return e
	}
	p.finish() // The command removes its directory last.
	installed, err := wire.DecodeLine[build.Info](line, wire.WordBuild)
	if err != nil {
		return d.permanent(StageInstall, err, remedy)
	}
	if d.build.NewerThan(installed) {
		return d.permanent(StageInstall, fmt.Errorf("%s is %s, older than this client's %s", path, installed, d.build), "Install ck-motor again, whole.")
	}
	d.Log.Info("installed the runner", "build", installed.String())
	return nil
}

// sendProgram writes the file at path as the dialect's command reads it, and closes stdin.
func sendProgram(stdin *os.File, dialect dialect, path string, progress func(sent, total int64)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	stat, err := file.Stat()
	if err != nil {
		return err
	}
	var out io.Writer = stdin
	finish := stdin.Close
	if dialect == windows {
		archive := tar.NewWriter(stdin)
		out, finish = archive, func() error { return errors.Join(archive.Close(), stdin.Close()) }
		err = archive.WriteHeader(&tar.Header{Name: "ck-motor.exe", Mode: 0o755, Size: stat.Size(), ModTime: stat.ModTime()})
	} else {
		_, err = io.WriteString(stdin, "\n"+wire.WordPayload.Marker()+"\n")
	}
	const piece = 128 << 10
	for sent := int64(0); err == nil && sent < stat.Size(); sent += piece {
		progress(sent, stat.Size())
		if err = stdin.SetWriteDeadline(time.Now().Add(answerTimeout)); err == nil {
			_, err = io.CopyN(out, file, min(piece, stat.Size()-sent))
		}
	}
	if err != nil {
		return err
	}
	return finish()
}
