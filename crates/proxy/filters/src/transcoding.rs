//! `grpcTranscoding`: turns a request with JSON into a gRPC call. `portico-transcode` has the mapping itself.

mod reflection;
mod replies;
mod response;

use std::{
    future::poll_fn,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue,
    header::{ALLOW, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
};
use portico_http::{Error, Fields, RequestBody, Target, grpc, names::GRPC_TIMEOUT};
use portico_ir::{
    InField, InvalidSetting,
    grpc::{Descriptors, Transcoding as Spec},
};
use portico_net::{Id, turn};
use portico_transcode::{Api, Call, Input, Miss, Mistake, Naming, Status, Style};
use tokio::time::Instant;

pub(crate) use self::{
    reflection::Reflection,
    response::{Conversion, json_error},
};
use crate::{
    BackendChoice, FilterContext, Mode, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
    translation::{Dialect, Translation},
};

/// Less than this is converted without waiting for a turn.
const LONG_WORK_BYTES: usize = 16 << 10;
static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
static GRPC_ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
/// The group and the version of a Dubbo service.
static TRIPLE_HEADERS: [HeaderName; 2] = [
    HeaderName::from_static("tri-service-group"),
    HeaderName::from_static("tri-service-version"),
];

pub(crate) struct Transcoding {
    spec: Arc<Spec>,
    source: Source,
    triple_fields: Vec<(HeaderName, HeaderValue)>,
}

enum Source {
    Given(Api),
    /// The id stands for the services that are wanted.
    Reflection(Id),
}

impl Declare for Transcoding {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "grpcTranscoding",
            phase: Phase::Translation,
            levels: Levels::MostSpecificRuns,
            owned_headers: if self.spec.dubbo.is_some() {
                &TRIPLE_HEADERS
            } else {
                &[]
            },
            holds_secrets: false,
            dry_run: match self.source {
                Source::Given(_) => DryRun::Run,
                Source::Reflection(_) => DryRun::AssumePass,
            },
        }
    }

    fn describe(&self) -> String {
        match &self.source {
            Source::Given(api) => format!("JSON for {} methods", api.method_count()),
            Source::Reflection(_) => "JSON for the methods that the backend's reflection lists".into(),
        }
    }
}

impl Transcoding {
    pub fn new(spec: &Arc<Spec>) -> Result<Self, InvalidSetting> {
        let source = match &spec.descriptors {
            Descriptors::Set(set) => Source::Given(Api::new(&set.0, &spec.services).in_field("grpcTranscoding")?),
            Descriptors::Reflection => Source::Reflection(Id::of_settings(&spec.services)),
        };
        let mut triple_fields = Vec::new();
        if let Some(dubbo) = &spec.dubbo {
            for (name, value) in TRIPLE_HEADERS.iter().zip([&dubbo.group, &dubbo.version]) {
                if let Some(value) = value {
                    triple_fields.push((
                        name.clone(),
                        value.parse::<HeaderValue>().in_field("grpcTranscoding.dubbo")?,
                    ));
                }
            }
        }
        Ok(Self {
            spec: spec.clone(),
            source,
            triple_fields,
        })
    }

    pub async fn apply(&self, context: &mut FilterContext<'_>, reflection: &Reflection) -> Result<(), Error> {
        for (name, value) in &self.triple_fields {
            context.head.fields.set(name, value.clone());
        }
        // A later stage fails a request whose rule has no backend.
        if context.head.fields.is_grpc() || matches!(context.routing.backend, BackendChoice::Missing) {
            return Ok(());
        }
        let deadline = own_deadline(context)?;
        let call = self.find_call(context, reflection).await?;
        let body = self.read_body(&call, context).await?;
        let frames = self.frames(&call, &body, context).await?;

        let target = Target::new(call.binding.grpc_path.clone())?;
        let conversion = Conversion {
            binding: call.binding,
            most_bytes: self.spec.max_message_bytes as usize,
            style: Style {
                includes_defaults: self.spec.includes_defaults,
                uses_proto_names: self.spec.uses_proto_names,
            },
        };
        let mut translation = Translation::begin(context.head, Dialect::Json(conversion));
        translation.deadline = [deadline, context.routing.deadline].into_iter().flatten().min();
        context.head.target = target;
        grpc::make_call(context.head, grpc::CONTENT);
        describe_call(&mut context.head.fields, translation.deadline);
        *context.body = RequestBody::fixed(frames.into());
        context.translation = Some(translation);
        Ok(())
    }

    async fn find_call(&self, context: &mut FilterContext<'_>, reflection: &Reflection) -> Result<Call, Error> {
        let head = &*context.head;
        let path = head.target.path();
        let naming = naming(context, &path);
        let find = |api: &Api| api.find(head.method.as_str(), &path, naming);
        let found = match &self.source {
            Source::Given(api) => find(api),
            Source::Reflection(id) => {
                let has_path = |api: &Api| !matches!(find(api), Err(Miss::Path));
                let api: Rc<Api> = reflection.api(*id, &self.spec, context, has_path).await?;
                find(&api)
            }
        };
        match found {
            Ok(call) => Ok(call),
            Err(Miss::Path) => Err(Error::NoMethod),
            Err(Miss::Method(allowed)) => {
                if let Ok(allowed) = Vec::from_iter(allowed).join(", ").parse() {
                    context.response_edits.append(ALLOW, allowed);
                }
                Err(Error::WrongMethod)
            }
        }
    }

    async fn read_body(&self, call: &Call, context: &mut FilterContext<'_>) -> Result<Bytes, Error> {
        if !call.binding.reads_body() || context.body.is_empty() || context.mode == Mode::Dry {
            return Ok(Bytes::new());
        }
        if context
            .head
            .fields
            .tokens(&CONTENT_ENCODING)
            .any(|coding| coding != b"identity")
        {
            return Err(refuse(context, "", "a body with a Content-Encoding is not supported"));
        }
        if context.body.length() > Some(self.spec.max_message_bytes.into()) {
            return Err(Error::BodyTooLarge);
        }
        context.interim.send_continue();
        let body = context.body.peek(self.spec.max_message_bytes as usize).await;
        context.body.stop_recording();
        body
    }

    async fn frames(&self, call: &Call, body: &[u8], context: &mut FilterContext<'_>) -> Result<Vec<u8>, Error> {
        let input = Input {
            query: context.head.target.query().unwrap_or_default(),
            content_type: context.head.fields.get(&CONTENT_TYPE).unwrap_or_default(),
            body,
            ignores_unknown_fields: self.spec.ignores_unknown_fields,
            most_bytes: self.spec.max_message_bytes as usize,
        };
        let _charge = portico_net::budget::Charge::new(body.len());
        let messages = match poll_fn(|cx| poll_work(cx, body.len(), || call.messages(&input))).await {
            Ok(messages) => messages,
            Err(Mistake::TooLarge) => return Err(Error::BodyTooLarge),
            Err(Mistake::Invalid { field, cause }) => return Err(refuse(context, &field, &cause)),
        };
        let mut frames = Vec::new();
        for message in messages {
            grpc::push_frame(grpc::PLAIN, &message, &mut frames);
        }
        Ok(frames)
    }
}

/// A method that has paths of its own answers to its name only where the route has asked for that name.
fn naming(context: &FilterContext<'_>, path: &str) -> Naming {
    let service = path.rsplit_once('/').unwrap_or_default().0;
    if context.routing.is_for_grpc || context.routing.prefix.starts_with(service) {
        Naming::All
    } else {
        Naming::WithoutRules
    }
}

fn own_deadline(context: &mut FilterContext<'_>) -> Result<Option<Instant>, Error> {
    match context.head.fields.get(&GRPC_TIMEOUT).map(grpc::parse_timeout) {
        None => Ok(None),
        Some(Some(timeout)) => Ok(Instant::now().checked_add(timeout)),
        Some(None) => Err(refuse(
            context,
            "",
            "grpc-timeout must be a number and a unit, such as 500m or 2S",
        )),
    }
}

/// The client's other headers are the call's metadata.
fn describe_call(fields: &mut Fields, deadline: Option<Instant>) {
    for name in [&CONTENT_LENGTH, &CONTENT_ENCODING, &GRPC_ENCODING] {
        fields.remove(name);
    }
    fields.set(&GRPC_ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if let Some(deadline) = deadline
        && let Ok(timeout) = grpc::format_timeout(deadline - Instant::now()).parse()
    {
        fields.set(&GRPC_TIMEOUT, timeout);
    }
}

fn refuse(context: &mut FilterContext<'_>, field: &str, cause: &str) -> Error {
    let status = Status::of_invalid_field(field, cause);
    context.explanation = Some(Box::new(json_error(&status, Error::InvalidMessage.status())));
    Error::InvalidMessage
}

fn poll_work<T>(cx: &mut Context<'_>, bytes: usize, work: impl FnOnce() -> T) -> Poll<T> {
    if bytes < LONG_WORK_BYTES {
        Poll::Ready(work())
    } else {
        turn::poll_long_work(cx, work)
    }
}
