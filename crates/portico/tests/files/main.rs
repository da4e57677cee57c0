//! The real binary in file mode, with real sockets on both sides.
//!
//! The ignored tests need more programs or more time. `cargo xtask e2e` runs them, and `--full` those named `long_`.
#![cfg(test)]

mod acme {
    mod dns01;
    mod http01;
    mod moto;
    mod outside;
    mod providers;
    mod rig;
    mod zone;
}
mod backends;
mod budget;
mod builds;
mod certificates;
mod changes;
mod check;
mod cli;
mod clients;
mod clock;
mod compatibility;
mod console {
    mod browser;
    mod pages;
    mod rig;
}
mod cuts;
mod deadlines;
mod external_auth;
mod filters;
mod framing;
mod grpc;
mod guides;
mod harness;
mod http3 {
    mod connections;
    mod faults;
    mod real_clients;
    mod requests;
    mod rig;
}
mod http3_clients;
mod identity;
mod gateway_api {
    mod listener_filters;
    mod sessions;
    mod telemetry;
    mod traffic_policy;
    mod xbackend;
}
mod interim;
mod isolation;
mod login {
    mod api_keys;
    mod authorization;
    mod flow;
    mod forward_auth;
    mod guide;
    mod real_peers;
    mod sessions;
    mod side_calls;
}
mod ingress {
    mod access;
    mod against_nginx;
    mod documented;
    mod handling;
    mod migration;
    mod paths;
    mod rig;
    mod snippets;
    mod specification;
    mod tls;
}
mod observability;
mod triggers {
    mod brokers;
    mod delivery;
    mod rig;
}
mod policies {
    mod access;
    mod backend;
    mod combining;
    mod error_pages;
    mod gateway;
    mod handling;
    mod headers;
    mod jwt;
    mod platforms;
    mod rate_limit;
    mod scaling;
}
mod protocols {
    mod against_envoy;
    mod dubbo;
    mod grpc_web;
    mod transcoding;
    mod websocket;
}
mod order;
mod otlp_receiver;
mod peer;
mod refusals;
mod replay;
mod retries;
mod routing;
mod splicing;
mod status;
mod streams;
mod tail;
mod timeouts;
mod tls;
mod tools;
mod tools_agree;
mod upgrades;
mod warnings;
