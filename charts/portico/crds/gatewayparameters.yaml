# Written by `cargo xtask crds`.
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "name": "gatewayparameters.portico.dev"
  },
  "spec": {
    "group": "portico.dev",
    "names": {
      "categories": [
        "portico"
      ],
      "kind": "GatewayParameters",
      "plural": "gatewayparameters"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.deployment.replicas",
            "name": "Replicas",
            "type": "string"
          },
          {
            "jsonPath": ".spec.service.type",
            "name": "Service",
            "type": "string"
          },
          {
            "jsonPath": ".metadata.creationTimestamp",
            "name": "Age",
            "type": "date"
          }
        ],
        "name": "v1alpha1",
        "schema": {
          "openAPIV3Schema": {
            "description": "How a Gateway's proxies are run and exposed. A GatewayClass, a Gateway, or both may refer to one.",
            "properties": {
              "spec": {
                "description": "How a Gateway's proxies are run and exposed. A GatewayClass, a Gateway, or both may refer to one.",
                "properties": {
                  "deployment": {
                    "description": "The proxies' Deployment.",
                    "properties": {
                      "affinity": {
                        "description": "As in a pod's spec. The default prefers to keep the proxies on different nodes.",
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": true
                      },
                      "hostNetwork": {
                        "description": "Has the proxies listen on their nodes' own addresses. Only the class may set it.",
                        "type": "boolean"
                      },
                      "hostPorts": {
                        "description": "Has each node forward the listeners' ports to its proxy. Only the class may set it.",
                        "type": "boolean"
                      },
                      "image": {
                        "description": "The proxy image. Only the class may set it. The default is the controller's image.",
                        "maxLength": 1024,
                        "minLength": 1,
                        "type": "string"
                      },
                      "imagePullPolicy": {
                        "description": "The pull policy of the proxy image.",
                        "enum": [
                          "Always",
                          "IfNotPresent",
                          "Never"
                        ],
                        "type": "string"
                      },
                      "imagePullSecrets": {
                        "description": "Secrets in the Gateway's namespace that give access to the image.",
                        "items": {
                          "properties": {
                            "name": {
                              "description": "The name of the Secret.",
                              "type": "string"
                            }
                          },
                          "required": [
                            "name"
                          ],
                          "type": "object"
                        },
                        "type": "array"
                      },
                      "kind": {
                        "description": "With DaemonSet, each node that fits runs one proxy. Only the class may set it. The default is Deployment.",
                        "enum": [
                          "Deployment",
                          "DaemonSet"
                        ],
                        "type": "string"
                      },
                      "nodeSelector": {
                        "additionalProperties": {
                          "type": "string"
                        },
                        "description": "Labels that a node must have. Merged key by key.",
                        "type": "object"
                      },
                      "podTemplate": {
                        "description": "It is laid over the pods' template. Lists of named items merge by name. Only the class may set it.",
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": true
                      },
                      "priorityClassName": {
                        "description": "As in a pod's spec.",
                        "type": "string"
                      },
                      "replicas": {
                        "description": "The number of proxies. When unset, Portico starts one and leaves the field to others.",
                        "maximum": 1000,
                        "minimum": 0,
                        "type": "integer"
                      },
                      "resources": {
                        "description": "The proxy container's requests and limits.",
                        "properties": {
                          "limits": {
                            "additionalProperties": {
                              "maxLength": 64,
                              "x-kubernetes-int-or-string": true,
                              "x-kubernetes-validations": [
                                {
                                  "message": "must be a quantity, such as 64Mi",
                                  "rule": "type(self) == int ? self >= 0 : isQuantity(self) && !self.startsWith('-')"
                                }
                              ]
                            },
                            "description": "Merged key by key. There are none by default.",
                            "maxProperties": 10000,
                            "type": "object"
                          },
                          "requests": {
                            "additionalProperties": {
                              "maxLength": 64,
                              "x-kubernetes-int-or-string": true,
                              "x-kubernetes-validations": [
                                {
                                  "message": "must be a quantity, such as 64Mi",
                                  "rule": "type(self) == int ? self >= 0 : isQuantity(self) && !self.startsWith('-')"
                                }
                              ]
                            },
                            "description": "Merged key by key. The defaults are 10m of CPU and 32Mi of memory.",
                            "maxProperties": 10000,
                            "type": "object"
                          }
                        },
                        "type": "object"
                      },
                      "shared": {
                        "description": "Has one set of proxies and one Service, in this object's namespace, serve all the class's Gateways. Only the class may set it.",
                        "type": "boolean"
                      },
                      "tolerations": {
                        "description": "As in a pod's spec.",
                        "items": {
                          "type": "object",
                          "x-kubernetes-preserve-unknown-fields": true
                        },
                        "type": "array"
                      },
                      "topologySpreadConstraints": {
                        "description": "As in a pod's spec. The default prefers to spread the proxies over zones.",
                        "items": {
                          "type": "object",
                          "x-kubernetes-preserve-unknown-fields": true
                        },
                        "type": "array"
                      }
                    },
                    "type": "object"
                  },
                  "horizontalPodAutoscaler": {
                    "description": "Scales the proxies by their CPU use. `deployment.replicas` is then ignored.",
                    "properties": {
                      "maxReplicas": {
                        "description": "The class or the Gateway must set it.",
                        "maximum": 1000,
                        "minimum": 1,
                        "type": "integer"
                      },
                      "minReplicas": {
                        "description": "The default is 1.",
                        "maximum": 1000,
                        "minimum": 1,
                        "type": "integer"
                      },
                      "targetCPUUtilizationPercentage": {
                        "description": "A percentage of the CPU request. The default is 80.",
                        "maximum": 100000,
                        "minimum": 1,
                        "type": "integer"
                      }
                    },
                    "type": "object"
                  },
                  "mergingMode": {
                    "description": "Which side wins a field that both the class and the Gateway set. Only the class's value counts. The default is `prefer-gateway-class`.",
                    "enum": [
                      "prefer-gateway-class",
                      "prefer-gateway"
                    ],
                    "type": "string"
                  },
                  "podDisruptionBudget": {
                    "description": "Limits how many proxies an eviction may stop at once. Several replicas get one that allows one at a time.",
                    "properties": {
                      "enabled": {
                        "description": "With false, there is none.",
                        "type": "boolean"
                      },
                      "maxUnavailable": {
                        "description": "A number or a percentage. It is 1 when neither field is set.",
                        "x-kubernetes-int-or-string": true
                      },
                      "minAvailable": {
                        "description": "A number or a percentage.",
                        "x-kubernetes-int-or-string": true
                      }
                    },
                    "type": "object",
                    "x-kubernetes-validations": [
                      {
                        "message": "set minAvailable or maxUnavailable, not both",
                        "rule": "!(has(self.minAvailable) && has(self.maxUnavailable))"
                      }
                    ]
                  },
                  "service": {
                    "description": "The Service in front of the proxies.",
                    "properties": {
                      "annotations": {
                        "additionalProperties": {
                          "type": "string"
                        },
                        "description": "Annotations for the Service alone. Merged key by key.",
                        "type": "object"
                      },
                      "externalTrafficPolicy": {
                        "description": "`Local` keeps the client's address.",
                        "enum": [
                          "Cluster",
                          "Local"
                        ],
                        "type": "string"
                      },
                      "ipFamilies": {
                        "description": "The IP families, the primary one first.",
                        "items": {
                          "enum": [
                            "IPv4",
                            "IPv6"
                          ],
                          "type": "string"
                        },
                        "maxItems": 2,
                        "type": "array"
                      },
                      "ipFamilyPolicy": {
                        "description": "Whether the Service is dual-stack.",
                        "enum": [
                          "SingleStack",
                          "PreferDualStack",
                          "RequireDualStack"
                        ],
                        "type": "string"
                      },
                      "loadBalancerClass": {
                        "description": "Chooses the load balancer implementation. Changing it replaces the Service.",
                        "type": "string"
                      },
                      "loadBalancerSourceRanges": {
                        "description": "The CIDRs that the load balancer lets in.",
                        "items": {
                          "maxLength": 64,
                          "type": "string",
                          "x-kubernetes-validations": [
                            {
                              "message": "must be a CIDR, such as 192.0.2.0/24",
                              "rule": "isCIDR(self)"
                            }
                          ]
                        },
                        "maxItems": 10000,
                        "type": "array"
                      },
                      "nodePorts": {
                        "description": "Fixes the node ports of a NodePort or LoadBalancer Service. Kubernetes chooses those that are not listed.",
                        "items": {
                          "properties": {
                            "nodePort": {
                              "description": "The nodes' port for it. It must be in the cluster's range, which is usually 30000 to 32767.",
                              "maximum": 65535,
                              "minimum": 1,
                              "type": "integer"
                            },
                            "port": {
                              "description": "A listener's port, of TCP or UDP.",
                              "maximum": 65535,
                              "minimum": 1,
                              "type": "integer"
                            }
                          },
                          "required": [
                            "port",
                            "nodePort"
                          ],
                          "type": "object"
                        },
                        "maxItems": 64,
                        "type": "array"
                      },
                      "type": {
                        "description": "The default is LoadBalancer, or ClusterIP with hostNetwork or hostPorts.",
                        "enum": [
                          "LoadBalancer",
                          "NodePort",
                          "ClusterIP"
                        ],
                        "type": "string"
                      }
                    },
                    "type": "object"
                  }
                },
                "type": "object"
              }
            },
            "required": [
              "spec"
            ],
            "type": "object"
          }
        },
        "served": true,
        "storage": true
      }
    ]
  }
}
