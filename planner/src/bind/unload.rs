//! `COPY INTO @stage` and `EXPORT TABLE`.

use staddle_catalog::{Error, FileFormat, FileKind, Privilege, Result, SqlType};
use staddle_storage::unload::{Format, Target};

use super::Binder;
use super::stage::format_in;
use crate::parse::{self, StagePath};
use crate::{OutputColumn, Step, Unloading};

/// A file that ignored an option would be misread by whoever loads it with that option.
fn written_format(options: &FileFormat) -> Result<Format> {
    let FileFormat { kind, compression, header, .. } = *options;
    let honoured = FileFormat { kind, compression, header: header.filter(|has_one| *has_one), ..FileFormat::default() };
    match kind.unwrap_or(FileKind::Parquet) {
        FileKind::Tsv => Err(Error::unsupported("unloading as TSV")),
        _ if *options != honoured => Err(Error::unsupported("unloading with options other than TYPE and COMPRESSION")
            .hint("If they are the stage's, give the statement a FILE_FORMAT of its own.")),
        FileKind::Csv => Ok(Format::Csv),
        FileKind::Json => Ok(Format::Json),
        FileKind::Parquet => Ok(Format::Parquet),
    }
}

/// A file's types must not depend on how few digits today's values have.
fn written_column(column: &OutputColumn) -> (String, SqlType) {
    let sql_type = match (column.sql_type, column.declared) {
        (SqlType::Numeric(held), SqlType::Numeric(declared))
            if held.scale == declared.scale && held.precision <= declared.precision =>
        {
            column.declared
        }
        (held, _) => held,
    };
    (column.name.clone(), sql_type)
}

impl Binder<'_> {
    pub(super) fn unload(&mut self, unload: &parse::Unload) -> Result<()> {
        let (location, stage) = self.locate(&unload.destination, Privilege::Insert)?;
        let (format, compression) = if unload.as_iceberg {
            // Either could be a link to elsewhere.
            for inner in ["data", "metadata"] {
                let path = format!("{}/{inner}", unload.destination.path.trim_end_matches('/'));
                self.locate(&StagePath { path, ..unload.destination.clone() }, Privilege::Insert)?;
            }
            (Format::Iceberg, None)
        } else {
            let options = format_in(stage, unload.format.as_ref());
            (written_format(&options)?, options.compression)
        };
        let mut rows = self.query(&unload.query)?;
        // A client would be given the name, which a text file could not load back.
        for named in rows.scope.0.iter_mut().filter(|named| matches!(named.value.sql_type, SqlType::Oid(_))) {
            named.value.sql_type = SqlType::OID;
        }
        let query = self.for_client(rows)?;
        let target = Target {
            location,
            // Each run of a statement is bound afresh.
            statement: uuid::Uuid::new_v4(),
            format,
            compression: compression.unwrap_or(format.default_compression()),
            columns: query.columns.iter().map(written_column).collect(),
        };
        let (label, zone) = (unload.destination.to_string(), self.environment.zone);
        self.steps.push(Step::Unload(Box::new(Unloading { target, overwrite: unload.overwrite, query, zone, label })));
        Ok(())
    }
}
