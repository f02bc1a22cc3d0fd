//! Paths that lead to at most one value, and their text, such as `$.items[0]['Odd Key']`.

use super::read_string;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Key(String),
    /// A negative one counts from the end.
    Index(i32),
    /// The index of `->`, for which a scalar is an array of one. Written `>0`.
    LooseIndex(i32),
    /// A number in the path of `#>`: an array's index, or else a key. Written `#['0']`.
    KeyOrIndex(String),
}

impl Step {
    /// A step of a `text[]` path.
    pub fn of_text(text: &str) -> Self {
        if parse_index(text).is_some() { Self::KeyOrIndex(text.into()) } else { Self::Key(text.into()) }
    }
}

/// A step of a `text[]` path, as an array's index.
pub fn parse_index(step: &str) -> Option<i32> {
    step.trim_ascii_start().parse().ok()
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || !character.is_ascii()
}

/// Adds a key to the text of a path.
pub fn write_key(key: &str, path: &mut String) {
    if key.starts_with(|first: char| !first.is_ascii_digit()) && key.chars().all(is_name_character) {
        let dot = if path.is_empty() { "" } else { "." };
        path.extend([dot, key]);
    } else {
        path.push_str(&format!("['{}']", key.replace('\'', "''")));
    }
}

pub fn write_steps(steps: &[Step]) -> String {
    let mut path = String::from("$");
    for step in steps {
        match step {
            Step::Key(key) => write_key(key, &mut path),
            Step::Index(index) => path.push_str(&format!("[{index}]")),
            Step::LooseIndex(index) => path.push_str(&format!(">{index}")),
            Step::KeyOrIndex(key) => path.push_str(&format!("#['{key}']")),
        }
    }
    path
}

pub fn parse_steps(text: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (text.strip_prefix('$')?, Vec::new());
    while let Some(lead) = rest.chars().next() {
        rest = &rest[lead.len_utf8()..];
        steps.push(match lead {
            '.' if rest.starts_with('"') => Step::Key(read_string(&mut rest).ok()?.into_owned()),
            '.' => Step::Key(read_while(&mut rest, is_name_character)?.into()),
            '[' => read_subscript(&mut rest)?,
            '>' => Step::LooseIndex(read_index(&mut rest)?),
            '#' => {
                let (key, after) = rest.strip_prefix("['")?.split_once("']")?;
                rest = after;
                Step::KeyOrIndex(key.into())
            }
            _ => return None,
        });
    }
    Some(steps)
}

/// A path as users can write it: of keys and indexes only.
pub fn parse_plain_steps(text: &str) -> Option<Vec<Step>> {
    parse_steps(text).filter(|steps| steps.iter().all(|step| matches!(step, Step::Key(_) | Step::Index(_))))
}

fn read_while<'a>(rest: &mut &'a str, accepts: fn(char) -> bool) -> Option<&'a str> {
    let text = *rest;
    *rest = text.trim_start_matches(accepts);
    Some(&text[..text.len() - rest.len()]).filter(|read| !read.is_empty())
}

fn read_index(rest: &mut &str) -> Option<i32> {
    read_while(rest, |next| next == '-' || next.is_ascii_digit())?.parse().ok()
}

/// What follows `[`.
fn read_subscript(rest: &mut &str) -> Option<Step> {
    let mut parts = Vec::new();
    // A doubled quote ends one part and starts the next.
    while let Some((part, after)) = rest.strip_prefix('\'').and_then(|inside| inside.split_once('\'')) {
        parts.push(part);
        *rest = after;
    }
    let step = if parts.is_empty() { Step::Index(read_index(rest)?) } else { Step::Key(parts.join("'")) };
    *rest = rest.strip_prefix(']')?;
    Some(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_survive_their_text() {
        let keys = ["a", "", "é", "0", "it's", "']", "a.b", "\"", "''", " -1"];
        let mut steps = vec![Step::Index(-1), Step::LooseIndex(0)];
        steps.extend(keys.iter().flat_map(|key| [Step::Key(key.to_string()), Step::of_text(key)]));
        assert_eq!(parse_steps(&write_steps(&steps)), Some(steps));
    }
}
