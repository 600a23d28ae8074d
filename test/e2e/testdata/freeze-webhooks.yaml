# Stops service accounts from changing webhook configurations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze-webhooks}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [validatingwebhookconfigurations]}
  validations:
  - {expression: "!request.userInfo.username.startsWith('system:serviceaccount:')", message: webhooks are frozen}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze-webhooks}
spec: {policyName: freeze-webhooks, validationActions: [Deny]}
