# Lets the agent read what the kubefleet policy looks up. Apply it with kubectl to the KubeFleet hub cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hookfleet-kubefleet-lookups
rules:
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [cluster.kubernetes-fleet.io], resources: [memberclusters], verbs: [list, watch]}
- {apiGroups: [networking.fleet.azure.com], resources: [internalserviceexports], verbs: [list, watch]}
- {apiGroups: [placement.kubernetes-fleet.io], resources: [clusterresourceoverrides, resourceoverrides], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hookfleet-kubefleet-lookups
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hookfleet-kubefleet-lookups}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:hookfleet-system"}
