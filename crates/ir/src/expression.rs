//! Authorization rules, in CEL. The translator and the proxy compile them here, so they agree on which are valid.

mod check;
mod facts;
mod pattern;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use cel::{Context, Deadline, Env, ExecutionError, IdedExpr, RuntimeOptions, Value, extensions, parser::PrattParser};

use self::{check::Checker, facts::Variables, pattern::Pattern};
pub use self::{check::Needs, facts::Facts};

const MOST_NODES: usize = 512;
const MOST_ITERATIONS: u64 = 10_000;
/// For loops whose every turn reads a long text. It is far more than any sound rule takes, even on a busy machine.
const LONGEST_RUN: Duration = Duration::from_millis(100);

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    // They fail only if a function is declared twice. A rule that calls a missing one refuses its requests.
    let _ = environment.add_extension(extensions::strings);
    let _ = environment.add_extension(extensions::network);
    let options = RuntimeOptions::default()
        .with_max_iterations(MOST_ITERATIONS)
        .with_interrupt_check_frequency(16);
    environment.set_options(options);
    Arc::new(environment)
});

pub struct Expression {
    tree: IdedExpr,
    patterns: Vec<Pattern>,
    pub needs: Needs,
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        let parser = PrattParser::new()
            .max_recursion_depth(32)
            .max_expression_node_count(MOST_NODES);
        let mut tree = parser.parse(source).map_err(|errors| match errors.errors.first() {
            Some(error) => format!("line {}, column {}: {}", error.pos.0, error.pos.1, error.msg),
            None => "not an expression".into(),
        })?;
        let mut checker = Checker::default();
        checker.check_whole(&mut tree)?;
        Ok(Self {
            tree,
            patterns: checker.patterns,
            needs: checker.needs,
        })
    }

    /// The error quotes none of the facts, since a header or a claim may be a secret.
    pub fn holds(&self, facts: &Facts<'_>) -> Result<bool, &'static str> {
        let variables = Variables {
            facts,
            patterns: &self.patterns,
        };
        let deadline = self.needs.has_loop.then(|| Deadline::after(LONGEST_RUN));
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.set_variable_resolver(&variables);
        if let Some(deadline) = &deadline {
            context.set_interrupt(deadline);
        }
        match context.resolve(&self.tree) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("its result is not true or false"),
            Err(ExecutionError::NoSuchKey(_)) => Err("it reads a header, a claim or a field that is missing"),
            Err(ExecutionError::Interrupted | ExecutionError::IterationBudgetExceeded { .. }) => {
                Err("its loops take too long")
            }
            Err(_) => Err("a value has the wrong type, or is not valid"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    fn evaluate(source: &str) -> Result<bool, &'static str> {
        let claims = json!({"sub": "zoë", "groups": ["ops", "dev"], "org": {"size": 7}, "scope": "read write",
                            "many": (0..200).collect::<Vec<_>>(), "a.b": 1});
        let facts = Facts {
            method: "GET",
            host: "shop.test",
            path: "/ops/a1",
            query: &BTreeMap::from([("q".into(), "1".into())]),
            headers: &BTreeMap::from([("x-plan".into(), "Gold".into())]),
            ip: "192.0.2.7",
            certificate: None,
            claims: Some(&claims),
        };
        Expression::compile(source).unwrap().holds(&facts)
    }

    #[test]
    fn rules_read_every_fact() {
        for source in [
            "request.method == 'GET' && request.host.endsWith('.test') && request.query.q == '1'",
            "request.headers['x-plan'].lowerAscii() == 'gold' && !('x-other' in request.headers)",
            "identity.subject == 'zoë' && 'ops' in identity.claims.groups && identity.claims.org.size > 6",
            "identity.claims.groups.exists(group, request.path.startsWith('/' + group + '/'))",
            "identity.claims.groups.filter(group, group != 'dev').map(group, group + '!') == ['ops!']",
            "identity.claims.groups.exists_one(group, group.matches('^o'))",
            "'write' in identity.claims.scope.split(' ') && identity.claims['a.b'] == 1",
            "has(identity.subject) && !has(identity.claims.email) && !has(client.certificate)",
            "cidr('192.0.2.0/24').containsIP(client.ip)",
            "request.path.matches('[a-z][0-9]$') && !matches(request.path, '^a')",
        ] {
            assert_eq!(evaluate(source), Ok(true), "{source}");
        }
    }

    #[test]
    fn what_is_missing_or_too_costly_is_an_error() {
        for source in [
            "request.headers['x-other'] == 'a'",
            "identity.claims.email == 'a'",
            "identity.claims.a.b == 1",
            "client.certificate.subject == 'a'",
            "identity.claims.groups.matches('a')",
            "identity.claims.sub",
            "identity.claims.many.all(a, identity.claims.many.all(b, b >= 0))",
        ] {
            assert!(evaluate(source).is_err(), "{source}");
        }
    }

    #[test]
    fn a_mistake_is_found_before_any_request() {
        let deep = format!("{}1{} == 1", "[".repeat(1000), "]".repeat(1000));
        let long = format!("{}1 == 1", "1+".repeat(2000));
        for (source, words) in [
            ("request.method = 'GET'", "column"),
            ("request.metod == 'GET'", "request has no field metod"),
            ("user == 'a'", "user is not"),
            ("request.path.startWith('/')", "startWith"),
            ("request.path.matches('(')", "regular expression"),
            ("request.path.matches(request.host)", "in quotes"),
            ("request.headers['X-Plan'] == 'a'", "lower case"),
            ("'GET'", "true or false"),
            ("[request.path].all(a, a + a == '')", "in a loop"),
            ("[request.path].all(a, [a, a] == [])", "in a loop"),
            (&deep, ""),
            (&long, ""),
        ] {
            let mistake = Expression::compile(source).err().unwrap();
            assert!(mistake.contains(words), "{source}: {mistake}");
        }
    }
}
