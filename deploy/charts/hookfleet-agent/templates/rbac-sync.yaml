{{- define "hookfleet.syncRules" }}
# RBAC cannot limit a create by name.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [hookfleet-state, hookfleet-identity, hookfleet-serving, hookfleet-serving-ca]
  verbs: [get, list, watch, update]
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [hookfleet-sync], verbs: [get, update]}
- {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [hookfleet-kubelet-reader], verbs: [create]}
{{- end }}

{{- define "hookfleet.hardeningRules" }}
# The control plane's mirror pods, and kube-proxy's configuration.
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy, kube-proxy-config], verbs: [get]}
{{- end }}

{{- define "hookfleet.syncClusterRules" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [hookfleet]
  verbs: [get, list, watch, create, patch, update, delete]
# This role owns the webhook configuration, so that uninstalling collects it.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [hookfleet-sync], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
# To find other webhooks, when a policy turns tls.scan on.
- {apiGroups: [""], resources: [services], verbs: [get]}
{{- range .Values.rbac.scanned }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [list]}
{{- end }}
{{- include "hookfleet.lookupRules" . }}
{{- end }}

apiVersion: v1
kind: ServiceAccount
metadata: {{- include "hookfleet.metadata" (dict "root" . "name" "hookfleet-sync") | nindent 2 }}
{{- $sync := dict "root" . "name" "hookfleet-sync" "account" "hookfleet-sync" }}
{{ include "hookfleet.grant" (merge (dict "rules" (include "hookfleet.syncRules" .)) $sync) }}
{{ include "hookfleet.grant" (merge (dict "rules" (include "hookfleet.syncClusterRules" .) "clusterScoped" true) $sync) }}
{{ include "hookfleet.grant" (merge (dict "name" "hookfleet-hardening" "namespace" "kube-system" "rules" (include "hookfleet.hardeningRules" .)) $sync) }}
{{- range .Values.rbac.clientCAs }}
{{- $rules := printf `- {apiGroups: [""], resources: [configmaps], resourceNames: [%q], verbs: [get]}` .name }}
{{ include "hookfleet.grant" (merge (dict "name" (printf "hookfleet-read-%s" .name) "namespace" .namespace "rules" $rules) $sync) }}
{{- end }}
---
# A kubelet sees the token that it is asked with, so sync asks with one that can do nothing else.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "hookfleet.metadata" (dict "root" . "name" "hookfleet-kubelet-reader") | nindent 2 }}
{{- $configz := `- {apiGroups: [""], resources: [nodes/configz], verbs: [get]}` }}
{{ include "hookfleet.grant" (dict "root" . "name" "hookfleet-kubelet-reader" "account" "hookfleet-kubelet-reader" "rules" $configz "clusterScoped" true) }}
