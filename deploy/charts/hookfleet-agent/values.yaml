# HOST:PORT of the hub, or of each of its replicas.
hubs: []

# The token from `hubctl token create`. It is needed until the cluster has joined.
joinToken: ""
# The Secret whose key "token" holds it. Leave joinToken empty to make that Secret yourself.
joinTokenSecret: hookfleet-join

image:
  # Where `make image REGISTRY=...` pushed to. localhost is the name that the tarballs have.
  registry: localhost
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Runs sync inside the DaemonSet, with no Deployment. Every node then holds the cluster's identity and the
# right to edit the webhook configuration.
allInOne: false

# Namespaces beside kube-system that the webhook needs in order to run, such as the network plugin's.
# Their requests are admitted while the webhook is down.
criticalNamespaces: []

# The floor for every listener and connection, with kube-apiserver's spellings. Policies can only raise it.
tls:
  minVersion: ""
  cipherSuites: []
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes. Without it the agent issues its own.
  servingSecret: ""

# The way to the hub. The API server is never reached through it.
proxy:
  url: ""
  noProxy: []

logLevel: info

# The webhook server, on every node.
serve:
  port: 9443
  healthPort: 9444
  # For control planes that cannot reach pods. Two pods cannot then share a node, so an upgrade takes one
  # node's pod away at a time.
  hostNetwork: false
  # How many nodes get their new pod, beside the old one, at a time.
  maxSurge: 10%
  # How long a pod goes on answering after it was told to end, while endpoints catch up.
  drainSeconds: 10
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  podAnnotations: {}
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}

# Holds the stream to the hub, keeps the webhook configuration, and scans.
sync:
  replicas: 1
  healthPort: 9445
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  podAnnotations: {}
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 512Mi}

# A container beside each webhook that reads the node's files for hardening checks. It runs as root with
# hostPaths mounted read-only, so the namespace must allow privileged pods.
# It has no listener and no API token.
scan:
  enabled: false
  hostPaths: [/etc, /proc, /usr/lib, /var/lib]
  resources:
    requests: {cpu: 1m, memory: 32Mi}
    limits: {memory: 128Mi}

rbac:
  # What `hubctl violations` and `hubctl plan` may list. Anything else is reported as not scanned.
  scanned:
    - apiGroups: [""]
      resources: [configmaps, endpoints, nodes, persistentvolumeclaims, persistentvolumes, pods, podtemplates,
        replicationcontrollers, serviceaccounts, services]
    - apiGroups: [apps]
      resources: [daemonsets, deployments, replicasets, statefulsets]
    - apiGroups: [batch]
      resources: [cronjobs, jobs]
    - apiGroups: [autoscaling]
      resources: [horizontalpodautoscalers]
    - apiGroups: [policy]
      resources: [poddisruptionbudgets]
    - apiGroups: [discovery.k8s.io]
      resources: [endpointslices]
    - apiGroups: [networking.k8s.io]
      resources: [ingresses, networkpolicies]
    - apiGroups: [rbac.authorization.k8s.io]
      resources: [clusterrolebindings, clusterroles, rolebindings, roles]
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  # What policies may name in lookups, in the same form. Every node can read these.
  lookups: []
  # The ConfigMaps that a policy's tls.clientAuth.caConfigMap may name.
  clientCAs:
    - {namespace: kube-system, name: kube-root-ca.crt}
    - {namespace: kube-system, name: extension-apiserver-authentication}
