package clip_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"hookfleet.dev/hookfleet/pkg/clip"
)

func TestTextStaysValidAndWithinTheLimit(t *testing.T) {
	assert.Equal(t, "ab", clip.Text("a\xffb", 3))
	for limit := 3; limit < 12; limit++ {
		clipped := clip.Text(strings.Repeat("é€", 4), limit)
		assert.True(t, utf8.ValidString(clipped) && len(clipped) <= limit && strings.HasSuffix(clipped, "…"), "%q", clipped)
	}
}
