//! Session persistence, whether a rule, a backend or a policy asks for it.

use portico_api::{
    Name, duration,
    session::{CookieLifetime, SessionPersistence, SessionType},
};
use portico_ir as ir;

use super::filter::settable_header;

/// Whose sessions they are. Equal owners give equal names and keys, on every replica and in every release.
pub(super) struct Owner<'a> {
    pub identity: &'a str,
    pub uid: &'a str,
}

impl Owner<'_> {
    /// `None` for a name that cannot be used.
    pub fn session(
        &self,
        carrier: ir::SessionCarrier,
        name: Option<&Name>,
        lifetime_ms: Option<u64>,
    ) -> Option<ir::Session> {
        let Self { identity, uid } = self;
        let name = match name {
            Some(name) if !name.is_empty() => name.clone(),
            _ => format!("portico-{:08x}", ir::digest(identity.as_bytes()) as u32).into(),
        };
        settable_header(&name).ok()?;
        Some(ir::Session {
            carrier,
            name,
            lifetime_ms: lifetime_ms.filter(|millis| *millis > 0),
            key: ir::Private::new(&ir::digest(format!("{uid} {identity}").as_bytes()).to_be_bytes()),
            path: None,
            cookie: None,
        })
    }

    /// The error begins with the field, from `sessionPersistence` on.
    pub fn compile(&self, spec: &SessionPersistence) -> Result<ir::Session, String> {
        let carrier = match (&spec.kind, &spec.cookie.lifetime_type) {
            (SessionType::Header, _) => ir::SessionCarrier::Header,
            (SessionType::Cookie, CookieLifetime::Session) => ir::SessionCarrier::SessionCookie,
            (SessionType::Cookie, CookieLifetime::Permanent) => ir::SessionCarrier::PermanentCookie,
            _ => return Err("sessionPersistence: unknown type".into()),
        };
        let mut lifetime_ms = None;
        if let Some(text) = &spec.absolute_timeout {
            let lifetime = duration::parse(text).ok_or("sessionPersistence.absoluteTimeout: not a duration")?;
            lifetime_ms = Some(lifetime.as_millis() as u64);
        }
        let (field, name) = spec.name().unzip();
        let mut session = self.session(carrier, name, lifetime_ms).ok_or_else(|| {
            let field = field.unwrap_or_default();
            format!("sessionPersistence.{field}: it cannot be the name of a cookie or a header")
        })?;
        let path = cookie_path(spec.cookie.path.as_ref());
        session.path = path.map_err(|cause| format!("sessionPersistence.cookie.path: {cause}"))?;
        Ok(session)
    }
}

/// `None` for `/`.
pub(super) fn cookie_path(given: Option<&Name>) -> Result<Option<Name>, &'static str> {
    let Some(path) = given.filter(|path| !matches!(&***path, "" | "/")) else {
        return Ok(None);
    };
    if !path.starts_with('/') || !path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b';') {
        return Err("it must begin with /, and have no space or semicolon");
    }
    Ok(Some(path.clone()))
}
