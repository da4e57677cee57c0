//! Answers about a config: where a request goes, what a change does, and what is wrong.
//!
//! Nothing here matches a request. The translator and the proxy's own code do, so the answers cannot drift from them.

pub mod certificates;
pub mod conceal;
pub mod diff;
pub mod explain;
pub mod facts;
mod finding;
pub mod lints;
mod parents;
pub mod replay;
pub mod requests;
mod steps;
mod style;
pub mod tree;
mod world;

pub use self::{
    finding::Finding,
    steps::Step,
    style::Style,
    world::{Item, World},
};
