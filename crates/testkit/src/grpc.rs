//! A gRPC service and its client, both tonic's.
//!
//! Any method of a service under `test.` streams both ways. It answers each message with the backend's name and the
//! text, and the text `fail` ends the call with an error. The method `Refuse` fails before it reads anything, and
//! `Metadata` answers with the name and then with each entry of the call's metadata.

use std::net::SocketAddr;

use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tonic::{
    Code, Request, Response, Status, Streaming, body::Body, metadata::MetadataMap, server::StreamingService,
    transport::Channel,
};
use tonic_prost::ProstCodec;

use crate::soon;

struct Echo {
    name: String,
    method: String,
}

impl StreamingService<String> for Echo {
    type Response = String;
    type ResponseStream = BoxStream<'static, Result<String, Status>>;
    type Future = BoxFuture<'static, Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<String>>) -> Self::Future {
        let name = self.name.clone();
        let mut description = vec![Ok(name.clone())];
        for (key, value) in request.metadata().as_ref() {
            description.push(Ok(format!("{key}:{}", String::from_utf8_lossy(value.as_bytes()))));
        }
        let answers = request.into_inner().map(move |text| match text? {
            text if text == "fail" => Err(Status::with_details(Code::Aborted, "asked to fail", "details".into())),
            text => Ok(format!("{name}:{text}")),
        });
        let response = match &*self.method {
            "Refuse" => Err(Status::permission_denied("refused")),
            "Metadata" => Ok(Response::new(futures::stream::iter(description).boxed())),
            _ => Ok(Response::new(answers.boxed())),
        };
        Box::pin(std::future::ready(response))
    }
}

pub(crate) async fn serve(name: String, request: http::Request<Incoming>) -> http::Response<Body> {
    let echo = Echo {
        name,
        method: request.uri().path().rsplit('/').next().unwrap_or_default().into(),
    };
    tonic::server::Grpc::new(ProstCodec::default())
        .streaming(echo, request)
        .await
}

#[derive(Clone)]
pub struct Client(tonic::client::Grpc<Channel>);

/// A call that is still open.
pub struct Call {
    texts: mpsc::Sender<String>,
    answers: Streaming<String>,
}

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        Self(tonic::client::Grpc::new(
            Channel::from_shared(format!("http://{address}"))
                .unwrap()
                .connect()
                .await
                .unwrap(),
        ))
    }

    async fn start(
        &mut self,
        method: &str,
        request: Request<BoxStream<'static, String>>,
    ) -> Result<Streaming<String>, Status> {
        self.0
            .ready()
            .await
            .map_err(|error| Status::unknown(error.to_string()))?;
        Ok(soon(
            self.0
                .streaming(request, method.parse().unwrap(), ProstCodec::default()),
        )
        .await?
        .into_inner())
    }

    pub async fn open(&mut self, method: &str) -> Call {
        let (texts, mut queue) = mpsc::channel(1);
        let queued = futures::stream::poll_fn(move |cx| queue.poll_recv(cx));
        let answers = self.start(method, Request::new(queued.boxed())).await.unwrap();
        Call { texts, answers }
    }

    /// The backend's name, and then the metadata that it got, each entry as `key:value`.
    pub async fn describe(&mut self, metadata: http::HeaderMap) -> Result<Vec<String>, Status> {
        let mut request = Request::new(futures::stream::empty().boxed());
        *request.metadata_mut() = MetadataMap::from_headers(metadata);
        soon(self.start("/test.Echo/Metadata", request).await?.try_collect()).await
    }

    /// All that the client sees: each answer, and then the status with its message and details.
    pub async fn call(&mut self, method: &str, texts: &[&str]) -> Vec<String> {
        let texts: Vec<_> = texts.iter().map(ToString::to_string).collect();
        match self
            .start(method, Request::new(futures::stream::iter(texts).boxed()))
            .await
        {
            Ok(answers) => soon(answers.map(|answer| answer.unwrap_or_else(describe)).collect()).await,
            Err(status) => vec![describe(status)],
        }
    }
}

fn describe(status: Status) -> String {
    format!(
        "{:?} {} {}",
        status.code(),
        status.message(),
        status.details().escape_ascii()
    )
    .trim()
    .to_owned()
}

impl Call {
    /// The answer, or the status that came instead.
    pub async fn finish_with(mut self, text: &str) -> String {
        self.texts.send(text.into()).await.unwrap();
        soon(self.answers.message())
            .await
            .map_or_else(describe, Option::unwrap_or_default)
    }

    pub async fn is_open(&mut self) -> bool {
        self.texts.send("ping".into()).await.is_ok()
            && matches!(soon(self.answers.message()).await, Ok(Some(text)) if text.ends_with(":ping"))
    }
}
