apiVersion: v2
name: hookfleet-agent
description: Enforces a Hookfleet hub's admission policies in this cluster
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
