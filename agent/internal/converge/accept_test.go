package converge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/floor"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func newAcceptor() Acceptor {
	return Acceptor{Compiler: &state.Compiler{}, Site: registration.Site{Service: "hookfleet", Floor: floor.Floor{AgentNamespace: names.DefaultNamespace}}}
}

func revision(t testing.TB, name string, number int, spec *api.PolicySpec) *api.Assignment {
	body, err := policy.Encode(&api.Policy{Name: name, Spec: spec})
	require.NoError(t, err)
	return &api.Assignment{Policy: name, RevisionId: fmt.Sprint(name, number), Body: body}
}

func curves(names ...string) *api.PolicySpec {
	return &api.PolicySpec{Tls: &api.TLS{CurvePreferences: names}}
}

// bulky is a valid spec that compresses to about size bytes.
func bulky(size int) *api.PolicySpec {
	r, noise := rand.New(rand.NewPCG(uint64(size), 1)), make([]byte, size*8/7)
	for i := range noise {
		noise[i] = byte(r.IntN(128))
	}
	return &api.PolicySpec{Rollout: &api.RolloutSpec{Shadow: string(noise)}}
}

func running(policies *Policies) (ids []string) {
	for _, assigned := range policies.Assigned {
		ids = append(ids, assigned.RevisionId)
	}
	return ids
}

func TestABadRevisionIsRejectedAlone(t *testing.T) {
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 1000, protowire.VarintType), 1)
	newerSpec, newerAssignment := &api.PolicySpec{}, revision(t, "b", 2, nil)
	newerSpec.ProtoReflect().SetUnknown(unknown)
	newerAssignment.ProtoReflect().SetUnknown(unknown)
	acceptor := newAcceptor()
	pinned, large := revision(t, "pinned", 1, curves("X25519")), revision(t, "large", 1, bulky(480<<10))
	current, rejections := acceptor.Accept(nil, []*api.Assignment{revision(t, "a", 1, nil), revision(t, "b", 1, nil), revision(t, "gone", 1, nil), large, pinned})
	require.Empty(t, rejections)

	for reason, bad := range map[string]*api.Assignment{
		"decoding the policy":      {Policy: "b", RevisionId: "b2", Body: []byte("junk")},
		"a field from a newer":     revision(t, "b", 2, newerSpec),
		"only a newer agent knows": newerAssignment,
		"spec.guardRails[0]":       revision(t, "b", 2, &api.PolicySpec{GuardRails: []*api.GuardRail{{Name: "empty"}}}),
		"spec.tls":                 revision(t, "b", 2, curves("unheard-of")),
		"pinned":                   revision(t, "b", 2, curves("24")),
		"the limit is 900 KiB":     revision(t, "b", 2, bulky(430<<10)),
	} {
		next, rejections := acceptor.Accept(current, []*api.Assignment{revision(t, "a", 2, nil), bad, revision(t, "c", 1, nil), large, pinned})
		assert.Equal(t, []string{"a2", "b1", "c1", "large1", "pinned1"}, running(next), reason)
		require.Len(t, rejections, 1, reason)
		assert.Equal(t, "b2", rejections[0].RevisionId)
		assert.Contains(t, rejections[0].Reason, reason)
	}
}

func TestTwoPoliciesMayChangeTogether(t *testing.T) {
	acceptor := newAcceptor()
	current, _ := acceptor.Accept(nil, []*api.Assignment{revision(t, "a", 1, curves("X25519")), revision(t, "b", 1, curves("X25519"))})
	next, rejections := acceptor.Accept(current, []*api.Assignment{revision(t, "a", 2, curves("24")), revision(t, "b", 2, curves("24"))})
	assert.Empty(t, rejections)
	assert.Equal(t, []string{"a2", "b2"}, running(next))
}

func TestAShadowChangesNoTLSAndARejectedOneIsLeftOut(t *testing.T) {
	acceptor, stable, shadow := newAcceptor(), revision(t, "a", 1, curves("X25519")), revision(t, "a", 2, curves("24"))
	shadow.Shadow = true
	current, rejections := acceptor.Accept(nil, []*api.Assignment{stable, shadow})
	require.Empty(t, rejections)
	assert.Equal(t, []string{"X25519"}, current.TLS.Settings.CurvePreferences)

	next, rejections := acceptor.Accept(current, []*api.Assignment{stable, {Policy: "a", RevisionId: "a3", Shadow: true}})
	assert.Len(t, rejections, 1)
	assert.Equal(t, []string{"a1"}, running(next))
	assert.Same(t, current.Assigned[0].Revision, next.Assigned[0].Revision, "an unchanged revision is not compiled again")
}

// BenchmarkAcceptOneChangeAmong500 measures the sync role's own work between a push and the write of the Secret.
func BenchmarkAcceptOneChangeAmong500(b *testing.B) {
	spec := func(team string) *api.PolicySpec {
		return &api.PolicySpec{GuardRails: []*api.GuardRail{
			{Name: "own", Protect: &api.Protect{Namespaces: []string{team}, Allow: &api.Subjects{Groups: []string{team}}}},
			{Name: "pods", PodSecurity: &api.PodSecurity{Level: "baseline"}, ExcludeNamespaces: []string{team}},
		}}
	}
	var wanted []*api.Assignment
	for i := range 500 {
		wanted = append(wanted, revision(b, fmt.Sprint("team-", i), 1, spec(fmt.Sprint("team-", i))))
	}
	acceptor := newAcceptor()
	current, rejections := acceptor.Accept(nil, wanted)
	require.Empty(b, rejections)
	for i := 0; b.Loop(); i++ {
		wanted = slices.Clone(wanted)
		wanted[0] = revision(b, "team-0", i+2, spec(fmt.Sprint("other-", i)))
		current, _ = acceptor.Accept(current, wanted)
	}
}
