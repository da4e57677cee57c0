# The chart's values in the cluster suites.
mesh: {enabled: true}
