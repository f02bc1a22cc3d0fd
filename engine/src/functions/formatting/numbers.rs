//! Patterns for numbers, such as `FM9,999.00`.

use staddle_catalog::{Error, Numeric, Result, bail};

use super::numerals::{decimal_text, ordinal_suffix, roman};
use crate::values::decimal::{Decimal, digit_count, overflow, power_of_ten};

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
    /// `PL`: a plus or a space, in its own place.
    Plus,
    /// `SG`: a plus or a minus, in its own place.
    PlusOrMinus,
    /// `PR`: angle brackets around a negative number.
    Brackets,
    /// `TH`
    Ordinal,
    /// `RN`
    Roman,
    /// `V`: multiplies by ten for each digit after it.
    Shift,
    /// `EEEE`
    Exponent,
    Literal(char),
}

/// Where one starts another, the longer comes first. The currency symbol `L` is a space in the `C` locale.
const MARKS: [(&str, Mark); 16] = [
    ("9", Mark::Digit(false)),
    ("0", Mark::Digit(true)),
    (".", Mark::Point),
    ("D", Mark::Point),
    (",", Mark::Comma),
    ("G", Mark::Comma),
    ("SG", Mark::PlusOrMinus),
    ("S", Mark::Sign),
    ("MI", Mark::Minus),
    ("PL", Mark::Plus),
    ("PR", Mark::Brackets),
    ("TH", Mark::Ordinal),
    ("RN", Mark::Roman),
    ("V", Mark::Shift),
    ("EEEE", Mark::Exponent),
    ("L", Mark::Literal(' ')),
];
const MAX_DIGITS: usize = Numeric::MAX_PRECISION as usize;
/// The length of the longest Roman numeral.
const ROMAN_WIDTH: usize = 15;

pub struct NumberPattern {
    marks: Vec<Mark>,
    /// `FM`: no padding.
    is_tight: bool,
    /// `th` or `rn` is written in lower case.
    is_lower: bool,
}

impl NumberPattern {
    pub fn new(text: &str) -> Result<Self> {
        let (mut pattern, mut rest) = (Self { marks: Vec::new(), is_tight: false, is_lower: false }, text);
        while let Some(next) = rest.chars().next() {
            let starts = |word: &str| rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
            let length = if next == '"' {
                let quoted = rest[1..].split('"').next().unwrap_or_default();
                pattern.marks.extend(quoted.chars().map(Mark::Literal));
                rest.len().min(quoted.len() + 2)
            } else if starts("FM") {
                pattern.is_tight = true;
                2
            } else if let Some((word, mark)) = MARKS.into_iter().find(|(word, _)| starts(word)) {
                pattern.is_lower |= matches!(mark, Mark::Ordinal | Mark::Roman) && next.is_ascii_lowercase();
                pattern.marks.push(mark);
                word.len()
            } else {
                pattern.marks.push(Mark::Literal(next));
                next.len_utf8()
            };
            rest = &rest[length..];
        }
        pattern.check()?;
        Ok(pattern)
    }

    fn check(&self) -> Result<()> {
        let signs = [Mark::Sign, Mark::Minus, Mark::Plus, Mark::PlusOrMinus, Mark::Brackets];
        let sign_count = signs.into_iter().filter(|&sign| self.has(sign)).count();
        if self.marks.iter().filter(|mark| **mark == Mark::Point).count() > 1 {
            bail!(SyntaxError, "multiple decimal points");
        }
        if self.has(Mark::Shift) && self.has(Mark::Point) {
            bail!(SyntaxError, "cannot use \"V\" and decimal point together");
        }
        if sign_count > 1 && (self.has(Mark::Sign) || self.has(Mark::Brackets)) {
            bail!(SyntaxError, "cannot use \"S\" or \"PR\" together with another sign");
        }
        if self.digits_after(Mark::Brackets) > 0 {
            bail!(SyntaxError, "digits must be ahead of \"PR\"");
        }
        if self.has(Mark::Exponent) && (sign_count > 0 || self.is_tight || self.has(Mark::Shift)) {
            bail!(SyntaxError, "\"EEEE\" is incompatible with other formats");
        }
        Ok(())
    }

    fn has(&self, mark: Mark) -> bool {
        self.marks.contains(&mark)
    }

    fn digits_after(&self, start: Mark) -> usize {
        self.marks.iter().skip_while(|mark| **mark != start).filter(|mark| matches!(mark, Mark::Digit(_))).count()
    }

    fn in_case(&self, word: &str) -> String {
        if self.is_lower { word.to_ascii_lowercase() } else { word.to_ascii_uppercase() }
    }

    /// Whether each digit is a `0`, before the point and after it.
    fn digits(&self) -> [Vec<bool>; 2] {
        let mut sides = self.marks.split(|mark| *mark == Mark::Point);
        let is_zero = |mark: &Mark| if let Mark::Digit(is_zero) = mark { Some(*is_zero) } else { None };
        [(); 2].map(|()| sides.next().unwrap_or_default().iter().filter_map(is_zero).collect())
    }

    /// The character for each digit of the pattern. `None` is padding.
    fn fill(&self, value: Decimal) -> Vec<Option<char>> {
        let [before, after] = self.digits();
        let text = decimal_text(Decimal { digits: value.digits.abs(), ..value });
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let fraction: String = fraction.chars().chain(std::iter::repeat('0')).take(after.len()).collect();
        let forced = after.iter().rposition(|&is_zero| is_zero).map_or(0, |last| last + 1);
        let kept = if self.is_tight { fraction.trim_end_matches('0').len().max(forced) } else { after.len() };
        // A lone zero before the point is left out, unless nothing would follow.
        let whole = if whole == "0" && (kept > 0 || before.is_empty()) { "" } else { whole };
        let Some(blanks) = before.len().checked_sub(whole.len()) else {
            return vec![Some('#'); before.len() + after.len()];
        };
        let first_zero = before.iter().position(|&is_zero| is_zero).unwrap_or(blanks);
        let padding = (0..blanks).map(|place| (place >= first_zero).then_some('0'));
        let fraction = fraction.chars().enumerate().map(|(place, digit)| (place < kept).then_some(digit));
        padding.chain(whole.chars().map(Some)).chain(fraction).collect()
    }

    pub fn format_float(&self, value: f64) -> Result<String> {
        let places = (self.digits_after(Mark::Point) + self.digits_after(Mark::Shift)).min(MAX_DIGITS);
        if self.has(Mark::Exponent)
            && let Some((mantissa, exponent)) = format!("{value:.places$e}").split_once('e')
        {
            return Ok(scientific(mantissa, exponent.parse().unwrap_or(0)));
        }
        self.format(Decimal::parse(&format!("{value:.places$}"), None)?)
    }

    pub fn format(&self, value: Decimal) -> Result<String> {
        let places = self.digits_after(Mark::Point).min(MAX_DIGITS) as u8;
        if self.has(Mark::Exponent) {
            let mantissa = Decimal { digits: value.digits, scale: digit_count(value.digits) - 1 };
            let exponent = if value.digits == 0 { 0 } else { i32::from(mantissa.scale) - i32::from(value.scale) };
            let rounded = Decimal { digits: mantissa.at_scale(places)?, scale: places };
            return Ok(scientific(&decimal_text(rounded), exponent));
        }
        if self.has(Mark::Roman) {
            let numeral = roman(value.at_scale(0)?).unwrap_or_else(|| "#".repeat(ROMAN_WIDTH));
            let width = if self.is_tight { 0 } else { ROMAN_WIDTH };
            return Ok(format!("{:>width$}", self.in_case(&numeral)));
        }
        Ok(self.format_digits(match self.digits_after(Mark::Shift) {
            0 => value.round(places.into(), false)?,
            shift @ 1..=MAX_DIGITS => Decimal::integer(value.at_scale(shift as u8)?),
            _ => return Err(overflow()),
        }))
    }

    fn format_digits(&self, value: Decimal) -> String {
        let (is_negative, blank) = (value.digits < 0, if self.is_tight { "" } else { " " });
        let first_digit = self.marks.iter().position(|mark| matches!(mark, Mark::Digit(_) | Mark::Point));
        let sign = self.marks.iter().position(|mark| matches!(mark, Mark::Sign | Mark::Minus | Mark::PlusOrMinus));
        let mut leading_sign = match sign {
            None if is_negative && self.has(Mark::Brackets) => Some("<"),
            None => Some(if is_negative { "-" } else { blank }),
            Some(at) if self.marks[at] == Mark::Sign && Some(at) < first_digit => {
                Some(if is_negative { "-" } else { "+" })
            }
            Some(_) => None,
        };
        let digits = self.fill(value);
        let has_ordinal = !is_negative && !self.has(Mark::Point) && !digits.contains(&Some('#'));
        let (mut out, mut digits, mut has_begun) = (String::new(), digits.into_iter(), false);
        for mark in &self.marks {
            let shown = match mark {
                Mark::Digit(_) => digits.next().flatten(),
                Mark::Point => Some('.'),
                Mark::Comma => has_begun.then_some(','),
                Mark::Sign if !has_begun => continue,
                Mark::Sign | Mark::PlusOrMinus => Some(if is_negative { '-' } else { '+' }),
                Mark::Minus => is_negative.then_some('-'),
                Mark::Plus => (!is_negative).then_some('+'),
                Mark::Brackets => is_negative.then_some('>'),
                Mark::Ordinal if has_ordinal => {
                    let last_digits = value.digits / power_of_ten(value.scale) % 100;
                    out.push_str(&self.in_case(ordinal_suffix(last_digits as i64)));
                    continue;
                }
                Mark::Ordinal | Mark::Roman | Mark::Shift | Mark::Exponent => continue,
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
        out
    }

    /// Takes as many digits on each side of the point as the pattern has room for.
    pub fn read(&self, text: &str) -> Result<Decimal> {
        if [Mark::Roman, Mark::Shift, Mark::Exponent].into_iter().any(|mark| self.has(mark)) {
            return Err(Error::unsupported("reading \"RN\", \"V\" or \"EEEE\" in a number pattern"));
        }
        let [before, after] = self.digits().map(|side| side.len());
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let [whole, fraction] =
            [whole, fraction].map(|part| part.chars().filter(char::is_ascii_digit).collect::<String>());
        if whole.len() > before {
            bail!(NumericValueOutOfRange, "numeric field overflow: \"{text}\" has more digits than its pattern");
        }
        let sign = if text.contains('-') || self.has(Mark::Brackets) && text.contains('<') { "-" } else { "" };
        Decimal::parse(&format!("{sign}{whole}.{}", &fraction[..fraction.len().min(after)]), None)
    }
}

fn scientific(mantissa: &str, exponent: i32) -> String {
    format!("{}{mantissa}e{exponent:+03}", if mantissa.starts_with('-') { "" } else { " " })
}
