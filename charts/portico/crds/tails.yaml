# Written by `cargo xtask crds`.
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "name": "tails.portico.dev"
  },
  "spec": {
    "group": "portico.dev",
    "names": {
      "categories": [
        "portico"
      ],
      "kind": "Tail",
      "plural": "tails"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.gateway",
            "name": "Gateway",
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
            "description": "Lets the holder of a token watch a Gateway's requests for an hour. `portico tail` creates one, and deletes it when it ends.",
            "properties": {
              "spec": {
                "description": "Lets the holder of a token watch a Gateway's requests for an hour. `portico tail` creates one, and deletes it when it ends.",
                "properties": {
                  "gateway": {
                    "description": "The name of a Gateway in the same namespace.",
                    "maxLength": 253,
                    "minLength": 1,
                    "type": "string"
                  },
                  "tokenDigest": {
                    "description": "The first 128 bits of the token's SHA-256 digest, in hexadecimal. The token itself is never stored.",
                    "pattern": "^[0-9a-f]{32}$",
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
        "storage": true
      }
    ]
  }
}
