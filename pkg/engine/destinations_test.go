package engine

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestDestinations(t *testing.T) {
	set := railSet(t, `destinations: {denyCIDRs: [192.0.2.0/24], allowCIDRs: [169.254.7.0/24]}`, Options{})
	const remedy = "; use a routable address or ask for an exception"
	for _, c := range []struct{ resource, object, want string }{
		{"nodes/status", `{status: {addresses: [{address: node-1}, {address: 0.0.0.0}]}}`, `status.addresses[1].address: "0.0.0.0" is the unspecified address` + remedy},
		{"nodes", `{status: {addresses: [{type: Hostname, address: localhost}]}}`, `status.addresses[0].address: "localhost" is a name for the loopback address` + remedy},
		{"pods/status", `{status: {podIP: 0177.0.0.1}}`, `status.podIP: "0177.0.0.1" is an ambiguous spelling of an IP address` + remedy},
		{"endpoints", `{subsets: [{}, {notReadyAddresses: [{ip: 239.1.1.1}]}]}`, `subsets[1].notReadyAddresses[0].ip: "239.1.1.1" is a multicast address` + remedy},
		{"endpointslices.discovery.k8s.io", `{endpoints: [{addresses: [10.0.0.1, "fd00:ec2::254"]}]}`, `endpoints[0].addresses[1]: "fd00:ec2::254" is a cloud metadata address` + remedy},
		{"services", `{spec: {externalName: metadata.google.internal.}}`, `spec.externalName: "metadata.google.internal." is the name of a cloud metadata service` + remedy},
		{"services", `{spec: {externalIPs: [192.0.2.7]}}`, `spec.externalIPs[0]: "192.0.2.7" is in the denied range 192.0.2.0/24` + remedy},
		{"ingresses.networking.k8s.io/status", `{status: {loadBalancer: {ingress: [{ip: "::1"}]}}}`, `status.loadBalancer.ingress[0].ip: "::1" is a loopback address` + remedy},
		{"persistentvolumes", `{spec: {quobyte: {registry: "a.example:1,[::1]:2"}}}`, `spec.quobyte.registry: "::1" is a loopback address` + remedy},
		{"pods", `{spec: {hostAliases: [{ip: 169.254.169.254}]}}`, `spec.hostAliases[0].ip: "169.254.169.254" is a cloud metadata address` + remedy},
		{
			"customresourcedefinitions.apiextensions.k8s.io", `{spec: {conversion: {webhook: {clientConfig: {url: "https://[::ffff:127.0.0.1]:8443/a"}}}}}`,
			`spec.conversion.webhook.clientConfig.url: "::ffff:127.0.0.1" is a loopback address` + remedy,
		},
		{
			"cronjobs.batch", `{spec: {jobTemplate: {spec: {template: {spec: {initContainers: [{lifecycle: {preStop: {httpGet: {host: 127.0.0.1}}}}]}}}}}}`,
			`spec.jobTemplate.spec.template.spec.initContainers[0].lifecycle.preStop.httpGet.host: "127.0.0.1" is a loopback address; leave host empty to reach the pod itself`,
		},
		{
			"pods", `{spec: {hostNetwork: true, containers: [{startupProbe: {tcpSocket: {host: 169.254.169.254}}}]}}`,
			`spec.containers[0].startupProbe.tcpSocket.host: "169.254.169.254" is a cloud metadata address; leave host empty to reach the pod itself`,
		},

		{"services", `{spec: {clusterIP: None, clusterIPs: [None], externalName: "", externalIPs: [169.254.7.1]}}`, ""},
		{"pods", `{spec: {dnsConfig: {nameservers: [169.254.20.10, 169.254.169.253, 127.0.0.1]}}}`, ""},
		{"pods", `{spec: {hostAliases: [{ip: 0.0.0.0}, {ip: 127.0.0.1}, {ip: "::1"}], containers: [{ports: [{hostIP: 0.0.0.0}]}]}}`, ""},
		{"daemonsets.apps", `{spec: {template: {spec: {hostNetwork: true, containers: [{livenessProbe: {httpGet: {host: localhost}}}]}}}}`, ""},
		{"persistentvolumes", `{spec: {iscsi: {targetPortal: "10.0.0.1:3260", portals: ["[2001:db8::1]:3260", "2001:db8::2"]}}}`, ""},
	} {
		assert.Equal(t, c.want, railRequest{resource: c.resource, object: c.object}.messages(t, set), c.object)
	}
}

func TestDestinationsLetOldViolationsStay(t *testing.T) {
	set := railSet(t, `destinations: {}`, Options{})
	update := func(before, after string) string {
		return railRequest{resource: "services", oldObject: "{spec: {" + before + "}}", object: "{spec: {" + after + "}}"}.messages(t, set)
	}
	const old = `externalIPs: [239.1.1.1, 239.1.1.2]`
	assert.Empty(t, update(old, old))
	assert.Empty(t, update(old, `externalIPs: [10.0.0.1, 239.1.1.2, 239.1.1.1]`))
	assert.Contains(t, update(old, `externalIPs: [239.1.1.1, 239.1.1.3]`), `spec.externalIPs[1]: "239.1.1.3"`)
	assert.Contains(t, update(old, `loadBalancerIP: 239.1.1.1`), `spec.loadBalancerIP: "239.1.1.1"`)
	assert.Empty(t, railRequest{resource: "services", oldObject: "{spec: {" + old + "}}"}.messages(t, set))
}

// A misspelt path would check nothing, silently.
func TestDestinationFieldsExistInKubernetes(t *testing.T) {
	types := map[string]reflect.Type{}
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		if resource, _ := meta.UnsafeGuessKindToResource(kind); kind.Version == "v1" {
			types[resource.Resource] = goType
		}
	}
	for _, rule := range writesToDestinations() {
		for _, resource := range rule.Resources {
			resource, _, _ = strings.Cut(resource, "/")
			require.NotEmpty(t, destinationFields[resource], resource)
			if resource == "customresourcedefinitions" { // Not among client-go's types.
				continue
			}
			for _, field := range destinationFields[resource] {
				assert.True(t, leadsToString(types[resource], field.steps), "%s: %s", resource, field.path)
			}
		}
	}
}

func leadsToString(goType reflect.Type, steps []string) bool {
	switch {
	case goType.Kind() == reflect.Pointer:
		return leadsToString(goType.Elem(), steps)
	case len(steps) == 0:
		return goType.Kind() == reflect.String
	case steps[0] == eachItem:
		return goType.Kind() == reflect.Slice && leadsToString(goType.Elem(), steps[1:])
	}
	for _, field := range reflect.VisibleFields(goType) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == steps[0] {
			return leadsToString(field.Type, steps[1:])
		}
	}
	return false
}
