//! A column of strings that stay where they are, inside their documents.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::buffer::NullBuffer;
use staddle_storage::shred::Extracted;

use super::scalars::{NULL, string_in};
use crate::values::views::short_word;

/// By length, the bits of that many bytes.
const MASKS: [u128; MAX_INLINE_VIEW_LEN as usize + 1] = {
    let (mut masks, mut length) = ([0; _], 0);
    while length < masks.len() {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

pub(super) struct Texts<'a> {
    documents: &'a BinaryViewArray,
    views: Vec<u128>,
    present: Vec<bool>,
    has_misfit: bool,
}

impl<'a> Texts<'a> {
    pub fn new(documents: &'a BinaryViewArray) -> Self {
        let rows = documents.views().len();
        Self { documents, views: vec![0; rows], present: vec![false; rows], has_misfit: false }
    }

    /// Each of `values` is empty, or runs from the start of a value to the end of its row's document.
    pub fn fill(&mut self, first_row: usize, values: &[&[u8]]) {
        let rows = self.views[first_row..].iter_mut().zip(&mut self.present[first_row..]);
        for (((view, is_present), document), value) in rows.zip(&self.documents.views()[first_row..]).zip(values) {
            let Some((length, rest)) = string_in(value) else {
                self.has_misfit |= !matches!(value, [] | [NULL, ..]);
                continue;
            };
            let start = rest.first_chunk().map_or_else(|| short_word(rest), |start| u128::from_le_bytes(*start));
            let place = (document >> 64) + (u128::from(*document as u32 - rest.len() as u32) << 32);
            let after_length = MASKS.get(length).map_or((place << 32) | (start & MASKS[4]), |mask| start & mask);
            (*view, *is_present) = ((after_length << 32) | length as u128, true);
        }
    }

    pub fn finish(self) -> Extracted {
        let nulls = self.present.contains(&false).then(|| NullBuffer::from(self.present));
        let (views, buffers) = (self.views.into(), self.documents.data_buffers().to_vec());
        // SAFETY: a long string's view is its document's, moved on to where the string starts. The encoder, which
        // alone makes documents, takes only UTF-8.
        let values: ArrayRef = Arc::new(unsafe { StringViewArray::new_unchecked(views, buffers, nulls) });
        Extracted { values, has_misfit: self.has_misfit, is_padded: false }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, AsArray};

    use super::super::{choose_shredder, parse};
    use super::*;

    #[test]
    fn strings_of_every_length_are_valid_views_wherever_they_lie() {
        let strings: Vec<String> = (0..90).map(|length| "é".repeat(length / 2) + &"x".repeat(length % 2)).collect();
        let document = |string: &String| parse(&format!(r#"{{"a": "{string}", "z": "{string}"}}"#)).unwrap();
        let others = [r#"{"a": null, "z": 1}"#, "7"].map(|text| parse(text).unwrap());
        let all: ArrayRef = Arc::new(BinaryViewArray::from_iter_values(strings.iter().map(document).chain(others)));
        let extracted = choose_shredder(&all.slice(0, 20)).extract(&all.slice(1, all.len() - 1));
        assert_eq!(Vec::from_iter(extracted.iter().map(|column| column.has_misfit)), [false, true]);
        for column in extracted {
            column.values.to_data().validate_full().unwrap();
            let expected = strings[1..].iter().map(|string| Some(string.as_str())).chain([None, None]);
            assert!(column.values.as_string_view().iter().eq(expected));
        }
    }
}
