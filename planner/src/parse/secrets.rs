//! Keeping passwords and keys out of the text that is recorded.

use staddle_catalog::Kind;

use super::{Creation, Definition, SessionCommand, Statement};

impl Statement {
    fn may_hold_secret(&self) -> bool {
        match self {
            Self::Explain { statement, .. } => statement.may_hold_secret(),
            Self::Definition(Definition::Create { what: Creation::Stage { url, .. }, .. }) => has_login(url),
            Self::Definition(definition) => matches!(
                definition,
                Definition::CreateRole { .. }
                    | Definition::Alter { kind: Kind::Role, .. }
                    | Definition::Create { what: Creation::Integration { .. }, .. }
            ),
            Self::Session(SessionCommand::Set { name, .. }) => name.contains("password") || name.contains("secret"),
            _ => false,
        }
    }
}

/// As in `s3://key:secret@bucket/`. The secret may have a slash in it, so either sign will do.
pub fn has_login(url: &str) -> bool {
    url.split_once("://").and_then(|(_, rest)| rest.split('/').next()).is_some_and(|host| host.contains([':', '@']))
}

/// The start of the text, if the rest may hold a secret. `statement` is absent if the text could not be read.
pub fn before_secret<'a>(text: &'a str, statement: Option<&Statement>) -> Option<&'a str> {
    if statement.is_some_and(|statement| !statement.may_hold_secret()) {
        return None;
    }
    let lower = text.to_ascii_lowercase().replace(|it: char| it.is_ascii_whitespace(), " ");
    let after = |words: &[&str]| words.iter().filter_map(|word| Some(lower.find(word)? + word.len())).min();
    let next_string = |start: usize| Some(start + lower[start..].find(['\'', '$', '"'])?);
    // What could not be read may have the very keyword misspelled.
    let subject = after(&["user ", "role ", "group ", "integration ", "stage "]).filter(|_| statement.is_none());
    let strings = [subject, after(&["password", "secret", "_key"])].into_iter().flatten().filter_map(next_string);
    // These may be followed by a secret without quotes.
    let words =
        after(&[" password ", " password=", " credentials ", " credentials=", " identified by "]).map(|end| end - 1);
    let urls =
        lower.match_indices("://").map(|(at, _)| at).find(|at| has_login(&lower[*at..]) && lower[*at..].contains('@'));
    strings.chain(words).chain(urls).min().map(|end| text[..end].trim_end())
}
