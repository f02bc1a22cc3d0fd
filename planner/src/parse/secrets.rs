//! Keeping passwords and keys out of the text that is recorded.

use staddle_catalog::Kind;

use super::{Creation, Definition, Statement};

impl Statement {
    fn may_hold_secret(&self) -> bool {
        match self {
            Self::Explain { statement, .. } => statement.may_hold_secret(),
            Self::Definition(definition) => matches!(
                definition,
                Definition::CreateRole { .. }
                    | Definition::Alter { kind: Kind::Role, .. }
                    | Definition::Create { what: Creation::Integration { .. }, .. }
            ),
            _ => false,
        }
    }
}

/// The start of the text, if the rest may hold a secret. `statement` is absent if the text could not be read.
pub fn before_secret<'a>(text: &'a str, statement: Option<&Statement>) -> Option<&'a str> {
    if statement.is_some_and(|statement| !statement.may_hold_secret()) {
        return None;
    }
    let lower = text.to_ascii_lowercase();
    let after = |words: &[&str]| words.iter().filter_map(|word| Some(lower.find(word)? + word.len())).min();
    // What could not be read may have the very keyword misspelled.
    let subject = after(&["user ", "role ", "integration ", "stage "]).filter(|_| statement.is_none());
    let string = subject.and_then(|start| Some(start + lower[start..].find(['\'', '$'])?));
    after(&["password", "credentials", "secret", "_key"]).into_iter().chain(string).min().map(|end| &text[..end])
}
