//! Tells the log of a backend's failures: the first of each kind for an endpoint, and then a count.

use std::{fmt::Display, net::SocketAddr};

use portico_http::Error;
use portico_net::warnings::{Subject, Warning};

/// It says nothing of an error that is the client's, or the proxy's own.
pub(crate) fn report(address: SocketAddr, error: Error, cause: Option<&dyn Display>) {
    let text = match error {
        Error::ConnectFailed => "cannot connect",
        Error::ConnectTimeout => "connecting took too long",
        Error::BackendRefused => "it refused the request",
        Error::BackendClosedIdle => "it closed a pooled connection without answering",
        Error::BackendReset => "it closed the connection or the stream before its response was complete",
        Error::InvalidResponse => "its response is not valid HTTP",
        Error::BackendTimeout => "it took too long",
        Error::RequestTimeout => "it had not finished when the request's timeout passed",
        _ => return,
    };
    report_as(address, error, text, cause);
}

pub(crate) fn report_as(address: SocketAddr, error: Error, text: &'static str, cause: Option<&dyn Display>) {
    let warning = Warning {
        subject: Subject::Backend(address),
        reason: error.reason(),
        text,
    };
    warning.report(cause);
}
