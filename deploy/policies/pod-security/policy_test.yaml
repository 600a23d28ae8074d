apiVersion: hookfleet.dev/v1
kind: PolicyTest
metadata: {name: pod-security}
policies: [policy.yaml]
cases:
- name: a restricted pod is admitted
  object: &pod
    apiVersion: v1
    kind: Pod
    metadata: {name: app}
    spec: &restricted
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: app
        image: example.com/app:1
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  expect: {verdict: allow}
- name: a pod that may run as root is denied
  object: &root {<<: *pod, spec: {<<: *restricted, securityContext: {seccompProfile: {type: RuntimeDefault}}}}
  expect: {verdict: deny, rules: [restricted-pods], message: must set securityContext.runAsNonRoot=true}
- name: one that is running already can lose its finalizer
  object: *root
  oldObject: {<<: *root, metadata: {name: app, finalizers: [example.com/cleanup]}}
  expect: {verdict: allow}
- name: the host's network breaks both rules
  object: &host {<<: *pod, spec: {<<: *restricted, hostNetwork: true}}
  expect: {verdict: deny, rules: [restricted-pods, baseline-pods]}
- name: kube-system is left alone
  object: {<<: *host, metadata: {name: app, namespace: kube-system}}
  expect: {verdict: allow}
- name: a workload is told early
  object: {apiVersion: batch/v1, kind: Job, metadata: {name: app}, spec: {template: {spec: {<<: *restricted, restartPolicy: Never, hostPID: true}}}}
  expect: {verdict: warn, message: spec.template violates PodSecurity}
