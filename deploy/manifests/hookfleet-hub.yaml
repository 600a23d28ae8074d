---
# Source: hookfleet-hub/templates/hub.yaml
apiVersion: v1
kind: Service
metadata:
  name: "hookfleet-hub"
  namespace: "hookfleet-hub"
  labels:
    app.kubernetes.io/name: hookfleet-hub
    app.kubernetes.io/instance: "hookfleet-hub"
    app.kubernetes.io/version: "0.1.0"
  annotations: {}
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: hookfleet-hub
    app.kubernetes.io/instance: "hookfleet-hub"
  ports:
    - {name: tls-grpc, port: 7443, targetPort: grpc}
    - {name: tls-https, port: 7444, targetPort: https}

---
# Source: hookfleet-hub/templates/hub.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: "hookfleet-hub"
  namespace: "hookfleet-hub"
  labels:
    app.kubernetes.io/name: hookfleet-hub
    app.kubernetes.io/instance: "hookfleet-hub"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  serviceName: "hookfleet-hub"
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: hookfleet-hub
      app.kubernetes.io/instance: "hookfleet-hub"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hookfleet-hub
        app.kubernetes.io/instance: "hookfleet-hub"
      annotations: {}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: ""
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: []
      imagePullSecrets: []
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: hookfleet-hub
              app.kubernetes.io/instance: "hookfleet-hub"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hub
          image: "localhost/hookfleet-hub:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --data-dir=/data/hub
            - "--advertise=hub.example.com:7443"
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: https, containerPort: 7444}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: "8Gi"}
