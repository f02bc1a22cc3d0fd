//! Declaring a system relation, and turning its rows into Arrow columns.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use staddle_catalog::{Error, ObjectId, Result, SqlType};
use staddle_engine::error::ForClient;
use staddle_engine::values::{ColumnBuilder, Zone, text_of};
use staddle_storage::BATCH_ROWS;

use super::{INFORMATION_SCHEMA, Namespace, PG_CATALOG, SYSTEM, System};

/// PostgreSQL makes its tables, then the views of `pg_catalog`, then `information_schema`, and `system` comes
/// last. So a relation's OID tells which it is.
const FIRST_VIEW_OID: ObjectId = 12_000;

type Fill = fn(&System<'_>, &mut Rows);

pub struct SystemRelation {
    pub oid: ObjectId,
    pub name: &'static str,
    pub columns: Vec<SystemColumn>,
    fill: Fill,
    /// For one that is the same for every session: its rows as last made.
    remembered: Option<Mutex<Option<Remembered>>>,
}

struct Remembered {
    definitions: Arc<()>,
    database: ObjectId,
    batches: Vec<RecordBatch>,
}

pub struct SystemColumn {
    pub name: &'static str,
    pub sql_type: SqlType,
    constant: Option<&'static str>,
}

/// Each column is `name[:type][=constant]`, and text unless it says otherwise. A constant is a value's text,
/// `null`, `$database` or `$owner`. `fill` gives only the other columns.
pub fn relation(oid: ObjectId, name: &'static str, columns: &'static str, fill: Fill) -> SystemRelation {
    SystemRelation {
        oid,
        name,
        columns: columns.split_whitespace().map(SystemColumn::parse).collect(),
        fill,
        remembered: None,
    }
}

impl SystemColumn {
    pub fn parse(text: &'static str) -> Self {
        let (text, constant) = text.split_once('=').map_or((text, None), |(text, constant)| (text, Some(constant)));
        let (name, type_name) = text.split_once(':').unwrap_or((text, "text"));
        let vectors = [false, true].map(|of_oids| SqlType::Vector { of_oids });
        let element = SqlType::ALL
            .into_iter()
            .chain(vectors)
            .find(|known| known.internal_name() == type_name.trim_end_matches("[]"));
        let element = element.expect("a system column has a known type");
        Self { name, sql_type: if type_name.ends_with("[]") { element.array() } else { element }, constant }
    }

    /// As an array of one row.
    fn constant_value(&self, system: &System<'_>) -> Result<Option<ArrayRef>> {
        let Some(constant) = self.constant else { return Ok(None) };
        let mut column = ColumnBuilder::new(self.sql_type, Zone::UTC);
        match constant {
            "null" => column.push_null(),
            "$database" => column.push_text(system.database_name())?,
            "$owner" if self.sql_type.is_text() => column.push_text(system.owner(None).1)?,
            "$owner" => column.push_text(&system.owner(None).0.to_string())?,
            text => column.push_text(text)?,
        }
        Ok(Some(column.finish()))
    }
}

impl SystemRelation {
    pub fn schema(&self) -> Namespace<'static> {
        [SYSTEM, INFORMATION_SCHEMA].into_iter().find(|schema| self.oid > schema.oid).unwrap_or(PG_CATALOG)
    }

    pub(super) fn is_view(&self) -> bool {
        self.oid >= FIRST_VIEW_OID
    }

    /// Its rows depend only on the database's definitions, so they are made again only when those change.
    pub(super) fn remembered(self) -> Self {
        Self { remembered: Some(Mutex::default()), ..self }
    }

    /// At least one batch, which may be empty.
    pub fn batches(&self, system: &System<'_>, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let Some(remembered) = &self.remembered else { return self.make(system, schema) };
        let (definitions, database) = (system.catalog.definitions(), system.environment.database);
        if let Some(known) = &*remembered.lock()
            && Arc::ptr_eq(&known.definitions, definitions)
            && known.database == database
        {
            let renamed = |batch: &RecordBatch| RecordBatch::try_new(Arc::clone(schema), batch.columns().to_vec());
            return known.batches.iter().map(renamed).collect::<Result<_, _>>().for_client();
        }
        let batches = self.make(system, schema)?;
        *remembered.lock() =
            Some(Remembered { definitions: Arc::clone(definitions), database, batches: batches.clone() });
        Ok(batches)
    }

    fn make(&self, system: &System<'_>, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let varying = self.columns.iter().filter(|column| column.constant.is_none());
        let columns = varying.map(|column| ColumnBuilder::new(column.sql_type, Zone::UTC)).collect();
        let mut rows = Rows { columns, count: 0, finished: Vec::new(), text: String::new(), error: None };
        (self.fill)(system, &mut rows);
        rows.finish_batch();
        if let Some(error) = rows.error {
            return Err(error);
        }
        let constants: Vec<Option<ArrayRef>> =
            self.columns.iter().map(|column| column.constant_value(system)).collect::<Result<_>>()?;
        let mut batches = Vec::new();
        for (count, varying) in rows.finished {
            let first_row = UInt32Array::from(vec![0u32; count]);
            let (mut varying, mut arrays) = (varying.into_iter(), Vec::<ArrayRef>::new());
            for constant in &constants {
                match constant {
                    Some(value) => arrays.push(take(value.as_ref(), &first_row, None).for_client()?),
                    None => arrays.extend(varying.next()),
                }
            }
            batches.push(RecordBatch::try_new(Arc::clone(schema), arrays).for_client()?);
        }
        Ok(batches)
    }
}

/// Collects the columns that vary.
pub struct Rows {
    columns: Vec<ColumnBuilder>,
    count: usize,
    finished: Vec<(usize, Vec<ArrayRef>)>,
    text: String,
    /// Kept until the end, so that adding a row cannot fail.
    error: Option<Error>,
}

impl Rows {
    pub fn add(&mut self, cells: &[&dyn Cell]) {
        assert_eq!(cells.len(), self.columns.len(), "a row has a cell for each column that varies");
        if self.count == BATCH_ROWS {
            self.finish_batch();
        }
        self.count += 1;
        for (cell, column) in cells.iter().zip(&mut self.columns) {
            self.text.clear();
            if !cell.print(&mut self.text) {
                column.push_null();
            } else if let Err(error) = column.push_text(&self.text) {
                self.error = Some(error);
            }
        }
    }

    fn finish_batch(&mut self) {
        let arrays = self.columns.iter_mut().map(ColumnBuilder::finish).collect();
        self.finished.push((std::mem::take(&mut self.count), arrays));
    }
}

/// A value in a row.
pub trait Cell {
    /// Appends its text, or returns false for NULL.
    fn print(&self, text: &mut String) -> bool;

    fn text(&self) -> Option<String> {
        let mut text = String::new();
        self.print(&mut text).then_some(text)
    }
}

/// A `timestamptz`.
pub struct Micros(pub i64);

impl Cell for Micros {
    fn print(&self, text: &mut String) -> bool {
        let instant = arrow::array::TimestampMicrosecondArray::from(vec![self.0]).with_timezone("UTC");
        text_of(&(Arc::new(instant) as ArrayRef), 0, SqlType::TimestampTz, Zone::UTC)
            .map(|printed| *text += &printed)
            .is_some()
    }
}

macro_rules! displayed_cells {
    ($($rust:ty),*) => {$(
        impl Cell for $rust {
            fn print(&self, text: &mut String) -> bool {
                write!(text, "{}", self).is_ok()
            }
        }
    )*};
}
displayed_cells!(bool, u8, i16, u16, i32, u32, i64, u64, i128, usize, f64, str, String, uuid::Uuid);

impl<T: Cell + ?Sized> Cell for &T {
    fn print(&self, text: &mut String) -> bool {
        T::print(self, text)
    }
}

impl<T: Cell> Cell for Option<T> {
    fn print(&self, text: &mut String) -> bool {
        self.as_ref().is_some_and(|value| value.print(text))
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn print(&self, text: &mut String) -> bool {
        let quoted = |value: &T| {
            let mut element = String::new();
            value.print(&mut element);
            format!("\"{}\"", element.replace('\\', "\\\\").replace('"', "\\\""))
        };
        write!(text, "{{{}}}", self.iter().map(quoted).collect::<Vec<_>>().join(",")).is_ok()
    }
}
