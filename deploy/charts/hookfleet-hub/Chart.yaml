apiVersion: v2
name: hookfleet-hub
description: Holds a fleet's admission policies and pushes them to its agents
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
