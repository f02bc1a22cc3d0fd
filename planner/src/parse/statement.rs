//! Statements as parsed. Queries and expressions stay in sqlparser's form.

use std::collections::HashSet;
use std::fmt;

use sqlparser::ast::{DataType, Expr, ObjectName, Query};
use staddle_catalog::{FileFormat, Kind, S3Access};
use staddle_storage::stage::StagedFile;

use super::{
    Alteration, CreateIndex, CreateTable, GrantListing, Granting, Modifying, Moment, NewToken, PolicyDefinition,
    RoleName, RoleOptions, SequenceOptions,
};

#[derive(Debug)]
pub enum Statement {
    Query(Box<Query>),
    /// `INSERT`, `UPDATE`, `DELETE` or `MERGE`, or a query with one of them in its `WITH`.
    Modifying(Box<Modifying>),
    CreateTable(Box<CreateTable>),
    CopyInto(Box<CopyInto>),
    Unload(Box<Unload>),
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
    Show(Shown),
    AddToken(NewToken),
    Definition(Definition),
    Session(SessionCommand),
    Transaction(TransactionCommand),
}

/// A `SHOW` of something other than a setting.
#[derive(Debug)]
pub enum Shown {
    Versions(ObjectName),
    Grants(GrantListing),
    Tokens(Option<RoleName>),
    /// One of the coordinator's listings.
    Listing(&'static str),
}

/// Statements about objects.
#[derive(Debug)]
pub enum Definition {
    Create {
        name: ObjectName,
        if_exists: IfExists,
        temporary: bool,
        what: Creation,
    },
    Drop {
        kind: Kind,
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
    Alter {
        kind: Kind,
        name: ObjectName,
        if_exists: bool,
        alterations: Vec<Alteration>,
    },
    CreateRole {
        name: ObjectName,
        if_exists: IfExists,
        options: RoleOptions,
    },
    Grant(Granting),
    ReassignOwned {
        roles: Vec<RoleName>,
        to: RoleName,
    },
    DropOwned {
        roles: Vec<RoleName>,
        cascade: bool,
    },
    Undrop {
        kind: Kind,
        name: ObjectName,
    },
    Restore {
        name: ObjectName,
        moment: Box<Moment>,
    },
    Optimize(ObjectName),
    CreateIndex(CreateIndex),
    DropIndex {
        names: Vec<ObjectName>,
        if_exists: bool,
    },
    RenameIndex {
        name: ObjectName,
        if_exists: bool,
        to: String,
    },
    Comment {
        on: Commented,
        name: ObjectName,
        text: Option<String>,
    },
    Refresh {
        name: ObjectName,
        with_data: bool,
    },
    Truncate {
        tables: Vec<ObjectName>,
        restart_identity: bool,
        cascade: bool,
    },
    /// No lock is needed to read.
    Lock(Vec<ObjectName>, Option<crate::Lock>),
    /// `ANALYZE` or `VACUUM`. Statistics are written with the data, so there is nothing to do.
    Analyze {
        tag: &'static str,
        tables: Vec<ObjectName>,
    },
}

#[derive(Debug)]
pub enum Commented {
    Object(Kind),
    /// The last part of the name is the column's.
    Column,
    Constraint(String),
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IfExists {
    Fail,
    Skip,
    Replace,
}

#[derive(Debug)]
pub enum Creation {
    Database {
        owner: Option<RoleName>,
    },
    Schema {
        owner: Option<RoleName>,
    },
    View {
        columns: Vec<String>,
        query: Written<Box<Query>>,
        late_binding: bool,
    },
    /// The table gives its column names and layout.
    MaterializedView {
        table: Box<CreateTable>,
        query: Written<Box<Query>>,
    },
    Sequence(SequenceOptions),
    Stage {
        url: String,
        integration: Option<String>,
        format: Option<FileFormat>,
    },
    Integration {
        allowed_locations: Vec<String>,
        access: S3Access,
    },
    Clone {
        kind: Kind,
        source: ObjectName,
        moment: Option<Box<Moment>>,
    },
    Policy(Kind, Box<PolicyDefinition>),
    Warehouse(super::WarehouseOptions),
    Pipe(Written<Box<CopyInto>>),
}

/// Something parsed, with the text it came from.
#[derive(Debug)]
pub struct Written<T> {
    pub parsed: T,
    pub text: String,
}

/// `@schema.stage/some/path`
#[derive(Clone, Debug)]
pub struct StagePath {
    pub stage: Vec<String>,
    pub path: String,
}

impl fmt::Display for StagePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}/{}", self.stage.join("."), self.path)
    }
}

#[derive(Clone, Debug)]
pub struct CopyInto {
    pub table: ObjectName,
    pub source: StagePath,
    pub pattern: Option<String>,
    pub format: Option<FileFormat>,
    pub force: bool,
    /// `ON_ERROR = CONTINUE`
    pub skips_bad_rows: bool,
    /// Set by a pipe: the only files to load.
    pub only: Option<HashSet<StagedFile>>,
}

/// `COPY INTO @stage`, or `EXPORT TABLE`.
#[derive(Debug)]
pub struct Unload {
    pub destination: StagePath,
    pub query: Box<Query>,
    pub format: Option<FileFormat>,
    pub overwrite: bool,
    pub as_iceberg: bool,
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
    /// `SET SESSION CHARACTERISTICS`
    SetDefaultModes(TransactionModes),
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
    /// It undoes what cannot be done here, such as listening or deferring a constraint. With its command tag.
    Needless(&'static str),
    UseWarehouse(String),
    /// `ALTER SYSTEM DROP COORDINATOR`, with its address.
    DropCoordinator(String),
    /// `ALTER SYSTEM RUN COLLECTOR`
    Collect,
    DiscardAll,
    DiscardTemporary,
    Declare {
        name: String,
        query: Box<Statement>,
        /// It outlives its transaction.
        with_hold: bool,
    },
    Fetch {
        name: String,
        /// `None` for all.
        count: Option<u64>,
        /// `MOVE`, which gives no rows.
        skips: bool,
    },
    /// No name means all.
    Close(Option<String>),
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
