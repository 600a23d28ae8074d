{{- $agent := dict "root" . "role" .Values.serve "serve" true "sync" .Values.allInOne }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "hookfleet.metadata" (dict "root" . "name" "hookfleet-serve") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "hookfleet.selector" "serve" | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      {{- if .Values.serve.hostNetwork }}
      maxSurge: 0
      maxUnavailable: 1
      {{- else }}
      maxSurge: {{ .Values.serve.maxSurge }}
      maxUnavailable: 0
      {{- end }}
  template:
    metadata:
      labels: {{- include "hookfleet.selector" "serve" | nindent 8 }}
        hookfleet.dev/serve: "true"
      annotations: {{ include "hookfleet.annotations" $agent }}
    spec:
      serviceAccountName: {{ include "hookfleet.serveAccount" . }}
      terminationGracePeriodSeconds: {{ add .Values.serve.drainSeconds 30 }}
      {{- if .Values.serve.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "hookfleet.pod" $agent | nindent 6 }}
      containers:
        - {{ include "hookfleet.container" $agent | indent 10 | trim }}
        {{- if .Values.scan.enabled }}
        - name: scan
          {{- include "hookfleet.image" . | nindent 10 }}
          args: [--roles=scan, --host-root=/host, --node-scan-file=/run/scan/node]
          resources: {{ toJson .Values.scan.resources }}
          securityContext: {{- include "hookfleet.confined" . | nindent 12 }}
            runAsNonRoot: false
            runAsUser: 0
          volumeMounts:
            {{- range $i, $path := .Values.scan.hostPaths }}
            - {name: host-{{ $i }}, mountPath: {{ printf "/host%s" $path | quote }}, readOnly: true}
            {{- end }}
            - {name: scan, mountPath: /run/scan}
        {{- end }}
      volumes: {{- include "hookfleet.volumes" $agent | nindent 8 }}
        {{- if .Values.scan.enabled }}
        {{- range $i, $path := .Values.scan.hostPaths }}
        - {name: host-{{ $i }}, hostPath: {path: {{ quote $path }}, type: Directory}}
        {{- end }}
        - {name: scan, emptyDir: {medium: Memory, sizeLimit: 4Mi}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hookfleet.metadata" (dict "root" . "name" "hookfleet") | nindent 2 }}
spec:
  selector: {{- include "hookfleet.selector" "serve" | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# GKE admits pods of the critical priority classes only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "hookfleet.metadata" (dict "root" . "name" "hookfleet-critical-pods") | nindent 2 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
