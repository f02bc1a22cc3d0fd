//! `CREATE`, `DROP` and the other statements about objects.

use sqlparser::tokenizer::Token;
use staddle_catalog::{Credentials, Error, Kind, Result, S3Access, Secret, bail};

use super::statement::*;
use super::{CreateTable, Reader, RoleName, keyword_text, name_parts, parse_query};
use crate::{Lock, quote_identifier};

const KINDS: [(&str, Kind); 15] = [
    ("masking policy", Kind::MaskingPolicy),
    ("row access policy", Kind::RowPolicy),
    ("warehouse", Kind::Warehouse),
    ("role", Kind::Role),
    ("user", Kind::Role),
    ("group", Kind::Role),
    ("table", Kind::Table),
    ("view", Kind::View),
    ("materialized view", Kind::MaterializedView),
    ("sequence", Kind::Sequence),
    ("schema", Kind::Schema),
    ("database", Kind::Database),
    ("stage", Kind::Stage),
    ("pipe", Kind::Pipe),
    ("storage integration", Kind::Integration),
];

impl Reader<'_> {
    pub(super) fn kind(&mut self, verb: &str) -> Result<Kind> {
        const OTHERS: &str = "aggregate cast collation default domain extension foreign function index \
            operator policy procedure row rule server tablespace trigger type";
        self.one_of(&KINDS).ok_or_else(|| {
            match keyword_text(self.peek()).filter(|word| OTHERS.split(' ').any(|other| other == word)) {
                Some(word) => Error::unsupported(format_args!("{verb} {}", word.to_uppercase())),
                None => self.unexpected(),
            }
        })
    }

    /// The statements here other than `CREATE`, whose first word has been taken.
    pub(super) fn definition(&mut self, word: &str) -> Result<Option<Definition>> {
        Ok(Some(match word {
            "drop" if self.words("index") => {
                self.words("concurrently");
                let (if_exists, names, _) = (self.words("if exists"), self.list(Self::name)?, self.cascade());
                Definition::DropIndex { names, if_exists }
            }
            "drop" if self.words("owned by") => {
                Definition::DropOwned { roles: self.list(Self::role_name)?, cascade: self.cascade() }
            }
            "reassign" => {
                let roles = self.expect("owned by").and_then(|()| self.list(Self::role_name))?;
                Definition::ReassignOwned { roles, to: self.expect("to").and_then(|()| self.role_name())? }
            }
            "undrop" => Definition::Undrop { kind: self.kind("UNDROP")?, name: self.name()? },
            "restore" => self.restore()?,
            "optimize" => {
                let _ = matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_)) && self.words("table");
                Definition::Optimize(self.name()?)
            }
            "alter" if self.words("default privileges") => self.default_privileges()?,
            "drop" => Definition::Drop {
                kind: self.kind("DROP")?,
                if_exists: self.words("if exists"),
                names: self.list(Self::name)?,
                cascade: self.cascade(),
            },
            "alter" if self.is_word(0, "system") => return Ok(None),
            "alter" if self.words("index") => {
                let (if_exists, name) = (self.words("if exists"), self.name()?);
                self.expect("rename to")?;
                Definition::RenameIndex { name, if_exists, to: self.identifier()? }
            }
            "alter" => {
                let (kind, if_exists, _, name) =
                    (self.kind("ALTER")?, self.words("if exists"), self.words("only"), self.name()?);
                Definition::Alter { kind, name, if_exists, alterations: self.alterations(kind)? }
            }
            "grant" | "revoke" => self.granting(word == "grant", None)?,
            "comment" => self.comment()?,
            "refresh" => {
                self.expect("materialized view")?;
                self.words("concurrently");
                Definition::Refresh { name: self.name()?, with_data: self.with_data() }
            }
            "truncate" => {
                let (_, _, tables) = (self.words("table"), self.words("only"), self.list(Self::name)?);
                let restart_identity = !self.words("continue identity") && self.words("restart identity");
                Definition::Truncate { tables, restart_identity, cascade: self.cascade() }
            }
            "lock" => {
                let (_, tables) = (self.words("table"), self.list(Self::name)?);
                let weak = [
                    ("in access share mode", None),
                    ("in row share mode", None),
                    ("in row exclusive mode", Some(Lock::Append)),
                ];
                let lock = self.one_of(&weak).unwrap_or(Some(Lock::Exclusive));
                if self.words("in") {
                    while ["access", "row", "share", "update", "exclusive"].iter().any(|word| self.words(word)) {}
                    self.expect("mode")?;
                }
                self.refuse(&["nowait"])?;
                Definition::Lock(tables, lock)
            }
            "analyze" | "analyse" | "vacuum" => {
                while ["full", "verbose", "analyze"].iter().any(|option| self.words(option)) {}
                self.optional_list(Self::option)?;
                let table = |reader: &mut Self| reader.name().and_then(|name| reader.optional_names().map(|_| name));
                let tables = if self.at_end() { Vec::new() } else { self.list(table)? };
                Definition::Analyze { tag: if word == "vacuum" { "VACUUM" } else { "ANALYZE" }, tables }
            }
            _ => return Ok(None),
        }))
    }

    fn comment(&mut self) -> Result<Definition> {
        self.expect("on")?;
        let on = if self.words("column") {
            Commented::Column
        } else if self.words("index") {
            Commented::Index
        } else if self.words("constraint") {
            let constraint = self.identifier()?;
            self.expect("on").map(|()| Commented::Constraint(constraint))?
        } else {
            Commented::Object(self.kind("COMMENT ON")?)
        };
        let name = self.name()?;
        self.expect("is")?;
        let text = (!self.words("null")).then(|| self.value()).transpose()?;
        Ok(Definition::Comment { on, name, text: text.filter(|text| !text.is_empty()) })
    }

    pub(super) fn create(&mut self) -> Result<Statement> {
        if let Some(is_unique) = self.one_of(&[("index", false), ("unique index", true)]) {
            return self.index(is_unique).map(Definition::CreateIndex).map(Statement::Definition);
        }
        if let Some(can_login) = self.role_word() {
            return self.create_role(can_login).map(Statement::Definition);
        }
        let replace = self.words("or replace");
        let _ = self.words("local") || self.words("global");
        let temporary = self.words("temp") || self.words("temporary");
        // Every table is as durable as any other.
        let _ = self.words("unlogged") || self.words("transient");
        let is_recursive = self.is_word(1, "view") && self.words("recursive");
        let kind = self.kind("CREATE")?;
        let (skips, name) = (self.words("if not exists"), self.name()?);
        let is_clone = matches!(kind, Kind::Table | Kind::Schema | Kind::Database) && self.words("clone");
        let is_replaceable = is_clone
            || !matches!(
                kind,
                Kind::Database | Kind::Schema | Kind::MaterializedView | Kind::Sequence | Kind::Warehouse
            );
        let if_exists = match (replace, skips) {
            (true, true) => bail!(SyntaxError, "OR REPLACE and IF NOT EXISTS cannot be used together"),
            (true, false) if !is_replaceable => {
                return Err(Error::unsupported(format_args!("CREATE OR REPLACE {}", kind.to_string().to_uppercase())));
            }
            (true, false) => IfExists::Replace,
            (false, true) => IfExists::Skip,
            (false, false) => IfExists::Fail,
        };
        if temporary && !matches!(kind, Kind::Table | Kind::View | Kind::Sequence) {
            bail!(SyntaxError, "a {kind} cannot be temporary");
        }
        self.refuse(&["clone"])?;
        let mut table = CreateTable { if_exists, temporary, ..CreateTable::named(name.clone()) };
        let what = match kind {
            _ if is_clone => Creation::Clone { kind, source: self.name()?, moment: self.moment()?.map(Box::new) },
            Kind::MaskingPolicy | Kind::RowPolicy => Creation::Policy(kind, Box::new(self.policy()?)),
            Kind::Table => return self.table(table).map(Box::new).map(Statement::CreateTable),
            Kind::View => {
                let columns = self.optional_names()?;
                self.expect("as")?;
                let mut query = self.written(Self::query)?;
                if is_recursive {
                    let own = quote_identifier(&name_parts(&name).pop().unwrap_or_default());
                    let names = columns.iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", ");
                    query.text =
                        format!("WITH RECURSIVE {own} ({names}) AS ({}\n) SELECT {names} FROM {own}", query.text);
                    query.parsed = parse_query(&query.text).map_err(Error::without_location)?;
                }
                Creation::View { columns, query, late_binding: self.words("with no schema binding") }
            }
            Kind::MaterializedView => {
                self.table_heading(&mut table)?;
                self.expect("as")?;
                let query = self.written(Self::query)?;
                table.with_data = self.with_data();
                Creation::MaterializedView { table: Box::new(table), query }
            }
            Kind::Sequence => Creation::Sequence(self.sequence_options()?),
            Kind::Pipe => self.pipe()?,
            Kind::Stage => self.stage_options()?,
            Kind::Integration => self.integration_options()?,
            Kind::Schema => {
                Creation::Schema { owner: self.words("authorization").then(|| self.role_name()).transpose()? }
            }
            Kind::Database => Creation::Database { owner: self.database_owner()? },
            Kind::Warehouse => {
                self.words("with");
                Creation::Warehouse(self.warehouse_options(true)?)
            }
            Kind::Role => return Err(self.unexpected()),
        };
        Ok(Statement::Definition(Definition::Create { name, if_exists, temporary, what }))
    }

    fn database_owner(&mut self) -> Result<Option<RoleName>> {
        self.words("with");
        self.assignment("owner").then(|| self.role_name()).transpose()
    }

    fn stage_options(&mut self) -> Result<Creation> {
        let (mut url, mut integration, mut format) = (None, None, None);
        while !self.at_end() {
            if self.assignment("url") {
                url = Some(self.value()?);
            } else if self.assignment("storage_integration") {
                integration = Some(self.identifier()?);
            } else if self.assignment("file_format") {
                format = Some(self.file_format()?);
            } else {
                return Err(self.unexpected());
            }
        }
        let Some(url) = url else { bail!(SyntaxError, "a stage needs a URL") };
        Ok(Creation::Stage { url, integration, format })
    }

    fn integration_options(&mut self) -> Result<Creation> {
        let (mut allowed_locations, mut access) = (Vec::new(), S3Access::default());
        while !self.at_end() {
            if self.assignment("allowed_locations") {
                allowed_locations = self.parenthesized(|reader| reader.list(Self::value))?;
            } else if self.assignment("endpoint") {
                if access.endpoint.insert(self.value()?).contains('@') {
                    bail!(
                        InvalidParameterValue,
                        "an endpoint cannot have a user or a password in it: give CREDENTIALS"
                    );
                }
            } else if self.assignment("region") {
                access.region = Some(self.value()?);
            } else if self.assignment("account") {
                access.account = Some(self.value()?);
            } else if self.assignment("credentials") {
                // A syntax error would quote the text near it, which may be the secret.
                let Ok(Some(keys)) = self.parenthesized(Self::credentials) else {
                    bail!(
                        SyntaxError,
                        "CREDENTIALS must be (AWS_KEY_ID = '...' AWS_SECRET_KEY = '...'), \
                         (GCS_SERVICE_ACCOUNT_KEY = '...') or (AZURE_STORAGE_KEY = '...')"
                    );
                };
                access.keys = Some(keys);
            } else {
                return Err(self.unexpected());
            }
        }
        if allowed_locations.is_empty() {
            bail!(SyntaxError, "a storage integration needs ALLOWED_LOCATIONS");
        }
        Ok(Creation::Integration { allowed_locations, access })
    }

    fn credentials(&mut self) -> Result<Option<Credentials>> {
        if let Some(key) = self.assigned_string("gcs_service_account_key")? {
            return Ok(Some(Credentials::Google(Secret(key))));
        }
        if let Some(key) = self.assigned_string("azure_storage_key")? {
            return Ok(Some(Credentials::Azure(Secret(key))));
        }
        let id = self.assigned_string("aws_key_id")?;
        self.symbol(Token::Comma);
        Ok(id.zip(self.assigned_string("aws_secret_key")?).map(|(id, key)| Credentials::Aws(Secret(id), Secret(key))))
    }
}
