apiVersion: hookfleet.dev/v1
kind: PolicyTest
metadata: {name: kubefleet-access}
policies: [policy.yaml]
cluster:
- {apiVersion: v1, kind: Namespace, metadata: {name: labelled, labels: {kubernetes-fleet.io/is-fleet-resource: "true"}}}
- &member {apiVersion: cluster.kubernetes-fleet.io/v1beta1, kind: MemberCluster, metadata: {name: a}, spec: {identity: {name: agent-a}}}
- &export {apiVersion: networking.fleet.azure.com/v1alpha1, kind: InternalServiceExport, metadata: {name: web, namespace: fleet-member-b}}
- {<<: *export, metadata: {name: web, namespace: fleet-member-a, deletionTimestamp: "2027-01-01T00:00:00Z"}}
cases:
- name: the fleet's CRDs are protected
  oldObject: &crd {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: works.multicluster.x-k8s.io}}
  expect: {verdict: deny, rules: [fleet-crds]}
- name: from all but administrators
  oldObject: *crd
  groups: ["system:masters"]
  expect: {verdict: allow}
- name: other CRDs are not
  oldObject: {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: works.example.com}}
  expect: {verdict: allow}
- name: a reserved namespace cannot be made
  object: {apiVersion: v1, kind: Namespace, metadata: {name: fleet-x}}
  expect: {verdict: deny, rules: [fleet-namespaces]}
- name: another can
  object: {apiVersion: v1, kind: Namespace, metadata: {name: team-a}}
  expect: {verdict: allow}
- name: every kube- namespace is guarded
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: kube-foo}}
  expect: {verdict: deny, rules: [kube-namespaces]}
- name: a labelled namespace is guarded
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: labelled}}
  expect: {verdict: deny, rules: [fleet-namespaces]}
- name: a workload's service account is not trusted
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: fleet-system}}
  user: system:serviceaccount:team-a:default
  groups: ["system:serviceaccounts"]
  expect: {verdict: deny, rules: [fleet-namespaces]}
- name: nor is a member's
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: fleet-system}}
  user: system:serviceaccount:fleet-system:agent-a
  expect: {verdict: deny, rules: [fleet-namespaces]}
- name: the hub agent is
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: fleet-member-a}}
  user: system:serviceaccount:fleet-system:hub-agent-sa
  expect: {verdict: allow}
- name: anyone may record an Event
  object: {apiVersion: v1, kind: Event, metadata: {name: joined, namespace: fleet-member-a}}
  expect: {verdict: allow}
- name: a member's agent writes in its namespace
  object: &work {apiVersion: placement.kubernetes-fleet.io/v1beta1, kind: Work, metadata: {name: w, namespace: fleet-member-a}}
  user: system:serviceaccount:fleet-system:agent-a
  expect: {verdict: allow}
- name: also under its bare name
  oldObject: *work
  object: *work
  subresource: status
  user: agent-a
  expect: {verdict: allow}
- name: but not in another's
  object: {<<: *work, metadata: {name: w, namespace: fleet-member-b}}
  user: system:serviceaccount:fleet-system:agent-a
  expect: {verdict: deny, rules: [member-resources], message: 'may not change works in namespace "fleet-member-b"'}
- name: nor in fleet-system
  object: {<<: *work, metadata: {name: w, namespace: fleet-system}}
  user: system:serviceaccount:fleet-system:agent-a
  expect: {verdict: deny, rules: [member-resources]}
- name: others do not write there
  oldObject: *work
  expect: {verdict: deny, rules: [member-resources]}
- name: the hub agent does
  oldObject: *work
  user: system:serviceaccount:fleet-system:hub-agent-sa
  expect: {verdict: allow}
- name: elsewhere anyone may
  object: {<<: *work, metadata: {name: w, namespace: team-a}}
  expect: {verdict: allow}
- name: a managed member is made by the trusted only
  object: &managed {<<: *member, metadata: &meta {name: a, annotations: {fleet.azure.com/id: "1"}}}
  expect: {verdict: deny, rules: [managed-member-clusters], message: 'create or delete'}
- name: and deleted by them only
  oldObject: *managed
  expect: {verdict: deny, rules: [managed-member-clusters], message: 'create or delete'}
- name: they may, once its exports are going
  oldObject: *managed
  groups: ["system:masters"]
  expect: {verdict: allow}
- name: but not before
  oldObject: {<<: *member, metadata: {name: b}}
  groups: ["system:masters"]
  expect: {verdict: deny, rules: [member-cluster-exports], message: 'InternalServiceExport "web"'}
- name: nobody may make it unmanaged
  oldObject: *managed
  object: *member
  groups: ["system:masters"]
  expect: {verdict: deny, rules: [managed-member-clusters], message: 'must keep'}
- name: nobody may make another managed
  oldObject: *member
  object: *managed
  groups: ["system:masters"]
  expect: {verdict: deny, rules: [managed-member-clusters], message: 'cannot be added'}
- name: its annotation is not for others to change
  oldObject: *managed
  object: &changed {<<: *member, metadata: {name: a, annotations: {fleet.azure.com/id: "2"}}}
  expect: {verdict: deny, rules: [managed-member-clusters], message: 'may change a fleet.azure.com annotation'}
- name: the trusted may change it
  oldObject: *managed
  object: *changed
  user: system:serviceaccount:fleet-system:hub-agent-sa
  expect: {verdict: allow}
- name: nor is its spec
  oldObject: *managed
  object: {<<: *managed, spec: {identity: {name: dev}}}
  expect: {verdict: deny, rules: [managed-member-clusters], message: 'only the labels'}
- name: nor are its finalizers
  oldObject: *managed
  object: {<<: *managed, metadata: {<<: *meta, finalizers: [example.com/hold]}}
  expect: {verdict: deny, rules: [managed-member-clusters], message: 'only the labels'}
- name: anyone may label and taint it
  oldObject: *managed
  object: {<<: *managed, metadata: {<<: *meta, labels: {env: dev}}, spec: {identity: {name: agent-a}, taints: [{key: gpu, effect: NoSchedule}]}}
  expect: {verdict: allow}
- name: anyone may change an unmanaged member
  oldObject: *member
  object: {<<: *member, spec: {identity: {name: other}}}
  expect: {verdict: allow}
- name: but not its status
  oldObject: *member
  object: {<<: *member, status: {conditions: []}}
  subresource: status
  expect: {verdict: deny, rules: [managed-member-clusters], message: 'status'}
- name: a legacy member is made by the trusted only
  object: &legacy {<<: *member, apiVersion: fleet.azure.com/v1alpha1}
  expect: {verdict: deny, rules: [legacy-member-clusters]}
- name: anyone may label it
  oldObject: *legacy
  object: {<<: *legacy, metadata: {name: a, labels: {env: dev}}}
  expect: {verdict: allow}
- name: but not change its spec
  oldObject: *legacy
  object: {<<: *legacy, spec: {state: Leave}}
  expect: {verdict: deny, rules: [legacy-member-clusters]}
- name: not even an administrator runs a Pod
  object: &pod {apiVersion: v1, kind: Pod, metadata: {name: app}, spec: {containers: [{name: app, image: "example.com/app:1"}]}}
  groups: ["system:masters"]
  expect: {verdict: deny, rules: [no-workloads], message: 'a fleet hub runs no pods in namespace "default"'}
- name: or a ReplicaSet
  object: {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: app}}
  expect: {verdict: deny, rules: [no-workloads]}
- name: but for reserved namespaces
  object: {<<: *pod, metadata: {name: app, namespace: fleet-system}}
  groups: ["system:masters"]
  expect: {verdict: allow}
- name: a taint's key is a qualified name
  object: {<<: *member, spec: {taints: [{key: "a b"}]}}
  expect: {verdict: deny, rules: [member-cluster-taints], message: 'each key'}
- name: its value is a label value
  object: {<<: *member, spec: {taints: [{key: a, value: "b c"}]}}
  expect: {verdict: deny, rules: [member-cluster-taints], message: 'each value'}
- name: it appears once
  object: {<<: *member, spec: {taints: [{key: a}, {key: a}]}}
  expect: {verdict: deny, rules: [member-cluster-taints], message: 'repeated'}
