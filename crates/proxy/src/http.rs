//! HTTP from the client's side. hyper and h2 parse it; this module decides what each request gets.

mod bypass;
mod client;
mod connection;
mod filters;
mod handler;
pub(crate) mod headers;
pub(crate) mod heads;
mod http1;
mod http2;
mod policy;
mod preview;
mod request;
mod request_body;
mod response;
mod session;
mod socket;

pub(crate) use self::{
    connection::serve,
    filters::Filter,
    headers::is_grpc,
    policy::{Buckets, Policy, PolicyState, Server},
    preview::preview,
    request_body::{Chunk, RequestBody},
    session::Session,
};
