package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
)

// The policy's own tests cover its decisions. This one shows that an API server accepts its registration, and that
// its look-ups work on custom resources while others that it declares are not installed.
func kubefleetPolicyGuardsAFleetHub(t *testing.T, f fleet, member *devfleet.Member) {
	const (
		members = "/apis/cluster.kubernetes-fleet.io/v1beta1/memberclusters"
		works   = "/apis/placement.kubernetes-fleet.io/v1beta1/NS/works"
		work    = `POST ` + works + ` {"apiVersion":"placement.kubernetes-fleet.io/v1beta1","kind":"Work","metadata":{"generateName":"w-"}}`
	)
	addNamespace(t, member, "fleet-member-a", nil)
	addNamespace(t, member, "fleet-member-b", nil)
	for _, call := range []apiCall{
		createCRD("MemberCluster", "cluster.kubernetes-fleet.io", "v1beta1", "Cluster"),
		createCRD("Work", "placement.kubernetes-fleet.io", "v1beta1", "Namespaced"),
		`POST ` + members + ` {"apiVersion":"cluster.kubernetes-fleet.io/v1beta1","kind":"MemberCluster","metadata":{"name":"a"},"spec":{"identity":{"name":"agent-a"}}}`,
		callsIn("fleet-member-a", work)[0],
	} {
		eventually(t, func(c *assert.CollectT) { assert.NoError(c, call.send(t, member.Admin, false)) })
	}
	output, err := runKubectl(t, member, "admin", "apply", "-f", "../../deploy/policies/kubefleet-rbac.yaml")
	require.NoError(t, err, output)
	f.hubctl(t, "cluster", "label", member.Name, "kubefleet=hub")
	f.hubctl(t, "set-policy", "-f", "../../deploy/policies/kubefleet", "--wait", "--timeout", patience.String())
	defer f.hubctl(t, "delete-policy", "kubefleet", "--wait")

	agent := kube.Client(member.Cluster.User("system:serviceaccount:fleet-system:agent-a", kube.AllRights))
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, callsIn("fleet-member-a", work)[0].send(t, agent, true)) })
	for call, rule := range map[apiCall]string{
		callsIn("fleet-member-b", work)[0]:                                          "member-resources",
		`POST namespaces/fleet-member-a/secrets {"metadata":{"name":"a"}}`:          "fleet-namespaces",
		`POST namespaces/default/pods {"metadata":{"name":"a"},` + appPodSpec + `}`: "no-workloads",
		`PATCH ` + members + `/a {"spec":{"taints":[{"key":"a b"}]}}`:               "member-cluster-taints",
		`DELETE ` + crdPath + `/works.placement.kubernetes-fleet.io`:                "fleet-crds",
	} {
		assert.ErrorContains(t, call.send(t, agent, true), `policy "kubefleet", rule "`+rule+`"`)
	}
}
