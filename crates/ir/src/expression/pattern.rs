//! A regular expression that was compiled with its rule. `text.matches('…')` is evaluated as `text in pattern`.

use cel::{
    ExecutionError,
    common::{
        traits::Container,
        types::{CelString, STRING_TYPE, Type},
        value::Val,
    },
};
use regex::{Regex, RegexBuilder};

/// No user's name can begin like this.
pub(super) const VARIABLE_PREFIX: &str = "@pattern";
const MOST_BYTES: usize = 256 << 10;

static TYPE: Type = STRING_TYPE;

#[derive(Clone, Debug)]
pub(super) struct Pattern(Regex);

impl Pattern {
    pub fn compile(source: &str) -> Result<Self, String> {
        let mut builder = RegexBuilder::new(source);
        builder.size_limit(MOST_BYTES).dfa_size_limit(MOST_BYTES);
        match builder.build() {
            Ok(regex) => Ok(Self(regex)),
            Err(regex::Error::CompiledTooBig(_)) => Err("the regular expression is too large".into()),
            Err(error) => {
                let text = error.to_string();
                let cause = text.lines().last().unwrap_or_default();
                Err(format!("invalid regular expression: {cause}"))
            }
        }
    }
}

impl Val for Pattern {
    fn get_type(&self) -> &Type {
        &TYPE
    }

    fn cel_type() -> &'static Type {
        &TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Container for Pattern {
    fn contains(&self, value: &dyn Val) -> Result<bool, ExecutionError> {
        match value.downcast_ref::<CelString>() {
            Some(text) => Ok(self.0.is_match(text.inner())),
            None => Err(ExecutionError::function_error("matches", "not a string")),
        }
    }
}
