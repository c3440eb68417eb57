package wire

import (
	"encoding/binary"
	"errors"

	"github.com/cortexkit/ck-motor/internal/contract"
)

// Output is one chunk of a job's output. Chunks are numbered from 1.
type Output struct {
	Seq    uint64
	Stderr bool
	// Truncated says that the chunks before this one, which the reader asked for, are gone.
	Truncated bool
	Bytes     []byte
}

const (
	outputHead      = 9 // the sequence number and the flags
	outputStderr    = 1
	outputTruncated = 2
)

// WriteOutput queues a chunk of output. It is not CBOR, so that its bytes are not copied.
func (c *Conn) WriteOutput(o Output) error {
	var head [outputHead]byte
	binary.BigEndian.PutUint64(head[:], o.Seq)
	if o.Stderr {
		head[8] |= outputStderr
	}
	if o.Truncated {
		head[8] |= outputTruncated
	}
	return c.WriteData(KindOutput, head[:], o.Bytes)
}

// Output decodes a frame of KindOutput. The chunk's Bytes alias the frame's Body.
func (f Frame) Output() (Output, error) {
	if f.Kind != KindOutput || len(f.Body) < outputHead {
		return Output{}, errors.New("the peer sent a bad chunk of output")
	}
	return Output{
		Seq:       binary.BigEndian.Uint64(f.Body),
		Stderr:    f.Body[8]&outputStderr != 0,
		Truncated: f.Body[8]&outputTruncated != 0,
		Bytes:     f.Body[outputHead:],
	}, nil
}

// Record is the chunk as exec-remote/v1 has it.
func (o Output) Record() contract.Output {
	record := contract.Output{Seq: o.Seq, Stream: contract.Stdout, Bytes: o.Bytes}
	if o.Stderr {
		record.Stream = contract.Stderr
	}
	if o.Truncated {
		record.TruncatedBeforeSeq = &o.Seq
	}
	return record
}
