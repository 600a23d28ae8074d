# The Pod Security Standards in every namespace, with no label that a namespace's owner could remove.
apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata:
  name: pod-security
spec:
  clusters: {all: true}
  guardRails:
  # The version is pinned, so that upgrading Hookfleet tightens nothing.
  - name: restricted-pods
    podSecurity: {level: restricted, version: v1.34}
    excludeNamespaces: [kube-system, hookfleet-system]

  # An exception from restricted-pods, such as for running as root, still stops short of the host.
  - name: baseline-pods
    podSecurity: {level: baseline, version: v1.34}
    excludeNamespaces: [kube-system, hookfleet-system]
