//! `directResponse`: answers in the backend's place.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use portico_ir::{InField, InvalidSetting, policy as ir};

use crate::{
    Phase, Response,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct DirectResponse {
    status: StatusCode,
    content_type: HeaderValue,
    body: Bytes,
}

impl Declare for DirectResponse {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "directResponse",
            phase: Phase::DirectResponse,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        self.status.as_u16().to_string()
    }
}

impl DirectResponse {
    pub fn new(spec: &ir::DirectResponse) -> Result<Self, InvalidSetting> {
        Ok(Self {
            status: StatusCode::from_u16(spec.status).in_field("directResponse.status")?,
            content_type: spec
                .content_type
                .parse::<HeaderValue>()
                .in_field("directResponse.contentType")?,
            body: spec.body.to_string().into(),
        })
    }

    pub fn answer(&self) -> Response {
        let mut response = Response::fixed(self.status, self.body.clone());
        response.head.fields.append(&CONTENT_TYPE, self.content_type.clone());
        response
    }
}
