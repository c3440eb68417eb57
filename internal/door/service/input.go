package service

import (
	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// inFlight is more input than can be on its way to a job at once: the runner's window, and the socket's buffers.
const inFlight = wire.InputWindow*wire.MaxInput + 4<<20

// An inputLog keeps the input that a dying service could lose, to send it again. The runner skips what it has had.
// One goroutine at a time uses it.
type inputLog struct {
	// offset is where in the job's stdin the kept bytes begin.
	offset uint64
	kept   []client.Input
	size   int
	window *wire.Window
}

// feed sends what is kept and then whatever comes, until the line ends.
func (log *inputLog) feed(l *line, from <-chan client.Input, ended <-chan struct{}) {
	if log.window != nil && l.Send(input{Window: log.window}) != nil {
		return
	}
	for _, in := range log.kept {
		if l.Send(input(in)) != nil {
			return
		}
	}
	for {
		select {
		case in, open := <-from:
			if !open {
				return
			}
			log.keep(in)
			if l.Send(input(in)) != nil {
				return
			}
		case <-ended:
			return
		}
	}
}

func (log *inputLog) keep(in client.Input) {
	if in.Window != nil {
		log.window = in.Window
	}
	if len(in.Bytes) == 0 && !in.EOF {
		return
	}
	log.kept = append(log.kept, client.Input{Bytes: in.Bytes, EOF: in.EOF})
	log.size += len(in.Bytes)
	for log.size-len(log.kept[0].Bytes) >= inFlight {
		log.size -= len(log.kept[0].Bytes)
		log.offset += uint64(len(log.kept[0].Bytes))
		log.kept[0] = client.Input{}
		log.kept = log.kept[1:]
	}
}
