//! The distinct values of one column chunk, for as long as they are few.

use foldhash::HashMap;

/// A column with more distinct values than fit here is not worth a dictionary.
pub const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Dictionary {
    by_word: HashMap<u128, u32>,
    by_bytes: HashMap<Box<[u8]>, u32>,
    /// The values as `PLAIN` has them.
    pub page: Vec<u8>,
    pub entries: u32,
}

/// Each method gives `None` if the value is new and there is no room for it.
impl Dictionary {
    #[inline(always)]
    pub fn code_of_integer(&mut self, value: i64, bytes: usize) -> Option<u32> {
        self.code_of_word(value as u128, |this| this.add(&[], &value.to_le_bytes()[..bytes]))
    }

    /// Of a string that is all in its Arrow view.
    #[inline(always)]
    pub fn code_of_view(&mut self, view: u128) -> Option<u32> {
        self.code_of_word(view, |this| this.add(&[], &view.to_le_bytes()[..4 + view as u32 as usize]))
    }

    #[inline(always)]
    pub fn code_of_bytes(&mut self, value: &[u8]) -> Option<u32> {
        if let Some(&code) = self.by_bytes.get(value) {
            return Some(code);
        }
        let code = self.add(&(value.len() as u32).to_le_bytes(), value)?;
        self.by_bytes.insert(value.into(), code);
        Some(code)
    }

    #[inline(always)]
    fn code_of_word(&mut self, word: u128, add: impl FnOnce(&mut Self) -> Option<u32>) -> Option<u32> {
        if let Some(&code) = self.by_word.get(&word) {
            return Some(code);
        }
        let code = add(self)?;
        self.by_word.insert(word, code);
        Some(code)
    }

    #[cold]
    fn add(&mut self, length: &[u8], value: &[u8]) -> Option<u32> {
        if self.page.len() + length.len() + value.len() > MAX_BYTES {
            return None;
        }
        self.page.extend_from_slice(length);
        self.page.extend_from_slice(value);
        self.entries += 1;
        Some(self.entries - 1)
    }

    pub fn memory_bytes(&self) -> usize {
        (self.by_word.capacity() + self.by_bytes.capacity()) * size_of::<(u128, u32)>() + 2 * self.page.capacity()
    }
}
