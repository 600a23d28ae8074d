package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/devfleet"
)

// labelRule is a guardRails section that judges the ConfigMaps whose label "subject" is the given one.
func labelRule(subject, expression string) string {
	return fmt.Sprintf(`
  guardRails:
  - name: rule
    validate:
      matchConstraints:
        objectSelector: {matchLabels: {subject: %s}}
        resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
      validations:
      - {expression: %q, message: refused by the rule}`, subject, expression)
}

// canaryFirst is a rollout section whose first wave is member-1.
func canaryFirst(wave, settings string) string {
	return "\n  rollout: {waves: [{clusters: {matchLabels: {ring: canary}}, " + wave + "}], " + settings + "}"
}

// writeAbout sends a request that labelRule(subject) judges.
func writeAbout(t *testing.T, member *devfleet.Member, subject string) error {
	return writeConfigMap(t, member.Dev, "default", map[string]string{"subject": subject})
}

// readJSON runs a command with -o json and decodes what it prints.
func (f fleet) readJSON(c require.TestingT, t *testing.T, into proto.Message, args ...string) {
	result := f.Hubctl(t.Context(), "", append(args, "-o", "json")...)
	require.NoError(c, result.Err())
	require.NoError(c, protojson.Unmarshal([]byte(result.Stdout), into))
}

func (f fleet) awaitRollout(t *testing.T, name string, want api.RolloutState) *api.PolicyStatus {
	t.Helper()
	policy := &api.PolicyStatus{}
	eventually(t, func(c *assert.CollectT) {
		f.readJSON(c, t, policy, "rollout", "status", name)
		require.Equal(c, want.String(), policy.GetRollout().GetState().String(), policy.GetRollout().GetReason())
	})
	return policy
}

func TestRollouts(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2)
	canary, other := f.Members[0], f.Members[1]

	t.Run("of two at once only the one that errors on the canary rolls back", func(t *testing.T) {
		f.setPolicy(t, fleetPolicy("bad", everywhere+labelRule("bad", "true")))
		untouched := steadily(t, func() error { return writeAbout(t, other, "bad") })

		require.NoError(t, f.trySetPolicy(t, fleetPolicy("bad", everywhere+canaryFirst("soak: 1h", "")+labelRule("bad", "object.data.missing == 'x'"))).Err())
		require.NoError(t, f.trySetPolicy(t, fleetPolicy("good", everywhere+canaryFirst("soak: 2s", "")+labelRule("good", "false"))).Err())
		eventually(t, func(c *assert.CollectT) { assert.ErrorContains(c, writeAbout(t, canary, "bad"), "no such key") })

		bad := f.awaitRollout(t, "bad", api.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
		assert.EqualValues(t, 1, bad.GetStable().GetNumber())
		assert.Equal(t, 1, f.Hubctl(t.Context(), "", "rollout", "status", "bad", "--wait").Code)
		eventually(t, func(c *assert.CollectT) { assert.NoError(c, writeAbout(t, canary, "bad")) })

		f.hubctl(t, "rollout", "status", "good", "--wait")
		require.ErrorContains(t, writeAbout(t, canary, "good"), "refused by the rule")
		require.ErrorContains(t, writeAbout(t, other, "good"), "refused by the rule")
		untouched.requireNoFailure()
	})

	t.Run("a manual gate outlasts a killed hub", func(t *testing.T) {
		require.NoError(t, f.trySetPolicy(t, fleetPolicy("gated", everywhere+canaryFirst("manual: true", "")+labelRule("gated", "false"))).Err())
		f.awaitRollout(t, "gated", api.RolloutState_ROLLOUT_STATE_WAITING)
		f.Hub.Kill()
		require.NoError(t, f.StartHub(t.Context()))
		awaitState(t, canary, api.State_STATE_ENFORCED)
		awaitState(t, other, api.State_STATE_ENFORCED)
		f.awaitRollout(t, "gated", api.RolloutState_ROLLOUT_STATE_WAITING)
		require.ErrorContains(t, writeAbout(t, canary, "gated"), "refused by the rule")
		require.NoError(t, writeAbout(t, other, "gated"))

		f.hubctl(t, "rollout", "promote", "gated")
		f.hubctl(t, "rollout", "status", "gated", "--wait")
		require.ErrorContains(t, writeAbout(t, other, "gated"), "refused by the rule")
	})

	t.Run("denials pause a rollout and are shown", func(t *testing.T) {
		require.NoError(t, f.trySetPolicy(t, fleetPolicy("strict", everywhere+canaryFirst("soak: 1h", "maxDenialPercent: 10")+labelRule("strict", "false"))).Err())
		denied := steadily(t, func() error { _ = writeAbout(t, canary, "strict"); return nil })
		f.awaitRollout(t, "strict", api.RolloutState_ROLLOUT_STATE_PAUSED)
		denied.requireNoFailure()
		eventually(t, func(c *assert.CollectT) {
			assert.Regexp(c, `member-1 +Deny +strict/rule +1 +dev +CREATE ConfigMap .*refused by the rule`, f.hubctl(t, "rollout", "status", "strict"))
		})
		require.ErrorContains(t, writeAbout(t, canary, "strict"), "refused by the rule", "denials must not remove the rule")

		f.hubctl(t, "rollout", "abort", "strict")
		eventually(t, func(c *assert.CollectT) { assert.NoError(c, writeAbout(t, canary, "strict")) })
		require.NoError(t, writeAbout(t, other, "strict"))
	})

	t.Run("a shadow records what protect would deny and denies nothing", func(t *testing.T) {
		addNamespace(t, other, "vault", nil)
		require.NoError(t, f.trySetPolicy(t, fleetPolicy("vault", everywhere+`
  rollout: {shadow: 1h}
  guardRails:
  - {name: keep-out, protect: {namespaces: [vault]}}`)).Err())
		eventually(t, func(c *assert.CollectT) {
			require.NoError(t, writeConfigMap(t, other.Dev, "vault", nil))
			assert.Regexp(c, `member-2 +Deny +vault/keep-out +1 \(shadow\) +dev`, f.hubctl(t, "denials", "--policy", "vault"))
		})
		f.hubctl(t, "rollout", "promote", "vault")
		f.hubctl(t, "rollout", "status", "vault", "--wait")
		require.ErrorContains(t, writeConfigMap(t, other.Dev, "vault", nil), `rule "keep-out"`)
	})

	t.Run("an offline cluster neither passes nor blocks a wave, and catches up", func(t *testing.T) {
		other.Agent.Kill()
		awaitState(t, other, api.State_STATE_STALE)
		const wholeFleetFirst = "\n  rollout: {waves: [{percent: 100}], offlineTimeout: 1s}"
		require.NoError(t, f.trySetPolicy(t, fleetPolicy("late", everywhere+wholeFleetFirst+labelRule("late", "false"))).Err())
		late := f.awaitRollout(t, "late", api.RolloutState_ROLLOUT_STATE_COMPLETE)
		assert.Regexp(t, `late +1 +all +1/2`, f.hubctl(t, "get", "policies", late.GetName()))

		require.NoError(t, other.StartAgent(t.Context()))
		f.hubctl(t, "rollout", "status", "late", "--wait")
		require.ErrorContains(t, writeAbout(t, other, "late"), "refused by the rule")
	})
}

func TestChangingAPolicy(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2)
	member := f.Members[0]

	t.Run("a plan counts what violations then reports, and changes nothing", func(t *testing.T) {
		for i, m := range f.Members {
			for range 3 + i {
				require.NoError(t, writeConfigMap(t, m.Dev, "default", nil))
			}
			require.NoError(t, writeOwned(t, m))
		}
		file := filepath.Join(t.TempDir(), "owners.yaml")
		require.NoError(t, os.WriteFile(file, []byte(fleetPolicy("owners", everywhere+ownerRule)), 0o600))

		plans := &api.Plans{}
		f.readJSON(t, t, plans, "plan", "-f", file)
		plan := plans.GetPlans()[0]
		assert.Equal(t, []string{"member-1", "member-2"}, plan.GetSummary().GetGained())
		assert.Contains(t, plan.GetDiff(), "+  name: owners")
		planned := map[string]uint64{}
		for _, cluster := range plan.GetClusters() {
			planned[cluster.GetCluster()] = cluster.GetAnswer().GetViolations().GetViolations()
		}
		require.Equal(t, map[string]uint64{"member-1": 3, "member-2": 4}, planned)
		assert.Contains(t, f.hubctl(t, "plan", "-f", file), "Violations: 7 (7 new)")
		assert.Equal(t, 2, f.Hubctl(t.Context(), "", "get", "policies", "owners").Code)

		f.hubctl(t, "set-policy", "-f", file, "--wait")
		eventually(t, func(c *assert.CollectT) {
			list, reported := &api.ListViolationsResponse{}, map[string]uint64{}
			f.readJSON(c, t, list, "violations")
			for _, cluster := range list.GetClusters() {
				reported[cluster.GetCluster()] = cluster.GetReport().GetViolations()
			}
			assert.Equal(c, planned, reported)
		})
		assert.Contains(t, f.hubctl(t, "plan", "-f", file), "Violations: 7 (0 new)")
	})

	t.Run("a fetched file is accepted, but cannot overwrite a later change", func(t *testing.T) {
		fetched := f.hubctl(t, "get", "policies", "owners", "-o", "yaml")
		assert.Contains(t, f.trySetPolicy(t, fetched).Stdout, "revision 1 unchanged")

		f.setPolicy(t, strings.Replace(fetched, "needs an owner label", "first edit", 1), "-m", "reword")
		second := strings.Replace(fetched, "needs an owner label", "second edit", 1)
		refused := f.trySetPolicy(t, second)
		assert.Equal(t, 2, refused.Code)
		assert.Contains(t, refused.Stderr, "--force")
		require.ErrorContains(t, writeConfigMap(t, member.Dev, "default", nil), "first edit")
		assert.Regexp(t, `2 +Stable .* admin +reword`, f.hubctl(t, "history", "owners"))
		assert.Regexp(t, `(?m)^-.*needs an owner label.*\n\+.*first edit`, f.hubctl(t, "diff", "owners"))

		f.hubctl(t, "rollback", "owners", "--wait")
		require.NoError(t, deniesUnowned(t, member))
	})

	t.Run("a folder is stored whole or not at all, and prunes the rest", func(t *testing.T) {
		dir := t.TempDir()
		write := func(name, expression string) {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name+".yaml"), []byte(fleetPolicy(name, everywhere+labelRule(name, expression))), 0o600))
		}
		write("first", "false")
		write("second", "not CEL at all")
		assert.Equal(t, 2, f.Hubctl(t.Context(), "", "set-policy", "-f", dir, "--prune").Code)
		assert.NotContains(t, f.hubctl(t, "get", "policies"), "first")
		require.NoError(t, deniesUnowned(t, member))

		write("second", "false")
		assert.Contains(t, f.hubctl(t, "set-policy", "-f", dir, "--prune", "--wait"), "owners deleted")
		require.ErrorContains(t, writeAbout(t, member, "first"), "refused by the rule")
		require.ErrorContains(t, writeAbout(t, member, "second"), "refused by the rule")
		require.NoError(t, writeConfigMap(t, member.Dev, "default", nil))
	})

	t.Run("a plan names the cluster that did not answer", func(t *testing.T) {
		f.Members[1].Agent.Kill()
		awaitState(t, f.Members[1], api.State_STATE_STALE)
		result := f.Hubctl(t.Context(), fleetPolicy("owners", everywhere+ownerRule), "plan", "-f", "-")
		assert.Equal(t, 1, result.Code)
		assert.Regexp(t, `No answer: .*\(member-2\)`, result.Stdout)
	})
}
