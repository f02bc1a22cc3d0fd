//! Statements as parsed. Queries and expressions stay in sqlparser's form.

use sqlparser::ast::{DataType, Expr, ObjectName, Query};
use staddle_catalog::{FileFormat, Integration, Kind};

#[derive(Debug)]
pub enum Statement {
    Query(Box<Query>),
    Insert(Insert),
    CreateTable(Box<CreateTable>),
    CopyInto(CopyInto),
    /// `COPY ... FROM STDIN`
    CopyFrom {
        table: ObjectName,
        columns: Vec<String>,
        options: CopyOptions,
    },
    /// `COPY ... TO STDOUT`
    CopyTo {
        query: Box<Query>,
        options: CopyOptions,
    },
    List {
        stage: StagePath,
        pattern: Option<String>,
    },
    Explain {
        statement: Box<Statement>,
        analyze: bool,
        json: bool,
    },
    Definition(Definition),
    Session(SessionCommand),
    Transaction(TransactionCommand),
}

/// Statements that only change the catalog.
#[derive(Debug)]
pub enum Definition {
    Create {
        name: ObjectName,
        if_exists: IfExists,
        what: Creation,
    },
    Drop {
        kind: Kind,
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
    Rename {
        kind: Kind,
        name: ObjectName,
        if_exists: bool,
        to: String,
    },
    Truncate(Vec<ObjectName>),
    /// `ANALYZE` or `VACUUM`. Statistics are written with the data, so there is nothing to do.
    Analyze {
        tag: &'static str,
        tables: Vec<ObjectName>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IfExists {
    Fail,
    Skip,
    Replace,
}

#[derive(Debug)]
pub enum Creation {
    Database,
    Schema,
    View { columns: Vec<String>, query: Written<Box<Query>> },
    Stage { url: String, integration: Option<String>, format: Option<FileFormat> },
    Integration(Integration),
}

/// Something parsed, with the text it came from.
#[derive(Debug)]
pub struct Written<T> {
    pub parsed: T,
    pub text: String,
}

#[derive(Debug)]
pub struct Insert {
    pub table: ObjectName,
    pub columns: Vec<String>,
    /// Absent for `DEFAULT VALUES`.
    pub source: Option<Box<Query>>,
}

#[derive(Debug)]
pub struct CreateTable {
    pub name: ObjectName,
    pub if_exists: IfExists,
    pub columns: Vec<ColumnDefinition>,
    pub checks: Vec<CheckDefinition>,
    pub distributed_by: Vec<String>,
    pub replicated: bool,
    pub cluster_by: Vec<String>,
    pub query: Option<Box<Query>>,
    pub with_data: bool,
}

#[derive(Debug)]
pub struct ColumnDefinition {
    pub name: String,
    /// May be left out if the table has a query.
    pub data_type: Option<DataType>,
    pub not_null: bool,
    pub default: Option<Written<Expr>>,
}

#[derive(Debug)]
pub struct CheckDefinition {
    pub name: Option<String>,
    pub column: Option<String>,
    pub condition: Written<Expr>,
}

/// `@schema.stage/some/path`
#[derive(Clone, Debug)]
pub struct StagePath {
    pub stage: Vec<String>,
    pub path: String,
}

#[derive(Debug)]
pub struct CopyInto {
    pub table: ObjectName,
    pub source: StagePath,
    pub pattern: Option<String>,
    pub format: Option<FileFormat>,
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Debug)]
pub struct CopyOptions {
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
    pub quote: u8,
    pub escape: u8,
    /// `FORCE_QUOTE *`
    pub quote_all: bool,
}

#[derive(Debug)]
pub enum SessionCommand {
    /// No value means the default.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    ResetAll,
    Show(String),
    Prepare {
        name: String,
        types: Vec<DataType>,
        statement: std::sync::Arc<Statement>,
    },
    Execute {
        name: String,
        arguments: Vec<Expr>,
    },
    /// No name means all.
    Deallocate(Option<String>),
    DiscardAll,
}

#[derive(Debug)]
pub enum TransactionCommand {
    Begin(TransactionModes),
    SetModes(TransactionModes),
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    Release(String),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TransactionModes {
    pub repeatable_read: Option<bool>,
    pub read_only: Option<bool>,
}
