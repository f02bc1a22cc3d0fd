//! Constants that sqlparser's tokenizer cuts in two, so that their second half would pass for an alias.

use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::dialect::Staddle;

/// Joins `'a'` with a `'b'` on a later line, and reads `0x1F`, `0o17` and `0b101`.
pub fn mend(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut mended: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for mut token in tokens {
        match &token.token {
            Token::SingleQuotedString(more) if let Some(start) = continued(&mut mended) => {
                match &mut start.token {
                    Token::EscapedStringLiteral(text) => *text += &unescaped(more),
                    Token::SingleQuotedString(text) => *text += more,
                    _ => {}
                }
                start.span.end = token.span.end;
                continue;
            }
            Token::Word(word)
                if let Some(zero) = mended.last_mut()
                    && matches!(&zero.token, Token::Number(digits, _) if digits == "0")
                    && let Some(number) = in_base(&word.value).filter(|_| word.quote_style.is_none()) =>
            {
                (zero.token, zero.span.end) = (number, token.span.end);
                continue;
            }
            // `X'1F'`, which is a bit string, is one character longer.
            Token::HexStringLiteral(digits)
                if token.span.end.column == token.span.start.column + digits.len() as u64 + 2
                    && let Some(number) = in_base(&format!("x{digits}")) =>
            {
                token.token = number;
            }
            _ => {}
        }
        mended.push(token);
    }
    mended
}

/// The string that the tokens end with, if a line has ended since. The space after it is dropped.
fn continued(tokens: &mut Vec<TokenWithSpan>) -> Option<&mut TokenWithSpan> {
    let last = tokens.iter().rposition(|token| !matches!(token.token, Token::Whitespace(_)))?;
    let ends_line = |token: &TokenWithSpan| {
        matches!(token.token, Token::Whitespace(Whitespace::Newline | Whitespace::SingleLineComment { .. }))
    };
    let is_string = matches!(tokens[last].token, Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_));
    if !is_string || !tokens[last..].iter().any(ends_line) {
        return None;
    }
    tokens.truncate(last + 1);
    tokens.last_mut()
}

fn unescaped(text: &str) -> String {
    match Tokenizer::new(&Staddle, &format!("E'{}'", text.replace('\'', "''"))).tokenize().as_deref() {
        Ok([Token::EscapedStringLiteral(text)]) => text.clone(),
        _ => text.into(),
    }
}

/// From what follows the zero.
fn in_base(text: &str) -> Option<Token> {
    let (letter, digits) = text.split_at_checked(1)?;
    let base = [("x", 16), ("o", 8), ("b", 2)].into_iter().find(|(known, _)| letter.eq_ignore_ascii_case(known))?.1;
    Some(Token::Number(u128::from_str_radix(&digits.replace('_', ""), base).ok()?.to_string(), false))
}
