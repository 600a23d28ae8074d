apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata: {name: teams}
spec:
  clusters:
    matchExpressions: [{key: env, operator: Exists}]
  guardRails:
  - name: tagged
    action: Warn
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}]
      validations:
      - {expression: "object.spec.template.spec.containers.all(c, c.imagePullPolicy != 'Always')", message: pin the image}
  - name: replicated
    validate:
      matchConstraints:
        namespaceSelector: {matchLabels: {tier: critical}}
        resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}]
      validations:
      - {expression: object.spec.replicas > 1, message: needs two replicas}
  - name: platform
    protect:
      namespaces: [platform]
      allow: {groups: [platform-admins]}
  - name: may-bind
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]
      validations:
      - expression: authorizer.group('').resource('secrets').check('list').allowed()
  - name: quiet
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [example.com], apiVersions: [v1], operations: [CREATE], resources: [mice], scope: "*"}
        - {apiGroups: [events.k8s.io], apiVersions: [v1], operations: [CREATE], resources: ["*"]}
      validations:
      - {expression: "false", messageExpression: "'no ' + object.metadata.name"}
  - name: known-team
    lookups: [{name: teams, apiVersion: v1, resource: configmaps}]
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [serviceaccounts]}]
      validations:
      - expression: lookups.teams.exists(t, t.metadata.name == object.metadata.name)
  exceptions:
  - {guardRail: replicated, clusters: {matchLabels: {env: dev}}, owner: team-a, reason: small clusters, expires: 2100-01-01}
