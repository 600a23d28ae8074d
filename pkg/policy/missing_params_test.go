package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func TestABindingThatWouldDenyForWantOfParametersIsRefused(t *testing.T) {
	const ref = "  paramRef: {name: usual, parameterNotFoundAction: Deny}\n"
	misspelt, namespaced := []string{"{name: usual, ", "{name: usaul, "}, []string{"scope: Cluster", "scope: Namespaced"}
	for name, c := range map[string]struct {
		edits []string
		want  string
	}{
		"found":    {},
		"misspelt": {misspelt, `p.yaml:18: spec.paramRef: the policy's files hold no Limit named "usaul", and none is read from a cluster`},
		// Kubernetes denies for a misconfigured binding whatever its actions.
		"under Warn":         {append(misspelt, "[Deny]", "[Warn]"), `hold no Limit named "usaul"`},
		"by selector":        {[]string{"{name: usual, ", "{selector: {matchLabels: {a: b}}, "}, "hold no Limit with the selector's labels"},
		"allowed when lost":  {edits: append(misspelt, "Action: Deny", "Action: Allow")},
		"errors are ignored": {edits: append(misspelt, "  paramKind", "  failurePolicy: Ignore\n  paramKind")},
		"one namespace only": {namespaced, "every request outside default would be denied; add `namespace: default` or a namespaceSelector"},
		"chosen namespaces":  {edits: append(namespaced, ref, ref+"  matchResources: {namespaceSelector: {matchLabels: {a: b}}}\n")},
		"no paramRef":        {[]string{ref, ""}, `p.yaml:15: spec: there is no paramRef, so params is null`},
		"null is expected":   {edits: []string{ref, "", "expression: ", "expression: params == null || "}},
	} {
		text := []byte(edit(t, library, c.edits...))
		opts := policy.LoadOptions{Name: "p", Clusters: &api.ClusterSelector{All: true}}
		if _, err := policy.Parse("p.yaml", text, opts); c.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.want, name)
		}

		opts.AllowMissingParams = true
		for _, opts := range []policy.LoadOptions{opts, {Offline: true}} {
			_, err := policy.Parse("p.yaml", text, opts)
			assert.NoError(t, err, name)
		}
	}
}
