// Package policy reads, validates, encodes and prints fleet policies.
package policy

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Limits of one policy.
const (
	MaxBytes        = 8 << 20
	MaxDocuments    = 2000
	MaxEncodedBytes = 512 << 10
)

// MaxClusterBytes limits the encoded policies of one cluster together. They share a Secret, which holds 1 MiB.
const MaxClusterBytes = 900 << 10

// ErrTooLarge is wrapped by the errors of Encode and Decode for a policy past a size limit.
var ErrTooLarge = errors.New("the policy is too large")

var errOverMaxBytes = fmt.Errorf("%w: the limit is %d MiB; split it into several policies", ErrTooLarge, MaxBytes>>20)

// Encode returns the form in which a policy is stored and sent. One build encodes equal policies to equal bytes.
func Encode(p *api.Policy) ([]byte, error) {
	plain, err := proto.MarshalOptions{Deterministic: true}.Marshal(p)
	if err != nil {
		return nil, fmt.Errorf("encoding policy %q: %w", p.GetName(), err)
	}
	if len(plain) > MaxBytes {
		return nil, errOverMaxBytes
	}
	var body bytes.Buffer
	compressor := gzip.NewWriter(&body)
	_, _ = compressor.Write(plain) // A buffer takes every write.
	_ = compressor.Close()
	if body.Len() > MaxEncodedBytes {
		return nil, fmt.Errorf("%w: it compresses to %d KiB and the limit is %d KiB; split it into several policies",
			ErrTooLarge, (body.Len()+1023)>>10, MaxEncodedBytes>>10)
	}
	return body.Bytes(), nil
}

// Decode reverses Encode. It refuses fields that this version does not know, since enforcing the rest of such a
// policy could allow what its author meant to deny.
func Decode(body []byte) (*api.Policy, error) {
	decompressor, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("decompressing the policy: %w", err)
	}
	plain, err := io.ReadAll(io.LimitReader(decompressor, MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("decompressing the policy: %w", err)
	}
	if len(plain) > MaxBytes {
		return nil, errOverMaxBytes
	}
	p := &api.Policy{}
	if err := proto.Unmarshal(plain, p); err != nil {
		return nil, fmt.Errorf("decoding the policy: %w", err)
	}
	if err := refuseUnknownFields(p); err != nil {
		return nil, err
	}
	return p, nil
}

func refuseUnknownFields(p *api.Policy) error {
	return protorange.Range(p.ProtoReflect(), func(at protopath.Values) error {
		if message, ok := at.Index(-1).Value.Interface().(protoreflect.Message); ok && len(message.GetUnknown()) > 0 {
			return fmt.Errorf("policy%s has a field from a newer version of Hookfleet; upgrade this component", at.Path[1:])
		}
		return nil
	})
}
