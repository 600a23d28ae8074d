{{- $external := not (empty .Values.etcd.endpoints) }}
{{- if and (gt (int .Values.replicas) 1) (not $external) }}
{{- fail "replicas: more than one needs etcd.endpoints, or each would be a hub of its own" }}
{{- end }}
{{- if and $external (not .Values.caSecret) }}
{{- fail "caSecret: with etcd.endpoints, give a Secret that holds the CA's key" }}
{{- end }}
{{- $secrets := dict "ca" .Values.caSecret "etcd" .Values.etcd.tlsSecret "https" .Values.httpsSecret }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hub.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ quote .Release.Name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "hub.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hub.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "hub.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hub
          image: {{ printf "%s/hookfleet-hub:%s" .Values.image.registry (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --data-dir=/data/hub
            - {{ printf "--advertise=%s" (include "hub.advertise" .) | quote }}
            {{- if $external }}
            - {{ printf "--etcd-endpoints=%s" (join "," .Values.etcd.endpoints) | quote }}
            {{- end }}
            {{- if .Values.caSecret }}
            - --ca-dir=/etc/hookfleet/ca
            {{- end }}
            {{- if .Values.etcd.tlsSecret }}
            - --etcd-ca-file=/etc/hookfleet/etcd/ca.crt
            - --etcd-cert-file=/etc/hookfleet/etcd/tls.crt
            - --etcd-key-file=/etc/hookfleet/etcd/tls.key
            {{- end }}
            {{- if .Values.httpsSecret }}
            - --http-cert-file=/etc/hookfleet/https/tls.crt
            - --http-key-file=/etc/hookfleet/https/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/hookfleet/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if $external }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}, defaultMode: 0440}}
        {{- end }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if not $external }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hub.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "hub.selector" . | nindent 4 }}
  ports:
    - {name: tls-grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc}
    - {name: tls-https, port: {{ .Values.service.httpsPort }}, targetPort: https}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "hub.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "hub.selector" . | nindent 6 }}
{{- end }}
