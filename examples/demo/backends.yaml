# `portico demo` serves gateway.yaml with two backends of its own. These stand for them, so that you can try the tools:
#
#   portico explain examples/demo --url http://localhost:8080/api/v1/users
#   portico status examples/demo
apiVersion: v1
kind: Service
metadata: {name: blue}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: blue, labels: {kubernetes.io/service-name: blue}}
addressType: IPv4
ports: [{port: 9001}]
endpoints: [{addresses: [127.0.0.1]}]
---
apiVersion: v1
kind: Service
metadata: {name: green}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: green, labels: {kubernetes.io/service-name: green}}
addressType: IPv4
ports: [{port: 9002}]
endpoints: [{addresses: [127.0.0.1]}]
