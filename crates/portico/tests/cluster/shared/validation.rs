//! The API server refuses the mistakes that can be judged from one object.

use portico_testkit::manifests::*;

use crate::kubectl::try_run;

async fn admit(kind: &str, target: &str, fields: &str) -> Result<String, String> {
    let manifest = policy(kind, "trial", target, fields);
    try_run("kubectl -n default create --dry-run=server -f -", &[], &manifest).await
}

#[tokio::test]
async fn a_bad_value_is_refused_with_its_field_and_a_good_one_is_not() {
    let cases = [
        (
            "GatewayPolicy",
            "clientAddress: {source: XForwardedFor, trustedCIDRs: ['@']}",
            "spec.clientAddress.trustedCIDRs[0]",
            ["173.245.48.0/200", "173.245.48.0/20"],
        ),
        (
            "GatewayPolicy",
            "timeouts: {idle: '@'}",
            "spec.timeouts.idle",
            ["0s", "90s"],
        ),
        (
            "GatewayPolicy",
            "drain: {delay: '@'}",
            "spec.drain.delay",
            ["5 min", "1m30s"],
        ),
        (
            "FilterPolicy",
            "ipAccess: {deny: ['@']}",
            "spec.ipAccess.deny[0]",
            ["192.0.2", "2001:db8::1"],
        ),
        (
            "FilterPolicy",
            "ipAccess: {allow: ['@']}",
            "spec.ipAccess.allow[0]",
            ["", "192.0.2.7/24"],
        ),
        (
            "FilterPolicy",
            "bodyLimit: {maxBytes: '@'}",
            "spec.bodyLimit.maxBytes",
            ["10 MB", "10Mi"],
        ),
    ];
    for (kind, fields, path, [bad, good]) in cases {
        let refusal = admit(kind, "Gateway/edge", &fields.replace('@', bad))
            .await
            .unwrap_err();
        assert!(refusal.contains(path), "{refusal}");
        admit(kind, "Gateway/edge", &fields.replace('@', good)).await.unwrap();
    }
    let refusal = admit("GatewayPolicy", "Gateway/edge#http", "logLevel: debug")
        .await
        .unwrap_err();
    assert!(refusal.contains("logLevel"), "{refusal}");
}
