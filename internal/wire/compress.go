package wire

import (
	"runtime"
	"sync"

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

// Compress appends src to dst as one zstd frame. It is safe for concurrent use.
func Compress(dst, src []byte) []byte { return compressor().EncodeAll(src, dst) }

// Decompress appends what the zstd frames in src hold, at most MaxFrame bytes, to dst. It is safe for concurrent use.
func Decompress(dst, src []byte) ([]byte, error) { return decompressor().DecodeAll(src, dst) }

const (
	// minPacked is the size under which compression costs more time than it saves.
	minPacked = 768
	// maxSkipped is the most frames that go by untried while a stream does not compress.
	maxSkipped = 32
)

// packer compresses one stream's frames, and backs off while that gains nothing.
type packer struct {
	out           []byte
	skip, backoff int
}

func (p *packer) pack(head, data []byte) ([]byte, bool) {
	if len(data) < minPacked {
		return nil, false
	}
	if p.skip > 0 {
		p.skip--
		return nil, false
	}
	p.out = reuse(p.out)
	if len(head) > 0 {
		p.out = Compress(p.out, head)
	}
	p.out = Compress(p.out, data)
	if len(p.out) > len(data)-len(data)/8 {
		p.backoff = min(2*p.backoff+1, maxSkipped)
		p.skip = p.backoff
		return nil, false
	}
	p.backoff = 0
	return p.out, true
}
