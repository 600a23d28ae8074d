package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
)

// apiCall is "METHOD PATH [BODY]", where a relative path is under /api/v1.
type apiCall string

func (call apiCall) send(t *testing.T, client kubernetes.Interface, dryRun bool) error {
	parts := append(strings.SplitN(string(call), " ", 3), "")
	method, path, body := parts[0], parts[1], parts[2]
	if !strings.HasPrefix(path, "/") {
		path = "/api/v1/" + path
	}
	request := client.CoreV1().RESTClient().Verb(method).AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte(body))
	if method == http.MethodPatch {
		request.SetHeader("Content-Type", string(types.MergePatchType))
	}
	if dryRun {
		request.Param("dryRun", "All")
	}
	return request.Do(t.Context()).Error()
}

const (
	crdPath    = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	appPodSpec = `"spec":{"containers":[{"name":"app","image":"example.com/app:1"}]}`
)

func createCRD(kind, group, version, scope string) apiCall {
	const crd = `POST %s {"metadata":{"name":"%s.%s"},"spec":{"group":%[3]q,"names":{"plural":%[2]q,"kind":%[4]q},"scope":%[6]q,"versions":[` +
		`{"name":%[5]q,"served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`
	return apiCall(fmt.Sprintf(crd, crdPath, strings.ToLower(kind)+"s", group, kind, version, scope))
}

func callsIn(namespace string, calls ...apiCall) (expanded []apiCall) {
	for _, call := range calls {
		expanded = append(expanded, apiCall(strings.ReplaceAll(string(call), "NS", "namespaces/"+namespace)))
	}
	return expanded
}

func contentsOf(namespace string) []apiCall {
	return callsIn(namespace,
		`POST NS/pods {"metadata":{"name":"app"},`+appPodSpec+`}`,
		`POST NS/serviceaccounts {"metadata":{"name":"app"}}`,
		`POST NS/secrets {"metadata":{"name":"key-1"}}`,
		`POST NS/replicationcontrollers {"metadata":{"name":"app"},"spec":{"template":{"metadata":{"labels":{"a":"b"}},`+appPodSpec+`}}}`,
	)
}

func changesTo(namespace string) []apiCall {
	return callsIn(namespace,
		`POST NS/configmaps {"metadata":{"generateName":"new-"}}`,
		`PATCH NS/pods/app {"metadata":{"labels":{"a":"b"}}}`,
		`PATCH NS/pods/app/status {"status":{"message":"a"}}`,
		`PATCH NS/pods/app/ephemeralcontainers {"spec":{"ephemeralContainers":[{"name":"shell","image":"example.com/app:1"}]}}`,
		`PATCH NS/replicationcontrollers/app/scale {"spec":{"replicas":0}}`,
		`POST NS/pods/app/eviction {"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"app"}}`,
		`POST NS/pods/app/binding {"metadata":{"name":"app"},"target":{"name":"node-1"}}`,
		`POST NS/bindings {"metadata":{"name":"app"},"target":{"name":"node-1"}}`,
		`POST NS/serviceaccounts/app/token {"apiVersion":"authentication.k8s.io/v1","kind":"TokenRequest","spec":{}}`,
		`DELETE NS/pods/app`,
		`DELETE NS/secrets`,
		`PATCH NS {"metadata":{"labels":{"tier":null,"a":"b"}}}`,
		`PATCH NS/status {"metadata":{"labels":{"tier":null,"a":"b"}}}`,
		`PUT NS/finalize {"metadata":{"name":"`+apiCall(namespace)+`"}}`,
		`DELETE NS`,
	)
}

// The pod is on no node, so even an admitted connection leads nowhere.
func connectionsTo(namespace string) []apiCall {
	return callsIn(namespace, `POST NS/pods/app/exec`, `GET NS/pods/app/exec`, `POST NS/pods/app/attach`, `POST NS/pods/app/portforward`, `GET NS/pods/app/proxy`)
}

func thereIsNoWayRoundProtect(t *testing.T, f fleet, member *devfleet.Member) {
	f.setPolicy(t, guardRails(baselinePods))
	setUp := []apiCall{createCRD("Thing", "example.com", "v1", "Cluster")}
	for namespace, labels := range map[string]map[string]string{"platform-a": nil, "labelled": {"tier": "platform"}, "keys": nil, "open": nil} {
		addNamespace(t, member, namespace, labels)
		setUp = append(setUp, contentsOf(namespace)...)
	}
	for _, call := range setUp {
		require.NoError(t, call.send(t, member.Admin, false), call)
	}
	f.setPolicy(t, guardRails(`
  - name: platform
    protect:
      namespaces: [platform-*]
      namespaceSelector: {matchLabels: {tier: platform}}
      crdGroups: [example.com]
      allow: {users: ['o"pera\tor']}
  - name: keys
    protect:
      namespaces: [keys]
      resources: [{apiGroups: [""], resources: [secrets], names: [key-*]}]
      allow: {users: ['o"pera\tor']}`))

	guarded := append(append(changesTo("platform-a"), changesTo("labelled")...),
		`POST namespaces {"metadata":{"generateName":"platform-"}}`,
		`POST namespaces {"metadata":{"name":"new","labels":{"tier":"platform"}}}`,
		`PATCH namespaces/open {"metadata":{"labels":{"tier":"platform"}}}`,
		`POST namespaces/keys/secrets {"metadata":{"generateName":"key-"}}`, `DELETE namespaces/keys/secrets`, `DELETE namespaces/keys`,
		createCRD("Other", "example.com", "v1", "Cluster"), "DELETE "+crdPath+"/things.example.com", "DELETE "+crdPath,
	)
	free := append(changesTo("open"), `POST namespaces/keys/secrets {"metadata":{"name":"other"}}`, createCRD("Thing", "other.example.com", "v1", "Cluster"))
	as := func(user string, groups ...string) kubernetes.Interface {
		return kube.Client(member.Cluster.User(user, append(groups, kube.AllRights)...))
	}
	ownAccount, operator := as("system:serviceaccount:platform-a:app"), as(`o"pera\tor`)

	verify := func(refusal string) {
		for _, call := range guarded {
			assert.ErrorContains(t, call.send(t, member.Dev, true), refusal, call)
			assert.NoError(t, call.send(t, operator, true), call)
			assert.NoError(t, call.send(t, member.Admin, true), call)
		}
		for _, call := range append(connectionsTo("platform-a"), connectionsTo("labelled")...) {
			assert.ErrorContains(t, call.send(t, member.Dev, false), refusal, call)
		}
		for _, call := range free {
			assert.NoError(t, call.send(t, member.Dev, true), call)
		}
		assert.NoError(t, writeConfigMap(t, ownAccount, "platform-a", nil))
		assert.ErrorContains(t, writeConfigMap(t, ownAccount, "labelled", nil), refusal)

		// The agent's namespace needs no policy. dev may edit webhook configurations, and tenant may not.
		assert.NoError(t, writeConfigMap(t, member.Dev, "hookfleet-system", nil))
		assert.ErrorContains(t, writeConfigMap(t, kube.Client(member.Cluster.User("tenant")), "hookfleet-system", nil), refusal)
	}
	for _, args := range []string{"create role writer --verb=create --resource=configmaps", "create rolebinding writer --role=writer --user=tenant"} {
		output, err := runKubectl(t, member, "admin", append(strings.Fields(args), "--namespace=hookfleet-system")...)
		require.NoError(t, err, output)
	}
	eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, writeConfigMap(t, kube.Client(member.Cluster.User("tenant")), "hookfleet-system", nil), "agent-namespace")
	})

	verify(" may not ")
	member.Agent.Kill()
	verify("failed calling webhook")
	require.NoError(t, member.StartAgent(t.Context()))
}

const selectingRules = `
  - {name: locked, protect: {namespaceSelector: {matchLabels: {locked: "true"}}, resources: [{apiGroups: [""], resources: [secrets]}]}}
  - {name: sealed, protect: {namespaceSelector: {matchLabels: {sealed: "true"}}, resources: [{apiGroups: [""], resources: [secrets]}]}}
  - name: by-namespace
    validate:
      matchConstraints:
        namespaceSelector: {matchLabels: {locked: "true"}}
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
      validations: [{expression: "false", message: is locked}]
  - name: by-object
    validate:
      matchConstraints:
        objectSelector: {matchLabels: {draft: "true"}}
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
      validations: [{expression: "false", message: is a draft}]`

func selectorsAreExact(t *testing.T, f fleet, member *devfleet.Member) {
	addNamespace(t, member, "twice", map[string]string{"locked": "true", "sealed": "true"})
	f.setPolicy(t, guardRails(selectingRules))
	draft := map[string]string{"draft": "true"}
	require.ErrorContains(t, apiCall(`POST namespaces/twice/secrets {"metadata":{"name":"counted"}}`).send(t, member.Dev, false), " may not ")
	require.ErrorContains(t, writeConfigMap(t, member.Dev, "twice", draft), "is locked")
	require.ErrorContains(t, writeConfigMap(t, member.Dev, "twice", nil), "is locked")
	require.ErrorContains(t, writeConfigMap(t, member.Dev, "default", draft), "is a draft")

	member.Agent.Stop()
	assert.Equal(t, 2, strings.Count(member.Agent.Log(), `"name":"counted"`), "one record for each rule")
	assert.NoError(t, writeConfigMap(t, member.Dev, "default", nil))
	assert.ErrorContains(t, writeConfigMap(t, member.Dev, "twice", nil), "failed calling webhook")
	assert.ErrorContains(t, writeConfigMap(t, member.Dev, "default", draft), "failed calling webhook")
	require.NoError(t, member.StartAgent(t.Context()))
}
