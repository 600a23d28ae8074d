apiVersion: v1
kind: PersistentVolume
metadata:
  name: hub
spec:
  capacity: {storage: 8Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/hub-volume}
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions:
        - {key: kubernetes.io/hostname, operator: Exists}
