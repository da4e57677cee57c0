//! Text for people.

use std::fmt::Display;

use portico_manifest::printable;

/// Whatever passes through it can neither forge a line nor drive the terminal.
#[derive(Clone, Copy)]
pub struct Style {
    pub is_colourful: bool,
}

impl Style {
    fn paint(self, code: &str, text: impl Display) -> String {
        let text = printable(&text.to_string());
        if self.is_colourful && !code.is_empty() {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text
        }
    }

    pub(crate) fn plain(self, text: impl Display) -> String {
        self.paint("", text)
    }

    pub(crate) fn strong(self, text: impl Display) -> String {
        self.paint("1", text)
    }

    pub(crate) fn faint(self, text: impl Display) -> String {
        self.paint("2", text)
    }

    pub(crate) fn bad(self, text: impl Display) -> String {
        self.paint("31", text)
    }

    pub(crate) fn doubtful(self, text: impl Display) -> String {
        self.paint("33", text)
    }

    pub(crate) fn good(self, text: impl Display) -> String {
        self.paint("32", text)
    }
}
