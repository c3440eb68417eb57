package cli

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/wire"
	"github.com/cortexkit/ck-motor/internal/wire/mux"
)

// bulkChunk is a size of chunk that shows a job to print faster than a pipe of the usual size is emptied.
const bulkChunk = 128 << 10

// emit prints one event. An error detaches.
func (f *follower) emit(e client.Event) error {
	f.catchSignals()
	switch {
	case e.Output != nil:
		return f.write(*e.Output)
	case e.Submitting != nil:
		return f.announce(e.Submitting.Ticket, e.Submitting.Secret)
	case e.Accepted != nil:
		f.accepted.Store(true)
		if names := e.Accepted.EnvNotForwarded; len(names) > 0 {
			f.console.warn("not forwarded to the job: " + strings.Join(names, ", "))
		}
		return f.announce(client.Ticket{JobID: e.Accepted.JobID}, "")
	case e.Notice != nil:
		f.console.notice(*e.Notice)
	case e.Started != nil:
		f.start()
	case e.Result != nil:
		f.result.Store(e.Result)
		return f.finish(e.Result)
	}
	return nil
}

// announce prints the job_id line, once.
func (f *follower) announce(ticket client.Ticket, secret string) error {
	if closed(f.named) {
		return nil
	}
	f.job = door.Job{Ticket: ticket}
	if secret != "" && f.route.daemon {
		f.job.Secret = &secret
	}
	close(f.named)

	line := "job_id=" + ticket.JobID
	switch {
	case secret == "":
		f.console.say(line)
	case f.secretFile != nil:
		if err := saveSecret(f.secretFile, secret); err != nil {
			return endf(exitUnknown, "could not save the reattach secret for %s: %v", line, err)
		}
		f.console.say(line + " secret-file=" + f.secretFile.Name())
	case f.detach:
		// Nobody could come back for the job without this.
		f.console.tell(line + " secret=" + secret)
	default:
		f.console.say(line + " secret=" + secret)
	}
	return nil
}

func (f *follower) start() {
	f.console.clearProgress()
	if !closed(f.started) {
		close(f.started)
		f.startInput()
	}
}

func (f *follower) write(output wire.Output) error {
	f.start()
	f.next = output.Seq + 1
	if output.Truncated {
		f.console.warn("some output before this point is gone: the runner keeps only the end of what nobody reads")
	}
	name, file, onTerminal := "stdout", f.stdout, f.terminalOut
	if output.Stderr {
		name, file, onTerminal = "stderr", f.console.file, f.console.terminal
	}
	if len(output.Bytes) >= bulkChunk && !output.Stderr {
		f.widening.Do(func() { mux.Widen(file) })
	}
	_, err := file.Write(output.Bytes)
	if errors.Is(err, syscall.EPIPE) {
		return detached(name+" was closed", f)()
	} else if err != nil {
		return detached(err.Error(), f)()
	}
	if onTerminal && len(output.Bytes) > 0 {
		f.console.set(func() { f.console.midLine = output.Bytes[len(output.Bytes)-1] != '\n' })
	}
	return nil
}

func (f *follower) finish(result *client.Result) error {
	f.console.clearProgress()
	if result.Secret != "" {
		if err := f.announce(client.Ticket{JobID: result.Terminal.JobID}, result.Secret); err != nil {
			return err
		}
	}
	for _, note := range result.Notes {
		f.console.warn(note)
	}
	return nil
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
