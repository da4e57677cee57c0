//! The pieces that a body comes in.

use std::task::{Context, Poll};

use bytes::Bytes;

use crate::{
    Error, Fields,
    names::{Role, Roles, X_FORWARDED_FOR, X_FORWARDED_PROTO},
};

#[derive(Clone)]
pub enum Chunk {
    Data(Bytes),
    /// Nothing follows them.
    Trailers(Fields),
}

impl Chunk {
    /// Without the fields that frame a message, route it or speak for a proxy. A next hop might merge them into its head.
    pub fn trailers(mut fields: Fields) -> Self {
        fields.remove_roles(Roles::ALL.without(Role::EndToEnd));
        fields.remove(&X_FORWARDED_FOR);
        fields.remove(&X_FORWARDED_PROTO);
        Self::Trailers(fields)
    }
}

/// A request's body as it comes from a client. Each version of HTTP has its own.
pub trait BodySource {
    /// `None` is the end of a whole body.
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>>;

    /// Called while nobody reads. What keeps arriving regardless is put where it takes least memory.
    fn set_aside(&mut self, _cx: &mut Context<'_>) {}

    /// Whether the client has ended the body, and all of it has been read.
    fn is_complete(&self) -> bool;
}
