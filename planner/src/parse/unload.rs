//! `COPY INTO @stage` and `EXPORT TABLE`.

use sqlparser::ast::Query;
use sqlparser::tokenizer::Token;
use staddle_catalog::{Error, Result};

use super::{Reader, StagePath, Statement, Unload, boolean_option, parse_query};

impl Reader<'_> {
    /// What follows `FROM`.
    pub(super) fn unload(&mut self, destination: StagePath) -> Result<Statement> {
        let query = if *self.peek() == Token::LParen { self.parenthesized(Self::query)? } else { self.whole_table()? };
        let mut unload = Unload { destination, query, format: None, overwrite: false, as_iceberg: false };
        while !self.at_end() {
            if self.assignment("file_format") {
                unload.format = Some(self.file_format()?);
            } else if self.assignment("overwrite") {
                unload.overwrite = boolean_option("OVERWRITE", Some(&self.value()?))?;
            } else {
                return Err(self.unexpected());
            }
        }
        Ok(Statement::Unload(Box::new(unload)))
    }

    pub(super) fn export(&mut self) -> Result<Statement> {
        self.expect("table")?;
        let query = self.whole_table()?;
        self.expect("to")?;
        let destination = self.exported_to()?;
        self.expect("as iceberg")?;
        Ok(Statement::Unload(Box::new(Unload { destination, query, format: None, overwrite: false, as_iceberg: true })))
    }

    /// After `TO`, `@` can be an operator and so the path is still in pieces. It is read again after a `FROM`.
    fn exported_to(&mut self) -> Result<StagePath> {
        let pieces = self.written(|reader| {
            while !(reader.at_end() || reader.is_word(0, "as") && reader.is_word(1, "iceberg")) {
                reader.parser.advance_token();
            }
            Ok(())
        })?;
        let sql = format!("FROM {}", pieces.text);
        let whole = Reader::new(&sql).and_then(|mut reader| {
            let path = reader.expect("from").and_then(|()| reader.stage())?;
            if reader.at_end() { Ok(path) } else { Err(reader.unexpected()) }
        });
        whole.map_err(Error::without_location)
    }

    fn whole_table(&mut self) -> Result<Box<Query>> {
        parse_query(&format!("SELECT * FROM {}\n", self.written(Self::name)?.text)).map_err(Error::without_location)
    }
}
