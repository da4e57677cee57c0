//! Asks a backend for its descriptors, by gRPC's server reflection.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use http::{HeaderValue, header::HOST};
use portico_http::{Error, grpc, names::GRPC_STATUS};
use portico_ir::grpc::Transcoding as Spec;
use portico_net::{
    Id,
    warnings::{Subject, Warning},
};
use portico_transcode::Api;
use portico_upstream::{self as upstream, Backend, ForwardOptions, Upstreams, side_call};
use prost::Message;
use tokio::{task::spawn_blocking, time::Instant};

use crate::{BackendChoice, FilterContext, fetched::Fetched};

/// Many servers have only the second. Their messages are the same.
const METHODS: [&str; 2] = [
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];
const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_BYTES: usize = 8 << 20;
/// A server may give a file without those that it imports, and each round asks for one more level of them.
const MOST_ROUNDS: usize = 32;

/// Its fields are alternatives.
#[derive(Message)]
struct Question {
    #[prost(string, optional, tag = "3")]
    file_by_filename: Option<String>,
    #[prost(string, optional, tag = "4")]
    file_containing_symbol: Option<String>,
    #[prost(string, optional, tag = "7")]
    list_services: Option<String>,
}

#[derive(Message)]
struct Answer {
    #[prost(message, optional, tag = "4")]
    files: Option<Files>,
    #[prost(message, optional, tag = "6")]
    services: Option<Services>,
}

/// A descriptor set has this form too.
#[derive(Message)]
struct Files {
    #[prost(bytes = "vec", repeated, tag = "1")]
    encoded: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Services {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Service>,
}

#[derive(Message)]
struct Service {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct File {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, repeated, tag = "3")]
    imports: Vec<String>,
}

/// One thread's.
pub(crate) struct Reflection {
    upstreams: Rc<Upstreams>,
    /// By the backend, and the services that are wanted of it.
    known: Fetched<Api, (Id, Id)>,
}

impl Reflection {
    pub fn new(upstreams: Rc<Upstreams>) -> Self {
        Self {
            upstreams,
            known: Fetched::default(),
        }
    }

    pub fn sweep(&self) {
        self.known.sweep();
    }

    pub(super) async fn api(
        &self,
        services: Id,
        spec: &Arc<Spec>,
        context: &FilterContext<'_>,
        suffices: impl Fn(&Api) -> bool,
    ) -> Result<Rc<Api>, Error> {
        let routing = &context.routing;
        let BackendChoice::Chosen(chosen) = routing.backend else {
            return Err(Error::InvalidPolicy);
        };
        let backend = routing.backends.get(chosen.id).ok_or(Error::InvalidPolicy)?;
        if !backend.may_have_endpoints() {
            return Err(Error::NoEndpoints);
        }
        let fetch = || {
            let inquiry = Inquiry {
                upstreams: self.upstreams.clone(),
                backend: backend.clone(),
                host: context.head.fields.get_shared(&HOST),
                deadline: Instant::now() + TIMEOUT,
                method: METHODS[0],
            };
            inquiry.run(spec.clone())
        };
        let api = self.known.get((backend.id, services), suffices, fetch).await;
        api.ok_or(Error::ReflectionFailed)
    }
}

struct Inquiry {
    upstreams: Rc<Upstreams>,
    backend: Arc<Backend>,
    host: Option<HeaderValue>,
    deadline: Instant,
    method: &'static str,
}

impl Inquiry {
    async fn run(mut self, spec: Arc<Spec>) -> Option<Api> {
        let outcome = match self.descriptor_set(&spec).await {
            Ok(set) => spawn_blocking(move || Api::new(&set, &spec.services)).await.ok()?,
            Err(cause) => Err(cause),
        };
        if let Err(cause) = &outcome {
            let warning = Warning {
                subject: Subject::Server(self.backend.id),
                reason: Error::ReflectionFailed.reason(),
                text: "a backend's reflection gave no usable descriptors",
            };
            let host = String::from_utf8_lossy(self.host.as_ref().map_or(&[], HeaderValue::as_bytes));
            warning.report(Some(&format_args!("for {host}: {cause}")));
        }
        outcome.ok()
    }

    async fn descriptor_set(&mut self, spec: &Spec) -> Result<Vec<u8>, String> {
        let mut questions = Vec::new();
        let listed = self.services().await?;
        for name in listed.clone() {
            if spec.services.is_empty() || spec.services.iter().any(|wanted| **wanted == name) {
                questions.push(Question {
                    file_containing_symbol: Some(name),
                    ..Question::default()
                });
            }
        }
        let mut files = BTreeMap::new();
        let mut imported = BTreeSet::new();
        for _ in 0..MOST_ROUNDS {
            let mut imports = Vec::new();
            for answer in self.ask(&questions).await? {
                for encoded in answer.files.unwrap_or_default().encoded {
                    let file = File::decode(&*encoded).map_err(|error| error.to_string())?;
                    imports.extend(file.imports);
                    files.insert(file.name, encoded);
                }
            }
            if files.values().map(Vec::len).sum::<usize>() > MOST_BYTES {
                return Err("they are longer than 8 MiB".into());
            }
            imports.retain(|name| !files.contains_key(name) && imported.insert(name.clone()));
            if imports.is_empty() {
                break;
            }
            let ask_for = |name| Question {
                file_by_filename: Some(name),
                ..Question::default()
            };
            questions = imports.into_iter().map(ask_for).collect();
        }
        if files.is_empty() {
            return Err(format!(
                "it describes none of the services, and lists {:.500}",
                listed.join(", ")
            ));
        }
        let encoded = files.into_values().collect();
        Ok(Files { encoded }.encode_to_vec())
    }

    /// It settles which version the server has.
    async fn services(&mut self) -> Result<Vec<String>, String> {
        let question = [Question {
            list_services: Some("*".into()),
            ..Question::default()
        }];
        let mut answers = self.ask(&question).await;
        if answers.is_err() {
            self.method = METHODS[1];
            answers = self.ask(&question).await;
        }
        let services = answers?
            .into_iter()
            .filter_map(|answer| answer.services)
            .flat_map(|list| list.all);
        let names = services.map(|service| service.name);
        Ok(names.filter(|name| !name.starts_with("grpc.reflection.")).collect())
    }

    async fn ask(&self, questions: &[Question]) -> Result<Vec<Answer>, String> {
        let calling = async {
            let (mut head, body) = side_call::grpc_requests(self.method, questions)?;
            if let Some(host) = &self.host {
                head.fields.append(&HOST, host.clone());
            }
            let options = ForwardOptions {
                needs_http2: true,
                ..ForwardOptions::default()
            };
            let deadline = Some(self.deadline);
            let mut response = upstream::send(&self.upstreams, &self.backend, &head, &body, deadline, &options).await?;
            let body = side_call::read_body_within(&mut response.exchange, MOST_BYTES).await?;
            Ok::<_, Error>((response.head, body))
        };
        let (head, body) = calling.await.map_err(|error| error.to_string())?;
        match body.trailers.get(&GRPC_STATUS).or(head.fields.get(&GRPC_STATUS)) {
            Some(b"0") => {}
            Some(b"12") => return Err("the server does not have reflection turned on".into()),
            Some(code) => return Err(format!("the call failed with the code {}", code.escape_ascii())),
            None => return Err(format!("the answer is not gRPC, and has the status {}", head.status)),
        }
        let messages = grpc::messages(&body.data).ok_or("its messages cannot be read")?;
        let answers: Result<_, _> = messages.into_iter().map(Answer::decode).collect();
        answers.map_err(|error| error.to_string())
    }
}
