//! `answers`: redirects and fixed replies for the requests that pass some tests.

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, LOCATION},
};
use portico_http::Error;
use portico_ir::{self as ir, InField, InvalidSetting, Name};
use regex::bytes::{Captures, Regex};

use crate::{
    FilterContext, Phase, Response,
    declaration::{Declaration, Declare, DryRun, Levels},
    template::{Template, header_value},
};

pub(crate) struct Answers(Vec<Answer>);

struct Answer {
    tests: Vec<Test>,
    status: StatusCode,
    location: Option<Template>,
    body: Bytes,
    content_type: HeaderValue,
}

struct Test {
    value: Template,
    pattern: Name,
    regex: Regex,
    is_negated: bool,
}

impl Declare for Answers {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "answers",
            phase: Phase::Answer,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        self.0.iter().map(Answer::describe).collect::<Vec<_>>().join("; ")
    }

    fn describe_without_values(&self) -> String {
        let statuses: Vec<_> = self.0.iter().map(|answer| answer.status.as_str()).collect();
        format!("may answer {}", statuses.join(", "))
    }
}

impl Answers {
    pub fn new(specs: &[ir::Answer]) -> Result<Self, InvalidSetting> {
        specs.iter().map(Answer::new).collect::<Result<_, _>>().map(Self)
    }

    pub fn may_refuse(&self) -> bool {
        self.0.iter().any(|answer| answer.status >= StatusCode::BAD_REQUEST)
    }

    pub fn answer(&self, context: &FilterContext<'_>) -> Result<Option<Response>, Error> {
        for answer in &self.0 {
            if answer.tests.iter().all(|test| test.holds(context)) {
                return answer.respond(context).map(Some);
            }
        }
        Ok(None)
    }
}

impl Answer {
    fn new(spec: &ir::Answer) -> Result<Self, InvalidSetting> {
        let mut tests = Vec::new();
        for test in &spec.tests {
            tests.push(Test {
                value: Template::new(&test.value, "answers.when.value")?,
                pattern: test.pattern.clone(),
                regex: ir::pattern::compile(&test.pattern).in_field("answers.when.matches")?,
                is_negated: test.is_negated,
            });
        }
        let location = spec
            .location
            .as_ref()
            .map(|text| Template::new(text, "answers.location"));
        Ok(Self {
            tests,
            status: StatusCode::from_u16(spec.status).in_field("answers.status")?,
            location: location.transpose()?,
            body: spec.body.to_string().into(),
            content_type: spec
                .content_type
                .parse::<HeaderValue>()
                .in_field("answers.contentType")?,
        })
    }

    fn respond(&self, context: &FilterContext<'_>) -> Result<Response, Error> {
        let mut response = Response::fixed(self.status, self.body.clone());
        if !self.body.is_empty() {
            response.head.fields.append(&CONTENT_TYPE, self.content_type.clone());
        }
        if let Some(location) = &self.location {
            let last = self.tests.last().map(|test| (test, test.value.fill(context, None)));
            let captures: Option<Captures> = last.as_ref().and_then(|(test, value)| test.regex.captures(value));
            let filled = location.fill(context, captures.as_ref());
            response.head.fields.append(&LOCATION, header_value(filled)?);
        }
        Ok(response)
    }

    fn describe(&self) -> String {
        let mut text = self.status.as_u16().to_string();
        if let Some(location) = &self.location {
            text += &format!(" to {}", location.source);
        }
        for (index, test) in self.tests.iter().enumerate() {
            let word = if index == 0 { "if" } else { "and" };
            let operator = if test.is_negated { "!~" } else { "~" };
            text += &format!(" {word} {} {operator} {}", test.value.source, test.pattern);
        }
        text
    }
}

impl Test {
    fn holds(&self, context: &FilterContext<'_>) -> bool {
        self.regex.is_match(&self.value.fill(context, None)) != self.is_negated
    }
}
