apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  template: {spec: {containers: [{name: app, image: example.com/app}]}}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {tier: critical}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: elsewhere}
spec:
  template: {spec: {containers: [{name: app, image: example.com/app:1}]}}
