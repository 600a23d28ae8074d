package manifest_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

func TestYAMLWrittenInPiecesReadsBackWhole(t *testing.T) {
	for _, text := range []string{
		`{}`, `[]`, `null`, `"no"`, ` [ 1 , [ ] , { } , [2, 3] ] `,
		`{"a": [], "b": [{"c": [1, 2], "d": "x\ny\n"}, "x\n\n", "\n", null], "e": {"f": [true]}, "on": "1.10"}`,
		`{"` + strings.Repeat("long ", 20) + `": [1, 2]}`,
	} {
		var out bytes.Buffer
		require.NoError(t, manifest.WriteYAML(&out, []byte(text)))
		back, err := yaml.YAMLToJSONStrict(out.Bytes())
		require.NoError(t, err, out.String())
		assert.JSONEq(t, text, string(back), out.String())
	}
	for _, text := range []string{`{"a":`, strings.Repeat("[", 200) + strings.Repeat("]", 200)} {
		assert.Error(t, manifest.WriteYAML(&bytes.Buffer{}, []byte(text)), text)
	}
}
