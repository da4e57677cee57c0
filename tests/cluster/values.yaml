# The chart's values in the cluster suites.
mesh: {enabled: true}
allowedExternalHosts: [10.244.0.1]
tenants: {trustedNamespaces: [platform-*]}
acme:
  issuers: {letsencrypt-prod: null, letsencrypt-stage: null}
functions:
  defaultGateway: {name: edge, namespace: default}
  builds: {enabled: true, gitImage: "localhost/builder:dev", buildahImage: "localhost/builder:dev", insecureRegistries: ["10.244.0.1:5000"]}
