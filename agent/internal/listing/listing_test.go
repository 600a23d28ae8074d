package listing

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPageThatIsCutShortIsAnError(t *testing.T) {
	const page = `{"kind":"List","items":[{"a":1},{"a":2}],"metadata":{"continue":"next"}}`
	read := func(text string) (items int, token string, err error) {
		token, err = readPage(strings.NewReader(text), func([]byte) error { items++; return nil })
		return items, token, err
	}
	items, token, err := read(page)
	require.NoError(t, err)
	assert.Equal(t, []any{2, "next"}, []any{items, token})
	for length := range len(page) {
		_, _, err := read(page[:length])
		assert.Error(t, err, page[:length])
	}
}
