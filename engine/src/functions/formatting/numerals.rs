//! Numbers in forms other than plain digits: `IV`, `4th` and `40 kB`.

use crate::values::decimal::{Decimal, power_of_ten};

/// `None` unless the number is from 1 to 3999.
pub fn roman(number: i128) -> Option<String> {
    const VALUES: [i128; 13] = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    const LETTERS: [&str; 13] = ["M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I"];
    let (mut text, mut rest) = (String::new(), (1..4000).contains(&number).then_some(number)?);
    for (value, letters) in VALUES.into_iter().zip(LETTERS) {
        text.push_str(&letters.repeat((rest / value) as usize));
        rest %= value;
    }
    Some(text)
}

pub fn ordinal_suffix(number: i64) -> &'static str {
    match (number.abs() % 100 / 10, number.abs() % 10) {
        (1, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        _ => "rd",
    }
}

pub fn decimal_text(value: Decimal) -> String {
    let mut text = Vec::new();
    value.write_text(&mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// In the smallest unit that gives less than 10,240.
pub fn pretty_size(bytes: Decimal) -> String {
    const LIMIT: u128 = 10 * 1024;
    let whole = bytes.digits / power_of_ten(bytes.scale);
    if whole.unsigned_abs() < LIMIT {
        return format!("{} bytes", decimal_text(bytes.trimmed()));
    }
    let rounded = |power: usize| (whole.unsigned_abs() >> (10 * power - 1)).div_ceil(2);
    let power = (1..5).find(|&power| rounded(power) < LIMIT).unwrap_or(5);
    format!("{}{} {}", if whole < 0 { "-" } else { "" }, rounded(power), ["kB", "MB", "GB", "TB", "PB"][power - 1])
}
