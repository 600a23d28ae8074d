package policy_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func TestDecodeRefusesFieldsOfANewerVersion(t *testing.T) {
	p := parseOne(t, cleanText(t))
	p.Spec.GuardRails[1].ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	body, err := policy.Encode(p)
	require.NoError(t, err)
	_, err = policy.Decode(body)
	assert.ErrorContains(t, err, "policy.spec.guard_rails[1] has a field from a newer version")
	assert.NotEmpty(t, policy.Validate(p))
}

func TestDecodeIsBounded(t *testing.T) {
	var bomb bytes.Buffer
	compressor := gzip.NewWriter(&bomb)
	_, _ = compressor.Write(make([]byte, policy.MaxBytes+1))
	require.NoError(t, compressor.Close())
	_, err := policy.Decode(bomb.Bytes())
	assert.ErrorIs(t, err, policy.ErrTooLarge)
}

func TestLimits(t *testing.T) {
	clean, random := cleanText(t), rand.NewChaCha8([32]byte{})
	withNoise := func(size int) string {
		noise := make([]byte, size)
		_, _ = random.Read(noise)
		return fmt.Sprintf("%s  noise: x%x\n", clean, noise)
	}
	withDocuments := func(n int) string {
		var text strings.Builder
		for i := range n - 3 {
			fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a%d, namespace: default}}\n", i)
		}
		return clean + text.String()
	}
	withComment := func(size int) string { return clean + strings.Repeat("#", size-len(clean)) }
	for _, c := range []struct{ under, over, want string }{
		{withComment(policy.MaxBytes), withComment(policy.MaxBytes + 1), "p.yaml: the file is larger than the limit of 8 MiB"},
		{withDocuments(policy.MaxDocuments), withDocuments(policy.MaxDocuments + 1), "2001 standard documents and the limit is 2000"},
		{withNoise(400 << 10), withNoise(policy.MaxEncodedBytes), "and the limit is 512 KiB"},
	} {
		_, err := policy.Parse("p.yaml", []byte(c.under), policy.LoadOptions{})
		assert.NoError(t, err)
		_, err = policy.Parse("p.yaml", []byte(c.over), policy.LoadOptions{})
		assert.ErrorContains(t, err, c.want)
	}
}

func awkwardText(random *rand.Rand) string {
	pieces := []string{
		"no", "On", "y", "~", "null", "1.10", "0755", "1e3", "2030-06-30", ".inf", "<<", "=", "---", "...", "\n---\n", "%YAML 1.1", "\n", "\n", "\r\n", "\t", " ", " ",
		": ", " #", "- ", "? ", "!", "&a", "*a", "|", ">", "'", `"`, `\`, "{", "]", ",", "é", "😀", "\u0085", "\u2028", "\ufeff", "\x1b[2J", "\x00", "\x7f", strings.Repeat("word ", 30),
	}
	var text strings.Builder
	for range 1 + random.IntN(4) {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

func requireRoundTrip(t *testing.T, p *api.Policy) {
	printed, err := policy.YAML(p)
	require.NoError(t, err)
	requireSameBytes(t, p, parseOne(t, string(printed)))

	body, err := policy.Encode(p)
	require.NoError(t, err)
	decoded, err := policy.Decode(body)
	require.NoError(t, err)
	require.True(t, proto.Equal(p, decoded))
}

func TestPrintedPoliciesReadBackUnchanged(t *testing.T) {
	random, clean := rand.New(rand.NewPCG(1, 2)), parseOne(t, cleanText(t))
	for range 60 {
		p := proto.CloneOf(clean)
		p.Spec.Exceptions[0].Reason = awkwardText(random) + "."
		p.Spec.Rollout.MaxDenialPercent = new(float64(random.IntN(3)) * random.Float64())
		data := map[string]string{}
		for range 30 {
			data[awkwardText(random)] = awkwardText(random)
		}
		text, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]string{"name": "limits", "namespace": "default"}, "data": data})
		require.NoError(t, err)
		documents, problems := manifest.Parse("generated", text, manifest.Options{})
		require.NoError(t, problems.Err())
		p.Documents[2] = string(documents[0].Root.JSON())
		requireRoundTrip(t, p)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(cleanText(f))
	f.Add(fleetPolicy("a"))
	f.Fuzz(func(t *testing.T, text string) {
		policies, _ := policy.Parse("p.yaml", []byte(text), policy.LoadOptions{Offline: true})
		for _, p := range policies {
			requireRoundTrip(t, p)
		}
	})
}

func TestPrintedRevisionBecomesTheBase(t *testing.T) {
	p := parseOne(t, fleetPolicy("a"))
	for printed, want := range map[string]*string{"8f14e45fceea167a": new("8f14e45fceea167a"), "": nil, "12345": nil} {
		text, err := policy.YAMLAt(p, printed)
		require.NoError(t, err)
		changes, err := policy.LoadChanges([]string{"-"}, bytes.NewReader(text), policy.LoadOptions{})
		require.NoError(t, err)
		assert.Equal(t, want, changes[0].BaseRevisionId)
		requireSameBytes(t, p, changes[0].GetPolicy())
	}
}

func TestDiff(t *testing.T) {
	a, b := parseOne(t, fleetPolicy("a")), parseOne(t, fleetPolicy("a"))
	assert.Empty(t, policy.Diff(a, b))
	b.Spec.Tls = &api.TLS{MinVersion: "VersionTLS13"}
	assert.Equal(t, "@@ -5,3 +5,5 @@\n spec:\n   clusters:\n     all: true\n+  tls:\n+    minVersion: VersionTLS13\n", policy.Diff(a, b))
	assert.Contains(t, policy.Diff(nil, a), "+kind: FleetPolicy\n")
}
