package wire

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// codecs bounds how many frames are compressed, or decompressed, at once, and with it the memory for that.
func codecs() int { return min(runtime.GOMAXPROCS(0), 8) }

// The options are constant and valid, so building the codecs cannot fail.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithEncoderConcurrency(codecs()), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(codecs()), zstd.WithDecoderMaxMemory(MaxFrame))
		return d
	})
)

// Codec is a way to compress. It is the first byte of what Compress makes.
type Codec uint8

const (
	// Tight is zstd.
	Tight Codec = iota
	// Quick is S2, which makes source code a third larger than Tight does, in a quarter of the time.
	Quick
)

// Quick is for bulk on a local network, which carries bytes faster than zstd packs them.
const (
	minQuickSize      = 128 << 10
	maxQuickRoundTrip = 2 * time.Millisecond
)

// Link is a stream between a client and a runner.
type Link interface {
	io.ReadWriteCloser
	RoundTrip() time.Duration
}

// Codec returns the one that gets so many bytes to the peer soonest.
func (c *Conn) Codec(size int) Codec {
	link, timed := c.stream.(Link)
	if timed && size >= minQuickSize && link.RoundTrip() <= maxQuickRoundTrip {
		return Quick
	}
	return Tight
}

// Compress packs src into buffer, or into a larger one. It is safe for concurrent use.
func Compress(buffer []byte, codec Codec, src []byte) []byte {
	buffer = append(buffer[:0], byte(codec))
	if codec == Tight {
		return compressor().EncodeAll(src, buffer)
	}
	buffer = slices.Grow(buffer, s2.MaxEncodedLen(len(src)))
	return buffer[:1+len(s2.Encode(buffer[1:], src))]
}

var errPacked = errors.New("malformed compressed data")

// Decompress is the inverse of Compress, for at most MaxFrame bytes.
func Decompress(buffer, packed []byte) ([]byte, error) {
	switch {
	case len(packed) == 0:
	case Codec(packed[0]) == Tight:
		return decompressor().DecodeAll(packed[1:], buffer[:0])
	case Codec(packed[0]) == Quick:
		if size, err := s2.DecodedLen(packed[1:]); err == nil && size <= MaxFrame {
			return s2.Decode(buffer, packed[1:])
		}
	}
	return nil, errPacked
}

const (
	// minPacked is the size under which compression costs more time than it saves.
	minPacked = 768
	// maxSkipped is the most frames that go by untried while a stream does not compress.
	maxSkipped = 32
)

// packer compresses one stream's frames, and backs off while that gains nothing.
type packer struct {
	joined, out   []byte
	skip, backoff int
}

func (p *packer) pack(codec Codec, head, data []byte) ([]byte, bool) {
	if len(data) < minPacked {
		return nil, false
	}
	if p.skip > 0 {
		p.skip--
		return nil, false
	}
	if len(head) > 0 {
		p.joined = append(append(reuse(p.joined), head...), data...)
		data = p.joined
	}
	p.out = Compress(reuse(p.out), codec, data)
	if len(p.out) > len(data)-len(data)/8 {
		p.backoff = min(2*p.backoff+1, maxSkipped)
		p.skip = p.backoff
		return nil, false
	}
	p.backoff = 0
	return p.out, true
}
