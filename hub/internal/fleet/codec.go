package fleet

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
)

// ServerOptions are what a gRPC server needs to carry Sync for many clusters.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(grpcproto.Name)}),
		// TLS already buffers what it reads.
		grpc.ReadBufferSize(0),
		// Windows that adapt cost a ping and its answer for each message.
		grpc.StaticStreamWindowSize(1 << 20),
		grpc.StaticConnWindowSize(1 << 20),
	}
}

// frame is an encoded SyncResponse that many streams send. Large bodies are not copied into it.
type frame struct {
	buffers mem.BufferSlice
	bodies  int
}

// codec sends a frame as it is, and leaves every other message to the standard codec.
type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if f, ok := v.(*frame); ok {
		return f.buffers, nil // Freeing a SliceBuffer does nothing.
	}
	return c.CodecV2.Marshal(v)
}

// Field numbers, which tests hold to the schema.
const (
	desiredField      protowire.Number = 1 // of SyncResponse
	planQuestionField protowire.Number = 3
	assignmentField   protowire.Number = 2 // of both DesiredState and PlanQuestion
	bodyField         protowire.Number = 4 // of Assignment
)

// sharedBodyBytes is the size from which referring to a body is cheaper than copying it.
const sharedBodyBytes = 1024

// parcel is an assignment and, if the agent lacks it, its body.
type parcel struct {
	assignment *api.Assignment
	body       []byte
}

// newFrame encodes a SyncResponse whose given field is head with the parcels as its assignments.
func newFrame(field protowire.Number, head proto.Message, parcels []parcel) *frame {
	f := &frame{buffers: mem.BufferSlice{nil}}
	pending := mustMarshal(head)
	for _, p := range parcels {
		fields := mustMarshal(p.assignment)
		if len(p.body) > 0 {
			fields = appendHeader(fields, bodyField, len(p.body))
			f.bodies++
		}
		pending = append(appendHeader(pending, assignmentField, len(fields)+len(p.body)), fields...)
		if len(p.body) < sharedBodyBytes {
			pending = append(pending, p.body...)
			continue
		}
		f.buffers, pending = append(f.buffers, mem.SliceBuffer(pending), mem.SliceBuffer(p.body)), nil
	}
	if len(pending) > 0 {
		f.buffers = append(f.buffers, mem.SliceBuffer(pending))
	}
	f.buffers[0] = mem.SliceBuffer(appendHeader(nil, field, f.buffers[1:].Len()))
	return f
}

func appendHeader(b []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(length))
}

// mustMarshal is for messages whose text has been through protobuf before, since only invalid UTF-8 can fail.
func mustMarshal(m proto.Message) []byte {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(err)
	}
	return encoded
}
