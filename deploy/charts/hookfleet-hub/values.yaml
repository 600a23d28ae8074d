# HOST:PORT at which agents and operators reach the hub. It goes into the first administrator's config and
# from there into join commands. The default is the Service's name, which only this cluster can resolve.
advertise: []

image:
  # Where `make image REGISTRY=...` pushed to. localhost is the name that the tarballs have.
  registry: localhost
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs etcd.endpoints.
replicas: 1

# The volume for the embedded store and the CA's key. It outlives the release.
storage:
  size: 8Gi
  className: ""

# An external etcd cluster in place of the volume.
etcd:
  endpoints: []
  # A Secret with ca.crt, tls.crt and tls.key.
  tlsSecret: ""

# A Secret with the CA's key as NAME.key, and NAME.crt for an intermediate of your own. It is required with
# an external etcd, which never holds the key.
caSecret: ""

# The hub ends TLS itself, so whatever stands before it must pass TCP through.
service:
  type: ClusterIP
  clusterIP: ""
  annotations: {}
  grpcPort: 7443
  httpsPort: 7444

# A kubernetes.io/tls Secret that browsers trust, for the dashboard and the JSON API.
httpsSecret: ""

# Further flags, such as --oidc-issuer, and volumes for the files that they name.
extraArgs: []
extraVolumes: []
extraVolumeMounts: []

nodeSelector: {kubernetes.io/os: linux}
tolerations: []
priorityClassName: ""
podAnnotations: {}
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 2Gi}
