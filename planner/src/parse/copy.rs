//! PostgreSQL's `COPY`, and `COPY INTO`.

use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Error, FileFormat, Result, bail, error};

use super::statement::*;
use super::{Reader, boolean_option, parse_query, stage_path};

impl Reader<'_> {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        if self.words("into") {
            let target = self.name()?;
            self.expect("from")?;
            return match stage_path(&target)? {
                Some(destination) => self.unload(destination),
                None => self.copy_into(target).map(Box::new).map(Statement::CopyInto),
            };
        }
        let query = if *self.peek() == Token::LParen {
            self.parenthesized(Self::query)?
        } else {
            let (table, columns) = (self.name()?, self.optional_names()?);
            if self.words("from") {
                return Ok(Statement::CopyFrom { table, columns, options: self.copy_options("stdin")? });
            }
            let columns: Vec<String> =
                columns.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect();
            let columns = if columns.is_empty() { "*".into() } else { columns.join(", ") };
            parse_query(&format!("SELECT {columns} FROM {table}"))?
        };
        self.expect("to")?;
        Ok(Statement::CopyTo { query, options: self.copy_options("stdout")? })
    }

    fn copy_options(&mut self, stream: &str) -> Result<CopyOptions> {
        if !self.words(stream) {
            return Err(
                Error::unsupported("COPY with a file or program on the server").hint("Use psql's \\copy, or a stage.")
            );
        }
        self.words("with");
        let mut given = Vec::new();
        if *self.peek() == Token::LParen {
            given = self.parenthesized(|reader| reader.list(Self::copy_option))?;
        }
        // The older spelling, without parentheses.
        while !self.at_end() {
            self.refuse(&["where", "force not null", "force null"])?;
            let name = if self.words("force quote") { "force_quote".into() } else { self.identifier()? };
            self.words("as");
            given.push(match name.as_str() {
                "csv" | "binary" => ("format".into(), Some(name)),
                "header" => (name, None),
                _ => (name, Some(self.value()?)),
            });
        }
        settle_options(&given)
    }

    fn copy_option(&mut self) -> Result<(String, Option<String>)> {
        self.refuse(&["force_not_null", "force_null", "default", "on_error", "reject_limit", "header match"])?;
        if self.is_word(0, "force_quote") && self.parser.peek_nth_token_ref(1).token == Token::LParen {
            return Err(Error::unsupported("FORCE_QUOTE with a list of columns"));
        }
        self.option()
    }

    /// What follows a pipe's name.
    pub(super) fn pipe(&mut self) -> Result<Creation> {
        self.expect("as")?;
        let Written { parsed, text } = self.written(|reader| reader.expect("copy").and_then(|()| reader.copy()))?;
        match parsed {
            Statement::CopyInto(parsed) if !parsed.force => Ok(Creation::Pipe(Written { parsed, text })),
            _ => bail!(InvalidObjectDefinition, "a pipe must be a COPY INTO a table, without FORCE"),
        }
    }

    fn copy_into(&mut self, table: ObjectName) -> Result<CopyInto> {
        let source = self.stage()?;
        let mut copy =
            CopyInto { table, source, pattern: None, format: None, force: false, skips_bad_rows: false, only: None };
        while !self.at_end() {
            if self.assignment("pattern") {
                copy.pattern = Some(self.value()?);
            } else if self.assignment("file_format") {
                copy.format = Some(self.file_format()?);
            } else if self.assignment("force") {
                copy.force = boolean_option("FORCE", Some(&self.value()?))?;
            } else if self.assignment("match_by_column_name") {
                if !self.value()?.eq_ignore_ascii_case("case_insensitive") {
                    return Err(Error::unsupported("MATCH_BY_COLUMN_NAME other than CASE_INSENSITIVE")
                        .hint("To load a CSV file by position, set SKIP_HEADER = 1 and HEADER = FALSE."));
                }
            } else if self.assignment("on_error") {
                copy.skips_bad_rows = match self.value()?.to_ascii_lowercase().as_str() {
                    "continue" => true,
                    "abort_statement" => false,
                    _ => return Err(Error::unsupported("ON_ERROR other than ABORT_STATEMENT or CONTINUE")),
                };
            } else {
                return Err(self.unexpected());
            }
        }
        Ok(copy)
    }

    pub(super) fn file_format(&mut self) -> Result<FileFormat> {
        self.parenthesized(|reader| {
            let mut format = FileFormat::default();
            while *reader.peek() != Token::RParen {
                let name = reader.identifier()?;
                reader.symbol(Token::Eq);
                match reader.peek().clone() {
                    Token::LParen if reader.parser.peek_nth_token_ref(1).token == Token::RParen => {
                        reader.parenthesized(|_| Ok(()))?
                    }
                    Token::LParen => {
                        reader.optional_list(Self::value)?.iter().try_for_each(|value| format.set(&name, value))?
                    }
                    Token::Comma | Token::RParen => format.set(&name, "true")?,
                    _ => format.set(&name, &reader.value()?)?,
                }
                reader.symbol(Token::Comma);
            }
            Ok(format)
        })
    }
}

fn settle_options(given: &[(String, Option<String>)]) -> Result<CopyOptions> {
    let format = match given.iter().find(|(name, _)| name == "format").and_then(|(_, value)| value.as_deref()) {
        None | Some("text") => CopyFormat::Text,
        Some("csv") => CopyFormat::Csv,
        Some("binary") => CopyFormat::Binary,
        Some(other) => bail!(InvalidParameterValue, "COPY format \"{other}\" not recognized"),
    };
    let is_csv = format == CopyFormat::Csv;
    let (delimiter, null) = if is_csv { (b',', "") } else { (b'\t', "\\N") };
    let mut options =
        CopyOptions { format, delimiter, null: null.into(), header: false, quote: b'"', escape: 0, quote_all: false };
    for (name, value) in given {
        let text = || value.as_deref().ok_or_else(|| error!(SyntaxError, "{name} requires a parameter"));
        let character = || match text()?.as_bytes() {
            [b'\n' | b'\r'] => bail!(InvalidParameterValue, "COPY {name} cannot be newline or carriage return"),
            [byte] => Ok(*byte),
            _ => bail!(FeatureNotSupported, "COPY {name} must be a single one-byte character"),
        };
        match name.as_str() {
            "format" | "freeze" => {}
            "encoding" if text()?.replace('-', "").eq_ignore_ascii_case("utf8") => {}
            "encoding" => return Err(Error::unsupported("an encoding other than UTF8")),
            _ if format == CopyFormat::Binary => {
                bail!(SyntaxError, "cannot specify {} in BINARY mode", name.to_uppercase())
            }
            "quote" | "escape" | "force_quote" if !is_csv => {
                bail!(FeatureNotSupported, "COPY {} requires CSV mode", name.to_uppercase())
            }
            "delimiter" => options.delimiter = character()?,
            "quote" => options.quote = character()?,
            "escape" => options.escape = character()?,
            "null" => options.null = text()?.to_owned(),
            "header" => options.header = boolean_option(name, value.as_deref())?,
            "force_quote" if text()? == "*" => options.quote_all = true,
            _ => bail!(SyntaxError, "option \"{name}\" not recognized"),
        }
    }
    if options.escape == 0 {
        options.escape = options.quote;
    }
    let clashes = if is_csv {
        options.delimiter == options.quote
    } else {
        matches!(options.delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9')
    };
    if clashes || options.null.as_bytes().contains(&options.delimiter) {
        bail!(InvalidParameterValue, "COPY delimiter cannot be \"{}\"", options.delimiter as char);
    }
    Ok(options)
}
