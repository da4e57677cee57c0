# Written by `cargo xtask crds`.
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "name": "servings.portico.dev"
  },
  "spec": {
    "group": "portico.dev",
    "names": {
      "categories": [
        "portico"
      ],
      "kind": "Serving",
      "plural": "servings"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".status.state",
            "name": "State",
            "type": "string"
          },
          {
            "jsonPath": ".status.reason",
            "name": "Reason",
            "type": "string"
          },
          {
            "jsonPath": ".spec.image",
            "name": "Image",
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
            "description": "One revision of a workload. A Function makes these, and replaces them rather than editing them.",
            "properties": {
              "metadata": {
                "properties": {
                  "name": {
                    "maxLength": 63,
                    "pattern": "^[a-z]([-a-z0-9]*[a-z0-9])?$",
                    "type": "string"
                  }
                },
                "type": "object"
              },
              "spec": {
                "description": "One revision of a workload. A Function makes these, and replaces them rather than editing them.",
                "properties": {
                  "annotations": {
                    "additionalProperties": {
                      "type": "string"
                    },
                    "description": "For the pods.",
                    "type": "object"
                  },
                  "bindings": {
                    "additionalProperties": {
                      "type": "object",
                      "x-kubernetes-preserve-unknown-fields": true
                    },
                    "description": "Dapr bindings to create, by name.",
                    "type": "object"
                  },
                  "hooks": {
                    "description": "Not supported.",
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "x-kubernetes-validations": [
                      {
                        "message": "Portico does not support this field",
                        "rule": "false"
                      }
                    ]
                  },
                  "image": {
                    "description": "Where a build pushes to, and what is run.",
                    "maxLength": 512,
                    "minLength": 1,
                    "type": "string"
                  },
                  "imageCredentials": {
                    "description": "A Secret of the type kubernetes.io/dockerconfigjson, for both.",
                    "properties": {
                      "name": {
                        "description": "The object's name.",
                        "maxLength": 253,
                        "minLength": 1,
                        "type": "string"
                      }
                    },
                    "required": [
                      "name"
                    ],
                    "type": "object"
                  },
                  "labels": {
                    "additionalProperties": {
                      "type": "string"
                    },
                    "description": "For the pods.",
                    "type": "object"
                  },
                  "outputs": {
                    "description": "Where results go, through Dapr.",
                    "items": {
                      "properties": {
                        "dapr": {
                          "description": "The component.",
                          "properties": {
                            "inputName": {
                              "description": "What the function calls this input. The default is name.",
                              "type": "string"
                            },
                            "metadata": {
                              "additionalProperties": {
                                "type": "string"
                              },
                              "description": "For an output.",
                              "type": "object"
                            },
                            "name": {
                              "description": "A key of bindings or pubsub, or a Component that exists.",
                              "type": "string"
                            },
                            "operation": {
                              "description": "For an output binding.",
                              "type": "string"
                            },
                            "outputName": {
                              "description": "What the function calls this output. The default is name.",
                              "type": "string"
                            },
                            "topic": {
                              "description": "For pub/sub.",
                              "type": "string"
                            },
                            "type": {
                              "description": "Such as bindings.cron. It is needed only for a Component that exists.",
                              "type": "string"
                            }
                          },
                          "required": [
                            "name"
                          ],
                          "type": "object"
                        }
                      },
                      "required": [
                        "dapr"
                      ],
                      "type": "object"
                    },
                    "maxItems": 64,
                    "type": "array"
                  },
                  "params": {
                    "additionalProperties": {
                      "type": "string"
                    },
                    "description": "Environment variables.",
                    "type": "object"
                  },
                  "pubsub": {
                    "additionalProperties": {
                      "type": "object",
                      "x-kubernetes-preserve-unknown-fields": true
                    },
                    "description": "Dapr pub/sub components to create, by name.",
                    "type": "object"
                  },
                  "scaleOptions": {
                    "description": "The bounds and targets of scaling.",
                    "properties": {
                      "idleTimeout": {
                        "description": "How long there must be no request before the last pod goes. The default is 5m.",
                        "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                        "type": "string"
                      },
                      "keda": {
                        "description": "Not supported: Portico does the scaling.",
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": true,
                        "x-kubernetes-validations": [
                          {
                            "message": "Portico does not support this field",
                            "rule": "false"
                          }
                        ]
                      },
                      "knative": {
                        "description": "Not supported: Portico does the scaling.",
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": true,
                        "x-kubernetes-validations": [
                          {
                            "message": "Portico does not support this field",
                            "rule": "false"
                          }
                        ]
                      },
                      "maxConcurrency": {
                        "description": "The most requests that one pod gets at once. Each proxy has an equal share, of at least one.",
                        "maximum": 1000000,
                        "minimum": 1,
                        "type": "integer"
                      },
                      "maxPendingRequests": {
                        "description": "How many requests each proxy holds. Further ones get 503. The default is 1000.",
                        "maximum": 100000,
                        "minimum": 1,
                        "type": "integer"
                      },
                      "maxReplicas": {
                        "description": "The default is 10.",
                        "maximum": 1000,
                        "minimum": 1,
                        "type": "integer"
                      },
                      "minReplicas": {
                        "description": "The default is 0.",
                        "maximum": 1000,
                        "minimum": 0,
                        "type": "integer"
                      },
                      "startTimeout": {
                        "description": "How long a request is held before it gets 504. The default is 1m.",
                        "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                        "type": "string"
                      },
                      "targetConcurrency": {
                        "description": "How many requests at once call for one pod. The default is 100, or maxConcurrency if that is less.",
                        "maximum": 1000000,
                        "minimum": 1,
                        "type": "integer"
                      }
                    },
                    "type": "object",
                    "x-kubernetes-validations": [
                      {
                        "message": "minReplicas must be at most maxReplicas",
                        "rule": "!has(self.minReplicas) || self.minReplicas <= (has(self.maxReplicas) ? self.maxReplicas : 10)"
                      }
                    ]
                  },
                  "states": {
                    "additionalProperties": {
                      "properties": {
                        "spec": {
                          "description": "As in a Dapr Component.",
                          "type": "object",
                          "x-kubernetes-preserve-unknown-fields": true
                        }
                      },
                      "type": "object"
                    },
                    "description": "Dapr state stores, by name. One with no spec exists already.",
                    "type": "object"
                  },
                  "template": {
                    "description": "A pod's spec, of which only safe fields are admitted. The container named function gets the image.",
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true
                  },
                  "timeout": {
                    "description": "How long the first pod may take to become ready. There is no limit by default.",
                    "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                    "type": "string"
                  },
                  "tracing": {
                    "description": "Not supported.",
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "x-kubernetes-validations": [
                      {
                        "message": "Portico does not support this field",
                        "rule": "false"
                      }
                    ]
                  },
                  "triggers": {
                    "description": "What calls the function. With no Dapr trigger, HTTP does.",
                    "properties": {
                      "dapr": {
                        "description": "Dapr components whose events call the function.",
                        "items": {
                          "properties": {
                            "inputName": {
                              "description": "What the function calls this input. The default is name.",
                              "type": "string"
                            },
                            "metadata": {
                              "additionalProperties": {
                                "type": "string"
                              },
                              "description": "For an output.",
                              "type": "object"
                            },
                            "name": {
                              "description": "A key of bindings or pubsub, or a Component that exists.",
                              "type": "string"
                            },
                            "operation": {
                              "description": "For an output binding.",
                              "type": "string"
                            },
                            "outputName": {
                              "description": "What the function calls this output. The default is name.",
                              "type": "string"
                            },
                            "topic": {
                              "description": "For pub/sub.",
                              "type": "string"
                            },
                            "type": {
                              "description": "Such as bindings.cron. It is needed only for a Component that exists.",
                              "type": "string"
                            }
                          },
                          "required": [
                            "name"
                          ],
                          "type": "object"
                        },
                        "maxItems": 64,
                        "type": "array"
                      },
                      "http": {
                        "description": "Requests through a FunctionGateway.",
                        "properties": {
                          "engine": {
                            "description": "Not supported: Portico is the engine.",
                            "type": "string",
                            "x-kubernetes-validations": [
                              {
                                "message": "Portico does not support this field",
                                "rule": "false"
                              }
                            ]
                          },
                          "port": {
                            "description": "The container's. The default is 8080.",
                            "maximum": 65535,
                            "minimum": 1,
                            "type": "integer"
                          },
                          "route": {
                            "description": "A change here needs no rollout.",
                            "properties": {
                              "gatewayRef": {
                                "description": "A FunctionGateway. The default is the administrator's choice.",
                                "properties": {
                                  "name": {
                                    "description": "The object's name.",
                                    "maxLength": 253,
                                    "minLength": 1,
                                    "type": "string"
                                  },
                                  "namespace": {
                                    "description": "The object's namespace.",
                                    "maxLength": 63,
                                    "minLength": 1,
                                    "type": "string"
                                  }
                                },
                                "required": [
                                  "name",
                                  "namespace"
                                ],
                                "type": "object"
                              },
                              "hostnames": {
                                "description": "The default comes from the FunctionGateway's hostTemplate.",
                                "items": {
                                  "maxLength": 253,
                                  "pattern": "^(\\*\\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$",
                                  "type": "string"
                                },
                                "maxItems": 15,
                                "type": "array"
                              },
                              "rules": {
                                "description": "As in an HTTPRoute. Their backendRefs are replaced.",
                                "items": {
                                  "type": "object",
                                  "x-kubernetes-preserve-unknown-fields": true
                                },
                                "maxItems": 16,
                                "type": "array"
                              }
                            },
                            "type": "object"
                          }
                        },
                        "type": "object"
                      },
                      "inputs": {
                        "description": "Dapr components that the function may read.",
                        "items": {
                          "properties": {
                            "dapr": {
                              "description": "The component.",
                              "properties": {
                                "inputName": {
                                  "description": "What the function calls this input. The default is name.",
                                  "type": "string"
                                },
                                "metadata": {
                                  "additionalProperties": {
                                    "type": "string"
                                  },
                                  "description": "For an output.",
                                  "type": "object"
                                },
                                "name": {
                                  "description": "A key of bindings or pubsub, or a Component that exists.",
                                  "type": "string"
                                },
                                "operation": {
                                  "description": "For an output binding.",
                                  "type": "string"
                                },
                                "outputName": {
                                  "description": "What the function calls this output. The default is name.",
                                  "type": "string"
                                },
                                "topic": {
                                  "description": "For pub/sub.",
                                  "type": "string"
                                },
                                "type": {
                                  "description": "Such as bindings.cron. It is needed only for a Component that exists.",
                                  "type": "string"
                                }
                              },
                              "required": [
                                "name"
                              ],
                              "type": "object"
                            }
                          },
                          "required": [
                            "dapr"
                          ],
                          "type": "object"
                        },
                        "maxItems": 64,
                        "type": "array"
                      }
                    },
                    "type": "object"
                  },
                  "version": {
                    "description": "The Function's.",
                    "maxLength": 63,
                    "type": "string"
                  },
                  "workloadType": {
                    "description": "Only Deployment.",
                    "enum": [
                      "Deployment"
                    ],
                    "type": "string"
                  }
                },
                "required": [
                  "image"
                ],
                "type": "object",
                "x-kubernetes-validations": [
                  {
                    "message": "a Serving cannot be changed",
                    "rule": "self == oldSelf"
                  }
                ]
              },
              "status": {
                "properties": {
                  "message": {
                    "type": "string"
                  },
                  "phase": {
                    "type": "string"
                  },
                  "reason": {
                    "type": "string"
                  },
                  "resourceRef": {
                    "additionalProperties": {
                      "type": "string"
                    },
                    "type": "object"
                  },
                  "runningSince": {
                    "description": "When its first pod was ready.",
                    "type": "string"
                  },
                  "state": {
                    "enum": [
                      "Created",
                      "Skipped",
                      "Building",
                      "Succeeded",
                      "Canceled",
                      "Starting",
                      "Running",
                      "Failed",
                      "Timeout"
                    ],
                    "type": "string"
                  },
                  "url": {
                    "description": "The name of its Service.",
                    "type": "string"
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
        "storage": true,
        "subresources": {
          "status": {}
        }
      }
    ]
  }
}
