# Written by `cargo xtask crds`.
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "labels": {
      "gateway.networking.k8s.io/policy": "Inherited"
    },
    "name": "filterpolicies.portico.dev"
  },
  "spec": {
    "group": "portico.dev",
    "names": {
      "categories": [
        "portico"
      ],
      "kind": "FilterPolicy",
      "plural": "filterpolicies"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.targetRefs[0].name",
            "name": "Target",
            "type": "string"
          },
          {
            "jsonPath": ".status.ancestors[0].conditions[?(@.type==\"Accepted\")].reason",
            "name": "Status",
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
            "description": "Access rules and request handling. The access rules, headers, error pages, answers and concurrency limits of all policies apply. For each other field, the most specific level wins, and within a level the oldest policy.",
            "properties": {
              "spec": {
                "description": "Access rules and request handling. The access rules, headers, error pages, answers and concurrency limits of all policies apply. For each other field, the most specific level wins, and within a level the oldest policy.",
                "properties": {
                  "answers": {
                    "description": "The first that fits a request answers it, ahead of authentication.",
                    "items": {
                      "properties": {
                        "body": {
                          "description": "The default is empty.",
                          "maxLength": 65536,
                          "type": "string"
                        },
                        "contentType": {
                          "description": "The default is text/plain; charset=utf-8.",
                          "type": "string"
                        },
                        "location": {
                          "description": "Where to redirect to. It may have variables, and ${1} to ${9} for the groups of the last test.",
                          "maxLength": 4096,
                          "minLength": 1,
                          "type": "string"
                        },
                        "status": {
                          "description": "The status code.",
                          "maximum": 599,
                          "minimum": 200,
                          "type": "integer"
                        },
                        "when": {
                          "description": "All of them must hold. With none, every request is answered.",
                          "items": {
                            "properties": {
                              "matches": {
                                "description": "A regular expression for the whole value.",
                                "maxLength": 8192,
                                "type": "string"
                              },
                              "not": {
                                "description": "Has the test hold if the value does not match.",
                                "type": "boolean"
                              },
                              "value": {
                                "description": "A text with variables, such as ${path} or ${header:user-agent}.",
                                "maxLength": 1024,
                                "minLength": 1,
                                "type": "string"
                              }
                            },
                            "required": [
                              "value",
                              "matches"
                            ],
                            "type": "object"
                          },
                          "maxItems": 8,
                          "type": "array"
                        }
                      },
                      "required": [
                        "status"
                      ],
                      "type": "object"
                    },
                    "maxItems": 64,
                    "type": "array"
                  },
                  "apiKey": {
                    "description": "An access rule that requires a key in a header.",
                    "properties": {
                      "clientHeader": {
                        "description": "A header in which the backend gets the client's name.",
                        "maxLength": 256,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be the name of a header",
                            "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                          }
                        ]
                      },
                      "header": {
                        "description": "The header that holds the key. The backend never gets it. The default is x-api-key.",
                        "maxLength": 256,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be the name of a header",
                            "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                          }
                        ]
                      },
                      "secretRef": {
                        "description": "Each entry is a client's name and its key.",
                        "properties": {
                          "name": {
                            "description": "The Secret's name.",
                            "maxLength": 253,
                            "minLength": 1,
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
                      "secretRef"
                    ],
                    "type": "object"
                  },
                  "authentication": {
                    "description": "How apiKey, basicAuth, jwt, oidc and forwardAuth combine within this policy.",
                    "properties": {
                      "bypass": {
                        "description": "With the mode Any, the clients whose address suffices.",
                        "properties": {
                          "allow": {
                            "description": "CIDRs or addresses. If there are any, all others are refused.",
                            "items": {
                              "maxLength": 64,
                              "type": "string",
                              "x-kubernetes-validations": [
                                {
                                  "message": "must be a CIDR or an IP address, such as 192.0.2.0/24",
                                  "rule": "isCIDR(self) || isIP(self) || self.startsWith('::ffff:') || self.startsWith('::FFFF:')"
                                }
                              ]
                            },
                            "maxItems": 10000,
                            "type": "array"
                          },
                          "deny": {
                            "description": "CIDRs or addresses that are refused, even if allowed.",
                            "items": {
                              "maxLength": 64,
                              "type": "string",
                              "x-kubernetes-validations": [
                                {
                                  "message": "must be a CIDR or an IP address, such as 192.0.2.0/24",
                                  "rule": "isCIDR(self) || isIP(self) || self.startsWith('::ffff:') || self.startsWith('::FFFF:')"
                                }
                              ]
                            },
                            "maxItems": 10000,
                            "type": "array"
                          }
                        },
                        "type": "object"
                      },
                      "mode": {
                        "description": "With All, the default, a request must pass each method of this policy. With Any, one suffices.",
                        "enum": [
                          "All",
                          "Any"
                        ],
                        "type": "string"
                      }
                    },
                    "type": "object"
                  },
                  "authorization": {
                    "description": "An access rule in CEL.",
                    "properties": {
                      "mode": {
                        "description": "Enforce is the default. Audit refuses nothing, and logs what it would have refused.",
                        "enum": [
                          "Enforce",
                          "Audit"
                        ],
                        "type": "string"
                      },
                      "rules": {
                        "description": "The first that holds decides. If none does, or one cannot be evaluated, the answer is 403.",
                        "items": {
                          "properties": {
                            "action": {
                              "description": "What happens if the rule holds.",
                              "enum": [
                                "Allow",
                                "Deny"
                              ],
                              "type": "string"
                            },
                            "when": {
                              "description": "CEL, over request, client, identity and, on a Service, source. A rule without it always holds.",
                              "maxLength": 4096,
                              "minLength": 1,
                              "type": "string"
                            }
                          },
                          "required": [
                            "action"
                          ],
                          "type": "object"
                        },
                        "maxItems": 64,
                        "type": "array"
                      }
                    },
                    "type": "object"
                  },
                  "basicAuth": {
                    "description": "An access rule that requires a password.",
                    "properties": {
                      "format": {
                        "description": "With Htpasswd, the default, one entry of the Secret has all users. With Entries, each is a name and its hash.",
                        "enum": [
                          "Htpasswd",
                          "Entries"
                        ],
                        "type": "string"
                      },
                      "realm": {
                        "description": "Browsers show it. The default is \"restricted\".",
                        "maxLength": 256,
                        "type": "string"
                      },
                      "secretRef": {
                        "description": "An htpasswd file, with bcrypt, apr1, SHA-2 or {SHA} hashes.",
                        "properties": {
                          "key": {
                            "description": "The entry. It may be left out if the Secret has only one.",
                            "type": "string"
                          },
                          "name": {
                            "description": "The Secret's name.",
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
                      "userHeader": {
                        "description": "A header in which the backend gets the user's name.",
                        "maxLength": 256,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be the name of a header",
                            "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                          }
                        ]
                      }
                    },
                    "required": [
                      "secretRef"
                    ],
                    "type": "object"
                  },
                  "bodyLimit": {
                    "description": "Answers 413 to a larger request body.",
                    "properties": {
                      "maxBytes": {
                        "description": "A number, a quantity such as 10Mi, or Unlimited to lift the limit of a less specific policy.",
                        "maxLength": 64,
                        "x-kubernetes-int-or-string": true,
                        "x-kubernetes-validations": [
                          {
                            "message": "must be a quantity, such as 64Mi, or Unlimited",
                            "rule": "type(self) == int ? self >= 0 : self == 'Unlimited' || isQuantity(self) && !self.startsWith('-')"
                          }
                        ]
                      }
                    },
                    "required": [
                      "maxBytes"
                    ],
                    "type": "object"
                  },
                  "clientCertificate": {
                    "description": "An access rule that requires a client certificate. Its target should be a Gateway, a ListenerSet or a listener, which then asks clients for one.",
                    "properties": {
                      "caSecretRef": {
                        "description": "A Secret with the CAs in its entry ca.crt.",
                        "properties": {
                          "name": {
                            "description": "The Secret's name.",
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
                      "errorURL": {
                        "description": "Where a client with no valid certificate is sent. Otherwise it gets 400.",
                        "maxLength": 2048,
                        "minLength": 1,
                        "type": "string"
                      },
                      "forwardCertificate": {
                        "description": "Gives the backend the certificate, as percent-encoded PEM in ssl-client-cert.",
                        "type": "boolean"
                      },
                      "maxIntermediates": {
                        "description": "How many certificates may stand between the client's and a CA.",
                        "maximum": 100,
                        "minimum": 0,
                        "type": "integer"
                      },
                      "mode": {
                        "description": "Required is the default. Optional lets in a client that shows none. ReportOnly lets in all, and leaves the decision to the backend, which gets the header ssl-client-verify.",
                        "enum": [
                          "Required",
                          "Optional",
                          "ReportOnly"
                        ],
                        "type": "string"
                      },
                      "subject": {
                        "description": "A regular expression for the whole subject, such as CN=billing,O=Shop. Any other gets 403.",
                        "maxLength": 1024,
                        "minLength": 1,
                        "type": "string"
                      }
                    },
                    "required": [
                      "caSecretRef"
                    ],
                    "type": "object"
                  },
                  "compression": {
                    "description": "Compresses responses, except gRPC, event streams and ranges.",
                    "properties": {
                      "algorithms": {
                        "description": "In order of preference. The default is zstd, brotli and gzip. An empty list turns compression off.",
                        "items": {
                          "enum": [
                            "gzip",
                            "brotli",
                            "zstd"
                          ],
                          "type": "string"
                        },
                        "maxItems": 3,
                        "type": "array"
                      },
                      "minBytes": {
                        "description": "A response that is known to be smaller stays as it is. The default is 256.",
                        "maximum": 1000000000,
                        "minimum": 0,
                        "type": "integer"
                      }
                    },
                    "type": "object"
                  },
                  "concurrencyLimit": {
                    "description": "Answers 429 to a client that has too many requests in progress.",
                    "properties": {
                      "exempt": {
                        "description": "CIDRs or addresses that are not limited.",
                        "items": {
                          "maxLength": 64,
                          "type": "string",
                          "x-kubernetes-validations": [
                            {
                              "message": "must be a CIDR or an IP address, such as 192.0.2.0/24",
                              "rule": "isCIDR(self) || isIP(self) || self.startsWith('::ffff:') || self.startsWith('::FFFF:')"
                            }
                          ]
                        },
                        "maxItems": 1000,
                        "type": "array"
                      },
                      "requests": {
                        "description": "How many each client address may have in progress, at each proxy. A WebSocket counts while it is open.",
                        "maximum": 1000000,
                        "minimum": 1,
                        "type": "integer"
                      }
                    },
                    "required": [
                      "requests"
                    ],
                    "type": "object"
                  },
                  "csrf": {
                    "description": "An access rule against requests that another site makes a browser send.",
                    "properties": {
                      "allowedOrigins": {
                        "description": "Other origins that may send unsafe methods, such as https://shop.example or https://*.shop.example.",
                        "items": {
                          "maxLength": 1024,
                          "type": "string",
                          "x-kubernetes-validations": [
                            {
                              "message": "must be an origin, such as https://shop.example",
                              "rule": "self.matches('^https?://[^/?# ]+$')"
                            }
                          ]
                        },
                        "maxItems": 64,
                        "type": "array"
                      }
                    },
                    "type": "object"
                  },
                  "directResponse": {
                    "description": "Answers in the backend's place.",
                    "properties": {
                      "body": {
                        "description": "The default is empty.",
                        "maxLength": 65536,
                        "type": "string"
                      },
                      "contentType": {
                        "description": "The default is text/plain; charset=utf-8.",
                        "type": "string"
                      },
                      "status": {
                        "description": "The status code.",
                        "maximum": 599,
                        "minimum": 200,
                        "type": "integer"
                      }
                    },
                    "required": [
                      "status"
                    ],
                    "type": "object",
                    "x-kubernetes-validations": [
                      {
                        "message": "this status has no body",
                        "rule": "!(self.status in [204, 304]) || !has(self.body) || self.body == ''"
                      }
                    ]
                  },
                  "errorPages": {
                    "description": "Each replaces the body of some errors, and keeps their status. The first that fits is used. gRPC is left alone.",
                    "items": {
                      "properties": {
                        "backendRef": {
                          "description": "A Service that is asked for the page, with the status in X-Code.",
                          "properties": {
                            "name": {
                              "description": "The Service's name.",
                              "maxLength": 253,
                              "minLength": 1,
                              "type": "string"
                            },
                            "namespace": {
                              "description": "Another namespace than the policy's needs a ReferenceGrant.",
                              "type": "string"
                            },
                            "path": {
                              "description": "${status} is filled in. The default is /.",
                              "maxLength": 1024,
                              "minLength": 1,
                              "type": "string"
                            },
                            "port": {
                              "description": "The Service's port.",
                              "maximum": 65535,
                              "minimum": 1,
                              "type": "integer"
                            }
                          },
                          "required": [
                            "name",
                            "port"
                          ],
                          "type": "object"
                        },
                        "body": {
                          "description": "The page. ${status}, ${reason}, ${host}, ${path} and ${requestId} are filled in. Give exactly one of body, configMapRef and backendRef.",
                          "maxLength": 65536,
                          "type": "string"
                        },
                        "codes": {
                          "description": "Statuses from 400 to 599, or 4xx and 5xx. With none, the page is for all of the proxy's own errors.",
                          "items": {
                            "maxLength": 3,
                            "x-kubernetes-int-or-string": true,
                            "x-kubernetes-validations": [
                              {
                                "message": "must be a status from 400 to 599, 4xx or 5xx",
                                "rule": "type(self) == int ? self >= 400 && self <= 599 : self.matches('^[45]([0-9][0-9]|xx|XX)$')"
                              }
                            ]
                          },
                          "maxItems": 64,
                          "type": "array"
                        },
                        "configMapRef": {
                          "description": "The same, from a ConfigMap.",
                          "properties": {
                            "key": {
                              "description": "The entry. It may be left out if the ConfigMap has only one.",
                              "type": "string"
                            },
                            "name": {
                              "description": "The ConfigMap's name.",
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
                        "contentType": {
                          "description": "The default is text/html; charset=utf-8, or what the Service says.",
                          "type": "string"
                        },
                        "from": {
                          "description": "Any, the default, has the page replace the backend's responses with these codes too. Proxy leaves those alone.",
                          "enum": [
                            "Any",
                            "Proxy"
                          ],
                          "type": "string"
                        }
                      },
                      "type": "object",
                      "x-kubernetes-validations": [
                        {
                          "message": "give exactly one of body, configMapRef and backendRef",
                          "rule": "(has(self.body) ? 1 : 0) + (has(self.configMapRef) ? 1 : 0) + (has(self.backendRef) ? 1 : 0) == 1"
                        }
                      ]
                    },
                    "maxItems": 16,
                    "type": "array"
                  },
                  "failover": {
                    "description": "If the chosen backendRef has no endpoints, the first that has some is used, even with the weight 0. A rule must name this policy in an ExtensionRef filter.",
                    "type": "boolean"
                  },
                  "forwardAuth": {
                    "description": "An access rule that asks a server such as oauth2-proxy or Authelia.",
                    "properties": {
                      "alwaysSetCookies": {
                        "description": "With ingressNginx, the server's cookies come only with a success or a redirect, unless this is true.",
                        "type": "boolean"
                      },
                      "insecureSkipVerify": {
                        "description": "Accepts any certificate from the server.",
                        "type": "boolean"
                      },
                      "method": {
                        "description": "The default is GET.",
                        "maxLength": 32,
                        "minLength": 1,
                        "type": "string"
                      },
                      "requestHeaders": {
                        "description": "Further headers for the server.",
                        "items": {
                          "properties": {
                            "name": {
                              "description": "The header's name, in any case.",
                              "type": "string"
                            },
                            "skipErrors": {
                              "description": "Leaves alone a response whose status is 400 or more.",
                              "type": "boolean"
                            },
                            "template": {
                              "description": "A value with variables, such as ${clientIP}. A response can have only ${header:NAME}, which reads the request. If it comes out empty, the header is left out.",
                              "maxLength": 8192,
                              "type": "string"
                            },
                            "value": {
                              "description": "Printable ASCII. Give exactly one of value and template.",
                              "maxLength": 8192,
                              "type": "string"
                            }
                          },
                          "required": [
                            "name"
                          ],
                          "type": "object",
                          "x-kubernetes-validations": [
                            {
                              "message": "give exactly one of value and template",
                              "rule": "has(self.value) != has(self.template)"
                            }
                          ]
                        },
                        "maxItems": 32,
                        "type": "array"
                      },
                      "responseHeaders": {
                        "description": "The headers that the backend gets of the server's reply. The client's own are always removed.",
                        "items": {
                          "maxLength": 256,
                          "type": "string",
                          "x-kubernetes-validations": [
                            {
                              "message": "must be the name of a header",
                              "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                            }
                          ]
                        },
                        "maxItems": 32,
                        "type": "array"
                      },
                      "signInParameter": {
                        "description": "The parameter of signInURL that gets the URL which the browser asked for. The default is rd.",
                        "maxLength": 64,
                        "minLength": 1,
                        "type": "string"
                      },
                      "signInURL": {
                        "description": "Where a 401 sends the browser. It may have variables.",
                        "maxLength": 2048,
                        "minLength": 1,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be an http or https URL, or a path",
                            "rule": "self.matches('^((?i)(https?|[$][{]scheme[}])://[^/?#@ ]+([/?].*)?|/([^/].*)?)$')"
                          }
                        ]
                      },
                      "subjectHeader": {
                        "description": "The header of the reply that names the user. The default is the first of x-auth-request-user, remote-user and x-forwarded-user that the reply has.",
                        "maxLength": 256,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be the name of a header",
                            "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                          }
                        ]
                      },
                      "timeout": {
                        "description": "The default is 10s.",
                        "maxLength": 32,
                        "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be more than 0s",
                            "rule": "duration(self) > duration('0s')"
                          }
                        ]
                      },
                      "url": {
                        "description": "It gets the request's headers. Any 2xx lets the request through. The path and the query may have variables.",
                        "maxLength": 8192,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be an http or https URL, with no credentials",
                            "rule": "self.matches('^(?i)https?://[^/?#@ ]+([/?#].*)?$')"
                          }
                        ]
                      }
                    },
                    "required": [
                      "url"
                    ],
                    "type": "object"
                  },
                  "grpcTranscoding": {
                    "description": "Lets clients call the backend's gRPC services with JSON.",
                    "properties": {
                      "descriptorSetRef": {
                        "description": "What protoc --include_imports --descriptor_set_out writes, in a ConfigMap. Give either this or reflection.",
                        "properties": {
                          "key": {
                            "description": "The entry. It may be left out if the ConfigMap has only one.",
                            "type": "string"
                          },
                          "name": {
                            "description": "The ConfigMap's name.",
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
                      "dubbo": {
                        "description": "For a Dubbo 3 service that speaks Triple. A client can then choose no other group or version.",
                        "properties": {
                          "group": {
                            "description": "The service's group, if it has one.",
                            "maxLength": 256,
                            "minLength": 1,
                            "type": "string"
                          },
                          "version": {
                            "description": "The service's version, if it has one.",
                            "maxLength": 256,
                            "minLength": 1,
                            "type": "string"
                          }
                        },
                        "type": "object"
                      },
                      "ignoreUnknownFields": {
                        "description": "Drops the fields and the query parameters that a method does not have, rather than answer 400.",
                        "type": "boolean"
                      },
                      "includeDefaults": {
                        "description": "Writes a reply's fields even if they have their default value.",
                        "type": "boolean"
                      },
                      "maxMessageBytes": {
                        "description": "For a request's body, and for each reply. The default is 4Mi, and the most is 32Mi.",
                        "x-kubernetes-int-or-string": true
                      },
                      "reflection": {
                        "description": "Asks the backend for its descriptors.",
                        "type": "object"
                      },
                      "services": {
                        "description": "The services to serve, such as shop.v1.Cart. The default is all of them.",
                        "items": {
                          "type": "string"
                        },
                        "maxItems": 64,
                        "type": "array"
                      },
                      "useProtoNames": {
                        "description": "Writes the fields' names as the .proto file has them, rather than in lowerCamelCase.",
                        "type": "boolean"
                      }
                    },
                    "type": "object"
                  },
                  "grpcWeb": {
                    "description": "Lets browsers call the backend's gRPC services, with gRPC-Web.",
                    "properties": {
                      "allowCredentials": {
                        "description": "Whether those pages' calls may carry cookies.",
                        "type": "boolean"
                      },
                      "allowOrigins": {
                        "description": "Other origins whose pages may call, such as https://shop.example or https://*.shop.example, or * for any.",
                        "items": {
                          "type": "string"
                        },
                        "maxItems": 64,
                        "type": "array"
                      }
                    },
                    "type": "object"
                  },
                  "headers": {
                    "description": "Edits the headers of requests and responses.",
                    "properties": {
                      "request": {
                        "description": "For a request that has passed every check.",
                        "properties": {
                          "add": {
                            "description": "Each comes after the header's values.",
                            "items": {
                              "properties": {
                                "name": {
                                  "description": "The header's name, in any case.",
                                  "maxLength": 256,
                                  "type": "string",
                                  "x-kubernetes-validations": [
                                    {
                                      "message": "must be the name of a header",
                                      "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                                    }
                                  ]
                                },
                                "skipErrors": {
                                  "description": "Leaves alone a response whose status is 400 or more.",
                                  "type": "boolean"
                                },
                                "template": {
                                  "description": "A value with variables, such as ${clientIP}. A response can have only ${header:NAME}, which reads the request. If it comes out empty, the header is left out.",
                                  "maxLength": 8192,
                                  "type": "string"
                                },
                                "value": {
                                  "description": "Printable ASCII. Give exactly one of value and template.",
                                  "maxLength": 8192,
                                  "type": "string"
                                }
                              },
                              "required": [
                                "name"
                              ],
                              "type": "object",
                              "x-kubernetes-validations": [
                                {
                                  "message": "give exactly one of value and template",
                                  "rule": "has(self.value) != has(self.template)"
                                }
                              ]
                            },
                            "maxItems": 64,
                            "type": "array"
                          },
                          "remove": {
                            "description": "The names of the headers to remove.",
                            "items": {
                              "maxLength": 256,
                              "type": "string",
                              "x-kubernetes-validations": [
                                {
                                  "message": "must be the name of a header",
                                  "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                                }
                              ]
                            },
                            "maxItems": 64,
                            "type": "array"
                          },
                          "set": {
                            "description": "Each replaces the header's values.",
                            "items": {
                              "properties": {
                                "name": {
                                  "description": "The header's name, in any case.",
                                  "maxLength": 256,
                                  "type": "string",
                                  "x-kubernetes-validations": [
                                    {
                                      "message": "must be the name of a header",
                                      "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                                    }
                                  ]
                                },
                                "skipErrors": {
                                  "description": "Leaves alone a response whose status is 400 or more.",
                                  "type": "boolean"
                                },
                                "template": {
                                  "description": "A value with variables, such as ${clientIP}. A response can have only ${header:NAME}, which reads the request. If it comes out empty, the header is left out.",
                                  "maxLength": 8192,
                                  "type": "string"
                                },
                                "value": {
                                  "description": "Printable ASCII. Give exactly one of value and template.",
                                  "maxLength": 8192,
                                  "type": "string"
                                }
                              },
                              "required": [
                                "name"
                              ],
                              "type": "object",
                              "x-kubernetes-validations": [
                                {
                                  "message": "give exactly one of value and template",
                                  "rule": "has(self.value) != has(self.template)"
                                }
                              ]
                            },
                            "maxItems": 64,
                            "type": "array"
                          }
                        },
                        "type": "object"
                      },
                      "response": {
                        "description": "For every response, the proxy's own included.",
                        "properties": {
                          "add": {
                            "description": "Each comes after the header's values.",
                            "items": {
                              "properties": {
                                "name": {
                                  "description": "The header's name, in any case.",
                                  "maxLength": 256,
                                  "type": "string",
                                  "x-kubernetes-validations": [
                                    {
                                      "message": "must be the name of a header",
                                      "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                                    }
                                  ]
                                },
                                "skipErrors": {
                                  "description": "Leaves alone a response whose status is 400 or more.",
                                  "type": "boolean"
                                },
                                "template": {
                                  "description": "A value with variables, such as ${clientIP}. A response can have only ${header:NAME}, which reads the request. If it comes out empty, the header is left out.",
                                  "maxLength": 8192,
                                  "type": "string"
                                },
                                "value": {
                                  "description": "Printable ASCII. Give exactly one of value and template.",
                                  "maxLength": 8192,
                                  "type": "string"
                                }
                              },
                              "required": [
                                "name"
                              ],
                              "type": "object",
                              "x-kubernetes-validations": [
                                {
                                  "message": "give exactly one of value and template",
                                  "rule": "has(self.value) != has(self.template)"
                                }
                              ]
                            },
                            "maxItems": 64,
                            "type": "array"
                          },
                          "remove": {
                            "description": "The names of the headers to remove.",
                            "items": {
                              "maxLength": 256,
                              "type": "string",
                              "x-kubernetes-validations": [
                                {
                                  "message": "must be the name of a header",
                                  "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                                }
                              ]
                            },
                            "maxItems": 64,
                            "type": "array"
                          },
                          "set": {
                            "description": "Each replaces the header's values.",
                            "items": {
                              "properties": {
                                "name": {
                                  "description": "The header's name, in any case.",
                                  "maxLength": 256,
                                  "type": "string",
                                  "x-kubernetes-validations": [
                                    {
                                      "message": "must be the name of a header",
                                      "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                                    }
                                  ]
                                },
                                "skipErrors": {
                                  "description": "Leaves alone a response whose status is 400 or more.",
                                  "type": "boolean"
                                },
                                "template": {
                                  "description": "A value with variables, such as ${clientIP}. A response can have only ${header:NAME}, which reads the request. If it comes out empty, the header is left out.",
                                  "maxLength": 8192,
                                  "type": "string"
                                },
                                "value": {
                                  "description": "Printable ASCII. Give exactly one of value and template.",
                                  "maxLength": 8192,
                                  "type": "string"
                                }
                              },
                              "required": [
                                "name"
                              ],
                              "type": "object",
                              "x-kubernetes-validations": [
                                {
                                  "message": "give exactly one of value and template",
                                  "rule": "has(self.value) != has(self.template)"
                                }
                              ]
                            },
                            "maxItems": 64,
                            "type": "array"
                          }
                        },
                        "type": "object"
                      }
                    },
                    "type": "object"
                  },
                  "hsts": {
                    "description": "Gives every response over HTTPS the header Strict-Transport-Security.",
                    "properties": {
                      "includeSubdomains": {
                        "description": "The default is false.",
                        "type": "boolean"
                      },
                      "maxAgeSeconds": {
                        "description": "How long a browser keeps to HTTPS. The default is 31536000, a year.",
                        "minimum": 0,
                        "type": "integer"
                      },
                      "preload": {
                        "description": "The default is false.",
                        "type": "boolean"
                      }
                    },
                    "type": "object"
                  },
                  "httpsRedirect": {
                    "description": "Redirects a client that has not used HTTPS. It believes a trusted balancer's X-Forwarded-Proto.",
                    "properties": {
                      "dropTrailingSlash": {
                        "description": "Leaves out the URL's last character if that is a slash, as ingress-nginx does.",
                        "type": "boolean"
                      },
                      "port": {
                        "description": "The default is 443.",
                        "maximum": 65535,
                        "minimum": 1,
                        "type": "integer"
                      },
                      "statusCode": {
                        "description": "301, 302, 303, 307 or 308, which is the default.",
                        "maximum": 308,
                        "minimum": 301,
                        "type": "integer"
                      }
                    },
                    "type": "object"
                  },
                  "ingressNginx": {
                    "description": "Has the proxy behave as ingress-nginx does: in reading paths, in its headers and statuses, in the order of its checks, and in CORS and forwardAuth.",
                    "properties": {
                      "appendForwardedFor": {
                        "description": "Adds the peer to X-Forwarded-For, rather than replacing it with the client's address.",
                        "type": "boolean"
                      },
                      "keepUnderscores": {
                        "description": "Passes on the headers that have an underscore in their names.",
                        "type": "boolean"
                      },
                      "limitStatus": {
                        "description": "The answer to a client that is past a limit. The default is 503.",
                        "maximum": 599,
                        "minimum": 400,
                        "type": "integer"
                      }
                    },
                    "type": "object"
                  },
                  "ipAccess": {
                    "description": "An access rule by client address. It is the only setting that applies to TCP, TLS and UDP too.",
                    "properties": {
                      "allow": {
                        "description": "CIDRs or addresses. If there are any, all others are refused.",
                        "items": {
                          "maxLength": 64,
                          "type": "string",
                          "x-kubernetes-validations": [
                            {
                              "message": "must be a CIDR or an IP address, such as 192.0.2.0/24",
                              "rule": "isCIDR(self) || isIP(self) || self.startsWith('::ffff:') || self.startsWith('::FFFF:')"
                            }
                          ]
                        },
                        "maxItems": 10000,
                        "type": "array"
                      },
                      "deny": {
                        "description": "CIDRs or addresses that are refused, even if allowed.",
                        "items": {
                          "maxLength": 64,
                          "type": "string",
                          "x-kubernetes-validations": [
                            {
                              "message": "must be a CIDR or an IP address, such as 192.0.2.0/24",
                              "rule": "isCIDR(self) || isIP(self) || self.startsWith('::ffff:') || self.startsWith('::FFFF:')"
                            }
                          ]
                        },
                        "maxItems": 10000,
                        "type": "array"
                      }
                    },
                    "type": "object"
                  },
                  "jwt": {
                    "description": "An access rule that requires a bearer token.",
                    "properties": {
                      "providers": {
                        "description": "A token from any one of them passes.",
                        "items": {
                          "properties": {
                            "audiences": {
                              "description": "The token's aud, or else its client_id, must have one of them. With none, a token for any application passes.",
                              "items": {
                                "type": "string"
                              },
                              "maxItems": 16,
                              "type": "array"
                            },
                            "claimsToHeaders": {
                              "description": "Claims that the backend gets.",
                              "items": {
                                "properties": {
                                  "claim": {
                                    "description": "Dots lead into nested claims.",
                                    "type": "string"
                                  },
                                  "header": {
                                    "description": "The client's own header of this name is always removed.",
                                    "maxLength": 256,
                                    "type": "string",
                                    "x-kubernetes-validations": [
                                      {
                                        "message": "must be the name of a header",
                                        "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                                      }
                                    ]
                                  }
                                },
                                "required": [
                                  "claim",
                                  "header"
                                ],
                                "type": "object"
                              },
                              "maxItems": 32,
                              "type": "array"
                            },
                            "issuer": {
                              "description": "The token's iss must be this.",
                              "minLength": 1,
                              "type": "string"
                            },
                            "jwks": {
                              "description": "The keys. Give exactly one source.",
                              "properties": {
                                "inline": {
                                  "description": "A JSON Web Key Set.",
                                  "maxLength": 65536,
                                  "type": "string"
                                },
                                "secretRef": {
                                  "description": "A JSON Web Key Set in a Secret.",
                                  "properties": {
                                    "key": {
                                      "description": "The entry. It may be left out if the Secret has only one.",
                                      "type": "string"
                                    },
                                    "name": {
                                      "description": "The Secret's name.",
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
                                "url": {
                                  "description": "Where to fetch one. It is cached for five minutes, and fetched again for an unknown key.",
                                  "maxLength": 8192,
                                  "type": "string",
                                  "x-kubernetes-validations": [
                                    {
                                      "message": "must be an http or https URL, with no credentials",
                                      "rule": "self.matches('^(?i)https?://[^/?#@ ]+([/?#].*)?$')"
                                    }
                                  ]
                                }
                              },
                              "type": "object",
                              "x-kubernetes-validations": [
                                {
                                  "message": "give exactly one of secretRef, inline and url",
                                  "rule": "(has(self.secretRef) ? 1 : 0) + (has(self.inline) ? 1 : 0) + (has(self.url) ? 1 : 0) == 1"
                                }
                              ]
                            },
                            "name": {
                              "description": "Names the provider in messages.",
                              "type": "string"
                            }
                          },
                          "required": [
                            "name",
                            "issuer",
                            "jwks"
                          ],
                          "type": "object"
                        },
                        "maxItems": 8,
                        "minItems": 1,
                        "type": "array"
                      }
                    },
                    "required": [
                      "providers"
                    ],
                    "type": "object"
                  },
                  "oidc": {
                    "description": "An access rule that has browsers log in with an OpenID Connect provider.",
                    "properties": {
                      "claimsToHeaders": {
                        "description": "Claims that the backend gets.",
                        "items": {
                          "properties": {
                            "claim": {
                              "description": "Dots lead into nested claims.",
                              "type": "string"
                            },
                            "header": {
                              "description": "The client's own header of this name is always removed.",
                              "maxLength": 256,
                              "type": "string",
                              "x-kubernetes-validations": [
                                {
                                  "message": "must be the name of a header",
                                  "rule": "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')"
                                }
                              ]
                            }
                          },
                          "required": [
                            "claim",
                            "header"
                          ],
                          "type": "object"
                        },
                        "maxItems": 32,
                        "type": "array"
                      },
                      "clientID": {
                        "description": "The client, as it is registered with the provider.",
                        "maxLength": 256,
                        "minLength": 1,
                        "type": "string"
                      },
                      "clientSecretRef": {
                        "description": "The client's secret. Without a key, it is the entry client-secret or the only one. A public client has none.",
                        "properties": {
                          "key": {
                            "description": "The entry. It may be left out if the Secret has only one.",
                            "type": "string"
                          },
                          "name": {
                            "description": "The Secret's name.",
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
                      "discoveryURL": {
                        "description": "Where the provider's metadata is, if not at the issuer's /.well-known/openid-configuration.",
                        "maxLength": 2048,
                        "minLength": 1,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be an http or https URL, with no credentials",
                            "rule": "self.matches('^(?i)https?://[^/?#@ ]+([/?#].*)?$')"
                          }
                        ]
                      },
                      "forwardAccessToken": {
                        "description": "Whether the backend gets the access token, as a bearer token in Authorization. The default is false.",
                        "type": "boolean"
                      },
                      "issuer": {
                        "description": "The provider, such as https://id.example.com. Its endpoints and keys are found by discovery.",
                        "maxLength": 2048,
                        "minLength": 1,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be an http or https URL, with no credentials",
                            "rule": "self.matches('^(?i)https?://[^/?#@ ]+([/?#].*)?$')"
                          }
                        ]
                      },
                      "logoutPath": {
                        "description": "Ends the session, at the provider too. It needs no route. The default is /oauth2/logout.",
                        "maxLength": 256,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be a path that begins with /, and has no query",
                            "rule": "self.matches('^/[^?# ]*$')"
                          }
                        ]
                      },
                      "postLogoutURL": {
                        "description": "Where the browser goes after a logout. The provider must know it.",
                        "maxLength": 2048,
                        "minLength": 1,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be an http or https URL, with no credentials",
                            "rule": "self.matches('^(?i)https?://[^/?#@ ]+([/?#].*)?$')"
                          }
                        ]
                      },
                      "redirectPath": {
                        "description": "Where the provider sends the browser back to. It needs no route. The default is /oauth2/callback.",
                        "maxLength": 256,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be a path that begins with /, and has no query",
                            "rule": "self.matches('^/[^?# ]*$')"
                          }
                        ]
                      },
                      "scopes": {
                        "description": "The default is openid, email and profile. openid is always asked for.",
                        "items": {
                          "maxLength": 256,
                          "minLength": 1,
                          "type": "string"
                        },
                        "maxItems": 32,
                        "type": "array"
                      },
                      "sessionLifetime": {
                        "description": "How long a session lasts at most, however often it is refreshed. The default is 24h.",
                        "maxLength": 32,
                        "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be more than 0s",
                            "rule": "duration(self) > duration('0s')"
                          }
                        ]
                      },
                      "sessionSecretRef": {
                        "description": "The keys of the session cookie. Every entry opens a session, and the last by name seals new ones. The default is a key that is derived from the client's secret.",
                        "properties": {
                          "name": {
                            "description": "The Secret's name.",
                            "maxLength": 253,
                            "minLength": 1,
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
                      "issuer",
                      "clientID"
                    ],
                    "type": "object",
                    "x-kubernetes-validations": [
                      {
                        "message": "give clientSecretRef, or for a public client sessionSecretRef",
                        "rule": "has(self.clientSecretRef) || has(self.sessionSecretRef)"
                      }
                    ]
                  },
                  "opa": {
                    "description": "An access rule that asks Open Policy Agent.",
                    "properties": {
                      "timeout": {
                        "description": "The default is 1s.",
                        "maxLength": 32,
                        "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be more than 0s",
                            "rule": "duration(self) > duration('0s')"
                          }
                        ]
                      },
                      "tokenSecretRef": {
                        "description": "A bearer token for the server.",
                        "properties": {
                          "key": {
                            "description": "The entry. It may be left out if the Secret has only one.",
                            "type": "string"
                          },
                          "name": {
                            "description": "The Secret's name.",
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
                      "url": {
                        "description": "The decision, such as http://opa:8181/v1/data/http/allow.",
                        "maxLength": 8192,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be an http or https URL, with no credentials",
                            "rule": "self.matches('^(?i)https?://[^/?#@ ]+([/?#].*)?$')"
                          }
                        ]
                      }
                    },
                    "required": [
                      "url"
                    ],
                    "type": "object"
                  },
                  "rateLimit": {
                    "description": "Answers 429 past a rate.",
                    "properties": {
                      "burst": {
                        "description": "The bucket's whole capacity. The default is requests.",
                        "maximum": 1000000000,
                        "minimum": 1,
                        "type": "integer"
                      },
                      "exempt": {
                        "description": "CIDRs or addresses that are not limited.",
                        "items": {
                          "maxLength": 64,
                          "type": "string",
                          "x-kubernetes-validations": [
                            {
                              "message": "must be a CIDR or an IP address, such as 192.0.2.0/24",
                              "rule": "isCIDR(self) || isIP(self) || self.startsWith('::ffff:') || self.startsWith('::FFFF:')"
                            }
                          ]
                        },
                        "maxItems": 1000,
                        "type": "array"
                      },
                      "key": {
                        "description": "What has a bucket of its own: ClientIP (the default), Subject, header:NAME, claim:NAME, or None for one bucket.",
                        "maxLength": 1024,
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be ClientIP, Subject, None, header:NAME or claim:NAME",
                            "rule": "self.matches('^(ClientIP|Subject|(?i:None)|header:.+|claim:.+)$')"
                          }
                        ]
                      },
                      "per": {
                        "description": "The period.",
                        "maxLength": 32,
                        "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be more than 0s",
                            "rule": "duration(self) > duration('0s')"
                          }
                        ]
                      },
                      "requests": {
                        "description": "How many requests are earned in each period.",
                        "maximum": 1000000000,
                        "minimum": 1,
                        "type": "integer"
                      },
                      "scope": {
                        "description": "Local, the default, counts in each proxy. Global counts across them, in the store.",
                        "enum": [
                          "Local",
                          "Global"
                        ],
                        "type": "string"
                      },
                      "store": {
                        "description": "Required for the scope Global.",
                        "properties": {
                          "onFailure": {
                            "description": "While the store is down: Local, the default, counts in each proxy; Allow lets all through; Deny answers 503.",
                            "enum": [
                              "Local",
                              "Allow",
                              "Deny"
                            ],
                            "type": "string"
                          },
                          "passwordSecretRef": {
                            "description": "The password.",
                            "properties": {
                              "key": {
                                "description": "The entry. It may be left out if the Secret has only one.",
                                "type": "string"
                              },
                              "name": {
                                "description": "The Secret's name.",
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
                          "timeout": {
                            "description": "The default is 250ms.",
                            "maxLength": 32,
                            "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                            "type": "string",
                            "x-kubernetes-validations": [
                              {
                                "message": "must be more than 0s",
                                "rule": "duration(self) > duration('0s')"
                              }
                            ]
                          },
                          "url": {
                            "description": "A Redis or Valkey server, such as redis://limits:6379/0. Use rediss for TLS.",
                            "maxLength": 1024,
                            "type": "string",
                            "x-kubernetes-validations": [
                              {
                                "message": "must be a URL such as redis://limits:6379/0, with no credentials",
                                "rule": "self.matches('^rediss?://[^/?#@ ]+(/[0-9]*)?$')"
                              }
                            ]
                          },
                          "username": {
                            "description": "The default is the server's default user.",
                            "type": "string"
                          }
                        },
                        "required": [
                          "url"
                        ],
                        "type": "object"
                      }
                    },
                    "required": [
                      "requests",
                      "per"
                    ],
                    "type": "object",
                    "x-kubernetes-validations": [
                      {
                        "message": "store goes with the scope Global, and that needs it",
                        "rule": "has(self.store) == (has(self.scope) && self.scope == 'Global')"
                      }
                    ]
                  },
                  "regexRewrite": {
                    "description": "Changes the path that the backend gets.",
                    "properties": {
                      "pattern": {
                        "description": "It must match the whole path. Other paths stay as they are.",
                        "maxLength": 1024,
                        "minLength": 1,
                        "type": "string"
                      },
                      "replacement": {
                        "description": "The new path, with $1 or ${name} for what was captured. The query is kept, after any that this has.",
                        "maxLength": 1024,
                        "minLength": 1,
                        "type": "string"
                      }
                    },
                    "required": [
                      "pattern",
                      "replacement"
                    ],
                    "type": "object"
                  },
                  "responseRewrite": {
                    "description": "Changes the redirects and the cookies of a backend that does not know its public name or path.",
                    "properties": {
                      "cookieDomain": {
                        "description": "Replaces the Domain of cookies.",
                        "properties": {
                          "from": {
                            "description": "What the backend sends.",
                            "maxLength": 1024,
                            "minLength": 1,
                            "type": "string"
                          },
                          "to": {
                            "description": "What the client gets.",
                            "maxLength": 1024,
                            "type": "string"
                          }
                        },
                        "required": [
                          "from",
                          "to"
                        ],
                        "type": "object"
                      },
                      "cookiePath": {
                        "description": "Replaces the beginning of the Path of cookies.",
                        "properties": {
                          "from": {
                            "description": "What the backend sends.",
                            "maxLength": 1024,
                            "minLength": 1,
                            "type": "string"
                          },
                          "to": {
                            "description": "What the client gets.",
                            "maxLength": 1024,
                            "type": "string"
                          }
                        },
                        "required": [
                          "from",
                          "to"
                        ],
                        "type": "object"
                      },
                      "location": {
                        "description": "Replaces the beginning of the URL in Location and Refresh.",
                        "properties": {
                          "from": {
                            "description": "What the backend sends.",
                            "maxLength": 1024,
                            "minLength": 1,
                            "type": "string"
                          },
                          "to": {
                            "description": "What the client gets.",
                            "maxLength": 1024,
                            "type": "string"
                          }
                        },
                        "required": [
                          "from",
                          "to"
                        ],
                        "type": "object"
                      }
                    },
                    "type": "object"
                  },
                  "retry": {
                    "description": "For the rules that have no retry of their own.",
                    "properties": {
                      "attempts": {
                        "description": "How often a request is sent again. With 0, not even a failure to connect leads to another endpoint.",
                        "maximum": 10,
                        "minimum": 0,
                        "type": "integer"
                      },
                      "codes": {
                        "description": "The statuses that lead to a retry, beside failures and timeouts.",
                        "items": {
                          "maximum": 599,
                          "minimum": 400,
                          "type": "integer"
                        },
                        "maxItems": 16,
                        "type": "array"
                      },
                      "nonIdempotent": {
                        "description": "Has those statuses repeat a POST or a PATCH too. The default is false.",
                        "type": "boolean"
                      }
                    },
                    "required": [
                      "attempts"
                    ],
                    "type": "object"
                  },
                  "targetRefs": {
                    "description": "Gateways, ListenerSets, listeners, routes or named rules; or Services or their ports, whose pods' sidecars then enforce it. Not needed for use through an ExtensionRef filter.",
                    "items": {
                      "description": "An object in the policy's own namespace.",
                      "properties": {
                        "group": {
                          "description": "Empty for a Service or a Namespace.",
                          "type": "string"
                        },
                        "kind": {
                          "description": "The target's kind.",
                          "type": "string"
                        },
                        "name": {
                          "description": "The target's name.",
                          "maxLength": 253,
                          "minLength": 1,
                          "type": "string"
                        },
                        "sectionName": {
                          "description": "Narrows the target to one listener, named rule or named port.",
                          "maxLength": 253,
                          "minLength": 1,
                          "type": "string"
                        }
                      },
                      "required": [
                        "kind",
                        "name"
                      ],
                      "type": "object"
                    },
                    "maxItems": 16,
                    "type": "array"
                  },
                  "timeouts": {
                    "description": "They take the place of the backend's own.",
                    "properties": {
                      "connect": {
                        "description": "For each attempt to connect.",
                        "maxLength": 32,
                        "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be more than 0s",
                            "rule": "duration(self) > duration('0s')"
                          }
                        ]
                      },
                      "idle": {
                        "description": "How long the backend may be silent, on a WebSocket too. At most 168h.",
                        "maxLength": 32,
                        "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$",
                        "type": "string",
                        "x-kubernetes-validations": [
                          {
                            "message": "must be more than 0s",
                            "rule": "duration(self) > duration('0s')"
                          }
                        ]
                      }
                    },
                    "type": "object"
                  }
                },
                "type": "object"
              },
              "status": {
                "description": "What Portico has made of the spec. Only Portico writes it.",
                "properties": {
                  "ancestors": {
                    "description": "The policy's state for each Gateway that it affects, or for its target if there is none.",
                    "items": {
                      "properties": {
                        "ancestorRef": {
                          "description": "The object that this entry is for.",
                          "properties": {
                            "group": {
                              "description": "Its API group.",
                              "type": "string"
                            },
                            "kind": {
                              "description": "Its kind, which is usually Gateway.",
                              "type": "string"
                            },
                            "name": {
                              "description": "Its name.",
                              "type": "string"
                            },
                            "namespace": {
                              "description": "Its namespace.",
                              "type": "string"
                            },
                            "sectionName": {
                              "description": "Its listener, rule or port, if the entry is for just that.",
                              "type": "string"
                            }
                          },
                          "type": "object"
                        },
                        "conditions": {
                          "description": "Whether the policy is accepted there, and why not.",
                          "items": {
                            "properties": {
                              "lastTransitionTime": {
                                "description": "When the status last changed.",
                                "type": "string"
                              },
                              "message": {
                                "description": "The same for people, with the field at fault if there is one.",
                                "type": "string"
                              },
                              "observedGeneration": {
                                "description": "The generation of the spec that was judged.",
                                "type": "integer"
                              },
                              "reason": {
                                "description": "One word for why it has that status.",
                                "type": "string"
                              },
                              "status": {
                                "description": "True, False or Unknown.",
                                "type": "string"
                              },
                              "type": {
                                "description": "What the condition is about, such as Accepted.",
                                "type": "string"
                              }
                            },
                            "type": "object"
                          },
                          "type": "array"
                        },
                        "controllerName": {
                          "description": "The controller that wrote this entry.",
                          "type": "string"
                        }
                      },
                      "type": "object"
                    },
                    "maxItems": 16,
                    "type": "array"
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
