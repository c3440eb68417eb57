package mux

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"sync"
)

const (
	// A record is a zero byte, the length of its body in three bytes, the body's CRC-32 and the body.
	recordHeader = 8
	yamuxHeader  = 12
	yamuxData    = 0
	maxRecord    = yamuxHeader + maxChunk
)

var errDamaged = errors.New("something else wrote to the channel, such as a background program of a shell start-up file")

// records sends each yamux frame as one record in one write; yamux itself writes header and body apart.
//
// The runner's side of the channel is an SSH session's stdout, which programs started by the login shell share. Their
// text between records is skipped. Text that lands inside one ends the session before any of it is read as data.
type records struct {
	in *bufio.Reader
	// unread is the rest of the current record. It aliases the buffer of in.
	unread []byte

	out     io.Writer
	pending []byte

	close func()
	fail  func(error)
}

func newRecords(in io.Reader, channel Channel, fail func(error)) *records {
	return &records{
		in:      bufio.NewReaderSize(in, 2*(recordHeader+maxRecord)),
		out:     channel.Out,
		pending: make([]byte, recordHeader),
		close:   sync.OnceFunc(channel.Close),
		fail:    fail,
	}
}

func (r *records) Write(b []byte) (int, error) {
	isHeader := len(r.pending) == recordHeader
	r.pending = append(r.pending, b...)
	if isHeader && len(b) == yamuxHeader && b[1] == yamuxData && binary.BigEndian.Uint32(b[8:]) > 0 {
		return len(b), nil
	}
	record, body := r.pending, r.pending[recordHeader:]
	r.pending = r.pending[:recordHeader]
	binary.BigEndian.PutUint32(record, uint32(len(body))) // At most maxRecord, so the first byte is zero.
	binary.BigEndian.PutUint32(record[4:], crc32.ChecksumIEEE(body))
	if _, err := r.out.Write(record); err != nil {
		r.fail(err)
		return 0, err
	}
	return len(b), nil
}

func (r *records) Read(b []byte) (int, error) {
	for len(r.unread) == 0 {
		if err := r.next(); err != nil {
			if errors.Is(err, io.EOF) {
				r.fail(errors.New("the connection closed"))
			}
			r.fail(err)
			return 0, err
		}
	}
	n := copy(b, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *records) next() error {
	header, err := r.in.Peek(recordHeader)
	if err != nil {
		return err
	}
	if header[0] != 0 {
		_, err := r.in.Discard(1)
		return err
	}
	size, sum := int(binary.BigEndian.Uint32(header)), binary.BigEndian.Uint32(header[4:])
	if size > maxRecord {
		return errDamaged
	}
	record, err := r.in.Peek(recordHeader + size)
	if err != nil {
		return err
	}
	if crc32.ChecksumIEEE(record[recordHeader:]) != sum {
		return errDamaged
	}
	r.unread = record[recordHeader:]
	_, err = r.in.Discard(len(record))
	return err
}

func (r *records) Close() error {
	r.close()
	return nil
}
