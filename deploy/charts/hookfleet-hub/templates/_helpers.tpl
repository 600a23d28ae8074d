{{- define "hub.selector" -}}
app.kubernetes.io/name: hookfleet-hub
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "hub.metadata" -}}
name: {{ quote .Release.Name }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "hub.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
{{- end }}

{{- define "hub.advertise" -}}
{{ join "," .Values.advertise | default (printf "%s.%s.svc:%v" .Release.Name .Release.Namespace .Values.service.grpcPort) }}
{{- end }}
