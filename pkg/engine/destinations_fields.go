package engine

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
)

// purpose is what an address is for, which decides the ranges that are legitimate.
type purpose int

const (
	dialled purpose = iota
	// probed hosts may be loopback, but only on the host's network, as in kubeadm's control plane pods.
	probed
	hostAlias
	nameserver
	purposes
)

var legitimateRanges = [purposes][]netip.Prefix{
	probed: mustParseRanges("127.0.0.0/8", "::1/128"),
	// Aliases lead to sidecars, or block a name.
	hostAlias: mustParseRanges("127.0.0.0/8", "::1/128", "0.0.0.0/32", "::/128"),
	// Sidecars, NodeLocal DNSCache, and the resolvers of AWS and Azure.
	nameserver: mustParseRanges("127.0.0.0/8", "::1/128", "169.254.0.0/16", "168.63.129.16/32"),
}

func mustParseRanges(texts ...string) (ranges []netip.Prefix) {
	for _, text := range texts {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
}

// eachItem stands in a path for every item of a list.
const eachItem = "[]"

// destinationField is a field through which the API server, a kubelet or a proxy can be pointed somewhere.
type destinationField struct {
	path    string
	steps   []string
	purpose purpose
	hosts   func(text string) []string
}

func writesToDestinations() []registrationv1.RuleWithOperations {
	return append(writesToWorkloads(),
		writesTo("", "endpoints", "nodes", "nodes/status", "persistentvolumes", "pods", "pods/status", "services", "services/status"),
		writesTo("discovery.k8s.io", "endpointslices"),
		writesTo("networking.k8s.io", "ingresses/status"),
		writesTo("apiextensions.k8s.io", "customresourcedefinitions"),
		// The API server calls no webhook for these two; offline checks and scans do see them.
		writesTo("admissionregistration.k8s.io", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"),
	)
}

// destinationFields lists the fields of each resource of writesToDestinations.
var destinationFields = func() map[string][]destinationField {
	loadBalancer := fieldsUnder("status.loadBalancer.ingress[].", dialled, bareHost, "ip", "hostname")
	webhooks := fieldsUnder("webhooks[].", dialled, urlHost, "clientConfig.url")
	fields := map[string][]destinationField{
		"pods":              slices.Concat(podSpecFields("spec."), fieldsUnder("status.", dialled, bareHost, "podIP", "podIPs[].ip", "hostIP", "hostIPs[].ip")),
		"nodes":             fieldsUnder("status.", dialled, bareHost, "addresses[].address"),
		"endpoints":         fieldsUnder("subsets[].", dialled, bareHost, "addresses[].ip", "notReadyAddresses[].ip"),
		"endpointslices":    fieldsUnder("endpoints[].", dialled, bareHost, "addresses[]"),
		"ingresses":         loadBalancer,
		"persistentvolumes": volumeFields("spec."),
		"services": slices.Concat(
			fieldsUnder("spec.", dialled, bareHost, "clusterIP", "clusterIPs[]", "externalIPs[]", "externalName", "loadBalancerIP"), loadBalancer),
		"customresourcedefinitions":       fieldsUnder("spec.conversion.webhook.", dialled, urlHost, "clientConfig.url"),
		"mutatingwebhookconfigurations":   webhooks,
		"validatingwebhookconfigurations": webhooks,
	}
	for _, rule := range writesToWorkloads() {
		for _, resource := range rule.Resources {
			fields[resource] = podSpecFields(strings.Join(templatePath(resource), ".") + ".spec.")
		}
	}
	return fields
}()

func podSpecFields(spec string) (fields []destinationField) {
	for _, containers := range []string{"initContainers[].", "containers[]."} {
		for _, handler := range []string{"livenessProbe.", "readinessProbe.", "startupProbe.", "lifecycle.postStart.", "lifecycle.preStop."} {
			fields = append(fields, fieldsUnder(spec+containers+handler, probed, bareHost, "httpGet.host", "tcpSocket.host")...)
		}
	}
	return slices.Concat(fields,
		fieldsUnder(spec, hostAlias, bareHost, "hostAliases[].ip"),
		fieldsUnder(spec, nameserver, bareHost, "dnsConfig.nameservers[]"),
		volumeFields(spec+"volumes[]."),
	)
}

func volumeFields(source string) []destinationField {
	return slices.Concat(
		fieldsUnder(source, dialled, bareHost, "nfs.server"),
		fieldsUnder(source, dialled, hostsWithPorts, "iscsi.targetPortal", "iscsi.portals[]", "rbd.monitors[]", "cephfs.monitors[]", "quobyte.registry"),
		fieldsUnder(source, dialled, urlHost, "scaleIO.gateway"),
	)
}

func fieldsUnder(prefix string, purpose purpose, hosts func(string) []string, paths ...string) (fields []destinationField) {
	for _, path := range paths {
		steps := strings.Split(strings.ReplaceAll(prefix+path, eachItem, "."+eachItem), ".")
		fields = append(fields, destinationField{prefix + path, steps, purpose, hosts})
	}
	return fields
}

func bareHost(text string) []string { return []string{text} }

// hostsWithPorts reads a comma-separated list whose ports are optional.
func hostsWithPorts(text string) []string {
	hosts := strings.Split(text, ",")
	for i := range hosts {
		if host, _, err := net.SplitHostPort(hosts[i]); err == nil {
			hosts[i] = host
		}
	}
	return hosts
}

// urlHost returns text that is no URL with a host as it is, to be judged as a host.
func urlHost(text string) []string {
	if parsed, err := url.Parse(text); err == nil && parsed.Hostname() != "" {
		return []string{parsed.Hostname()}
	}
	return []string{text}
}
