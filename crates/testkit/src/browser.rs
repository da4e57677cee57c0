//! As much of a browser as a login needs: cookies for each host, and redirects.

use std::{collections::BTreeMap, net::SocketAddr};

use http::{Request, Uri, request::Builder};

use crate::client::{Client, Reply};

const MOST_REDIRECTS: usize = 10;
const MOST_COOKIE_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Browser {
    /// Where every name leads. A URL with an IP address goes to that.
    pub gateway: SocketAddr,
    /// The oldest first.
    pub cookies: Vec<Cookie>,
    /// The last URL that it has loaded.
    pub url: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cookie {
    pub host: String,
    pub name: String,
    pub value: String,
}

pub fn parameters(url: &str) -> BTreeMap<String, String> {
    let (_, query) = url.split_once('?').unwrap_or_default();
    form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

impl Browser {
    pub fn new(gateway: SocketAddr) -> Self {
        Self {
            gateway,
            cookies: Vec::new(),
            url: String::new(),
        }
    }

    /// Loads a page, and follows its redirects.
    pub async fn open(&mut self, url: &str) -> Reply {
        let reply = self.load(url).await;
        self.follow(reply).await
    }

    /// Loads a page, and does not follow its redirect.
    pub async fn load(&mut self, url: &str) -> Reply {
        self.url = url.into();
        self.send(Request::get(url).header("accept", "text/html"), "").await
    }

    /// What a page's script does.
    pub async fn fetch(&mut self, url: &str) -> Reply {
        self.send(Request::get(url).header("sec-fetch-mode", "cors"), "").await
    }

    pub async fn submit(&mut self, url: &str, fields: &[(&str, &str)]) -> Reply {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        let request = Request::post(url).header("content-type", "application/x-www-form-urlencoded");
        self.url = url.into();
        let reply = self.send(request, &form).await;
        self.follow(reply).await
    }

    async fn follow(&mut self, mut reply: Reply) -> Reply {
        for _ in 0..MOST_REDIRECTS {
            let location = reply.header("location");
            if location.is_empty() {
                return reply;
            }
            let base: Uri = self.url.parse().unwrap();
            let next = if location.starts_with('/') && !location.starts_with("//") {
                format!("http://{}{location}", base.authority().unwrap())
            } else {
                location.into()
            };
            reply = self.load(&next).await;
        }
        panic!("the redirects go round and round, at {}", self.url);
    }

    pub async fn send(&mut self, mut request: Builder, body: &str) -> Reply {
        let host = request.uri_ref().unwrap().authority().unwrap().to_string();
        let cookies = self.cookie_header(&host);
        if !cookies.is_empty() {
            request = request.header("cookie", cookies);
        }
        let mut client = Client::http1(host.parse().unwrap_or(self.gateway)).await;
        let reply = client.send_body(request, body.to_owned()).await;
        self.keep_cookies(&host, &reply);
        reply
    }

    pub fn cookie_header(&self, host: &str) -> String {
        let own = self.cookies.iter().filter(|cookie| cookie.host == host);
        let pairs: Vec<_> = own.map(|cookie| format!("{}={}", cookie.name, cookie.value)).collect();
        pairs.join("; ")
    }

    pub fn keep_cookies(&mut self, host: &str, reply: &Reply) {
        for line in reply.headers.get_all("set-cookie") {
            let line = line.to_str().unwrap();
            assert!(line.len() <= MOST_COOKIE_BYTES, "a browser would drop this: {line}");
            let (name, value) = line.split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.retain(|cookie| cookie.host != host || cookie.name != name);
            if !line.contains("Max-Age=0") && !value.is_empty() {
                self.cookies.push(Cookie {
                    host: host.into(),
                    name: name.into(),
                    value: value.into(),
                });
            }
        }
    }
}
