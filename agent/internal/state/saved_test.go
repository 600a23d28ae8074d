package state

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// The sample was written by the first release. It must stay readable, so never write it again.
func TestFormat1IsStillRead(t *testing.T) {
	data, err := os.ReadFile("testdata/format-1.pb.gz")
	require.NoError(t, err)
	saved, err := Decode(data)
	require.NoError(t, err)

	assert.Equal(t, "from-the-hub", saved.DesiredDigest)
	assert.Equal(t, "VersionTLS13", saved.Tls.Settings.MinVersion)
	assert.Equal(t, "outage", saved.BreakGlass.Reason)
	require.Len(t, saved.Assignments, 1)
	revision, err := new(Compiler).Compile(saved.Assignments[0])
	require.NoError(t, err)
	assert.Equal(t, []string{"kube-system"}, revision.Source.Spec.GuardRails[0].Protect.Namespaces)
}

func TestUnusableStatesAreToldApart(t *testing.T) {
	newer, err := Encode(&api.SavedState{FormatVersion: FormatVersion + 1})
	require.NoError(t, err)
	_, err = Decode(newer)
	assert.ErrorIs(t, err, ErrNewerFormat)

	_, err = FromSecret(nil)
	assert.ErrorIs(t, err, ErrMissing)

	whole, err := Encode(&api.SavedState{FormatVersion: FormatVersion, DesiredDigest: "d"})
	require.NoError(t, err)
	unversioned, err := Encode(&api.SavedState{})
	require.NoError(t, err)
	var bomb bytes.Buffer
	writer := gzip.NewWriter(&bomb)
	_, err = writer.Write(make([]byte, 2*maxUnpackedBytes))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	for name, data := range map[string][]byte{"empty": nil, "cut": whole[:len(whole)-3], "unversioned": unversioned, "bomb": bomb.Bytes()} {
		_, err := Decode(data)
		assert.ErrorContains(t, err, "is corrupt", name)
	}
}

func TestTheLargestSetOfPoliciesFitsInASecret(t *testing.T) {
	saved := &api.SavedState{}
	for range 500 {
		body := make([]byte, policy.MaxClusterBytes/500)
		rand.Read(body)
		saved.Assignments = append(saved.Assignments, &api.Assignment{Policy: rand.Text() + rand.Text(), RevisionId: rand.Text(), Body: body})
	}
	_, err := Encode(saved)
	require.NoError(t, err)

	saved.Assignments[0].Body = make([]byte, 200<<10)
	rand.Read(saved.Assignments[0].Body)
	_, err = Encode(saved)
	assert.ErrorIs(t, err, ErrTooLarge)
}

func TestTheDigestFollowsTheContent(t *testing.T) {
	digest := func(saved *api.SavedState) string {
		require.NoError(t, Seal(saved))
		return saved.Digest
	}
	saved := &api.SavedState{DesiredDigest: "a"}
	assert.Equal(t, digest(saved), digest(proto.CloneOf(saved)))
	assert.NotEqual(t, digest(saved), digest(&api.SavedState{DesiredDigest: "b"}))
}

func TestABodyIsCompiledOnceWhileItIsHeld(t *testing.T) {
	body, err := policy.Encode(&api.Policy{Name: "a"})
	require.NoError(t, err)
	var compiler Compiler
	first, err := compiler.Compile(&api.Assignment{Body: body})
	require.NoError(t, err)
	second, err := compiler.Compile(&api.Assignment{Body: bytes.Clone(body)})
	require.NoError(t, err)
	assert.Same(t, first, second)
}

func FuzzDecode(f *testing.F) {
	sample, err := os.ReadFile("testdata/format-1.pb.gz")
	require.NoError(f, err)
	f.Add(sample)
	f.Fuzz(func(t *testing.T, data []byte) {
		if saved, err := Decode(data); err == nil {
			require.EqualValues(t, FormatVersion, saved.FormatVersion)
		}
	})
}
