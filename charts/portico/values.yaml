# The image of both the controller and the proxies. Build it with the Dockerfile or with `cargo xtask release`.
image:
  repository: localhost/portico
  tag: dev
  pullPolicy: IfNotPresent
  # For the controller. Proxies take theirs from GatewayParameters, since they run in other namespaces.
  pullSecrets: []

controller:
  replicas: 2
  # One of error, warn, info and debug.
  logLevel: info
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  # The default prefers to keep the replicas on different nodes.
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  # Such as eks.amazonaws.com/role-arn, which gives the controller an AWS identity.
  serviceAccountAnnotations: {}

gatewayClass:
  create: true
  name: portico
  # The spec of a GatewayParameters for every Gateway of the class.
  parameters: {}

# OpenShift gives each pod a user of its own choice, and refuses a pod that names another. With auto, the chart looks
# for OpenShift's API. `helm template` cannot, so set true there.
openShift: auto

networkPolicy:
  # Lets only proxies and sidecars reach the controller's config port.
  enabled: false
  # The nodes' ranges. Proxies on the host's network need them.
  nodeCIDRs: []
  # Who may read the controller's metrics, as in a NetworkPolicy's "from". The default is everyone.
  metricsFrom: []

# Ends the full names of Services in policies.
clusterDomain: cluster.local

# Lets routes use ExternalName Services, and policies IP addresses and outside names. Whoever can create those can then
# reach any namespace and any outside host. Loopback and link-local addresses stay refused.
allowExternalAddresses: false

# The outside hosts that routes and policies may use even so, such as an identity provider. Each is a name, a wildcard
# such as "*.example.com", or an IP address.
allowedExternalHosts: []

# An HTTP proxy, such as http://squid.example:3128, for HTTPS calls to outside servers: policies', CAs and DNS providers.
httpsProxy: ""
# The domains that are called directly all the same.
noProxy: []

# The namespaces whose Gateways may set defaultScope. Such a Gateway gets every route with useDefaultGateways, and the
# secrets of that route's policies. A name may end with *.
defaultGatewayNamespaces: []

ingress:
  # Serves Ingresses.
  enabled: false
  # Portico's own IngressClass, which follows the specification.
  className: portico
  # Gives that class the Ingresses that name none.
  isDefaultClass: false
  # The Gateway that serves them, as NAMESPACE/NAME. By default the chart makes one, named ingress.
  gateway: ""
  # A Secret in that Gateway's namespace, for the hosts that have no certificate. The default is a self-signed one.
  defaultCertificate: ""
  nginx:
    # The classes that are served with ingress-nginx's behaviour and annotations, such as [nginx].
    classes: []
    # Also serves in that way the Ingresses that name no class.
    watchWithoutClass: false
    # Writes Portico's address in their status. That moves DNS, so stop ingress-nginx from writing it first.
    publishStatus: false
    # Whether the annotation ssl-passthrough counts.
    sslPassthrough: true
    # ingress-nginx's ConfigMap, as NAMESPACE/NAME. While one that is named here is missing, all of those Ingresses are
    # closed. By default ingress-nginx/ingress-nginx-controller is read, if it is there.
    configMap: ""
    # The ConfigMaps of TCP and UDP ports. By default ingress-nginx/tcp-services and udp-services are read.
    tcpServices: ""
    udpServices: ""
    # The Service for the requests that no Ingress takes, as NAMESPACE/NAME.
    defaultBackend: ""

mesh:
  # Gives mutual TLS, policies and routes to the pods of namespaces with the label portico.dev/mesh=enabled.
  enabled: false
  # The first part of each identity: spiffe://TRUST_DOMAIN/ns/NAMESPACE/sa/SERVICE_ACCOUNT.
  trustDomain: cluster.local
  # Traffic goes on through a controller outage of an hour less than this. From 20s to 168h.
  certificateLifetime: 24h
  # A Secret in this namespace with your own CA, in tls.crt, tls.key and ca.crt. By default, Portico makes one.
  caSecret: ""
  # The ranges that pods call past their sidecars, in plain text.
  excludedCIDRs: []
  # It is not needed, since sidecars capture every range.
  serviceCIDRs: []
  sidecar:
    resources:
      requests: {cpu: 5m, memory: 16Mi}

tenants:
  # Serves TenantGateways. It lets the controller write Secrets, routes and namespace labels.
  enabled: true
  # They may use any domain, and outrank all others for a hostname. A name may end with *.
  trustedNamespaces: []
  # For each namespace, whether it is a tenant's or uses an annotation. A fifth of them is kept for renewals.
  maxOrdersPerDay: 250
  admission:
    # Refuses hostnames outside a namespace's portico.dev/apex, and guards that label.
    enabled: true
    # Namespaces with this prefix are held to the rules even while they have no apex.
    namespacePrefix: ""
    # With the platform's domain here, a tenant's Ingress may also use plain names outside it.
    rootDomain: ""

acme:
  # Looks for each challenge's answer before the CA is asked to. Set false for split DNS. With auto, a check that has
  # never passed does not hold up an install whose certificates came without it.
  selfCheck: auto
  # The resolvers for that check, each as ADDRESS:PORT. The default is the cluster's.
  resolvers: []
  # Who may use Route 53 as the controller, such as [{namespaces: [team-*], zones: [example.com]}].
  awsIdentity: []
  # What the annotation portico.dev/issuer and a TenantGateway's issuerName may be. docs/reference/certificates.md has their fields.
  # An annotation works only in the issuer's namespaces, such as [web, team-*]. There are none by default.
  # Using one agrees to its terms of service. None is contacted until something asks for a certificate.
  issuers:
    letsencrypt-prod: {directory: "https://acme-v02.api.letsencrypt.org/directory"}
    letsencrypt-stage: {directory: "https://acme-staging-v02.api.letsencrypt.org/directory"}

functions:
  # Runs Functions. It lets the controller create Jobs, routes and Gateways, and watch pods.
  enabled: true
  # The FunctionGateway for functions that name none, as {name: fn, namespace: platform}.
  defaultGateway: {}
  triggers:
    # Lets timers and queues call functions. A function with a queue gets one pod of Portico's, which reads it.
    enabled: true
    # For that pod. The Secrets must be in each function's namespace.
    resources: {requests: {cpu: 10m, memory: 32Mi}}
    imagePullSecrets: []
  sourceBuilds:
    # Builds plain Python, Node and Go. Their pods meet the Pod Security level "restricted".
    enabled: true
    # The dependencies are installed in buildImage, and the function runs on baseImage. Both need one version of the language.
    runtimes:
      python: {buildImage: "docker.io/library/python:3.13-trixie", baseImage: "docker.io/library/python:3.13-slim-trixie"}
      node: {buildImage: "docker.io/library/node:24-trixie", baseImage: "docker.io/library/node:24-trixie-slim"}
      go: {buildImage: "docker.io/library/golang:1.26-trixie", baseImage: "gcr.io/distroless/static-debian13:nonroot"}
    # Variables for every step, as in a container. They can name a mirror of packages, or HTTPS_PROXY.
    env: []
    # For the steps' images. The Secrets must be in each function's namespace.
    imagePullSecrets: []
  builds:
    # Builds Dockerfiles. Such a build runs its author's commands as root with SYS_ADMIN, which is close to owning the node.
    enabled: false
    buildahImage: quay.io/buildah/stable:v1.41
    # These three are for plain source too. Registries that are reached without TLS are listed as HOST:PORT.
    gitImage: docker.io/alpine/git:v2.49.1
    insecureRegistries: []
    resources: {}
    # Further pod templates, by name.
    strategies: {}

console:
  # Runs the read-only console. It may read the Secrets in use, for their certificates, and never shows them.
  enabled: false
  # Lets whoever reaches the console watch every Gateway's requests.
  tail: false
  resources:
    requests: {cpu: 5m, memory: 32Mi}
  # Without this, only `kubectl port-forward` reaches the console.
  route:
    # The Gateway and its HTTPS listener, such as {name: edge, namespace: platform, sectionName: https}.
    parentRef: {}
    hostname: ""
    # The spec of the FilterPolicy that guards the route, such as {oidc: {...}}. It must ask for a login.
    login: {}
    # Who may reach the console's pod, as in a NetworkPolicy's "from". The default is the proxies in the Gateway's namespace.
    from: []

monitoring:
  # These two need the Prometheus Operator's CRDs. The first scrapes the controller and every Gateway's proxies.
  podMonitor: {enabled: false, interval: 30s}
  alerts: {enabled: false}
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: {enabled: false}
  # On all three, for your Prometheus to select them by.
  labels: {}
