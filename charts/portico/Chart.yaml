apiVersion: v2
name: portico
description: A Kubernetes Gateway API implementation with its own proxy
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
