// Package policy reads, validates, encodes and prints fleet policies.
package policy

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/packed"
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
	body, err := packed.Marshal(p, MaxBytes)
	switch {
	case errors.Is(err, packed.ErrTooLarge):
		return nil, errOverMaxBytes
	case err != nil:
		return nil, fmt.Errorf("encoding policy %q: %w", p.GetName(), err)
	case len(body) > MaxEncodedBytes:
		return nil, fmt.Errorf("%w: it compresses to %d KiB and the limit is %d KiB; split it into several policies",
			ErrTooLarge, (len(body)+1023)>>10, MaxEncodedBytes>>10)
	}
	return body, nil
}

// Decode reverses Encode. It refuses fields that this version does not know, since enforcing the rest of such a
// policy could allow what its author meant to deny.
func Decode(body []byte) (*api.Policy, error) {
	p := &api.Policy{}
	switch err := packed.Unmarshal(body, p, MaxBytes); {
	case errors.Is(err, packed.ErrTooLarge):
		return nil, errOverMaxBytes
	case err != nil:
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
