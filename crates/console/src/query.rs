//! A page's query: its search, its filters and its page number.

use std::ops::Range;

const MOST_WORDS: usize = 8;

pub(crate) struct Query(Vec<(String, String)>);

/// Words that must all occur, in any case.
#[derive(Clone)]
pub(crate) struct Search(Vec<String>);

impl Query {
    pub fn parse(text: Option<&str>) -> Self {
        Self(
            form_urlencoded::parse(text.unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
        )
    }

    /// Empty if it is not given.
    pub fn get(&self, name: &str) -> &str {
        let found = self.0.iter().find(|(own, _)| own == name);
        found.map_or("", |(_, value)| value.trim())
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub fn search(&self) -> Search {
        let words = self.get("q").split_whitespace().take(MOST_WORDS);
        Search(words.map(str::to_lowercase).collect())
    }

    /// The rows of the page that is asked for, or of the last one if there is no such page.
    pub fn window(&self, rows: usize, per_page: usize) -> Range<usize> {
        let asked: usize = self.get("page").parse().unwrap_or(1);
        let start = (asked.clamp(1, rows.div_ceil(per_page).max(1)) - 1) * per_page;
        start..rows.min(start + per_page)
    }

    /// A relative URL: the same query, with one value changed.
    pub fn with(&self, name: &str, value: &str) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.0.iter().filter(|(own, _)| own != name && own != "page"));
        format!("?{}", query.append_pair(name, value).finish())
    }
}

impl Search {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The words that the text lacks.
    pub fn without(&self, text: &str) -> Self {
        let text = text.to_lowercase();
        Self(self.0.iter().filter(|word| !text.contains(*word)).cloned().collect())
    }

    /// The same for many texts that are in lower case already.
    pub fn without_any(mut self, texts: &[String]) -> Self {
        self.0.retain(|word| !texts.iter().any(|text| text.contains(word)));
        self
    }

    pub fn finds(&self, text: impl FnOnce() -> String) -> bool {
        self.is_empty() || self.without(&text()).is_empty()
    }
}
