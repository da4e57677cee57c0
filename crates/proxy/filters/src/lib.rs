//! Everything that is done to a request between routing and forwarding, and to its response on the way back.
//!
//! A route's filters and the parts of a FilterPolicy are one mechanism: each compiles to a [`Filter`], and has a file of
//! its own here. [`Phase`] is the one order in which they run, and a [`Chain`] holds those of one request.
//!
//! To add a filter, give it a file and a variant of the enum in `filter.rs`. The compiler then asks for the rest.

// The mechanism.
mod chain;
mod context;
mod declaration;
mod filter;
mod listener;
mod phase;
mod policy;
mod response;
mod state;
mod translation;

// The filters.
mod answers;
mod any_method;
mod api_key;
mod authorization;
mod basic_auth;
mod body_limit;
mod client_certificate;
mod compression;
mod concurrency_limit;
mod cors;
mod csrf;
mod direct_response;
mod error_pages;
mod external_auth;
mod forward_auth;
mod forwarding;
mod grpc_web;
mod header_modifier;
mod hsts;
mod https_redirect;
mod ingress_nginx;
mod invalid_policy;
mod ip_access;
mod jwt;
mod mirror;
mod oidc;
mod opa;
mod rate_limit;
mod redirect;
mod regex_rewrite;
mod response_rewrite;
mod transcoding;
mod url_rewrite;

// What several filters share.
mod certificate;
mod counters;
mod fetched;
mod identity;
mod key_sets;
mod origin;
mod path_modifier;
mod response_edits;
mod template;
mod token;
mod verified;

pub use self::{
    authorization::Verdict,
    chain::{Chain, StepDescription},
    concurrency_limit::Admission,
    context::{BackendChoice, Client, FilterContext, Mode, Routing},
    counters::Counters,
    error_pages::{AskedUrl, FailedRequest},
    filter::Filter,
    forwarding::Forwarding,
    identity::Identity,
    listener::ListenerFilter,
    oidc::Login,
    phase::Phase,
    policy::{Policies, PolicyBuilder, PolicyRef},
    response::{Response, ResponseBody, Transform},
    response_edits::ResponseEdits,
    state::FilterState,
    translation::Translation,
};
