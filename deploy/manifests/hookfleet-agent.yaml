---
# Source: hookfleet-agent/templates/serve.yaml
# GKE admits pods of the critical priority classes only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: hookfleet-critical-pods
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

---
# Source: hookfleet-agent/templates/rbac-serve.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hookfleet-serve
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hookfleet-sync
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
# A kubelet sees the token that it is asked with, so sync asks with one that can do nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hookfleet-kubelet-reader
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
---
# Source: hookfleet-agent/templates/rbac-serve.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hookfleet-serve
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
rules:
  # For namespace selectors, and for namespaceObject and authorizer in CEL.
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hookfleet-sync
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [hookfleet]
    verbs: [get, list, watch, create, patch, update, delete]
  # This role owns the webhook configuration, so that uninstalling collects it.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [hookfleet-sync], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  # To find other webhooks, when a policy turns tls.scan on.
  - {apiGroups: [""], resources: [services], verbs: [get]}
  - {apiGroups: [""], resources: ["configmaps","endpoints","nodes","persistentvolumeclaims","persistentvolumes","pods","podtemplates","replicationcontrollers","serviceaccounts","services"], verbs: [list]}
  - {apiGroups: ["apps"], resources: ["daemonsets","deployments","replicasets","statefulsets"], verbs: [list]}
  - {apiGroups: ["batch"], resources: ["cronjobs","jobs"], verbs: [list]}
  - {apiGroups: ["autoscaling"], resources: ["horizontalpodautoscalers"], verbs: [list]}
  - {apiGroups: ["policy"], resources: ["poddisruptionbudgets"], verbs: [list]}
  - {apiGroups: ["discovery.k8s.io"], resources: ["endpointslices"], verbs: [list]}
  - {apiGroups: ["networking.k8s.io"], resources: ["ingresses","networkpolicies"], verbs: [list]}
  - {apiGroups: ["rbac.authorization.k8s.io"], resources: ["clusterrolebindings","clusterroles","rolebindings","roles"], verbs: [list]}
  - {apiGroups: ["apiextensions.k8s.io"], resources: ["customresourcedefinitions"], verbs: [list]}
  - {apiGroups: ["admissionregistration.k8s.io"], resources: ["mutatingwebhookconfigurations","validatingwebhookconfigurations"], verbs: [list]}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hookfleet-kubelet-reader
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
---
# Source: hookfleet-agent/templates/rbac-serve.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hookfleet-serve
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hookfleet-serve}
subjects:
  - {kind: ServiceAccount, name: hookfleet-serve, namespace: "hookfleet-system"}

---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hookfleet-sync
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hookfleet-sync}
subjects:
  - {kind: ServiceAccount, name: hookfleet-sync, namespace: "hookfleet-system"}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hookfleet-kubelet-reader
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hookfleet-kubelet-reader}
subjects:
  - {kind: ServiceAccount, name: hookfleet-kubelet-reader, namespace: "hookfleet-system"}

---
# Source: hookfleet-agent/templates/rbac-serve.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hookfleet-serve
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hookfleet-state, hookfleet-serving]
    verbs: [list, watch]
  # Each pod's report. An admission policy holds a pod to its own.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, update]}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hookfleet-sync
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
rules:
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
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hookfleet-hardening
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
rules:
  # The control plane's mirror pods, and kube-proxy's configuration.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy, kube-proxy-config], verbs: [get]}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hookfleet-read-kube-root-ca.crt
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: ["kube-root-ca.crt"], verbs: [get]}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hookfleet-read-extension-apiserver-authentication
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: ["extension-apiserver-authentication"], verbs: [get]}
---
# Source: hookfleet-agent/templates/rbac-serve.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hookfleet-serve
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hookfleet-serve}
subjects:
  - {kind: ServiceAccount, name: hookfleet-serve, namespace: "hookfleet-system"}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hookfleet-sync
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hookfleet-sync}
subjects:
  - {kind: ServiceAccount, name: hookfleet-sync, namespace: "hookfleet-system"}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hookfleet-hardening
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hookfleet-hardening}
subjects:
  - {kind: ServiceAccount, name: hookfleet-sync, namespace: "hookfleet-system"}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hookfleet-read-kube-root-ca.crt
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hookfleet-read-kube-root-ca.crt}
subjects:
  - {kind: ServiceAccount, name: hookfleet-sync, namespace: "hookfleet-system"}
---
# Source: hookfleet-agent/templates/rbac-sync.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hookfleet-read-extension-apiserver-authentication
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hookfleet-read-extension-apiserver-authentication}
subjects:
  - {kind: ServiceAccount, name: hookfleet-sync, namespace: "hookfleet-system"}
---
# Source: hookfleet-agent/templates/serve.yaml
apiVersion: v1
kind: Service
metadata:
  name: hookfleet
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/component: serve
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# Source: hookfleet-agent/templates/serve.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hookfleet-serve
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hookfleet-agent
      app.kubernetes.io/component: serve
  updateStrategy:
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hookfleet-agent
        app.kubernetes.io/component: serve
        hookfleet.dev/serve: "true"
      annotations: {}
    spec:
      serviceAccountName: hookfleet-serve
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      imagePullSecrets: []
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: "localhost/hookfleet-agent:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --roles=serve
            - --namespace=hookfleet-system
            - --health-listen=:9444
            - --log-level=info
            - --listen=:9443
            - --drain-delay=10s
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
          ports:
            - {name: metrics, containerPort: 9444}
            - {name: webhook, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"10m","memory":"64Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: api-access
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
---
# Source: hookfleet-agent/templates/sync.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hookfleet-sync
  namespace: "hookfleet-system"
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hookfleet-agent
      app.kubernetes.io/component: sync
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hookfleet-agent
        app.kubernetes.io/component: sync
      annotations: {}
    spec:
      serviceAccountName: hookfleet-sync
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"key":"CriticalAddonsOnly","operator":"Exists"},{"key":"node-role.kubernetes.io/control-plane","operator":"Exists"}]
      imagePullSecrets: []
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: "localhost/hookfleet-agent:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --roles=sync
            - --namespace=hookfleet-system
            - --health-listen=:9445
            - --log-level=info
            - "--hub=hub.example.com:7443"
            - --join-token-file=/etc/hookfleet/join/token
            - --webhook-service=hookfleet
            - --serve-service-account=hookfleet-serve
            - --owner-cluster-role=hookfleet-sync
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
          ports:
            - {name: metrics, containerPort: 9445}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"10m","memory":"96Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: join, mountPath: /etc/hookfleet/join, readOnly: true}
      volumes:
        - name: api-access
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
        - name: join
          secret: {secretName: "hookfleet-join", optional: true, defaultMode: 0440}

---
# Source: hookfleet-agent/templates/confinement.yaml
# Whoever can point a webhook elsewhere can read every Secret that is written. No webhook sees this
# resource, so only a native policy can hold the agent to its own Service.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hookfleet-webhook-target
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [validatingwebhookconfigurations]
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:hookfleet-system:hookfleet-sync'
  validations:
    - expression: >-
        !has(object.webhooks) || object.webhooks.all(hook, has(hook.clientConfig.service) &&
        hook.clientConfig.service.namespace == 'hookfleet-system' && hook.clientConfig.service.name == 'hookfleet')
      message: the agent may register only the Service hookfleet-system/hookfleet
      reason: Forbidden
---
# Source: hookfleet-agent/templates/confinement.yaml
# RBAC cannot limit a create by name. Without this a node could forge another's report or the published TLS
# settings, and sync could ask for a token of any account in the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hookfleet-own-objects
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "hookfleet-system"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps, secrets]}
  validations:
    - expression: >-
        request.userInfo.username != 'system:serviceaccount:hookfleet-system:hookfleet-serve' ||
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([]).exists(pod,
        object.metadata.name in ['hookfleet-report-' + pod, 'hookfleet-node-' + pod])
      message: a webhook pod may write only its own report
      reason: Forbidden
    # Kubernetes 1.30 and newer name the pod's node in its token.
    - expression: >-
        request.userInfo.username != 'system:serviceaccount:hookfleet-system:hookfleet-serve' ||
        !object.?data.node.hasValue() ||
        object.data.node in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: a webhook pod may report only on its own node
      reason: Forbidden
    - expression: >-
        request.userInfo.username != 'system:serviceaccount:hookfleet-system:hookfleet-sync' ||
        dyn(object).?type.orValue('') != 'kubernetes.io/service-account-token'
      message: the agent may not ask for service account tokens
      reason: Forbidden
---
# Source: hookfleet-agent/templates/confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hookfleet-webhook-target
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
spec: {policyName: hookfleet-webhook-target, validationActions: [Deny]}
---
# Source: hookfleet-agent/templates/confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hookfleet-own-objects
  labels:
    app.kubernetes.io/name: hookfleet-agent
    app.kubernetes.io/version: "0.1.0"
spec: {policyName: hookfleet-own-objects, validationActions: [Deny]}
