package joblog

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// readAhead is the least that one read of a segment asks for.
const readAhead = 16 << 10

// Reader returns a job's output in order. It is for one goroutine at a time, and must be closed.
type Reader struct {
	log  *Live
	want uint64 // written under the log's lock

	segment *segment // nil before the first
}

// Next returns the next chunk, waiting for the job if need be, or io.EOF. The chunk's bytes are valid until the next
// call. If chunks are gone, the one after them is marked Truncated; if the last ones are, that is an empty chunk.
func (r *Reader) Next(ctx context.Context) (wire.Output, error) {
	end, memory, err := r.await(ctx)
	if err != nil {
		return wire.Output{}, err
	}
	at, found, err := r.find(memory)
	if err != nil {
		return wire.Output{}, err
	}
	if found == nil {
		if end == unknownEnd {
			return wire.Output{}, io.EOF
		}
		return r.skipTo(ctx, end)
	}
	chunk := wire.Output{Seq: at.Seq, Stderr: found.stderr(), Truncated: at.Seq > r.want, Bytes: found[headerSize:]}
	r.moveTo(at.after(len(found)))
	return chunk, nil
}

// skipTo gives up on the chunks before end, of which there is no trace.
func (r *Reader) skipTo(ctx context.Context, end uint64) (wire.Output, error) {
	r.log.mu.Lock()
	final := r.log.ended && r.log.next.Seq == end
	r.log.mu.Unlock()
	if final {
		r.moveTo(position{Seq: end + 1})
		return wire.Output{Seq: end, Truncated: true}, nil
	}
	r.moveTo(position{Seq: end})
	chunk, err := r.Next(ctx)
	if errors.Is(err, io.EOF) {
		r.moveTo(position{Seq: end + 1})
		chunk, err = wire.Output{Seq: end}, nil
	}
	chunk.Truncated = true
	return chunk, err
}

// Ready reports whether Next would return without waiting for the job, so that a relay can put off its flush.
func (r *Reader) Ready() bool {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return r.want < r.log.next.Seq || r.log.ended
}

// await returns once the wanted chunk has been written: the number after the last chunk's, and the first unsaved
// record from the wanted one on.
func (r *Reader) await(ctx context.Context) (end uint64, memory unsaved, err error) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, open := l.readers[r]; !open {
		return 0, memory, errClosed
	}
	for r.want >= l.next.Seq && ctx.Err() == nil {
		if l.ended {
			return 0, memory, io.EOF
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	if later := unsavedFrom(l.unsaved, r.want); len(later) > 0 {
		memory = later[0]
	}
	return l.next.Seq, memory, ctx.Err()
}

func (r *Reader) moveTo(p position) {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	r.want, r.log.readers[r] = p.Seq, p.Offset
	r.log.pace()
}

// find returns the first record there is from the wanted one on, or nil.
func (r *Reader) find(memory unsaved) (position, record, error) {
	if memory.At.Seq == r.want {
		return memory.At, memory.Record, nil
	}
	if r.segment != nil {
		if at, found, err := r.segment.seek(r.want); found != nil || err != nil {
			return at, found, err
		}
	}
	starts, err := listSegments(r.log.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return position{}, nil, err
	}
	for i, start := range starts {
		if i+1 < len(starts) && starts[i+1].Seq <= r.want || r.segment != nil && start.Seq <= r.segment.start.Seq {
			continue
		}
		if memory.Record != nil && memory.At.Seq < start.Seq {
			break
		}
		if err := r.open(start); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return position{}, nil, err
		}
		if at, found, err := r.segment.seek(r.want); found != nil || err != nil {
			return at, found, err
		}
	}
	return memory.At, memory.Record, nil
}

func (r *Reader) open(start position) error {
	file, err := os.Open(start.path(r.log.dir))
	if err != nil {
		return err
	}
	next := &segment{file: file, start: start, at: start}
	if r.segment != nil {
		next.buffer = r.segment.buffer
		_ = r.segment.file.Close()
	}
	r.segment = next
	return nil
}

// Close lets the job run on without this reader.
func (r *Reader) Close() error {
	r.log.mu.Lock()
	_, open := r.log.readers[r]
	delete(r.log.readers, r)
	r.log.pace()
	r.log.mu.Unlock()
	if !open || r.segment == nil {
		return nil
	}
	return r.segment.file.Close()
}

// segment is a cursor in one file of records.
type segment struct {
	file      *os.File
	start, at position
	buffer    []byte
	ahead     record // the part of buffer that holds the file from at on
}

// seek returns the first record numbered seq or more, or nil if the file's intact records end before that.
func (s *segment) seek(seq uint64) (position, record, error) {
	for {
		if whole, err := s.fill(headerSize); !whole {
			return s.at, nil, err
		}
		size := s.ahead.size()
		if size > headerSize+MaxChunk {
			return s.at, nil, nil
		}
		if whole, err := s.fill(size); !whole || !s.ahead[:size].intact() {
			return s.at, nil, err
		}
		at, found := s.at, s.ahead[:size]
		s.at, s.ahead = at.after(size), s.ahead[size:]
		if at.Seq >= seq {
			return at, found, nil
		}
	}
}

// fill reports whether n bytes lie ahead. It reads the next header with them, so a large record takes one read.
func (s *segment) fill(n int) (bool, error) {
	if len(s.ahead) >= n {
		return true, nil
	}
	size := max(n+headerSize, readAhead)
	s.buffer = slices.Grow(s.buffer[:0], size)[:size]
	read, err := s.file.ReadAt(s.buffer, int64(s.at.Offset-s.start.Offset))
	s.ahead = s.buffer[:read]
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return read >= n, nil
}
