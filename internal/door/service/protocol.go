// Package service is the door for anyone without CortexKit: a resident client behind a private socket.
// It holds both ends. The command line starts the service on demand, and it leaves when idle.
//
// A connection carries one call: a hello and a request, then one reply or a job's events.
package service

import (
	"errors"
	"fmt"
	"hash/fnv"
	"path/filepath"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// protocol must rise whenever an older service would misread a request or ignore part of it.
const protocol = 1

// Place is where this user's service lives. A config file other than the usual one gets a service
// of its own, so that no run is ever governed by another caller's config.
func Place() resident.Place {
	name := "service"
	if path := config.ClientPath(); path != config.UsualClientPath() {
		sum := fnv.New32a()
		sum.Write([]byte(path))
		name = fmt.Sprintf("service-%08x", sum.Sum32())
	}
	return resident.Place{Dir: filepath.Join(config.StateHome(), "ck-motor", name), Name: "service"}
}

// The first two kinds, and their messages, are the same in every protocol.
const (
	kindHello wire.Kind = iota + 110
	kindStop
	kindReply
	kindNoSuchJob
	kindEvent
	kindInput
	kindRun
	kindAttach
	kindCancel
	kindStatus
	kindKnows
	kindRecent
	kindInfo
	kindDoctor
	kindReport
	kindDrain
	kindDrop
	kindForward
	kindFetch
	kindExplain
	kindWatch
)

type hello struct {
	Protocol int
	Build    build.Info
	// Env is the caller's environment, for the ssh and git that the service starts. It never reaches a job.
	Env []string
}

// A stopCall has no reply: its connection closes when the service has gone.
type stopCall struct{}

// A streamCall is what a run and an attach share.
type streamCall struct {
	// Input says that input messages follow, and InputOffset where in the job's stdin they begin.
	Input       bool
	InputOffset uint64
	Patience    time.Duration
}

type runCall struct {
	Stream  streamCall
	Request client.Request
}

type attachCall struct {
	Stream  streamCall
	Job     door.Job
	FromSeq uint64
}

type (
	cancelCall door.Job
	statusCall door.Job
	knowsCall  struct{ JobID string }
	recentCall struct{}
	infoCall   struct{}
	noSuchJob  struct{}
	input      client.Input
)

// An event carries any client.Event but output, which has a frame of its own.
type event client.Event

type reply[T any] struct{ Value T }

type reportCall struct {
	Host  string
	Query wire.ReportQuery
}

type drainCall struct {
	Host   string
	Resume bool
}

type dropCall struct{ Host, Cwd string }

type explainCall client.Request

type forwardCall struct {
	Job  door.Job
	Port uint16
}

// Info describes a running service.
type Info struct {
	Build   build.Info
	PID     int
	LogPath string
}

// Report is the state of the runner at Host.
type Report struct {
	Host string `json:"host"`
	wire.Report
}

// Dropped says what became of a workspace on Host.
type Dropped struct {
	Host, Workspace string
	Outcome         contract.Dropped
}

func (hello) Kind() wire.Kind       { return kindHello }
func (stopCall) Kind() wire.Kind    { return kindStop }
func (reply[T]) Kind() wire.Kind    { return kindReply }
func (noSuchJob) Kind() wire.Kind   { return kindNoSuchJob }
func (event) Kind() wire.Kind       { return kindEvent }
func (input) Kind() wire.Kind       { return kindInput }
func (runCall) Kind() wire.Kind     { return kindRun }
func (attachCall) Kind() wire.Kind  { return kindAttach }
func (cancelCall) Kind() wire.Kind  { return kindCancel }
func (statusCall) Kind() wire.Kind  { return kindStatus }
func (knowsCall) Kind() wire.Kind   { return kindKnows }
func (recentCall) Kind() wire.Kind  { return kindRecent }
func (infoCall) Kind() wire.Kind    { return kindInfo }
func (reportCall) Kind() wire.Kind  { return kindReport }
func (drainCall) Kind() wire.Kind   { return kindDrain }
func (dropCall) Kind() wire.Kind    { return kindDrop }
func (explainCall) Kind() wire.Kind { return kindExplain }
func (forwardCall) Kind() wire.Kind { return kindForward }

// failure is the message that reports err to a caller.
func failure(err error) wire.Message {
	if errors.Is(err, door.ErrNoSuchJob) {
		return noSuchJob{}
	}
	return wire.Fail(err)
}

// decode is Frame.Decode that also undoes failure.
func decode(frame wire.Frame, m wire.Message) error {
	if frame.Kind == kindNoSuchJob {
		return door.ErrNoSuchJob
	}
	return frame.Decode(m)
}
