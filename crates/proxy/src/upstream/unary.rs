//! Requests that the proxy makes for itself.

use std::future::poll_fn;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, Uri,
    header::{CONTENT_TYPE, TE},
    request::Parts,
};
use prost::Message;

use super::Exchange;
use crate::{error::Error, limits};

pub(crate) fn head(method: Method, uri: Uri, headers: HeaderMap) -> Parts {
    let mut head = http::Request::new(()).into_parts().0;
    (head.method, head.uri, head.headers) = (method, uri, headers);
    head
}

pub(crate) fn grpc_request(method: &'static str, message: &impl Message) -> (Parts, Bytes) {
    let framed = [
        &[0][..],
        &(message.encoded_len() as u32).to_be_bytes(),
        &message.encode_to_vec(),
    ]
    .concat();
    let headers = [(CONTENT_TYPE, "application/grpc"), (TE, "trailers")]
        .map(|(name, value)| (name, HeaderValue::from_static(value)));
    (
        head(Method::POST, Uri::from_static(method), headers.into_iter().collect()),
        framed.into(),
    )
}

/// The one message of a call that succeeded.
pub(crate) async fn grpc_reply<M: Message + Default>(response: Response<Box<Exchange>>) -> Result<M, Error> {
    let (mut exchange, mut data, mut is_ok) = (response.into_body(), Vec::new(), false);
    while let Some(frame) = poll_fn(|cx| exchange.poll_frame(cx))
        .await?
        .filter(|_| data.len() <= limits::AUTH_RESPONSE_BYTES)
    {
        data.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        is_ok = frame
            .trailers_ref()
            .and_then(|trailers| trailers.get("grpc-status"))
            .is_some_and(|status| status == "0");
    }
    match data.split_first_chunk::<5>() {
        Some(([0, length @ ..], message)) if is_ok && u32::from_be_bytes(*length) as usize == message.len() => {
            M::decode(message).map_err(|_| Error::InvalidResponse)
        }
        _ => Err(Error::InvalidResponse),
    }
}
