{{- define "hookfleet.serveRules" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [hookfleet-state, hookfleet-serving]
  verbs: [list, watch]
# Each pod's report. An admission policy holds a pod to its own.
- {apiGroups: [""], resources: [configmaps], verbs: [create, update]}
{{- end }}

{{- define "hookfleet.serveClusterRules" }}
# For namespace selectors, and for namespaceObject and authorizer in CEL.
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- include "hookfleet.lookupRules" . }}
{{- end }}

{{- $account := include "hookfleet.serveAccount" . }}
{{- if not .Values.allInOne }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "hookfleet.metadata" (dict "root" . "name" $account) | nindent 2 }}
{{- end }}
{{ include "hookfleet.grant" (dict "root" . "name" "hookfleet-serve" "account" $account "rules" (include "hookfleet.serveRules" .)) }}
{{ include "hookfleet.grant" (dict "root" . "name" "hookfleet-serve" "account" $account "rules" (include "hookfleet.serveClusterRules" .) "clusterScoped" true) }}
