apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata:
  name: baseline
spec:
  clusters:
    matchLabels:
      country: "no"
      release: "1.10"
  rollout:
    waves:
    - percent: 25
      soak: 30m
  tls:
    minVersion: VersionTLS13
  guardRails:
  - name: platform
    action: Deny
    protect:
      namespaces:
      - kube-system
  - name: pods
    podSecurity:
      level: restricted
      version: v1.30
    excludeNamespaces:
    - kube-system
  - name: addresses
    destinations: {}
  - name: owner
    validate:
      matchConstraints:
        objectSelector:
          matchLabels:
            checked: "on"
        resourceRules:
        - apiGroups: [apps]
          apiVersions: [v1]
          operations: [CREATE]
          resources: [deployments]
      validations:
      - expression: |
          has(object.metadata.labels) &&
            'owner' in object.metadata.labels
        message: needs an owner – any team
  exceptions:
  - guardRail: pods
    namespaces: [legacy]
    owner: team-a
    reason: migrating
    expires: "2030-06-30"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: replicas
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
    - apiGroups: [apps]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [deployments]
  validations:
  - expression: object.spec.replicas <= int(params.data.max)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: replicas
spec:
  policyName: replicas
  validationActions: [Deny]
  paramRef: {name: limits, namespace: default, parameterNotFoundAction: Deny}
  matchResources:
    objectSelector:
      matchLabels: {tier: web}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: limits
  namespace: default
data:
  max: "20"
