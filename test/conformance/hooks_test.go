package main

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/generate"
)

// seen is a message that tells in which version a policy got the request.
const seen = `'seen:%s:' + [request.resource.version, request.requestResource.version, request.kind.version,
	string((object == null ? oldObject : object).apiVersion)].join(':') + ';'`

var seenBy = regexp.MustCompile(`seen:(\w+):[^;']+;`)

// One cluster has each policy twice: natively with Warn, and through its agent. So this covers what the engine alone
// cannot: which requests the registered hooks send, and how the API server converts them.
func TestAnAgentSeesWhatNativePoliciesSee(t *testing.T) {
	bin, err := devfleet.Build()
	require.NoError(t, err)
	fleet, err := devfleet.Start(t.Context(), devfleet.Options{Dir: t.TempDir(), Bin: bin, Members: 1})
	require.NoError(t, err)
	t.Cleanup(fleet.Stop)
	s, g := prepare(t, fleet.Members[0].Cluster), generate.New(*seed)
	reached := append(slices.Clone(collections),
		collection{"/apis/example.com/v3/namespaces/plain/widgets", "example.com/v3", "Widget", true},
		collection{"/apis/example.com/v2/namespaces/kube-system/widgets", "example.com/v2", "Widget", true})
	s.populate(t, reached)

	// Hooks are merged, so a cluster with many policies would send everything.
	files := make([]string, *cases/15)
	for round := range files {
		for i := range 1 + g.IntN(3) {
			name := fmt.Sprintf("r%dp%d", round, i)
			n := generateObjector(g, name, fmt.Sprint("user-", round))
			n.policy["validations"] = []fields{{"expression": "false", "messageExpression": fmt.Sprintf(seen, name)}}
			require.NotNil(t, s.install(t, n, ""))
			// A denial hides the answers of the other hooks, so only the first policy may deny.
			if i == 0 {
				n.binding["validationActions"] = []string{generate.OneOf(g, "Deny", "Deny", "Warn")}
			}
			policy, binding := n.documents()
			files[round] += "---\n" + toJSON(t, policy) + "\n---\n" + toJSON(t, binding) + "\n"
		}
	}
	s.settle(t)

	matches := 0
	for round, file := range files {
		require.NoError(t, fleet.Hubctl(t.Context(), file, "set-policy", "generated", "-f", "-", "--all-clusters", "--wait").Err())
		for range 40 {
			method, path, body := generateRequest(g, reached)
			a := s.call(t, fmt.Sprint("user-", round), method, path, body)
			var natives []string
			ours := a.status.Message
			for _, warning := range a.warnings {
				if strings.HasPrefix(warning, "Validation failed for ValidatingAdmissionPolicy") {
					natives = append(natives, warning)
				} else {
					ours += "\n" + warning
				}
			}
			require.True(t, a.code < http.StatusBadRequest || strings.Contains(ours, "denied the request"), ours)
			wantNames, want := sightings(strings.Join(natives, "\n"))
			gotNames, got := sightings(ours)
			about := fmt.Sprintf("%s %s %v\n%s\n%s", method, path, body, ours, file)
			require.Equal(t, wantNames, gotNames, about)
			// A rule that names two other versions than the request's judges both, and a denial tells of one.
			if !strings.Contains(path, "/v3/") {
				require.Equal(t, want, got, about)
			}
			matches += len(want)
		}
	}
	t.Logf("%d matches", matches)
	assert.Positive(t, matches)
}

func sightings(text string) (policies, messages []string) {
	for _, match := range seenBy.FindAllStringSubmatch(text, -1) {
		policies, messages = append(policies, match[1]), append(messages, match[0])
	}
	slices.Sort(policies)
	slices.Sort(messages)
	return slices.Compact(policies), messages
}
