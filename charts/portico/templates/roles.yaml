# For people and pipelines. Bind it with a ClusterRoleBinding, for `portico status`, `explain`, `diff` and `ui`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portico-view
  labels:
    {{- include "portico.labels" . | nindent 4 }}
rules:
- apiGroups: [gateway.networking.k8s.io, gateway.networking.x-k8s.io, portico.dev]
  resources: ["*"]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [namespaces, services, pods]
  verbs: [list, watch]
# ingress-nginx's settings, and the certificates of CAs. Kubernetes' own view role has this right too.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses, ingressclasses]
  verbs: [list, watch]
- apiGroups: [certificates.k8s.io]
  resources: [clustertrustbundles]
  verbs: [list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list]
# The controller's settings.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list]
# What the proxies say of themselves. RBAC cannot narrow it to them, so it allows a GET to any port of any pod.
- apiGroups: [""]
  resources: [pods/proxy]
  verbs: [get]
---
# Bind it with a RoleBinding in a Gateway's namespace, for `portico tail`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portico-tail
  labels:
    {{- include "portico.labels" . | nindent 4 }}
rules:
- apiGroups: [portico.dev]
  resources: [tails]
  verbs: [create, get, list, delete]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways]
  verbs: [list]
# To find a shared fleet. Only a ClusterRoleBinding grants this, as one of portico-view does.
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses]
  verbs: [get]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/proxy]
  verbs: [get]
