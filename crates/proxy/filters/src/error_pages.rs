//! `errorPages`: replaces the body of an error, and keeps its status and its other headers.

mod template;

use std::ops::RangeInclusive;

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{
        ACCEPT, ACCEPT_LANGUAGE, CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH,
        CONTENT_LOCATION, CONTENT_TYPE, ETAG, HOST, LAST_MODIFIED, TRAILER, TRANSFER_ENCODING,
    },
};
use portico_http::{Error, RequestBody, RequestHead, Target};
use portico_ir::{self as ir, InField, InvalidSetting, Name};
use portico_net::{
    Id, limits,
    warnings::{Subject, Warning},
};
use portico_upstream::{self as upstream, ForwardOptions, Upstreams, side_call};
use tokio::time::Instant;

use crate::{
    Phase, Response, ResponseBody,
    declaration::{Declaration, Declare, DryRun, Levels},
};

const HTML: HeaderValue = HeaderValue::from_static("text/html; charset=utf-8");
/// They describe the body that is replaced.
static STALE_HEADERS: [HeaderName; 11] = [
    CONTENT_DISPOSITION,
    CONTENT_ENCODING,
    CONTENT_LANGUAGE,
    CONTENT_LENGTH,
    CONTENT_LOCATION,
    ETAG,
    LAST_MODIFIED,
    TRAILER,
    TRANSFER_ENCODING,
    HeaderName::from_static("content-digest"),
    HeaderName::from_static("repr-digest"),
];

pub(crate) struct ErrorPages(Vec<Page>);

struct Page {
    statuses: Vec<RangeInclusive<u16>>,
    replaces_backends: bool,
    source: Source,
    content_type: Option<HeaderValue>,
}

enum Source {
    Template(Name),
    Service(PageServer),
}

struct PageServer {
    backend: Id,
    name: Name,
    path: Name,
}

pub struct FailedRequest<'a> {
    pub head: &'a RequestHead,
    pub asked: &'a AskedUrl,
    /// `None` if the response is a backend's, or another server's.
    pub error: Option<Error>,
    pub id: Option<&'a HeaderValue>,
}

/// What the client has asked for, before a filter rewrites it to something internal.
pub struct AskedUrl {
    host: Option<HeaderValue>,
    target: Target,
}

impl AskedUrl {
    pub fn of(head: &RequestHead) -> Self {
        Self {
            host: head.fields.get_shared(&HOST),
            target: head.target.clone(),
        }
    }
}

impl Declare for ErrorPages {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "errorPages",
            phase: Phase::ErrorPage,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Skip,
        }
    }

    fn describe(&self) -> String {
        self.0.iter().map(Page::describe).collect::<Vec<_>>().join("; ")
    }
}

impl ErrorPages {
    pub fn new(gateway: &str, specs: &[ir::ErrorPage]) -> Result<Self, InvalidSetting> {
        let mut pages = Vec::new();
        for spec in specs {
            let source = match &spec.content {
                ir::PageContent::Template(text) => Source::Template(text.clone()),
                ir::PageContent::Fetched { backend, path } => Source::Service(PageServer {
                    backend: Id::of(gateway, backend),
                    name: ir::service_of(backend).into(),
                    path: path.clone(),
                }),
            };
            let content_type = spec.content_type.as_deref().map(str::parse::<HeaderValue>).transpose();
            pages.push(Page {
                statuses: spec.statuses.clone(),
                replaces_backends: spec.replaces_backends,
                source,
                content_type: content_type.in_field("errorPages.contentType")?,
            });
        }
        Ok(Self(pages))
    }

    /// Returns whether it had a page. One that cannot be fetched gives way to the next that fits.
    pub async fn replace(&self, upstreams: &Upstreams, request: &FailedRequest<'_>, response: &mut Response) -> bool {
        let status = response.head.status;
        for page in &self.0 {
            if !page.fits(status, request) {
                continue;
            }
            let Some((body, content_type)) = page.render(upstreams, request, status).await else {
                continue;
            };
            for name in &STALE_HEADERS {
                response.head.fields.remove(name);
            }
            response.head.fields.set(&CONTENT_TYPE, content_type);
            response.body = ResponseBody::Fixed(body);
            return true;
        }
        false
    }
}

impl Page {
    fn fits(&self, status: StatusCode, request: &FailedRequest<'_>) -> bool {
        let is_listed = self.statuses.iter().any(|range| range.contains(&status.as_u16()));
        is_listed && (request.error.is_some() || self.replaces_backends)
    }

    /// The body, and its type.
    async fn render(
        &self,
        upstreams: &Upstreams,
        request: &FailedRequest<'_>,
        status: StatusCode,
    ) -> Option<(Bytes, HeaderValue)> {
        // A proxy that is short of memory or files must not spend more of them on saying so.
        if matches!(request.error, Some(Error::OutOfMemory | Error::OutOfFiles)) {
            return None;
        }
        match &self.source {
            Source::Template(text) => {
                let content_type = self.content_type.clone().unwrap_or(HTML);
                let body = template::fill(text, &content_type, request, status);
                Some((body.into(), content_type))
            }
            Source::Service(server) => {
                let fetched = server.fetch(upstreams, request, status).await;
                let (body, own_type) = fetched.inspect_err(|cause| server.warn(cause)).ok()?;
                Some((body, self.content_type.clone().or(own_type).unwrap_or(HTML)))
            }
        }
    }

    fn describe(&self) -> String {
        let mut statuses = Vec::new();
        for range in &self.statuses {
            statuses.push(match (range.start(), range.end()) {
                (first, last) if first == last => first.to_string(),
                (first, last) => format!("{first} to {last}"),
            });
        }
        let whose = if self.replaces_backends { "" } else { "the proxy's own " };
        match &self.source {
            Source::Template(_) => format!("{whose}{}", statuses.join(", ")),
            Source::Service(server) => format!("{whose}{} from {}", statuses.join(", "), server.name),
        }
    }
}

impl PageServer {
    async fn fetch(
        &self,
        upstreams: &Upstreams,
        request: &FailedRequest<'_>,
        status: StatusCode,
    ) -> Result<(Bytes, Option<HeaderValue>), String> {
        let describe = |error: Error| error.to_string();
        let backend = upstreams.backend(self.backend).ok_or("its backend is invalid")?;
        let head = self.question(request, status).map_err(describe)?;
        let deadline = Some(Instant::now() + limits::ERROR_PAGE_TIMEOUT);
        let options = ForwardOptions::default();
        let sending = upstream::send(upstreams, &backend, &head, &RequestBody::EMPTY, deadline, &options);
        let mut reply = sending.await.map_err(describe)?;
        let body = side_call::read_body(&mut reply.exchange).await.map_err(describe)?;
        // Servers that were written for ingress-nginx answer with the status that they are told.
        if !reply.head.status.is_success() && reply.head.status != status {
            return Err(format!("it answered {}", reply.head.status));
        }
        Ok((body.data.into(), reply.head.fields.get_shared(&CONTENT_TYPE)))
    }

    /// It has none of the client's credentials, and no query.
    fn question(&self, request: &FailedRequest<'_>, status: StatusCode) -> Result<RequestHead, Error> {
        let target = Target::new(self.path.replace("${status}", status.as_str()))?;
        let mut head = RequestHead::new(Method::GET, target);
        side_call::name_caller(&mut head);
        let of_client = |name| request.head.fields.get_shared(name);
        let path = HeaderValue::from_bytes(request.asked.target.raw_path()).ok();
        let fields = [
            (HOST, request.asked.host.clone()),
            (ACCEPT, of_client(&ACCEPT)),
            (ACCEPT_LANGUAGE, of_client(&ACCEPT_LANGUAGE)),
            (HeaderName::from_static("x-code"), Some(status.as_u16().into())),
            (HeaderName::from_static("x-format"), of_client(&ACCEPT)),
            (HeaderName::from_static("x-original-uri"), path),
            (HeaderName::from_static("x-request-id"), request.id.cloned()),
        ];
        for (name, value) in fields {
            if let Some(value) = value {
                head.fields.append(&name, value);
            }
        }
        Ok(head)
    }

    fn warn(&self, cause: &str) {
        let warning = Warning {
            subject: Subject::Server(self.backend),
            reason: "side_call_failed",
            text: "cannot fetch an error page",
        };
        warning.report(Some(&format_args!("{}{}: {cause}", self.name, self.path)));
    }
}
