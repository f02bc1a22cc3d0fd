//! Patterns for numbers, such as `FM9,999.00`.

use staddle_catalog::{Error, Result, bail};

use crate::values::decimal::Decimal;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// `9`, or `0` if true.
    Digit(bool),
    Point,
    Comma,
    /// `S`: a plus or minus next to the number.
    Sign,
    /// `MI`: a minus or a space, in its own place.
    Minus,
    Literal(char),
}

pub struct NumberPattern {
    marks: Vec<Mark>,
    /// `FM`: no padding.
    is_tight: bool,
}

impl NumberPattern {
    pub fn new(text: &str) -> Result<Self> {
        let (mut pattern, mut rest) = (Self { marks: Vec::new(), is_tight: false }, text);
        while let Some(next) = rest.chars().next() {
            let starts = |word: &str| rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
            if let Some(word) = ["EEEE", "PL", "PR", "RN", "SG", "TH", "V", "L"].into_iter().find(|word| starts(word)) {
                return Err(Error::unsupported(format_args!("\"{word}\" in a number pattern")));
            }
            let length = match next.to_ascii_uppercase() {
                '"' => {
                    let quoted = rest[1..].split('"').next().unwrap_or_default();
                    pattern.marks.extend(quoted.chars().map(Mark::Literal));
                    rest.len().min(quoted.len() + 2)
                }
                'F' if starts("FM") => {
                    pattern.is_tight = true;
                    2
                }
                letter => {
                    pattern.marks.push(match letter {
                        '9' | '0' => Mark::Digit(letter == '0'),
                        '.' | 'D' => Mark::Point,
                        ',' | 'G' => Mark::Comma,
                        'S' => Mark::Sign,
                        'M' if starts("MI") => Mark::Minus,
                        _ => Mark::Literal(next),
                    });
                    next.len_utf8() + usize::from(starts("MI"))
                }
            };
            rest = &rest[length..];
        }
        if pattern.marks.iter().filter(|mark| **mark == Mark::Point).count() > 1 {
            bail!(SyntaxError, "multiple decimal points");
        }
        Ok(pattern)
    }

    /// Whether each digit is a `0`, before the point and after it.
    fn digits(&self) -> [Vec<bool>; 2] {
        let mut sides = self.marks.split(|mark| *mark == Mark::Point);
        let is_zero = |mark: &Mark| if let Mark::Digit(is_zero) = mark { Some(*is_zero) } else { None };
        [(); 2].map(|()| sides.next().unwrap_or_default().iter().filter_map(is_zero).collect())
    }

    pub fn fraction_digits(&self) -> usize {
        self.digits()[1].len()
    }

    /// The character for each digit of the pattern. `None` is padding.
    fn fill(&self, value: Decimal) -> Vec<Option<char>> {
        let [before, after] = self.digits();
        let mut text = Vec::new();
        Decimal { digits: value.digits.abs(), ..value }.write_text(&mut text);
        let text = String::from_utf8_lossy(&text);
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let fraction: String = fraction.chars().chain(std::iter::repeat('0')).take(after.len()).collect();
        let forced = after.iter().rposition(|&is_zero| is_zero).map_or(0, |last| last + 1);
        let kept = if self.is_tight { fraction.trim_end_matches('0').len().max(forced) } else { after.len() };
        // A lone zero before the point is left out, unless nothing would follow.
        let whole = if whole == "0" && (kept > 0 || before.is_empty()) { "" } else { whole };
        let Some(blanks) = before.len().checked_sub(whole.len()) else {
            return vec![Some('#'); before.len() + after.len()];
        };
        let padding = (0..blanks).map(|place| before[..=place].contains(&true).then_some('0'));
        let fraction = fraction.chars().enumerate().map(|(place, digit)| (place < kept).then_some(digit));
        padding.chain(whole.chars().map(Some)).chain(fraction).collect()
    }

    pub fn format(&self, value: Decimal) -> Result<String> {
        let value = value.round(self.fraction_digits() as i32, false)?;
        let (is_negative, blank) = (value.digits < 0, if self.is_tight { "" } else { " " });
        let first_digit = self.marks.iter().position(|mark| matches!(mark, Mark::Digit(_) | Mark::Point));
        let mut leading_sign = match self.marks.iter().position(|mark| matches!(mark, Mark::Sign | Mark::Minus)) {
            None => Some(if is_negative { "-" } else { blank }),
            Some(at) if self.marks[at] == Mark::Sign && Some(at) < first_digit => {
                Some(if is_negative { "-" } else { "+" })
            }
            Some(_) => None,
        };
        let (mut out, mut digits, mut has_begun) = (String::new(), self.fill(value).into_iter(), false);
        for mark in &self.marks {
            let shown = match mark {
                Mark::Digit(_) => digits.next().flatten(),
                Mark::Point => Some('.'),
                Mark::Comma => has_begun.then_some(','),
                Mark::Sign if !has_begun => continue,
                Mark::Sign => Some(if is_negative { '-' } else { '+' }),
                Mark::Minus => is_negative.then_some('-'),
                Mark::Literal(literal) => Some(*literal),
            };
            if shown.is_some() && matches!(mark, Mark::Digit(_) | Mark::Point) {
                out.extend(leading_sign.take());
                has_begun = true;
            }
            match shown {
                Some(character) => out.push(character),
                None => out.push_str(blank),
            }
        }
        Ok(out)
    }

    /// Takes as many digits on each side of the point as the pattern has room for.
    pub fn read(&self, text: &str) -> Result<Decimal> {
        let [before, after] = self.digits().map(|side| side.len());
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let [whole, fraction] =
            [whole, fraction].map(|part| part.chars().filter(char::is_ascii_digit).collect::<String>());
        if whole.len() > before {
            bail!(NumericValueOutOfRange, "numeric field overflow: \"{text}\" has more digits than its pattern");
        }
        let sign = if text.contains('-') { "-" } else { "" };
        Decimal::parse(&format!("{sign}{whole}.{}", &fraction[..fraction.len().min(after)]), None)
    }
}
