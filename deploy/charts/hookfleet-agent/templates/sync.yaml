{{- if not .Values.allInOne }}
{{- $agent := dict "root" . "role" .Values.sync "serve" false "sync" true }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "hookfleet.metadata" (dict "root" . "name" "hookfleet-sync") | nindent 2 }}
spec:
  replicas: {{ .Values.sync.replicas }}
  selector:
    matchLabels: {{- include "hookfleet.selector" "sync" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hookfleet.selector" "sync" | nindent 8 }}
      annotations: {{ include "hookfleet.annotations" $agent }}
    spec:
      serviceAccountName: hookfleet-sync
      {{- include "hookfleet.pod" $agent | nindent 6 }}
      containers:
        - {{ include "hookfleet.container" $agent | indent 10 | trim }}
      volumes: {{- include "hookfleet.volumes" $agent | nindent 8 }}
{{- end }}
{{- with .Values.joinToken }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "hookfleet.metadata" (dict "root" $ "name" $.Values.joinTokenSecret) | nindent 2 }}
data:
  token: {{ trim . | b64enc }}
{{- end }}
