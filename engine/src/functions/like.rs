//! `LIKE` and `ILIKE`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ByteView, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::buffer::BooleanBuffer;
use memchr::memmem::Finder;
use regex::Regex;
use staddle_catalog::Result;

use super::kernel::{Call, LastUsed};
use super::pattern::{compile, literal, unescape};

/// Strings further apart than this are searched one by one.
const MAX_GAP_BYTES: u32 = 256;

enum Like {
    Exact(String),
    /// A start, an end, and the pieces that must come in order between them.
    Pieces {
        start: String,
        middle: Vec<Finder<'static>>,
        end: String,
    },
    Regex(Arc<Regex>),
}

impl Like {
    fn new(pattern: &str, escape: &str, ignore_case: bool) -> Result<Self> {
        let mut tokens = unescape(pattern, escape)?;
        tokens.iter_mut().filter(|_| ignore_case).for_each(|(next, _)| next.make_ascii_lowercase());
        if tokens.contains(&('_', false)) {
            let translate = |&(next, escaped): &(char, bool)| match next {
                '%' if !escaped => ".*".into(),
                '_' if !escaped => ".".into(),
                _ => literal(next),
            };
            return compile(&format!("^{}$", tokens.iter().map(translate).collect::<String>()), "").map(Self::Regex);
        }
        let mut pieces = tokens
            .split(|token| *token == ('%', false))
            .map(|piece| piece.iter().map(|token| token.0).collect::<String>());
        let start = pieces.next().unwrap_or_default();
        Ok(match pieces.next_back() {
            Some(end) => {
                Self::Pieces { start, middle: pieces.map(|piece| Finder::new(&piece).into_owned()).collect(), end }
            }
            None => Self::Exact(start),
        })
    }

    #[inline]
    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Exact(exact) => text == exact,
            Self::Regex(regex) => regex.is_match(text),
            Self::Pieces { start, middle, end } => {
                let rest = if start.is_empty() { Some(text) } else { text.strip_prefix(start.as_str()) };
                let rest = if end.is_empty() { rest } else { rest.and_then(|rest| rest.strip_suffix(end.as_str())) };
                let find = |rest: &[u8]| {
                    middle.iter().try_fold(0, |at, piece| Some(at + piece.find(&rest[at..])? + piece.needle().len()))
                };
                rest.and_then(|rest| find(rest.as_bytes())).is_some()
            }
        }
    }
}

/// Which strings may contain `piece`. Strings from a file lie in order in a few buffers, and one search through
/// many of them is far quicker than a search in each.
fn may_contain(texts: &StringViewArray, piece: &Finder<'_>) -> BooleanBuffer {
    let (views, buffers) = (texts.views(), texts.data_buffers());
    let long = |row: usize| Some(ByteView::from(views[row])).filter(|view| view.length > MAX_INLINE_VIEW_LEN);
    // The rows before `run_end` lie in order up to `end`, and the first match from the current row on is `found`.
    let (mut run_end, mut end, mut found) = (0, 0, None);
    BooleanBuffer::collect_bool(views.len(), |row| {
        let Some(view) = long(row) else { return views[row] as u32 as usize >= piece.needle().len() };
        if row >= run_end {
            (run_end, end, found) = (row + 1, view.offset + view.length, None);
            let follows = |next: &ByteView, end: u32| {
                next.buffer_index == view.buffer_index && next.offset.wrapping_sub(end) <= MAX_GAP_BYTES
            };
            while run_end < views.len() && long(run_end).is_none_or(|next| follows(&next, end)) {
                end = long(run_end).map_or(end, |next| next.offset + next.length);
                run_end += 1;
            }
        }
        let start = view.offset as usize;
        let search = || {
            piece.find(&buffers[view.buffer_index as usize][start..end as usize]).map_or(usize::MAX, |at| start + at)
        };
        let at = *found.insert(found.filter(|&at| at >= start).unwrap_or_else(search));
        at < start + view.length as usize
    })
}

pub(super) fn matches_like(call: &Call<'_>, ignore_case: bool) -> Result<ArrayRef> {
    let fold = |text: &str| if ignore_case { text.to_ascii_lowercase() } else { text.to_owned() };
    if let [texts, pattern, escape] = call.arrays
        && texts.len() == call.rows
        && [pattern, escape].iter().all(|constant| constant.len() == 1 && constant.is_valid(0))
    {
        let like = Like::new(pattern.as_string_view().value(0), escape.as_string_view().value(0), ignore_case)?;
        let (texts, mut folded) = (texts.as_string_view(), String::new());
        let longest = if let Like::Pieces { middle, .. } = &like {
            middle.iter().max_by_key(|piece| piece.needle().len())
        } else {
            None
        };
        let candidates = longest.filter(|_| !ignore_case).map(|piece| may_contain(texts, piece));
        let verdicts = BooleanBuffer::collect_bool(call.rows, |row| match &candidates {
            Some(candidates) => candidates.value(row) && like.matches(texts.value(row)),
            None if ignore_case => {
                texts.value(row).clone_into(&mut folded);
                folded.make_ascii_lowercase();
                like.matches(&folded)
            }
            None => like.matches(texts.value(row)),
        });
        return Ok(Arc::new(BooleanArray::new(verdicts, texts.nulls().cloned())));
    }
    let mut likes = LastUsed::default();
    call.map::<(&str, &str, &str), _>(|(text, pattern, escape)| {
        Ok(likes.get((pattern, escape), || Like::new(pattern, escape, ignore_case))?.matches(&fold(text)))
    })
}
