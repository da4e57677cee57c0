//! From plain source to a URL, in a namespace that enforces `restricted`.

use std::process::Stdio;

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::{
    function::{BACKEND, Functions},
    kubectl::{PATIENCE, items, text, try_run},
    portico::BINARY,
    repository::{REGISTRY, Repository, push},
};

const PYTHON: &str = r#"import functions_framework, humanize

@functions_framework.http
def hello(request):
    print("called", request.path)
    return "", 200, {"x-backend": "WORD-" + humanize.ordinal(2)}
"#;

struct Rig {
    functions: Functions,
    repository: Repository,
}

impl Rig {
    async fn new(purpose: &str) -> Self {
        let functions = Functions::restricted(purpose, 1).await;
        Self {
            repository: Repository::new(&functions.space.0).await,
            functions,
        }
    }

    /// Builds the folder with these files. Returns the build's status, once it has this state.
    async fn build(&self, folder: &str, files: &[(&str, &str)], fields: &str, state: &str) -> Value {
        let paths: Vec<_> = files.iter().map(|(file, _)| format!("{folder}/{file}")).collect();
        let files: Vec<_> = paths.iter().zip(files).map(|(path, file)| (&**path, file.1)).collect();
        let commit = self.repository.commit(&files).await;
        let source = format!(
            "srcRepo: {{url: '{}', revision: '{commit}', sourceSubPath: {folder}}}",
            self.repository.url
        );
        let image = format!("{REGISTRY}/{}:dev", self.functions.space.0);
        self.functions
            .set(&format!("image: '{image}', build: {{{source}, {fields}}}"), "")
            .await;
        let function = self.functions.space.until("function/app", |function| {
            let status = &function["status"];
            status["observedGeneration"] == function["metadata"]["generation"]
                && matches!(status["build"]["state"].as_str(), Some("Succeeded" | "Failed"))
        });
        let status = function.await["status"]["build"].take();
        assert_eq!(status["state"], state, "{}", status["message"]);
        status
    }

    async fn layers(&self) -> Vec<Value> {
        let url = format!("http://{REGISTRY}/v2/{}/manifests/dev", self.functions.space.0);
        let accept = "accept: application/vnd.oci.image.manifest.v1+json";
        let manifest = try_run("curl -sSf -H", &[accept, &url], "").await.unwrap();
        items(&serde_json::from_str::<Value>(&manifest).unwrap()["layers"]).to_vec()
    }

    async fn logs(&self, flags: &str) -> String {
        let (has_worked, printed) = self
            .functions
            .space
            .tool(format!("logs function/app {flags}").trim())
            .await;
        assert!(has_worked, "{printed}");
        printed
    }
}

#[tokio::test]
async fn python_becomes_a_url_and_new_code_keeps_its_dependencies() {
    let rig = Rig::new("python").await;
    push("localhost/python:dev", "python:1").await;
    let named = "env: {FUNC_NAME: hello}";
    let files = [("main.py", PYTHON), ("requirements.txt", "\u{feff}humanize\r\n")];
    rig.build("app", &files, named, "Succeeded").await;
    rig.functions.answers("WORD-2nd").await;
    let first = rig.layers().await;
    assert!(rig.logs("").await.contains("] called /"));

    let mut follower = Command::new(BINARY);
    follower.args(["logs", "function/app", "--follow", "-n", &rig.functions.space.0]);
    let mut follower = follower.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let kept = format!("{named}, runtime: python, successfulBuildsHistoryLimit: 1");
    rig.build(
        "app",
        &[("main.py", &PYTHON.replace("WORD", "new"))],
        &kept,
        "Succeeded",
    )
    .await;
    rig.functions.answers("new-2nd").await;
    let second = rig.layers().await;
    assert!(
        first[..2] == second[..2] && first[2] != second[2],
        "{first:#?}{second:#?}"
    );
    let log = rig.logs("--build").await;
    assert!(log.contains("layer is reused") && !log.contains("Installing"), "{log}");
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let followed = async { while !lines.next_line().await.unwrap().unwrap().starts_with("[build/push]") {} };
    timeout(PATIENCE, followed).await.unwrap();

    let failed = rig
        .build("app", &[("requirements.txt", "no-such-package")], &kept, "Failed")
        .await;
    assert!(text(&failed["message"]).contains("no-such-package"), "{failed}");
    assert!(rig.logs("").await.contains("[build/install] ERROR"));
    let failed = rig.build("app", &[("package.json", "{}")], named, "Failed").await;
    for word in ["requirements.txt", "package.json", "build.runtime"] {
        assert!(text(&failed["message"]).contains(word), "{failed}");
    }
    rig.functions.answers("new-2nd").await;
}

#[tokio::test]
#[ignore = "long"]
async fn python_programs_become_urls() {
    let rig = Rig::new("programs").await;
    push("localhost/python:dev", "python:1").await;
    let server = r#"import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("x-backend", "plain")
        self.end_headers()
http.server.HTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
"#;
    rig.build("plain", &[("main.py", server)], "", "Succeeded").await;
    rig.functions.answers("plain").await;
    let files = [
        (
            "pyproject.toml",
            "[project]\nname = 'web'\ndependencies = ['flask', 'gunicorn']\n",
        ),
        ("Procfile", "web: gunicorn --bind :$PORT web:app\r\n"),
        (
            "web.py",
            "import flask\napp = flask.Flask(__name__)\napp.get('/')(lambda: ('', 200, {'x-backend': 'flask'}))\n",
        ),
    ];
    rig.build("flask", &files, "", "Succeeded").await;
    rig.functions.answers("flask").await;
}

#[tokio::test]
#[ignore = "long"]
async fn node_becomes_a_url() {
    let rig = Rig::new("node").await;
    push("localhost/node:dev", "node:1").await;
    let code = "exports.hello = (request, response) => response.set('x-backend', 'WORD-' + require('ms')('1s')).end()";
    let files = [
        (
            "package.json",
            r#"{"dependencies": {"ms": "^2"}, "devDependencies": {"@google-cloud/functions-framework": "^5"}}"#,
        ),
        ("index.js", code),
    ];
    let named = "env: {FUNC_NAME: hello}";
    rig.build("function", &files, named, "Succeeded").await;
    rig.functions.answers("WORD-1000").await;
    let first = rig.layers().await;
    rig.build(
        "function",
        &[("index.js", &code.replace("WORD", "new"))],
        named,
        "Succeeded",
    )
    .await;
    rig.functions.answers("new-1000").await;
    assert_eq!(first[..2], rig.layers().await[..2]);

    let package = r#"{"scripts": {"build": "cp source.js built.js", "start": "node built.js"}}"#;
    let code = "require('http').createServer((_, reply) => reply.setHeader('x-backend', 'program').end()).listen(process.env.PORT)";
    rig.build(
        "program",
        &[("package.json", package), ("source.js", code)],
        "",
        "Succeeded",
    )
    .await;
    rig.functions.answers("program").await;
}

#[tokio::test]
#[ignore = "long"]
async fn go_becomes_a_url() {
    let rig = Rig::new("go").await;
    push(BACKEND, "base:1").await;
    let framework = "github.com/GoogleCloudPlatform/functions-framework-go";
    let module = "module example.test/hello\n\ngo 1.22\n";
    let handler = |word| {
        format!(r#"func Hello(w http.ResponseWriter, _ *http.Request) {{ w.Header().Set("x-backend", "{word}") }}"#)
    };
    let named = "env: {FUNC_NAME: Hello}";
    for (word, requires, start, fields) in [
        ("handler", String::new(), "package hello\nimport \"net/http\"".to_owned(), named),
        (
            "registered",
            format!("require {framework} v1.9.2\n"),
            format!("package hello\nimport (\"net/http\"; \"{framework}/functions\")\nfunc init() {{ functions.HTTP(\"Hello\", Hello) }}"),
            named,
        ),
        (
            "program",
            String::new(),
            "package main\nimport (\"net/http\"; \"os\")\nfunc main() { http.ListenAndServe(\":\"+os.Getenv(\"PORT\"), http.HandlerFunc(Hello)) }".to_owned(),
            "",
        ),
    ] {
        let manifest = format!("{module}{requires}");
        let code = format!("{start}\n{}\n", handler(word));
        rig.build(word, &[("go.mod", &manifest), ("hello.go", &code)], fields, "Succeeded").await;
        rig.functions.answers(word).await;
    }
}
