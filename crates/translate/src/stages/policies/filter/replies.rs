//! `headers` and `errorPages`.

use std::ops::RangeInclusive;

use portico_api::{
    Kind, Name, Object,
    filter::{Header, HeaderModifier},
    parameters::IntOrString,
    policy::replies::{self as api, ErrorSource},
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol, PageContent};

use super::{Compiler, entry};
use crate::stages::{
    destination,
    filter::{absolute, header_modifier},
    policies::at,
};

const MOST_PAGE_BYTES: usize = 256 << 10;
const ERRORS: RangeInclusive<u16> = 400..=599;

pub(super) fn header_edits(spec: &api::HeaderEdits) -> Result<ir::HeaderModifier, String> {
    let convert = |header: &api::Header| Header {
        name: header.name.clone(),
        value: header.value.clone(),
    };
    header_modifier(&HeaderModifier {
        set: spec.set.iter().map(convert).collect(),
        add: spec.add.iter().map(convert).collect(),
        remove: spec.remove.clone(),
    })
}

impl Compiler<'_> {
    /// A page guards nothing, so one whose ConfigMap or Service is missing is only left out.
    pub(super) fn error_pages(&mut self, specs: &[api::ErrorPage]) -> Result<Vec<ir::ErrorPage>, String> {
        let mut pages = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let field = format!("errorPages[{index}]");
            let statuses = at(&format!("{field}.codes"), statuses(&spec.codes))?;
            if let Some(content_type) = &spec.content_type
                && http::HeaderValue::from_str(content_type).is_err()
            {
                return at(&format!("{field}.contentType"), Err("it is not valid in a header"));
            }
            let content = match (&spec.body, &spec.config_map_ref, &spec.backend_ref) {
                (Some(body), None, None) => Ok(PageContent::Template(body.clone())),
                (None, Some(reference), None) => self.stored_page(reference),
                (None, None, Some(server)) => {
                    let path = at(&format!("{field}.backendRef.path"), page_path(server))?;
                    self.fetched_page(server, path)
                }
                _ => return at(&field, Err("give exactly one of body, configMapRef and backendRef")),
            };
            match content {
                Ok(content) => pages.push(ir::ErrorPage {
                    statuses,
                    replaces_backends: !spec.codes.is_empty() && spec.from != Some(ErrorSource::Proxy),
                    content,
                    content_type: spec.content_type.clone(),
                }),
                Err(problem) => self.unresolved.push(problem.at(format_args!("spec.{field}"))),
            }
        }
        Ok(pages)
    }

    fn stored_page(&self, reference: &api::ConfigMapRef) -> Result<PageContent, Problem> {
        let key = self.want(Kind::ConfigMap, &reference.name);
        let invalid = |cause| Reason::Invalid.because(cause);
        let Some(Object::ConfigMap(map)) = self.cx.object(&key) else {
            return Err(invalid(self.cx.absence(&key)));
        };
        let page = entry(&key, map, reference.key.as_deref()).map_err(invalid)?;
        match str::from_utf8(page) {
            Ok(text) if text.len() <= MOST_PAGE_BYTES => Ok(PageContent::Template(text.into())),
            _ => Err(invalid(format!("the page in {key} must be UTF-8, and at most 256 KiB"))),
        }
    }

    fn fetched_page(&mut self, server: &api::PageServer, path: Name) -> Result<PageContent, Problem> {
        let reference = Reference {
            name: server.name.clone(),
            namespace: server.namespace.clone(),
            port: Some(server.port),
            ..Reference::default()
        };
        let target = destination::resolve(self.cx, self.key, &reference, BackendProtocol::Http1, false)?;
        let backend = target.name();
        self.servers.push(target);
        Ok(PageContent::Fetched { backend, path })
    }
}

fn page_path(server: &api::PageServer) -> Result<Name, String> {
    let path = server.path.as_deref().unwrap_or("/");
    if path.contains('?') {
        return Err("it must be a path alone, with no query".into());
    }
    absolute(&path.replace("${status}", ""))?;
    Ok(format!("/{}", path.strip_prefix('/').unwrap_or(path)).into())
}

fn statuses(codes: &[IntOrString]) -> Result<Vec<RangeInclusive<u16>>, &'static str> {
    if codes.is_empty() {
        return Ok(vec![ERRORS]);
    }
    let mut statuses = Vec::new();
    for code in codes {
        let text = match code {
            IntOrString::Int(number) => number.to_string(),
            IntOrString::String(text) => text.to_ascii_lowercase(),
        };
        statuses.push(match (&*text, text.parse()) {
            ("4xx", _) => 400..=499,
            ("5xx", _) => 500..=599,
            (_, Ok(status)) if ERRORS.contains(&status) => status..=status,
            _ => return Err("each must be a status from 400 to 599, 4xx or 5xx"),
        });
    }
    Ok(statuses)
}
