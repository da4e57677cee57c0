//! A route, with its matches compiled.

use std::sync::Arc;

use portico_ir::{self as ir, InvalidSetting, Key};

use crate::matcher::Matcher;

/// Each of its rules yields a `T` when it matches.
pub struct Route<T> {
    pub(crate) key: Key,
    pub(crate) spec: Arc<ir::Route>,
    pub(crate) rules: Box<[Arc<Rule<T>>]>,
}

pub(crate) struct Rule<T> {
    pub matchers: Box<[Matcher]>,
    pub action: T,
}

impl<T> Route<T> {
    /// `action` is given each rule, and whether its matches compiled.
    ///
    /// A rule whose matches did not compile takes every request, since skipping it could expose a broader rule. Its
    /// action must then fail them.
    pub fn new(key: &Key, spec: &Arc<ir::Route>, action: impl Fn(&ir::Rule, Result<(), InvalidSetting>) -> T) -> Self {
        let mut rules = Vec::with_capacity(spec.rules.len());
        for rule in spec.rules.iter() {
            rules.push(Arc::new(match rule.matches.iter().map(Matcher::new).collect() {
                Ok(matchers) => Rule {
                    matchers,
                    action: action(rule, Ok(())),
                },
                Err(error) => Rule {
                    matchers: Box::new([Matcher::default()]),
                    action: action(rule, Err(error)),
                },
            }));
        }
        Self {
            key: key.clone(),
            spec: spec.clone(),
            rules: rules.into(),
        }
    }
}
