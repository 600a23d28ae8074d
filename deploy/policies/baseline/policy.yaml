# What a careful team starts with. It refuses little that an ordinary application needs.
apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata:
  name: baseline
spec:
  clusters: {all: true}
  guardRails:
  # Add your GitOps controller, and on a managed cluster your administrators and the provider's users, under allow.
  - name: system-namespaces
    protect:
      namespaces: [kube-system, kube-public, kube-node-lease]

  - name: safe-addresses
    destinations: {}

  # Add the namespaces of network, storage and monitoring agents that need the host.
  - name: baseline-pods
    podSecurity: {level: baseline}
    excludeNamespaces: [kube-system, hookfleet-system]

  - name: no-anonymous-access
    validate:
      matchConstraints:
        resourceRules:
        - apiGroups: [rbac.authorization.k8s.io]
          apiVersions: [v1]
          operations: [CREATE, UPDATE]
          resources: [clusterrolebindings, rolebindings]
      variables:
      - name: anonymous
        expression: object.?subjects.orValue([]).map(s, s.name).filter(name, name in ['system:anonymous', 'system:unauthenticated'])
      # Kubernetes and kubeadm publish these on purpose.
      - name: public
        expression: >-
          object.roleRef.kind == 'ClusterRole'
          ? object.roleRef.name in ['system:public-info-viewer', 'system:service-account-issuer-discovery']
          : object.roleRef.name == 'kubeadm:bootstrap-signer-clusterinfo' && request.namespace == 'kube-public'
      validations:
      - expression: variables.anonymous.size() == 0 || variables.public
        reason: Forbidden
        messageExpression: >-
          'subjects: "%s" would give "%s" to anyone who can reach the API server; bind it to a named user or group'
          .format([variables.anonymous[0], object.roleRef.name])

  - name: pinned-images
    action: Warn
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
      variables:
      - name: unpinned
        expression: >-
          (object.spec.?initContainers.orValue([]) + object.spec.containers)
          .filter(c, c.image.endsWith(':latest') || !c.image.matches(':[^/]+$'))
      validations:
      - expression: variables.unpinned.size() == 0
        messageExpression: >-
          'container "%s" runs whatever "%s" is today; give a version or a digest'
          .format([variables.unpinned[0].name, variables.unpinned[0].image])
