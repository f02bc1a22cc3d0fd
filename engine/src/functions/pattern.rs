//! `SIMILAR TO` and regular expressions.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use quick_cache::sync::Cache;
use regex::{Captures, Match, Regex, RegexBuilder};
use staddle_catalog::SqlType::{Bool, Int4, Text};
use staddle_catalog::{Error, Result, bail, error};

use super::kernel::{self, Arguments, Call, LastUsed};
use super::like::matches_like;
use super::strings::fits;
use super::{Builtin, builtin};
use crate::values::array::{ArrayBuilder, quoted_element};

const MAX_REGEX_BYTES: usize = 4 << 20;
/// What an element of an array takes besides its text.
const ELEMENT_BYTES: usize = 16;

pub(super) fn all() -> Vec<Builtin> {
    let like = |name, kernel| builtin(name, &[Text, Text, Text], Bool, kernel).with_defaults(&["\\"]);
    let listing = |name, kernel| builtin(name, &[Text, Text, Text], Text.array(), kernel).with_defaults(&[""]);
    vec![
        like("~~", |call| matches_like(call, false)),
        like("~~*", |call| matches_like(call, true)),
        like("$similar", |call| {
            let mut regexes = LastUsed::default();
            call.map::<(&str, &str, &str), _>(|(text, pattern, escape)| {
                Ok(regexes.get((pattern, escape), || compile(&similar_to_regex(pattern, escape)?, ""))?.is_match(text))
            })
        }),
        builtin("regexp_like", &[Text, Text, Text], Bool, |call| {
            let mut regexes = LastUsed::default();
            call.map::<(&str, &str, &str), _>(|(text, pattern, flags)| {
                Ok(regexes.regex(pattern, flags)?.is_match(text))
            })
        })
        .with_defaults(&[""]),
        builtin("regexp_replace", &[Text, Text, Text, Text], Text, |call| {
            let mut regexes = LastUsed::default();
            call.map::<(&str, &str, &str, &str), _>(|(text, pattern, replacement, flags)| {
                let found = matches_from(regexes.regex(pattern, flags)?, text, Some(0));
                replace(text, found.take(most_matches(flags.contains('g'))), replacement)
            })
        })
        .with_defaults(&[""]),
        builtin("regexp_replace", &[Text, Text, Text, Int4, Int4, Text], Text, |call| {
            let mut regexes = LastUsed::default();
            call.map::<(&str, &str, &str, i32, i32, &str), _>(|(text, pattern, replacement, start, nth, flags)| {
                let offset = offset_of(text, start)?;
                let skipped = if nth == 0 { 0 } else { index_from("n", nth)? };
                let found = matches_from(regexes.regex(pattern, flags)?, text, offset);
                replace(text, found.skip(skipped).take(most_matches(nth == 0)), replacement)
            })
        })
        .with_defaults(&["1", ""]),
        listing("regexp_match", |call| text_arrays(call, first_match)),
        listing("$regexp_matches", |call| text_arrays(call, every_match)),
        listing("regexp_split_to_array", |call| text_arrays(call, split)),
        builtin("regexp_count", &[Text, Text, Int4, Text], Int4, |call| {
            let mut regexes = LastUsed::default();
            call.map::<(&str, &str, i32, &str), _>(|(text, pattern, start, flags)| {
                let offset = offset_of(text, start)?;
                Ok(spans_from(regexes.regex(pattern, flags)?, text, offset).count() as i32)
            })
        })
        .with_defaults(&["1", ""]),
        builtin("regexp_instr", &[Text, Text, Int4, Int4], Int4, |call| {
            let mut regexes = LastUsed::default();
            call.map::<(&str, &str, i32, i32), _>(|(text, pattern, start, nth)| {
                let offset = offset_of(text, start)?;
                let found = spans_from(regexes.regex(pattern, "")?, text, offset).nth(index_from("n", nth)?);
                Ok(found.map_or(0, |found| text[..found.start()].chars().count() as i32 + 1))
            })
        })
        .with_defaults(&["1", "1"]),
        builtin("regexp_substr", &[Text, Text, Int4, Int4, Text, Int4], Text, |call| {
            let mut regexes = LastUsed::default();
            call.map::<(&str, &str, i32, i32, &str, i32), _>(|(text, pattern, start, nth, flags, group)| {
                if group < 0 {
                    bail!(InvalidParameterValue, "invalid value for parameter \"subexpr\": {group}");
                }
                let (offset, regex) = (offset_of(text, start)?, regexes.regex(pattern, flags)?);
                // A pattern without groups counts as its own first.
                let group = if group == 1 && regex.captures_len() == 1 { 0 } else { group as usize };
                let found = matches_from(regex, text, offset).nth(index_from("n", nth)?);
                Ok(found.and_then(|groups| groups.get(group)).map(|found| found.as_str()))
            })
        })
        .with_defaults(&["1", "1", "", "0"]),
        builtin("substr", &[Text, Text], Text, |call| {
            let mut regexes = LastUsed::default();
            call.map::<(&str, &str), _>(|(text, pattern)| {
                let groups = regexes.regex(pattern, "")?.captures(text);
                Ok(groups.and_then(|groups| groups.get(usize::from(groups.len() > 1))).map(|found| found.as_str()))
            })
        }),
    ]
}

fn index_from(parameter: &str, position: i32) -> Result<usize> {
    if position < 1 {
        bail!(InvalidParameterValue, "invalid value for parameter \"{parameter}\": {position}");
    }
    Ok(position as usize - 1)
}

/// The byte at which a search from the character `start` begins. `None` if that is past the end of the text.
fn offset_of(text: &str, start: i32) -> Result<Option<usize>> {
    let skipped = index_from("start", start)?;
    Ok(text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(skipped))
}

impl<'a> LastUsed<(&'a str, &'a str), Regex> {
    fn regex(&mut self, pattern: &'a str, flags: &'a str) -> Result<&Regex> {
        // A copy has scratch space of its own, which threads would otherwise take turns at.
        self.get((pattern, flags), || compile(pattern, flags).map(|shared| Regex::clone(&shared)))
    }
}

pub(super) fn compile(pattern: &str, flags: &str) -> Result<Arc<Regex>> {
    static COMPILED: LazyLock<Cache<(String, String), Arc<Regex>>> = LazyLock::new(|| Cache::new(64));
    COMPILED.get_or_insert_with(&(pattern.to_owned(), flags.to_owned()), || {
        let mut builder = RegexBuilder::new(&from_postgres(pattern)?);
        builder.dot_matches_new_line(true).size_limit(MAX_REGEX_BYTES);
        for flag in flags.chars() {
            match flag {
                'i' | 'c' => builder.case_insensitive(flag == 'i'),
                'n' | 'm' | 's' => builder.multi_line(flag != 's').dot_matches_new_line(flag == 's'),
                'x' => builder.ignore_whitespace(true),
                'g' => continue,
                _ => bail!(InvalidParameterValue, "invalid regular expression option: \"{flag}\""),
            };
        }
        let invalid = |cause: regex::Error| {
            error!(InvalidRegularExpression, "invalid regular expression").detail(cause.to_string())
        };
        builder.build().map(Arc::new).map_err(invalid)
    })
}

/// Respells PostgreSQL's escapes for the regex crate. Classes are ASCII, as in the `C` collation.
fn from_postgres(pattern: &str) -> Result<String> {
    if ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|opening| pattern.contains(opening)) {
        return Err(Error::unsupported("look-ahead or look-behind in a regular expression"));
    }
    let (mut regex, mut characters) = (String::new(), pattern.chars());
    while let Some(next) = characters.next() {
        let escaped = if next == '\\' { characters.next() } else { None };
        regex.push_str(&match escaped {
            None => Cow::Owned(next.into()),
            Some('d') => "[0-9]".into(),
            Some('D') => "[^0-9]".into(),
            Some('w') => "[0-9A-Za-z_]".into(),
            Some('W') => "[^0-9A-Za-z_]".into(),
            Some('y') => r"(?-u:\b)".into(),
            Some('Y') => r"(?-u:\B)".into(),
            Some('m') => r"(?-u:\b{start})".into(),
            Some('M') => r"(?-u:\b{end})".into(),
            Some('b') => r"\x08".into(),
            Some('Z') => r"\z".into(),
            Some(literal @ ('<' | '>')) => Cow::Owned(literal.into()),
            Some('1'..='9') => return Err(Error::unsupported("a back reference in a regular expression")),
            Some(other) => format!("\\{other}").into(),
        });
    }
    Ok(regex)
}

/// Where the search goes on. Unlike the regex crate's iterators, PostgreSQL finds an empty match right after another.
fn offset_after(text: &str, found: Match<'_>) -> Option<usize> {
    let end = found.end();
    if found.is_empty() { text[end..].chars().next().map(|skipped| end + skipped.len_utf8()) } else { Some(end) }
}

/// Anchors and word boundaries still see the text before `offset`.
fn matches_from<'a>(regex: &Regex, text: &'a str, mut offset: Option<usize>) -> impl Iterator<Item = Captures<'a>> {
    std::iter::from_fn(move || {
        let groups = regex.captures_at(text, offset?)?;
        offset = offset_after(text, groups.get_match());
        Some(groups)
    })
}

/// [`matches_from`] without the groups, which are slow to find.
fn spans_from<'a>(regex: &Regex, text: &'a str, mut offset: Option<usize>) -> impl Iterator<Item = Match<'a>> {
    std::iter::from_fn(move || {
        let found = regex.find_at(text, offset?)?;
        offset = offset_after(text, found);
        Some(found)
    })
}

fn most_matches(is_global: bool) -> usize {
    if is_global { usize::MAX } else { 1 }
}

type PushElement<'a> = &'a mut dyn FnMut(Option<&str>) -> Result<()>;
/// Gets a pattern, a text, and whether the flags have `g`.
type ListElements = fn(&Regex, &str, bool, PushElement<'_>) -> Result<()>;

/// An array for each text, pattern and flags. It is NULL if `list` gives no element.
fn text_arrays(call: &Call<'_>, list: ListElements) -> Result<ArrayRef> {
    let (readers, nulls) = (<(&str, &str, &str)>::readers(call), call.nulls());
    let (mut arrays, mut regexes) = (ArrayBuilder::new(Text, call.zone), LastUsed::default());
    for row in 0..call.rows {
        let (mut count, mut bytes) = (0, 0);
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            let (text, pattern, flags) = <(&str, &str, &str)>::read(&readers, row);
            let mut push = |element: Option<&str>| -> Result<()> {
                count += 1;
                bytes += ELEMENT_BYTES + element.map_or(0, str::len);
                fits(bytes)?;
                kernel::Output::push(element, arrays.elements())
            };
            list(regexes.regex(pattern, flags)?, text, flags.contains('g'), &mut push)?;
        }
        if count == 0 {
            arrays.push_null();
        } else {
            arrays.end_row(count)?;
        }
    }
    Ok(arrays.finish())
}

fn refuse_global(function: &str, is_global: bool) -> Result<()> {
    if is_global {
        bail!(InvalidParameterValue, "{function}() does not support the \"global\" option");
    }
    Ok(())
}

/// A pattern without groups gives the whole match.
fn group_texts<'a>(groups: &Captures<'a>) -> Vec<Option<&'a str>> {
    groups.iter().skip(usize::from(groups.len() > 1)).map(|group| group.map(|group| group.as_str())).collect()
}

fn first_match(regex: &Regex, text: &str, is_global: bool, push: PushElement<'_>) -> Result<()> {
    refuse_global("regexp_match", is_global)?;
    regex.captures(text).map_or(Ok(()), |groups| group_texts(&groups).into_iter().try_for_each(push))
}

/// Arrays have one dimension, so each match's groups are given as an array literal.
fn every_match(regex: &Regex, text: &str, is_global: bool, push: PushElement<'_>) -> Result<()> {
    for groups in matches_from(regex, text, Some(0)).take(most_matches(is_global)) {
        let texts = group_texts(&groups);
        fits(texts.iter().flatten().map(|group| group.len()).sum())?;
        let quoted: Vec<String> = texts.into_iter().map(|group| group.map_or("NULL".into(), quoted_element)).collect();
        let literal = format!("{{{}}}", quoted.join(","));
        push(Some(literal.as_str()))?;
    }
    Ok(())
}

/// An empty match separates nothing at either end of the text, or right after another match.
fn split(regex: &Regex, text: &str, is_global: bool, push: PushElement<'_>) -> Result<()> {
    refuse_global("regexp_split_to_array", is_global)?;
    let mut start = 0;
    for separator in regex.find_iter(text).filter(|found| found.end() > 0 && found.start() < text.len()) {
        push(Some(&text[start..separator.start()]))?;
        start = separator.end();
    }
    push(Some(&text[start..]))
}

fn replace<'a>(text: &str, found: impl Iterator<Item = Captures<'a>>, replacement: &str) -> Result<String> {
    let (mut result, mut copied) = (String::new(), 0);
    for groups in found {
        let whole = groups.get_match();
        result.push_str(&text[copied..whole.start()]);
        copied = whole.end();
        let mut characters = replacement.chars().peekable();
        while let Some(next) = characters.next() {
            match characters.next_if(|escaped| next == '\\' && matches!(escaped, '1'..='9' | '&' | '\\')) {
                Some('&') => result.push_str(whole.as_str()),
                Some(digit @ '1'..='9') => {
                    result.extend(groups.get(digit as usize - '0' as usize).map(|group| group.as_str()))
                }
                _ => result.push(next),
            }
            fits(result.len())?;
        }
    }
    Ok(result + &text[copied..])
}

/// Each character of a pattern, and whether it was escaped.
pub(super) fn unescape(pattern: &str, escape: &str) -> Result<Vec<(char, bool)>> {
    if escape.chars().count() > 1 {
        return Err(error!(InvalidEscapeSequence, "invalid escape string")
            .hint("Escape string must be empty or one character."));
    }
    let (mut tokens, mut characters) = (Vec::new(), pattern.chars());
    while let Some(next) = characters.next() {
        let dangling = || error!(InvalidEscapeSequence, "LIKE pattern must not end with escape character");
        tokens.push(if escape.starts_with(next) {
            (characters.next().ok_or_else(dangling)?, true)
        } else {
            (next, false)
        });
    }
    Ok(tokens)
}

pub(super) fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}

fn similar_to_regex(pattern: &str, escape: &str) -> Result<String> {
    let mut in_class = false;
    let translate = |(next, escaped): (char, bool)| match next {
        _ if escaped => format!("\\{next}"),
        '[' | ']' => {
            in_class = next == '[';
            next.into()
        }
        '%' if !in_class => ".*".into(),
        '_' if !in_class => ".".into(),
        '.' | '^' | '$' | '\\' if !in_class => literal(next),
        _ => next.into(),
    };
    Ok(format!("^(?:{})$", unescape(pattern, escape)?.into_iter().map(translate).collect::<String>()))
}
