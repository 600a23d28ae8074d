package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/test/browser"
)

// Neither holds a slash, which no object name may.
const (
	markupName    = `<img src=x onerror=alert(1)>`
	markupMessage = `<b onclick=alert(2)>no roles here`
)

const noRolesRule = `
  guardRails:
  - name: no-roles
    validate:
      matchConstraints:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
        resourceRules:
        - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [roles]}
      validations:
      - {expression: "false", message: "` + markupMessage + `"}`

// dashboardLink runs hubctl dashboard until the test ends.
func (f fleet) dashboardLink(t *testing.T) string {
	link, stop, err := f.StartDashboard(t.Context())
	require.NoError(t, err)
	t.Cleanup(stop)
	return link
}

func TestStatusOfALiveFleet(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	f.setPolicy(t, fleetPolicy("measured", everywhere+ownerRule))
	t.Run("the JSON API lets in only viewers, to view", func(t *testing.T) { jsonAPIOnlyShows(t, f) })
	t.Run("alerts and panels name real metrics", func(t *testing.T) { monitoringNamesRealMetrics(t, f) })
	t.Run("hubctl dashboard refuses other sites", func(t *testing.T) { dashboardRefusesOtherSites(t, f) })
	t.Run("the dashboard follows without a reload", func(t *testing.T) { dashboardFollowsTheFleet(t, f) })
}

func dashboardRefusesOtherSites(t *testing.T, f fleet) {
	link := f.dashboardLink(t)
	for _, header := range []string{"Host", "Origin"} {
		code, _ := fetch(t, http.DefaultClient, http.MethodGet, link, header, "example.com")
		assert.Equal(t, http.StatusForbidden, code, header)
	}
	for _, want := range []int{http.StatusOK, http.StatusUnauthorized} {
		code, _ := fetch(t, http.DefaultClient, http.MethodGet, link)
		assert.Equal(t, want, code)
	}
}

func dashboardFollowsTheFleet(t *testing.T, f fleet) {
	member := f.Members[0]
	f.hubctl(t, "delete-policy", "measured")
	page := browser.Start(t)
	page.Open(f.dashboardLink(t))
	page.AwaitText("Live", "No policy is set", member.Name)
	page.Eval("window.neverReloaded = true")

	f.setPolicy(t, fleetPolicy("roles", everywhere+noRolesRule))
	page.AwaitText("The cluster is protected")

	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: markupName}}
	_, err := member.Dev.RbacV1().Roles("default").Create(t.Context(), role, metav1.CreateOptions{})
	require.ErrorContains(t, err, markupMessage)
	page.AwaitText("Latest denials", "default/"+markupName, markupMessage, "no-roles")
	assert.Zero(t, page.Eval(`document.querySelectorAll("main img, [onclick]").length`))

	// One click leads from the denial to the rule that made it.
	page.Click("no-roles")
	page.AwaitText("Enforced on 1 of 1 cluster", "Revision 1", "name: no-roles", markupMessage)

	// A label cannot hold markup in the first place; that it would be text is shown in the dashboard's own tests.
	assert.Equal(t, 2, f.Hubctl(t.Context(), "", "cluster", "label", member.Name, "team="+markupName).Code)
	page.Click("Overview")
	page.Click(member.Name)
	f.hubctl(t, "cluster", "label", member.Name, "team=team-a")
	page.AwaitText("Effective policies", "Passing", "team=team-a", "TLS 1.2")

	page.Click("Overview")
	page.AwaitText("The cluster is protected")
	member.Agent.Kill()
	page.AwaitText("1 of 1 cluster needs attention", "Stale")

	f.Hub.Stop()
	page.AwaitText("Disconnected", "The hub is not answering")
	require.NoError(t, f.StartHub(t.Context()))
	require.NoError(t, member.StartAgent(t.Context()))
	page.AwaitText("Live", "The cluster is protected", markupMessage)

	assert.Equal(t, true, page.Eval("window.neverReloaded"))
}
