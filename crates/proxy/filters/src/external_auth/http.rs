//! Asks an authorization server over HTTP, with a request like the client's.

use bytes::Bytes;
use http::{
    HeaderName, StatusCode,
    header::{AUTHORIZATION, HOST},
};
use portico_http::{
    Error, Fields, RequestBody, RequestHead,
    names::{Role, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO},
};
use portico_ir::Name;
use portico_upstream::side_call;

use super::server::AuthServer;
use crate::{FilterContext, Response, ResponseBody};

pub(super) struct HttpCheck {
    path_prefix: Name,
    /// What the server gets of the request.
    sent_headers: Vec<HeaderName>,
    /// What the backend gets of the server's answer. With `None`, it is all but those that describe the answer itself.
    copied_headers: Option<Vec<HeaderName>>,
    /// The copied headers, except those of which the server is meant to see the client's own.
    pub owned_headers: Vec<HeaderName>,
}

fn is_plain(name: &HeaderName) -> bool {
    Role::of(name.as_ref()).is_plain()
}

fn is_among(name: &[u8], names: &[HeaderName]) -> bool {
    names.iter().any(|listed| name.eq_ignore_ascii_case(listed.as_ref()))
}

impl HttpCheck {
    pub fn new(path_prefix: Name, allowed_headers: Vec<HeaderName>, response_headers: Vec<HeaderName>) -> Self {
        let mut sent_headers = vec![
            HOST,
            AUTHORIZATION,
            X_FORWARDED_FOR.clone(),
            X_FORWARDED_HOST.clone(),
            X_FORWARDED_PROTO.clone(),
        ];
        sent_headers.extend(allowed_headers.into_iter().filter(is_plain));
        let copies_all = response_headers.is_empty();
        let copied_headers: Vec<_> = response_headers.into_iter().filter(is_plain).collect();
        let owned_headers = copied_headers
            .iter()
            .filter(|name| !sent_headers.contains(name))
            .cloned()
            .collect();
        let copied_headers = if copies_all { None } else { Some(copied_headers) };
        Self {
            path_prefix,
            sent_headers,
            copied_headers,
            owned_headers,
        }
    }

    pub async fn ask(
        &self,
        server: &AuthServer<'_>,
        context: &mut FilterContext<'_>,
        body: Bytes,
    ) -> Result<Option<Response>, Error> {
        let mut answer = server
            .send(&self.question(context.head)?, &RequestBody::fixed(body))
            .await?;
        let answer_body = side_call::read_body(&mut answer.exchange).await?;
        if answer.head.status == StatusCode::OK {
            self.copy_headers(answer.head.fields, context);
            return Ok(None);
        }
        let mut refusal = Response::empty(answer.head.status);
        // Another kind of success is no clear yes, and must not look like the backend's own answer.
        if answer.head.status.is_success() {
            refusal.head.status = StatusCode::FORBIDDEN;
        }
        refusal.head.fields = answer.head.fields;
        refusal.body = ResponseBody::Fixed(answer_body.data.into());
        Ok(Some(refusal))
    }

    fn question(&self, request: &RequestHead) -> Result<RequestHead, Error> {
        let target = request
            .target
            .with_path(&[self.path_prefix.as_bytes(), request.target.raw_path()].concat())?;
        let mut question = RequestHead::new(request.method.clone(), target);
        question.fields = request.fields.clone();
        question
            .fields
            .remove_where(|field| !is_among(field.name, &self.sent_headers));
        side_call::name_caller(&mut question);
        Ok(question)
    }

    fn copy_headers(&self, mut answer: Fields, context: &mut FilterContext<'_>) {
        match &self.copied_headers {
            Some(listed) => {
                answer.remove_where(|field| !is_among(field.name, listed));
                for name in listed {
                    context.disown(name);
                }
            }
            None => {
                answer.remove_where(|field| !Role::of(field.name).is_plain() || describes_the_answer(field.name));
                for field in answer.iter() {
                    if let Ok(name) = HeaderName::from_bytes(field.name) {
                        context.disown(&name);
                    }
                }
            }
        }
        context.head.fields.extend(&answer);
    }
}

fn describes_the_answer(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with(b"content-") || name == b"date" || name == b"server"
}
