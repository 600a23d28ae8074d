apiVersion: hookfleet.dev/v1
kind: PolicyTest
metadata: {name: teams}
policies: [policy.yaml]
clusterLabels: {env: dev}
now: 2100-01-02T00:00:00Z
cluster:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: critical}}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: team-a}}
cases:
- name: the exception has expired
  object: &web {apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {template: {spec: {containers: [{name: app, image: "example.com/app:1"}]}}}}
  operation: CREATE
  expect: {verdict: deny, rules: [replicated], message: two replicas}
- name: an update that adds no violation passes
  object: *web
  oldObject: *web
  expect: {verdict: allow}
- name: look-ups find the cluster's objects
  object: {apiVersion: v1, kind: ServiceAccount, metadata: {name: team-a}}
  expect: {verdict: allow, rules: []}
- name: and nothing else
  object: {apiVersion: v1, kind: ServiceAccount, metadata: {name: team-b}}
  expect: {verdict: deny}
- name: deleting is protected
  oldObject: &settings {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: platform}}
  expect: {verdict: deny}
- name: but not from the allowed group
  oldObject: *settings
  groups: [platform-admins]
  expect: {verdict: allow}
- name: a whole review
  object:
    apiVersion: admission.k8s.io/v1
    kind: AdmissionReview
    request:
      operation: CONNECT
      resource: {version: v1, resource: pods}
      subResource: exec
      namespace: platform
      userInfo: {username: dev}
  expect: {verdict: deny, rules: [platform]}
