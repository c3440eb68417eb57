package joblog

import (
	"context"
	"io"
	"time"
)

const (
	firstBuffer = 4 << 10

	// A job that writes a line at a time would cost three processes a wake-up for each. Past a burst of small
	// chunks, one is read per interval, and the lines gather in the pipe meanwhile.
	smallChunk    = 2 << 10
	chunkInterval = time.Millisecond
	chunkBurst    = 200
)

// Copy stores all that can be read from a job's stdout or stderr, until any error. It waits for readers as a pipe
// would until running ends, which must mean that the job can write no more.
func (w *Writer) Copy(running context.Context, stream io.Reader, stderr bool) {
	defer context.AfterFunc(running, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.room.Broadcast()
	})()
	over := func() bool { return running.Err() != nil }
	buffer := make(record, headerSize+firstBuffer)
	var due time.Time // when the small chunks so far would have been read at the steady rate
	for {
		n, err := stream.Read(buffer[headerSize:])
		if n > 0 {
			r := buffer[:headerSize+n]
			r.stamp(stderr)
			w.append(r, over)
		}
		switch {
		case err != nil:
			return
		case headerSize+n == len(buffer) && n < MaxChunk:
			buffer = alignedRecord(min(8*n, MaxChunk))
		case n < smallChunk && !over():
			now := time.Now()
			if due.Before(now) {
				due = now
			}
			due = due.Add(chunkInterval)
			time.Sleep(due.Sub(now) - chunkBurst*chunkInterval)
		}
	}
}

// alignedRecord has room for size bytes, which begin a cache line. A pipe's bytes begin a page, and AMD's processors
// copy several times slower to an address that is a few bytes further into its page than the source.
func alignedRecord(size int) record {
	const cacheLine = 64
	return make(record, cacheLine+size)[cacheLine-headerSize:]
}
