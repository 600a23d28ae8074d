{{- define "hookfleet.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "hookfleet.metadata" . | nindent 2 }}
spec: {policyName: {{ .name }}, validationActions: [Deny]}
{{- end }}

{{- $namespace := .Release.Namespace }}
{{- $policy := dict "root" . "name" "hookfleet-webhook-target" "clusterScoped" true }}
# Whoever can point a webhook elsewhere can read every Secret that is written. No webhook sees this
# resource, so only a native policy can hold the agent to its own Service.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "hookfleet.metadata" $policy | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [validatingwebhookconfigurations]
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:hookfleet-sync'
  validations:
    - expression: >-
        !has(object.webhooks) || object.webhooks.all(hook, has(hook.clientConfig.service) &&
        hook.clientConfig.service.namespace == '{{ $namespace }}' && hook.clientConfig.service.name == 'hookfleet')
      message: the agent may register only the Service {{ $namespace }}/hookfleet
      reason: Forbidden
---
{{ include "hookfleet.binding" $policy }}
---
{{- $policy = dict "root" . "name" "hookfleet-own-objects" "clusterScoped" true }}
# RBAC cannot limit a create by name. Without this a node could forge another's report or the published TLS
# settings, and sync could ask for a token of any account in the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "hookfleet.metadata" $policy | nindent 2 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote $namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps, secrets]}
  validations:
    - expression: >-
        request.userInfo.username != 'system:serviceaccount:{{ $namespace }}:hookfleet-serve' ||
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([]).exists(pod,
        object.metadata.name in ['hookfleet-report-' + pod, 'hookfleet-node-' + pod])
      message: a webhook pod may write only its own report
      reason: Forbidden
    # Kubernetes 1.30 and newer name the pod's node in its token.
    - expression: >-
        request.userInfo.username != 'system:serviceaccount:{{ $namespace }}:hookfleet-serve' ||
        !object.?data.node.hasValue() ||
        object.data.node in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: a webhook pod may report only on its own node
      reason: Forbidden
    - expression: >-
        request.userInfo.username != 'system:serviceaccount:{{ $namespace }}:hookfleet-sync' ||
        dyn(object).?type.orValue('') != 'kubernetes.io/service-account-token'
      message: the agent may not ask for service account tokens
      reason: Forbidden
---
{{ include "hookfleet.binding" $policy }}
