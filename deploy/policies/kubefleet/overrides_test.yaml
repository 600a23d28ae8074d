apiVersion: hookfleet.dev/v1
kind: PolicyTest
metadata: {name: kubefleet-overrides}
policies: [policy.yaml]
cluster:
- &clusterOverride
  apiVersion: placement.kubernetes-fleet.io/v1alpha1
  kind: ClusterResourceOverride
  metadata: {name: first}
  spec: {clusterResourceSelectors: [&role {group: rbac.authorization.k8s.io, version: v1, kind: ClusterRole, name: reader}]}
- &override
  apiVersion: placement.kubernetes-fleet.io/v1alpha1
  kind: ResourceOverride
  metadata: {name: first, namespace: team-a}
  spec: {resourceSelectors: [&web {group: apps, version: v1, kind: Deployment, name: web}]}
cases:
- name: an override does not compete with itself
  oldObject: *clusterOverride
  object: *clusterOverride
  expect: {verdict: allow}
- name: another may select something else
  object: {<<: *clusterOverride, metadata: {name: second}, spec: {clusterResourceSelectors: [&writer {<<: *role, name: writer}]}}
  expect: {verdict: allow}
- name: but not the same
  object: {<<: *clusterOverride, metadata: {name: second}, spec: {clusterResourceSelectors: [*role]}}
  expect: {verdict: deny, rules: [cluster-resource-overrides], message: 'the override "first" already selects'}
- name: nor one thing twice
  object: {<<: *clusterOverride, metadata: {name: second}, spec: {clusterResourceSelectors: [*writer, *writer]}}
  expect: {verdict: deny, rules: [cluster-resource-overrides], message: 'selected twice'}
- name: nor by label
  object: {<<: *clusterOverride, metadata: {name: second}, spec: {clusterResourceSelectors: [{<<: *writer, labelSelector: {}}]}}
  expect: {verdict: deny, rules: [cluster-resource-overrides], message: 'each needs a name'}
- name: two overrides in a namespace do not share a resource
  object: {<<: *override, metadata: {name: second, namespace: team-a}}
  expect: {verdict: deny, rules: [resource-overrides], message: 'already selects'}
- name: in two namespaces they may
  object: {<<: *override, metadata: {name: second, namespace: team-b}}
  expect: {verdict: allow}
- name: a resource is selected once
  object: {<<: *override, spec: {resourceSelectors: [*web, *web]}}
  expect: {verdict: deny, rules: [resource-overrides], message: 'selected twice'}
- name: rules may patch and delete
  object:
    <<: *override
    spec:
      policy:
        overrideRules:
        - clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {env: prod}}}]}
          jsonPatchOverrides: [{op: add, path: /metadata/labels/env, value: prod}, {op: remove, path: /spec/replicas}]
        - overrideType: Delete
  expect: {verdict: allow}
- name: a term needs labels
  object: {<<: *override, spec: {policy: {overrideRules: [{overrideType: Delete, clusterSelector: {clusterSelectorTerms: [{propertySelector: {}}]}}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'needs a labelSelector'}
- name: that parse
  object: {<<: *override, spec: {policy: {overrideRules: [{overrideType: Delete, clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {a: b c}}}]}}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'a labelSelector needs'}
- name: Delete takes no patches
  object: {<<: *override, spec: {policy: {overrideRules: [{overrideType: Delete, jsonPatchOverrides: [{op: remove, path: /spec}]}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'Delete takes none'}
- name: JSONPatch needs some
  object: {<<: *override, spec: {policy: {overrideRules: [{overrideType: JSONPatch}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'JSONPatch needs'}
- name: remove takes no value
  object: {<<: *override, spec: {policy: {overrideRules: [{jsonPatchOverrides: [{op: remove, path: /spec, value: 1}]}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'takes no value'}
- name: a path starts at the root
  object: {<<: *override, spec: {policy: {overrideRules: [{jsonPatchOverrides: [{op: remove, path: spec}]}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'must start with /'}
- name: has no blank segment
  object: {<<: *override, spec: {policy: {overrideRules: [{jsonPatchOverrides: [{op: remove, path: "/spec/ /a"}]}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'blank segment'}
- name: leaves the name alone
  object: {<<: *override, spec: {policy: {overrideRules: [{jsonPatchOverrides: [{op: remove, path: /metadata/name}]}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'no path may change'}
- name: and the status
  object: {<<: *override, spec: {policy: {overrideRules: [{jsonPatchOverrides: [{op: remove, path: /status}]}]}}}
  expect: {verdict: deny, rules: [override-rules], message: 'no path may change'}
