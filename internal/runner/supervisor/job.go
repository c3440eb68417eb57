package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// killAfter is the time between SIGTERM and SIGKILL.
	killAfter = 2 * time.Second
	// lastWords bounds how long processes that the command left behind may go on while they hold its output open,
	// as the reader of a process substitution does.
	lastWords = 500 * time.Millisecond
	// AnswerLead is the head start that a job's answer has over the work that follows it, which would take the cores
	// that ssh needs to deliver it.
	AnswerLead = 4 * time.Millisecond
	// sealRetry is the pause between attempts to store a status that neither the disk nor a runner has taken.
	sealRetry = 5 * time.Second
	// memoryInterval is the shortest time between two looks at a job's memory.
	memoryInterval = 20 * time.Millisecond
)

// streams are the supervisor's ends of a job's standard files. Stderr is nil with a terminal, and stdin when empty.
// Once the box is empty, a read of the others gives what is left and then an error, without waiting.
type streams struct {
	stdin          io.WriteCloser
	stdout, stderr io.Reader
}

// job is the supervisor's state. Its goroutines end with the process.
type job struct {
	box      *box
	log      *joblog.Writer
	listener net.Listener
	stdin    input
	grace    time.Duration
	// controls passes each new control connection to report, and over is closed when result is final.
	controls chan *wire.Conn
	over     chan struct{}
	// open counts what must end before those left behind are killed early: the command and its output streams.
	open atomic.Int32

	mu       sync.Mutex
	result   Result
	exited   bool
	stopping bool
	notes    []string
}

// supervise runs the command that arrives on control in b, and returns when its result is safe.
func supervise(b *box, control *wire.Conn) error {
	rehearse()
	l, err := b.receive(control)
	if errors.Is(err, io.EOF) {
		return nil // an unused spare
	} else if err != nil {
		return err
	}
	j := &job{box: b, grace: cmp.Or(l.Grace, killAfter), controls: make(chan *wire.Conn), over: make(chan struct{})}
	err = j.makeFiles(l.JobDir)
	errno, _ := errors.AsType[syscall.Errno](err)
	if _, err := wire.Expect[release](control); err != nil {
		return j.disclaim() // the runner could not record the start, or is gone
	}
	began := time.Now()
	var s streams
	if err = errors.Join(err, fault.At("job-start:before")); err == nil {
		s, err = b.start(l)
	}
	if err != nil {
		return errors.Join(j.disclaim(), control.Send(launched{Failure: err.Error(), Errno: uint32(errno)}))
	}
	_ = fault.At("job-start:after")
	_ = control.Send(launched{}) // the job goes on without a runner
	j.stdin.to = s.stdin
	reported := make(chan error)
	go func() { reported <- j.report(control) }()
	go j.accept()
	// This goroutine may be bound to its thread, which would make each of its waits cost a change of threads.
	go func() {
		defer close(j.over)
		j.run(l, s, began)
	}()
	return <-reported
}

// disclaim leaves proof that the command never started, for the successor of a runner that died with its start on record.
func (j *job) disclaim() error {
	if j.log == nil {
		return nil
	}
	status, err := wire.Marshal(Result{Outcome: contract.Outcome{Type: contract.OutcomeUnknown}, Unstarted: true})
	if err != nil {
		return err
	}
	return j.log.Seal(status)
}

// rehearse has the encoder build its tables for the messages of a run, while nobody is waiting.
func rehearse() {
	for _, m := range []wire.Message{&launch{}, &release{}, &launched{}, &progress{}, &ended{}} {
		if data, err := wire.Marshal(m); err == nil {
			_ = wire.Unmarshal(data, m)
		}
	}
}

// makeFiles takes all that the job needs from the disk before it runs.
func (j *job) makeFiles(dir string) (err error) {
	if j.log, err = joblog.Create(dir); err == nil {
		j.listener, err = listenForRunner(dir)
	}
	return err
}

// run returns when no process is left, the output is stored and the result is complete.
func (j *job) run(l launch, s streams, began time.Time) {
	running, gone := context.WithCancel(context.Background())
	defer gone()
	var copying sync.WaitGroup
	j.open.Store(3)
	for i, stream := range []io.Reader{s.stdout, s.stderr} {
		copying.Go(func() {
			if stream != nil {
				j.log.Copy(running, stream, i == 1)
			}
			j.closed()
		})
	}
	if l.Timeout > 0 {
		time.AfterFunc(l.Timeout, func() { j.stop(contract.KilledDeadline) })
	}
	if l.Memory > 0 && !j.box.limitsMemory() {
		go j.watchMemory(running, l.Memory)
	}

	outcome := j.box.awaitCommand()
	j.mu.Lock()
	j.exited, j.result.Outcome, j.result.Wall = true, outcome, time.Since(began)
	stopping := j.stopping
	j.mu.Unlock()
	if !j.box.empty() {
		j.log.Widen()
		if !stopping {
			time.AfterFunc(lastWords, j.box.kill)
			j.closed()
		}
		j.box.awaitEmpty()
	}
	gone()
	j.box.hangUp()
	copying.Wait()

	j.mu.Lock()
	defer j.mu.Unlock()
	j.notes = append(j.notes, j.box.account(&j.result)...)
	if j.result.OutOfMemory {
		j.notes = append(j.notes, fmt.Sprintf("the job was stopped for using more than its %v of memory; raise --memory", config.Size(l.Memory)))
	}
	if err := j.log.Failure(); err != nil {
		j.notes = append(j.notes, fmt.Sprintf("the runner could not store all of the output, so a replay will have gaps: %v", cause(err)))
	}
	j.result.Note = strings.Join(j.notes, "; ")
}

// cause leaves out paths that mean nothing outside the supervisor.
func cause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

func (j *job) closed() {
	if j.open.Add(-1) == 0 {
		j.box.kill()
	}
}

// stop ends the job, unless it is ending already.
func (j *job) stop(why contract.Killed) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.exited || j.stopping {
		return
	}
	j.stopping, j.result.Killed = true, why
	j.box.terminate()
	time.AfterFunc(j.grace, j.box.kill)
}

// watchMemory kills a job that is past its limit on two looks running: a process that is starting another is counted
// twice for a moment. It spends at most a fiftieth of its time looking.
func (j *job) watchMemory(running context.Context, limit uint64) {
	for strikes := 0; strikes < 2; {
		began := time.Now()
		if strikes++; !j.box.exceeds(limit) {
			strikes = 0
		}
		pause := memoryInterval / 4
		if strikes == 0 {
			pause = min(max(memoryInterval, 50*time.Since(began)), time.Second)
		}
		if strikes < 2 {
			time.Sleep(pause)
		}
		if running.Err() != nil {
			return
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.exited {
		j.result.OutOfMemory = true
	}
	j.box.kill()
}

// report keeps the latest control connection informed, and at the end stores the result.
func (j *job) report(control *wire.Conn) error {
	var told joblog.Progress
	lost := j.obey(control)
	// tell sends what is new, then the last messages, and reports whether all went out.
	tell := func(last ...wire.Message) bool {
		if control == nil {
			return false
		}
		if latest, changed := j.log.Since(told); changed {
			told, last = latest, append([]wire.Message{progress(latest)}, last...)
		}
		var err error
		for _, m := range last {
			err = errors.Join(err, control.Write(m))
		}
		return errors.Join(err, control.Flush()) == nil
	}
	for over := j.over; ; {
		var retry <-chan time.Time
		if over == nil {
			status, err := wire.Marshal(j.result)
			sealed := err == nil && j.log.Seal(status) == nil
			if tell(ended(j.result)) || sealed {
				return j.leave(control)
			}
			retry = time.After(sealRetry)
		}
		select {
		case <-over:
			over = nil
		case <-retry:
		case <-j.log.Changed():
			tell()
		case <-lost:
			control, lost = nil, nil
			j.log.Hold(joblog.Free)
		case next := <-j.controls:
			if control != nil {
				_ = control.Close()
				<-lost
			}
			j.log.Hold(0)
			control, told, lost = next, joblog.Progress{}, j.obey(next)
			tell(launched{})
		}
	}
}

// leave does what nobody waits for.
func (j *job) leave(control *wire.Conn) error {
	_ = j.listener.Close()
	j.box.release()
	if control != nil {
		_ = control.Close()
	}
	time.Sleep(AnswerLead)
	_ = fault.At("job-sync:before")
	return errors.Join(j.log.Sync(), j.log.Close())
}

// obey acts on what the runner sends, and closes the channel when it is gone.
func (j *job) obey(control *wire.Conn) <-chan struct{} {
	lost := make(chan struct{})
	go func() {
		defer close(lost)
		defer control.Close()
		for {
			frame, err := control.Read()
			if err != nil {
				return
			}
			var h hold
			var window wire.Window
			switch {
			case frame.Kind == kindHold && frame.Decode(&h) == nil:
				j.log.Hold(h.Offset)
			case frame.Kind == wire.KindWindow && frame.Decode(&window) == nil:
				j.box.resize(window)
			case frame.Kind == kindStop:
				j.stop(contract.KilledCancel)
				// The runner may be busy writing to this goroutine, which must therefore never wait for it.
				go func() { _ = control.Send(stop{}) }()
			}
		}
	}()
	return lost
}
