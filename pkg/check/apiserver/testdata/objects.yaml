# Each of these is created in a real API server, in this order.
apiVersion: v1
kind: Namespace
metadata: {name: team-a, labels: {tier: web}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: team-a}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Mouse, plural: mice}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
          spec:
            type: object
            properties:
              legs: {type: integer, default: 4}
              tame: {type: boolean}
              weight: {type: number}
              note: {type: string}
---
apiVersion: example.com/v1
kind: Mouse
metadata: {name: one, namespace: team-a}
spec: {tame: no, weight: 1.10, note: null}
status: {asleep: true}
---
apiVersion: v1
kind: Pod
metadata: {name: full, namespace: team-a, creationTimestamp: null}
spec:
  hostNetwork: yes
  hostPID: false
  initContainers:
  - {name: init, image: "localhost:5000/init", resources: {limits: {cpu: 0.0001}}}
  containers:
  - name: app
    image: example.com/app:1
    ports: [{containerPort: 8080}]
    resources: {limits: {cpu: 0.5, memory: 1024Mi}, requests: {cpu: 100m}}
    env:
    - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
    - {name: DAY, value: 2027-06-30}
    livenessProbe: {httpGet: {port: 8080}}
    readinessProbe: {grpc: {port: 8080}}
    lifecycle: {preStop: {httpGet: {port: http}}}
  - {name: latest, image: example.com/app:latest}
  - {name: digest, image: "example.com/app@sha256:0000000000000000000000000000000000000000000000000000000000000000"}
  volumes:
  - {name: bare}
  - {name: secret, secret: {secretName: a, defaultMode: 0400}}
  - {name: other, secret: {secretName: a}}
  - {name: config, configMap: {name: a}}
  - {name: host, hostPath: {path: /tmp}}
  - {name: down, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.name}}]}}
  - {name: token, projected: {sources: [{serviceAccountToken: {path: a}}]}}
  - name: claim
    ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
status: {phase: Running, podIP: 10.0.0.1}
---
apiVersion: v1
kind: Pod
metadata: {name: guaranteed, namespace: team-a}
spec:
  automountServiceAccountToken: false
  serviceAccount: default
  tolerations: [{operator: Exists}]
  containers: [{name: app, image: example.com/app, resources: {limits: {cpu: 1, memory: 1Gi}}}]
---
apiVersion: v1
kind: List
items:
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec: &workload
    selector: {matchLabels: {app: web}}
    template: &template
      metadata: {labels: {app: web}}
      spec:
        serviceAccountName: web
        hostNetwork: true
        containers: [{name: app, image: example.com/app:1, ports: [{containerPort: 80}], resources: {limits: {cpu: 1}}}]
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: recreate}, spec: {<<: *workload, replicas: 0, strategy: {type: Recreate}}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web}, spec: *workload}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: *workload}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: web}
  spec:
    <<: *workload
    volumeClaimTemplates:
    - metadata: {name: data}
      spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
- {apiVersion: v1, kind: ReplicationController, metadata: {name: web}, spec: {template: *template}}
- {apiVersion: v1, kind: PodTemplate, metadata: {name: web}, template: *template}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: once}
  spec: &job
    template:
      spec: &once {restartPolicy: Never, containers: [{name: app, image: example.com/app:1}]}
- {apiVersion: batch/v1, kind: Job, metadata: {name: inherits}, spec: {parallelism: 2, template: {metadata: {labels: {app: a}}, spec: *once}}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: labelled, labels: {app: a}}, spec: *job}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: often}, spec: {schedule: "* * * * *", jobTemplate: {spec: *job}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: *claim}
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /tmp}}}
- {apiVersion: v1, kind: Service, metadata: {name: plain}, spec: {ports: [{port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None, selector: {app: web}}}
- {apiVersion: v1, kind: Service, metadata: {name: balanced}, spec: {type: LoadBalancer, sessionAffinity: ClientIP, ports: [{port: 80, targetPort: http}]}}
- {apiVersion: v1, kind: Service, metadata: {name: external}, spec: {type: ExternalName, externalName: example.com}}
- {apiVersion: v1, kind: Endpoints, metadata: {name: web}, subsets: [{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: web}, addressType: IPv4, endpoints: [{addresses: [10.0.0.1]}], ports: [{port: 80}]}
- {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {key: value}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {key: value, on: text}}
- {apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, max: {cpu: 2}, min: {memory: 1Mi}}]}}
- {apiVersion: v1, kind: Node, metadata: {name: a}, status: {addresses: [{type: InternalIP, address: 10.0.0.1}]}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, egress: [{ports: [{port: 53}]}]}}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a}, spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: a}, spec: {controller: example.com/a, parameters: {kind: A, name: a}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: a}, spec: {minAvailable: 50%}}
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: a}
  roleRef: {kind: ClusterRole, name: view}
  subjects: [{kind: User, name: dev}, {kind: ServiceAccount, name: web}]
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}, value: 10}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: a}, provisioner: example.com/a}
