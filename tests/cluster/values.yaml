# The chart's values in the cluster suites.
mesh: {enabled: true}
tenants: {trustedNamespaces: [platform-*]}
acme:
  issuers: {letsencrypt-prod: null, letsencrypt-stage: null}
