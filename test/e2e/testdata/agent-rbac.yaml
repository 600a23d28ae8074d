# The least that each of the agent's roles needs. sync may scan ConfigMaps, and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hookfleet-sync, namespace: hookfleet-system}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [hookfleet-state, hookfleet-identity, hookfleet-serving, hookfleet-serving-ca]
  verbs: [get, list, watch, update]
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [hookfleet-sync], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hookfleet-sync}
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [hookfleet]
  verbs: [get, list, watch, create, patch, update, delete]
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [hookfleet-sync], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [configmaps], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hookfleet-serve, namespace: hookfleet-system}
rules:
- {apiGroups: [""], resources: [secrets], resourceNames: [hookfleet-state, hookfleet-serving], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps], verbs: [create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hookfleet-serve}
rules:
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hookfleet-sync, namespace: hookfleet-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hookfleet-sync}
subjects: [{kind: ServiceAccount, name: hookfleet-sync, namespace: hookfleet-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hookfleet-sync}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hookfleet-sync}
subjects: [{kind: ServiceAccount, name: hookfleet-sync, namespace: hookfleet-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hookfleet-serve, namespace: hookfleet-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hookfleet-serve}
subjects: [{kind: ServiceAccount, name: hookfleet-serve, namespace: hookfleet-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hookfleet-serve}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hookfleet-serve}
subjects: [{kind: ServiceAccount, name: hookfleet-serve, namespace: hookfleet-system}]
