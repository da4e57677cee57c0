//! The HTTP/1 codec (RFC 9112), for both directions. It takes bytes from one buffer, and appends them to another.
//!
//! A request's framing is strict, and only its target is lenient. A response is mended where its meaning is certain.
//! Every message is framed anew on its way out, so the next hop never has to agree with us about an odd one.

mod body;
mod chunked;
mod request;
mod request_line;
mod response;
mod section;

pub use self::{
    body::{BodyDecoder, BodyEncoder, Decoded, Framing, LengthMismatch},
    request::{DecodedRequest, RequestDecoder, RequestOptions, encode_request, unfinished_head},
    response::{DecodedResponse, Persistence, ResponseDecoder, ResponseOptions, encode_interim, encode_response},
};
