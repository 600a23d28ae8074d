package main

import (
	"fmt"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

const bundlePolicies = 20

const policyText = `apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata:
  name: policy-%02d
spec:
  clusters: {all: true}
  guardRails:
  - name: workloads
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets]}
        - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
      variables:
      - {name: pod, expression: object.spec.template.spec}
      - {name: containers, expression: "variables.pod.containers + (has(variables.pod.initContainers) ? variables.pod.initContainers : [])"}
      validations:
      - expression: "variables.containers.all(c, c.image.startsWith('example.com/release-%d/') && !c.image.endsWith(':latest'))"
        message: Images must come from the release registry and carry a fixed tag; ask the platform team to mirror any other.
      - expression: "variables.containers.all(c, has(c.resources) && has(c.resources.limits) && 'memory' in c.resources.limits)"
        message: Every container needs a memory limit, so that one workload cannot push its neighbours off the node.
      - expression: "!has(variables.pod.volumes) || variables.pod.volumes.all(v, !has(v.hostPath))"
        message: Host paths expose the node's files. Use a persistent volume claim or an emptyDir instead.
      - expression: "variables.containers.all(c, !has(c.securityContext) || !has(c.securityContext.privileged) || !c.securityContext.privileged)"
        message: Privileged containers have every right of the host and are reserved for the network and storage drivers.
      - expression: "has(object.metadata.labels) && ['owner', 'cost-centre'].all(key, key in object.metadata.labels)"
        message: Label the workload with its owner and cost centre, which route its alerts and its share of the bill.
`

// bundle returns so many policies, each of which differs from the same one in any other version.
func bundle(policies, version int) (*api.SetPoliciesRequest, error) {
	request := &api.SetPoliciesRequest{}
	for i := range policies {
		parsed, err := policy.Parse("bundle.yaml", fmt.Appendf(nil, policyText, i, version), policy.LoadOptions{})
		if err != nil {
			return nil, err
		}
		request.Changes = append(request.Changes, &api.PolicyChange{Policy: parsed[0]})
	}
	return request, nil
}
