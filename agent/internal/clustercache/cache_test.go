package clustercache

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/policy"
	"hookfleet.dev/hookfleet/test/kube"
)

// needing returns a policy with these further fields in its one guard rail, and this expression.
func needing(t *testing.T, fields, expression string) []*engine.Policy {
	parsed, err := policy.Parse("a.yaml", []byte(`apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata: {name: a}
spec: {clusters: {all: true}, guardRails: [{name: a, `+fields+` validate: {validations: [{expression: "`+expression+`"}],
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}}}]}`), policy.LoadOptions{})
	require.NoError(t, err)
	compiled, problems := engine.Compile(parsed[0])
	require.Empty(t, problems)
	return []*engine.Policy{compiled}
}

// counting counts the calls to the API server.
type counting struct {
	http.RoundTripper
	calls *atomic.Int64
}

func (c counting) RoundTrip(request *http.Request) (*http.Response, error) {
	c.calls.Add(1)
	return c.RoundTripper.RoundTrip(request)
}

func TestCache(t *testing.T) {
	cluster := kube.StartForTest(t, kube.Options{})
	core := kube.Client(cluster.Admin).CoreV1()
	start := func(t *testing.T, config *rest.Config) (*Cache, *atomic.Int64) {
		calls := new(atomic.Int64)
		config = rest.CopyConfig(config)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counting{next, calls} })
		c, err := New(t.Context(), config)
		require.NoError(t, err)
		return c, calls
	}
	eventually := func(t *testing.T, check func(*assert.CollectT)) {
		require.EventuallyWithT(t, check, time.Minute, 5*time.Millisecond)
	}

	t.Run("namespaces", func(t *testing.T) {
		c, calls := start(t, cluster.Admin)
		c.Need(needing(t, "", "true"))
		assert.Nil(t, c.watches.Load().namespaces, "nothing needs them")

		c.Need(needing(t, "", "namespaceObject.metadata.name != ''"))
		created, err := core.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team-a"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = c.Namespace(t.Context(), "team-a")
		require.NoError(t, err, "a namespace is there as soon as it was created")
		_, err = c.Namespace(t.Context(), "absent")
		assert.True(t, apierrors.IsNotFound(err), err)

		created.Labels["tier"] = "gold"
		_, err = core.Namespaces().Update(t.Context(), created, metav1.UpdateOptions{})
		require.NoError(t, err)
		eventually(t, func(collect *assert.CollectT) {
			before := calls.Load()
			namespace, err := c.Namespace(t.Context(), "team-a")
			require.NoError(collect, err)
			assert.Equal(collect, "gold", namespace.Labels["tier"])
			assert.Equal(collect, before, calls.Load(), "it must come from the cache")
		})
	})

	t.Run("authorizer", func(t *testing.T) {
		c, _ := start(t, cluster.Admin)
		for group, want := range map[string]authorizer.Decision{kube.AllRights: authorizer.DecisionAllow, "team-a": authorizer.DecisionNoOpinion} {
			got, _, err := c.Authorize(t.Context(), authorizer.AttributesRecord{
				User: &user.DefaultInfo{Name: "someone", Groups: []string{group}}, Verb: "delete", Resource: "pods", ResourceRequest: true,
			})
			require.NoError(t, err)
			assert.Equal(t, want, got, group)
		}
	})

	t.Run("look-ups", func(t *testing.T) {
		lookUp := func(config *rest.Config, resource string) func() ([]string, error) {
			c, _ := start(t, config)
			c.Need(needing(t, "lookups: [{name: all, apiVersion: v1, resource: "+resource+"}],", "size(lookups.all) > 0"))
			return func() (names []string, err error) {
				objects, err := c.Lookup(t.Context(), &api.Lookup{ApiVersion: "v1", Resource: resource})
				for _, object := range objects.All {
					names = append(names, object.At("metadata", "name").Text())
				}
				return names, err
			}
		}
		accounts := core.ServiceAccounts("default")
		add := func(name string) {
			_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			require.NoError(t, err)
		}
		add("b")
		add("c")
		list := lookUp(cluster.Admin, "serviceaccounts")
		if names, err := list(); err == nil {
			assert.Equal(t, []string{"b", "c"}, names, "a list that is still being read must not pass for a short one")
		}
		add("a")
		require.NoError(t, accounts.Delete(t.Context(), "c", metav1.DeleteOptions{}))
		forbidden, unknown := lookUp(cluster.User("someone"), "serviceaccounts"), lookUp(cluster.Admin, "widgets")
		eventually(t, func(c *assert.CollectT) {
			names, _ := list()
			assert.Equal(c, []string{"a", "b"}, names)
			_, err := forbidden()
			assert.EqualError(c, err, "the agent may not read serviceaccounts of v1; grant it list and watch")
			_, err = unknown()
			assert.EqualError(c, err, "this cluster does not serve widgets of v1")
		})
	})
}
