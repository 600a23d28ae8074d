apiVersion: hookfleet.dev/v1
kind: PolicyTest
metadata: {name: baseline}
policies: [policy.yaml]
cases:
- name: an ordinary pod is admitted
  object: &pod {apiVersion: v1, kind: Pod, metadata: {name: app}, spec: {containers: [{name: app, image: "example.com/app:1"}]}}
  expect: {verdict: allow}
- name: a privileged pod is denied
  object: &privileged {<<: *pod, spec: {containers: [{name: app, image: "example.com/app:1", securityContext: {privileged: true}}]}}
  expect: {verdict: deny, rules: [baseline-pods], message: container "app" must not set securityContext.privileged=true}
- name: an administrator may run one in kube-system
  object: {<<: *privileged, metadata: {name: app, namespace: kube-system}}
  groups: ["system:masters"]
  expect: {verdict: allow}
- name: nobody else may write there
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: coredns, namespace: kube-system}}
  expect: {verdict: deny, rules: [system-namespaces]}
- name: a Service may not lead to the metadata service
  object: {apiVersion: v1, kind: Service, metadata: {name: app}, spec: {type: ExternalName, externalName: 169.254.169.254}}
  expect: {verdict: deny, rules: [safe-addresses]}
- name: anonymous callers get no role
  object: &binding
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: everyone}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
    subjects: [{kind: Group, name: "system:unauthenticated"}]
  expect:
    verdict: deny
    message: 'subjects: "system:unauthenticated" would give "view" to anyone who can reach the API server; bind it to a named user or group'
- name: but they keep the health and version endpoints
  object: {<<: *binding, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:public-info-viewer"}}
  expect: {verdict: allow}
- name: a named group may be bound
  object: {<<: *binding, subjects: [{kind: Group, name: team-a}]}
  expect: {verdict: allow}
- name: an image without a version draws a warning
  object: {<<: *pod, spec: {containers: [{name: app, image: "example.com:5000/app"}]}}
  expect: {verdict: warn, message: 'container "app" runs whatever "example.com:5000/app" is today; give a version or a digest'}
- name: so does latest
  object: {<<: *pod, spec: {containers: [{name: app, image: "example.com/app:latest"}]}}
  expect: {verdict: warn, rules: [pinned-images]}
- name: an old anonymous binding may be relabelled
  oldObject: *binding
  object: {<<: *binding, metadata: {name: everyone, labels: {owner: team-a}}}
  expect: {verdict: allow}
- name: but not widened
  oldObject: *binding
  object: {<<: *binding, subjects: [{kind: Group, name: "system:unauthenticated"}, {kind: User, name: "system:anonymous"}]}
  expect: {verdict: deny, rules: [no-anonymous-access]}
