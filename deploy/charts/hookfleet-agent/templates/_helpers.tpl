{{/* Names are fixed: a cluster has one agent, and the floor knows its ClusterRoles by their prefix. */}}

{{- define "hookfleet.metadata" -}}
name: {{ .name }}
{{- if not .clusterScoped }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
{{- end }}
labels:
  app.kubernetes.io/name: hookfleet-agent
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
{{- end }}

{{- define "hookfleet.selector" -}}
app.kubernetes.io/name: hookfleet-agent
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "hookfleet.serveAccount" -}}
{{ .Values.allInOne | ternary "hookfleet-sync" "hookfleet-serve" }}
{{- end }}

{{- define "hookfleet.image" -}}
image: {{ printf "%s/hookfleet-agent:%s" .Values.image.registry (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The fields of a pod that both workloads set. Takes root, and the role's values as role. */}}
{{- define "hookfleet.pod" -}}
{{/* Only the agent's container mounts the token. */ -}}
automountServiceAccountToken: false
enableServiceLinks: false
priorityClassName: {{ .role.priorityClassName | quote }}
nodeSelector: {{ toJson .role.nodeSelector }}
tolerations: {{ toJson .role.tolerations }}
imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "hookfleet.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The agent's container. Takes root, role, and whether it does sync and serve. */}}
{{- define "hookfleet.container" -}}
{{- $values := .root.Values -}}
name: agent
{{ include "hookfleet.image" .root }}
args:
  - --roles={{ list (.sync | ternary "sync" "") (.serve | ternary "serve" "") | compact | join "," }}
  - --namespace={{ .root.Release.Namespace }}
  - --health-listen=:{{ .role.healthPort }}
  - --log-level={{ $values.logLevel }}
  {{- with $values.tls.minVersion }}
  - {{ printf "--tls-min-version=%s" . | quote }}
  {{- end }}
  {{- with $values.tls.cipherSuites }}
  - {{ printf "--tls-cipher-suites=%s" (join "," .) | quote }}
  {{- end }}
  {{- if .serve }}
  - --listen=:{{ $values.serve.port }}
  - --drain-delay={{ $values.serve.drainSeconds }}s
  {{- if $values.scan.enabled }}
  - --node-scan-file=/run/scan/node
  {{- end }}
  {{- end }}
  {{- if .sync }}
  - {{ printf "--hub=%s" (join "," $values.hubs | required "hubs: give the hub's HOST:PORT") | quote }}
  - --join-token-file=/etc/hookfleet/join/token
  - --webhook-service=hookfleet
  - --serve-service-account={{ include "hookfleet.serveAccount" .root }}
  - --owner-cluster-role=hookfleet-sync
  {{- with $values.criticalNamespaces }}
  - {{ printf "--critical-namespaces=%s" (join "," .) | quote }}
  {{- end }}
  {{- if $values.tls.servingSecret }}
  - --serving-cert-dir=/etc/hookfleet/serving
  {{- end }}
  {{- end }}
  {{- range .role.extraArgs }}
  - {{ quote . }}
  {{- end }}
env:
  - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
  {{- if and .sync $values.proxy.url }}
  - {name: HTTPS_PROXY, value: {{ quote $values.proxy.url }}}
  - {name: NO_PROXY, value: {{ prepend $values.proxy.noProxy "$(KUBERNETES_SERVICE_HOST)" | join "," | quote }}}
  {{- end }}
ports:
  - {name: metrics, containerPort: {{ .role.healthPort }}}
  {{- if .serve }}
  - {name: webhook, containerPort: {{ $values.serve.port }}}
  {{- end }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
resources: {{ toJson .role.resources }}
securityContext: {{- include "hookfleet.confined" . | nindent 2 }}
volumeMounts:
  - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- if .sync }}
  - {name: join, mountPath: /etc/hookfleet/join, readOnly: true}
  {{- if $values.tls.servingSecret }}
  - {name: serving, mountPath: /etc/hookfleet/serving, readOnly: true}
  {{- end }}
  {{- end }}
  {{- if and .serve $values.scan.enabled }}
  - {name: scan, mountPath: /run/scan, readOnly: true}
  {{- end }}
{{- end }}

{{/* The volumes of that container. Takes root and sync. */}}
{{- define "hookfleet.volumes" -}}
- name: api-access
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- if .sync }}
- name: join
  secret: {secretName: {{ quote .root.Values.joinTokenSecret }}, optional: true, defaultMode: 0440}
{{- with .root.Values.tls.servingSecret }}
- name: serving
  secret: {secretName: {{ quote . }}, defaultMode: 0440}
{{- end }}
{{- end }}
{{- end }}

{{/* A kubelet may take a minute to update a mounted Secret, so a new token restarts the pod instead. */}}
{{- define "hookfleet.annotations" -}}
{{- $annotations := deepCopy .role.podAnnotations }}
{{- if and .sync .root.Values.joinToken }}
{{- $_ := set $annotations "hookfleet.dev/join-token" (printf "annotation %s" .root.Values.joinToken | sha256sum | trunc 16) }}
{{- end }}
{{- toJson $annotations }}
{{- end }}

{{/* A Role or ClusterRole with its binding. Takes metadata's arguments, account, and rules as YAML. */}}
{{- define "hookfleet.grant" -}}
{{- $kind := .clusterScoped | default false | ternary "ClusterRole" "Role" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- include "hookfleet.metadata" . | nindent 2 }}
rules: {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include "hookfleet.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- define "hookfleet.lookupRules" -}}
{{- range .Values.rbac.lookups }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [list, watch]}
{{- end }}
{{- end }}
