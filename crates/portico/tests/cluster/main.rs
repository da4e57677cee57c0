//! Portico on a real cluster, driven through kubectl. `cargo xtask e2e` runs these, and `--full` adds the ignored ones.
#![cfg(test)]

/// Each has a namespace of its own, so they run side by side.
mod shared {
    mod balancer;
    mod bare_metal;
    mod builds;
    mod certificates;
    mod chart;
    mod costs;
    mod dapr;
    mod examples;
    mod fleet;
    mod functions;
    mod gateway_api;
    mod inbound_policy;
    mod keycloak;
    mod login;
    mod mesh;
    mod monitoring;
    mod mutual_tls;
    mod names;
    mod nearby;
    mod owned;
    mod parameters;
    mod policies;
    mod protocols;
    mod scaling;
    mod schemas;
    mod serving;
    mod source_builds;
    mod status;
    mod tail;
    mod tenant_status;
    mod tenants;
    mod tokens;
    pub mod triggers;
    mod troubles;
    mod validation;
}

/// These disturb the whole cluster.
mod alone {
    mod availability;
    mod certificates;
    mod console;
    mod crds;
    mod functions;
    mod guides;
    mod ingress;
    mod live;
    mod mesh;
    mod mesh_ca;
    mod nodes;
    mod reinstall;
    mod scale;
    mod tenants;
    mod timers;
    mod uninstall;
    mod upgrade;
    mod zero_loss;
}

#[expect(dead_code, reason = "the benchmarks use the rest")]
mod api;
#[expect(dead_code, reason = "the tests of the consumer alone use the rest")]
#[path = "../files/triggers/brokers.rs"]
mod brokers;
mod function;
mod guide;
#[path = "../files/http3_clients.rs"]
mod http3_clients;
mod inside;
mod issuer;
mod kubectl;
mod lone_proxy;
mod member;
mod portico;
mod repository;
mod site;
mod space;
mod tenant;
