//! What the API server checks beyond types and bounds: each mistake that can be judged from the object alone.
//!
//! The translator checks all of it too, for files and for objects that were stored earlier. The API server lets such an
//! object be edited, for as long as the faulty field stays as it is.

use serde_json::{Value, json};

use crate::Kind;

struct Rule {
    /// From `spec`, with dots between the fields. `[]` stands for a list's items, and `{}` for a map's values.
    path: &'static str,
    check: Check,
}

#[derive(Clone, Copy)]
struct Check {
    /// In CEL.
    holds: &'static str,
    message: &'static str,
    /// The API server takes a rule only if it can bound its cost.
    max_length: Option<u32>,
}

const fn check(holds: &'static str, message: &'static str) -> Check {
    Check {
        holds,
        message,
        max_length: None,
    }
}

impl Check {
    const fn up_to(self, length: u32) -> Self {
        Self {
            max_length: Some(length),
            ..self
        }
    }

    const fn at(self, path: &'static str) -> Rule {
        Rule { path, check: self }
    }
}

/// For a list or a map that has no bound of its own, and whose members have a rule.
const MOST_MEMBERS: u32 = 10_000;

const POSITIVE: Check = check("duration(self) > duration('0s')", "must be more than 0s").up_to(32);
/// Kubernetes refuses IPv4 addresses that are written as IPv6, and Portico takes them.
const NETWORK: Check = check(
    "isCIDR(self) || isIP(self) || self.startsWith('::ffff:') || self.startsWith('::FFFF:')",
    "must be a CIDR or an IP address, such as 192.0.2.0/24",
)
.up_to(64);
const QUANTITY: Check = check(
    "type(self) == int ? self >= 0 : isQuantity(self) && !self.startsWith('-')",
    "must be a quantity, such as 64Mi",
)
.up_to(64);
const HTTP_URL: Check = check(
    "self.matches('^(?i)https?://[^/?#@ ]+([/?#].*)?$')",
    "must be an http or https URL, with no credentials",
)
.up_to(8192);
const HEADER: Check = check(
    "self.matches('^[-A-Za-z0-9!#$%&\\'*+.^_`|~]+$')",
    "must be the name of a header",
)
.up_to(256);
const PATH: Check = check(
    "self.matches('^/[^?# ]*$')",
    "must be a path that begins with /, and has no query",
);
const ONE_VALUE: Check = check(
    "has(self.value) != has(self.template)",
    "give exactly one of value and template",
);
const WHOLE_GATEWAY: Check = check(
    "!self.targetRefs.exists(target, has(target.sectionName)) || !(has(self.logLevel) || has(self.accessLog) \
     || has(self.tracing) || has(self.drain) && (has(self.drain.delay) || has(self.drain.timeout)) \
     || has(self.limits) && has(self.limits.memory) || has(self.tls) && has(self.tls.defaultCertificateRef))",
    "drain, limits.memory, logLevel, accessLog, tracing and tls.defaultCertificateRef are for a whole Gateway, \
     and not for a listener",
);

const GATEWAY_POLICY: &[Rule] = &[
    WHOLE_GATEWAY.at(""),
    POSITIVE.at("timeouts.header"),
    POSITIVE.at("timeouts.idle"),
    POSITIVE.at("timeouts.stall"),
    POSITIVE.at("backendTimeouts.connect"),
    check("has(self.source) || has(self.header)", "give source or header").at("clientAddress"),
    HEADER.at("clientAddress.header"),
    NETWORK.at("clientAddress.trustedCIDRs.[]"),
    check("duration(self) <= duration('10m')", "must be at most 10m")
        .up_to(32)
        .at("drain.delay"),
    check("duration(self) <= duration('10m')", "must be at most 10m")
        .up_to(32)
        .at("drain.timeout"),
    check(
        "type(self) == int ? self >= 8388608 : isQuantity(self) && !quantity(self).isLessThan(quantity('8Mi'))",
        "must be a quantity of at least 8Mi",
    )
    .up_to(64)
    .at("limits.memory"),
    check(
        "!self.matches('^(?i)(h2c|h2|http|tls)([-/].*)?$')",
        "cannot be allowed, since the requests that follow such an upgrade would bypass routes and policies",
    )
    .at("upgrades.[]"),
    HTTP_URL.at("tracing.url"),
];

const BACKEND_POLICY: &[Rule] = &[
    check(
        "!has(self.scaleToZero) || !has(self.gateways) || size(self.gateways) == 0",
        "scaleToZero cannot go with gateways",
    )
    .at(""),
    check(
        "(has(self.header) ? 1 : 0) + (has(self.cookie) ? 1 : 0) + (has(self.query) ? 1 : 0) + (has(self.uri) ? 1 : 0) \
         <= (self.type == 'ConsistentHash' ? 1 : 0)",
        "one of header, cookie, query and uri may be given, and only with the type ConsistentHash",
    )
    .at("loadBalancer"),
    HEADER.at("loadBalancer.header"),
    check(
        "(has(self.http) ? 1 : 0) + (has(self.grpc) ? 1 : 0) + (has(self.tcp) ? 1 : 0) == 1",
        "give exactly one of http, grpc and tcp",
    )
    .at("healthCheck"),
    check("self.startsWith('/')", "must begin with /").at("healthCheck.http.path"),
    check("duration(self) >= duration('100ms')", "must be at least 100ms")
        .up_to(32)
        .at("healthCheck.interval"),
    POSITIVE.at("healthCheck.timeout"),
    POSITIVE.at("outlierDetection.baseEjectionTime"),
    POSITIVE.at("outlierDetection.maxEjectionTime"),
    POSITIVE.at("timeouts.connect"),
    check(
        "duration(self) > duration('0s') && duration(self) <= duration('1h')",
        "must be more than 0s, and at most 1h",
    )
    .up_to(32)
    .at("timeouts.idle"),
    POSITIVE.at("slowStart"),
    POSITIVE.at("affinity.cookie.ttl"),
    check(
        "!has(self.minReplicas) || self.minReplicas <= (has(self.maxReplicas) ? self.maxReplicas : 10)",
        "minReplicas must be at most maxReplicas, which is 10 by default",
    )
    .at("scaleToZero"),
    POSITIVE.at("scaleToZero.idleTimeout"),
    POSITIVE.at("scaleToZero.startTimeout"),
];

const FILTER_POLICY: &[Rule] = &[
    NETWORK.at("ipAccess.allow.[]"),
    NETWORK.at("ipAccess.deny.[]"),
    check(
        "self.matches('^https?://[^/?# ]+$')",
        "must be an origin, such as https://shop.example",
    )
    .up_to(1024)
    .at("csrf.allowedOrigins.[]"),
    HEADER.at("basicAuth.userHeader"),
    NETWORK.at("authentication.bypass.allow.[]"),
    NETWORK.at("authentication.bypass.deny.[]"),
    NETWORK.at("rateLimit.exempt.[]"),
    NETWORK.at("concurrencyLimit.exempt.[]"),
    POSITIVE.at("timeouts.connect"),
    POSITIVE.at("timeouts.idle"),
    ONE_VALUE.at("headers.request.set.[]"),
    ONE_VALUE.at("headers.request.add.[]"),
    ONE_VALUE.at("headers.response.set.[]"),
    ONE_VALUE.at("headers.response.add.[]"),
    ONE_VALUE.at("forwardAuth.requestHeaders.[]"),
    check(
        "(has(self.secretRef) ? 1 : 0) + (has(self.inline) ? 1 : 0) + (has(self.url) ? 1 : 0) == 1",
        "give exactly one of secretRef, inline and url",
    )
    .at("jwt.providers.[].jwks"),
    HTTP_URL.at("jwt.providers.[].jwks.url"),
    HEADER.at("jwt.providers.[].claimsToHeaders.[].header"),
    check(
        "has(self.clientSecretRef) || has(self.sessionSecretRef)",
        "give clientSecretRef, or for a public client sessionSecretRef",
    )
    .at("oidc"),
    HTTP_URL.at("oidc.issuer"),
    HTTP_URL.at("oidc.discoveryURL"),
    HTTP_URL.at("oidc.postLogoutURL"),
    PATH.at("oidc.redirectPath"),
    PATH.at("oidc.logoutPath"),
    HEADER.at("oidc.claimsToHeaders.[].header"),
    POSITIVE.at("oidc.sessionLifetime"),
    HEADER.at("apiKey.header"),
    HEADER.at("apiKey.clientHeader"),
    HTTP_URL.at("forwardAuth.url"),
    check(
        "self.matches('^((?i)(https?|[$][{]scheme[}])://[^/?#@ ]+([/?].*)?|/([^/].*)?)$')",
        "must be an http or https URL, or a path",
    )
    .at("forwardAuth.signInURL"),
    HEADER.at("forwardAuth.responseHeaders.[]"),
    HEADER.at("forwardAuth.subjectHeader"),
    POSITIVE.at("forwardAuth.timeout"),
    HEADER.at("headers.request.set.[].name"),
    HEADER.at("headers.request.add.[].name"),
    HEADER.at("headers.request.remove.[]"),
    HEADER.at("headers.response.set.[].name"),
    HEADER.at("headers.response.add.[].name"),
    HEADER.at("headers.response.remove.[]"),
    check(
        "(has(self.body) ? 1 : 0) + (has(self.configMapRef) ? 1 : 0) + (has(self.backendRef) ? 1 : 0) == 1",
        "give exactly one of body, configMapRef and backendRef",
    )
    .at("errorPages.[]"),
    check(
        "type(self) == int ? self >= 400 && self <= 599 : self.matches('^[45]([0-9][0-9]|xx|XX)$')",
        "must be a status from 400 to 599, 4xx or 5xx",
    )
    .up_to(3)
    .at("errorPages.[].codes.[]"),
    HTTP_URL.at("opa.url"),
    POSITIVE.at("opa.timeout"),
    check(
        "has(self.store) == (has(self.scope) && self.scope == 'Global')",
        "store goes with the scope Global, and that needs it",
    )
    .at("rateLimit"),
    POSITIVE.at("rateLimit.per"),
    check(
        "self.matches('^(ClientIP|Subject|(?i:None)|header:.+|claim:.+)$')",
        "must be ClientIP, Subject, None, header:NAME or claim:NAME",
    )
    .up_to(1024)
    .at("rateLimit.key"),
    check(
        "self.matches('^rediss?://[^/?#@ ]+(/[0-9]*)?$')",
        "must be a URL such as redis://limits:6379/0, with no credentials",
    )
    .up_to(1024)
    .at("rateLimit.store.url"),
    POSITIVE.at("rateLimit.store.timeout"),
    check(
        "type(self) == int ? self >= 0 : self == 'Unlimited' || isQuantity(self) && !self.startsWith('-')",
        "must be a quantity, such as 64Mi, or Unlimited",
    )
    .up_to(64)
    .at("bodyLimit.maxBytes"),
    check(
        "!(self.status in [204, 304]) || !has(self.body) || self.body == ''",
        "this status has no body",
    )
    .at("directResponse"),
];

const GATEWAY_PARAMETERS: &[Rule] = &[
    QUANTITY.at("deployment.resources.requests.{}"),
    QUANTITY.at("deployment.resources.limits.{}"),
    check("isCIDR(self)", "must be a CIDR, such as 192.0.2.0/24")
        .up_to(64)
        .at("service.loadBalancerSourceRanges.[]"),
    check(
        "!(has(self.minAvailable) && has(self.maxUnavailable))",
        "set minAvailable or maxUnavailable, not both",
    )
    .at("podDisruptionBudget"),
];

const SERVING: &[Rule] = &[check("self == oldSelf", "a Serving cannot be changed").at("")];

pub(super) fn add(kind: Kind, spec: &mut Value) {
    let rules = match kind {
        Kind::GatewayPolicy => GATEWAY_POLICY,
        Kind::BackendPolicy => BACKEND_POLICY,
        Kind::FilterPolicy => FILTER_POLICY,
        Kind::GatewayParameters => GATEWAY_PARAMETERS,
        Kind::Serving => SERVING,
        _ => &[],
    };
    for Rule { path, check } in rules {
        let mut schema = &mut *spec;
        for step in path.split('.').filter(|step| !step.is_empty()) {
            schema = match step {
                "[]" => &mut bounded(schema, "maxItems", MOST_MEMBERS)["items"],
                "{}" => &mut bounded(schema, "maxProperties", MOST_MEMBERS)["additionalProperties"],
                field => &mut schema["properties"][field],
            };
        }
        if let Some(length) = check.max_length {
            bounded(schema, "maxLength", length);
        }
        schema["x-kubernetes-validations"] = json!([{"rule": check.holds, "message": check.message}]);
    }
}

/// Adds the bound, unless the schema has one.
fn bounded<'a>(schema: &'a mut Value, keyword: &str, bound: u32) -> &'a mut Value {
    if schema[keyword].is_null() {
        schema[keyword] = bound.into();
    }
    schema
}
