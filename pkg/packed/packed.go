// Package packed is the form in which large messages are stored: protobuf, gzipped.
package packed

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"google.golang.org/protobuf/proto"
)

// ErrTooLarge means that a message takes more than the given limit when it is not compressed.
var ErrTooLarge = errors.New("the message is too large")

// packer is kept between calls, since a compressor takes most of a megabyte.
type packer struct {
	plain      []byte
	packed     bytes.Buffer
	compressor *gzip.Writer
}

// level is the lowest that also shrinks text without repeats, such as the base64 of a certificate.
const level = 7

var packers = sync.Pool{New: func() any {
	compressor, _ := gzip.NewWriterLevel(nil, level) // Fails only for an unknown level.
	return &packer{compressor: compressor}
}}

// Marshal refuses what Unmarshal would with the same limit. One build packs equal messages to equal bytes.
func Marshal(message proto.Message, limit int) (data []byte, err error) {
	p := packers.Get().(*packer)
	defer packers.Put(p)
	if p.plain, err = (proto.MarshalOptions{Deterministic: true}).MarshalAppend(p.plain[:0], message); err != nil {
		return nil, err
	}
	if len(p.plain) > limit {
		return nil, ErrTooLarge
	}
	p.packed.Reset()
	p.compressor.Reset(&p.packed)
	_, _ = p.compressor.Write(p.plain) // A buffer takes every write.
	_ = p.compressor.Close()
	return bytes.Clone(p.packed.Bytes()), nil
}

// Unmarshal stops reading at the limit.
func Unmarshal(data []byte, message proto.Message, limit int) error {
	decompressor, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	plain, err := io.ReadAll(io.LimitReader(decompressor, int64(limit)+1))
	if err != nil {
		return err
	}
	if len(plain) > limit {
		return ErrTooLarge
	}
	return proto.Unmarshal(plain, message)
}
