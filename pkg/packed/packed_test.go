package packed_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"hookfleet.dev/hookfleet/pkg/packed"
)

func TestBothWaysHaveTheSameLimit(t *testing.T) {
	message, read := wrapperspb.String(strings.Repeat("x", 10_000)), &wrapperspb.StringValue{}
	size := proto.Size(message)
	data, err := packed.Marshal(message, size)
	require.NoError(t, err)
	assert.Less(t, len(data), size/10)

	_, err = packed.Marshal(wrapperspb.String("the next call must leave the first one's bytes alone"), size)
	require.NoError(t, err)
	require.NoError(t, packed.Unmarshal(data, read, size))
	assert.Equal(t, message.GetValue(), read.GetValue())

	_, err = packed.Marshal(message, size-1)
	assert.ErrorIs(t, err, packed.ErrTooLarge)
	assert.ErrorIs(t, packed.Unmarshal(data, read, size-1), packed.ErrTooLarge)
	assert.Error(t, packed.Unmarshal(data[:len(data)-1], read, size))
}
