//! The system relations in `FROM`, the catalog's functions, and OIDs that are written as names.
//!
//! Workers have no catalog. So a function of an OID becomes a look-up in constant arrays that hold its
//! answer for every object, or for just one if the OID is a constant.

use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use staddle_catalog::SqlType::{self, Bool, Int8, Text};
use staddle_catalog::{Error, Kind, Object, ObjectId, OidKind, Result};
use staddle_engine::functions::cast::Context;
use staddle_engine::functions::lookup::settle_oid;
use staddle_engine::values::{ColumnBuilder, Zone};
use staddle_storage::types::list_array;

use super::Binder;
use super::scope::{Named, Relation, Typed, Untyped};
use crate::Step;
use crate::plans::{as_bool, as_integer, column};
use crate::source::{Origin, schema_of};
use crate::system::answers::{self, Answers, TextAnswers};
use crate::system::{self, Body, SYSTEM_SCHEMA, System, SystemRelation};

/// They describe things that do not exist here, so every OID is unknown to them.
const ALWAYS_NULL: &str = "pg_get_function_sqlbody pg_get_functiondef pg_get_partition_constraintdef \
    pg_get_partkeydef pg_get_ruledef pg_get_statisticsobjdef pg_get_statisticsobjdef_columns pg_get_triggerdef";

/// Nothing of these kinds exists outside `pg_catalog`.
const ALWAYS_VISIBLE: &str = "collation conversion function opclass operator opfamily statistics_obj ts_config \
    ts_dict ts_parser ts_template";

fn is_one_of(name: &str, prefix: &str, words: &str, suffix: &str) -> bool {
    let middle = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
    middle.is_some_and(|middle| words.split(' ').any(|word| word == middle))
}

fn boolean(value: bool) -> Typed {
    Typed::boolean(lit(value))
}

/// The same expression, under another type that is held alike.
fn relabelled(value: Typed, sql_type: SqlType) -> Typed {
    Typed { sql_type, ..value }
}

/// `Some` if the OID is a constant. NULL is taken as 0, which no object has.
fn constant_oid(oid: &Typed) -> Option<ObjectId> {
    oid.expr.as_literal()?;
    Some(as_integer(&oid.expr).and_then(|oid| ObjectId::try_from(oid).ok()).unwrap_or(0))
}

fn constant_array(element: SqlType, texts: impl ExactSizeIterator<Item = impl AsRef<str>>) -> Result<Typed> {
    let (offsets, mut elements) = (OffsetBuffer::from_lengths([texts.len()]), ColumnBuilder::new(element, Zone::UTC));
    for text in texts {
        elements.push_text(text.as_ref())?;
    }
    let array = list_array(offsets, elements.finish(), None);
    Ok(Typed::literal(ScalarValue::try_from_array(&array, 0).map_err(Error::internal)?, element.array()))
}

impl Binder<'_> {
    pub(super) fn system_relation(&mut self, name: &[String]) -> Result<Option<Relation>> {
        let system = System::new(self.environment);
        let (database, inside) = name.split_at(usize::from(name.len() == 3));
        let Some(Body::System(relation)) = system.find_relation(inside).map(|class| class.body) else {
            return Ok(None);
        };
        if relation.schema().name == SYSTEM_SCHEMA {
            return self.system_view(name);
        }
        if database.iter().any(|database| database != system.database_name()) {
            return Err(Error::unsupported("reading another database's catalog").hint("Connect to that database."));
        }
        let table = [system.database_name(), relation.schema().name, relation.name].map(str::to_owned);
        self.system_rows(relation, table.to_vec()).map(Some)
    }

    /// `pg_get_keywords()`, in `FROM`.
    pub(super) fn keywords(&mut self, label: &str) -> Result<Relation> {
        self.system_rows(&system::keywords(), vec![label.to_owned()])
    }

    fn system_rows(&mut self, relation: &SystemRelation, table: Vec<String>) -> Result<Relation> {
        let table: Arc<[String]> = table.into();
        let (mut fields, mut named) = (Vec::<(String, SqlType)>::new(), Vec::new());
        for (declared, number) in relation.columns.iter().zip(1i16..) {
            let field = self.fresh_name(declared.name);
            let value = Typed::new(column(field.as_str()), declared.sql_type);
            let origin = (relation.oid != 0).then_some((relation.oid, number));
            named.push(Named { table: Arc::clone(&table), origin, ..Named::new(declared.name, value) });
            fields.push((field, declared.sql_type));
        }
        let batches = relation.batches(&System::new(self.environment), &schema_of(&fields))?;
        self.scan(Origin::Rows(batches), named, false)
    }

    pub(super) fn catalog_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let is_pretty = arguments.last().and_then(|last| as_bool(&last.expr)).unwrap_or(false);
        let value = match (name, arguments) {
            ("obj_description", [oid]) => self.by_pair(oid, Typed::text(""), answers::object_comments)?,
            ("obj_description", [oid, listing]) => self.by_pair(oid, listing.clone(), answers::object_comments)?,
            ("shobj_description", [oid, listing]) => self.by_pair(oid, listing.clone(), answers::shared_comments)?,
            ("col_description", [oid, number]) => {
                let number = self.coerce(number.clone(), SqlType::Int4, Context::Assignment)?;
                self.by_pair(oid, number, answers::column_comments)?
            }
            ("to_regclass", [text]) => self.find_oid(text.clone(), OidKind::Class, false)?,
            ("to_regtype", [text]) => self.find_oid(text.clone(), OidKind::Type, false)?,
            ("to_regnamespace", [text]) => self.find_oid(text.clone(), OidKind::Namespace, false)?,
            ("pg_table_is_visible", [oid]) => self.by_oid(oid, Bool, answers::class_visibility)?,
            ("pg_type_is_visible", [oid]) => self.by_oid(oid, Bool, answers::type_visibility)?,
            ("pg_get_userbyid", [oid]) => {
                let oid = self.oid_argument(oid)?;
                let known = self.by_oid(&oid, Text, answers::user_names)?;
                let digits = self.oid_digits(oid)?;
                let unknown = self.call("||", vec![Typed::text("unknown (OID="), digits])?;
                let unknown = self.call("||", vec![unknown, Typed::text(")")])?;
                self.coalesce(vec![known, unknown])?
            }
            ("pg_get_function_arguments" | "pg_get_function_identity_arguments", [oid]) => {
                self.by_oid(oid, Text, answers::function_arguments)?
            }
            ("pg_get_function_result", [oid]) => self.by_oid(oid, Text, answers::function_results)?,
            ("pg_get_viewdef", [oid] | [oid, _]) => self.by_oid(oid, Text, answers::view_queries)?,
            ("pg_get_constraintdef", [oid] | [oid, _]) => {
                self.by_oid(oid, Text, |system, only| answers::constraint_texts(system, only, is_pretty))?
            }
            ("pg_get_indexdef", [oid] | [oid, _, _]) => {
                let part = arguments.get(1).cloned().unwrap_or(Typed::int4(0));
                let part = self.coerce(part, SqlType::Int4, Context::Assignment)?;
                self.by_pair(oid, part, |system, only| answers::index_texts(system, only, is_pretty))?
            }
            ("pg_get_serial_sequence", [table, column_name]) => {
                let table = self.oid_named(table.clone(), OidKind::Class)?;
                self.by_pair(&table, column_name.clone(), answers::owned_sequences)?
            }
            ("pg_relation_size", [oid, _])
            | ("pg_relation_size" | "pg_table_size" | "pg_total_relation_size", [oid]) => self.relation_size(oid)?,
            ("pg_database_size", [database]) => self.database_size(database)?,
            ("pg_indexes_size" | "pg_tablespace_size", [_]) => Typed::int8(0),
            ("current_schemas", [with_implicit]) => {
                let with_implicit = self.coerce(with_implicit.clone(), Bool, Context::Implicit)?;
                if with_implicit.expr.as_literal().is_none() {
                    return Err(Error::unsupported("current_schemas of a value that is not constant"));
                }
                let path = System::new(self.environment).search_path(as_bool(&with_implicit.expr) == Some(true));
                constant_array(Text, path.iter().map(|schema| schema.name))?
            }
            ("pg_my_temp_schema", []) => {
                let oid = System::new(self.environment).namespace("pg_temp").map_or(0, |schema| schema.oid);
                Typed::new(lit(i64::from(oid)), SqlType::OID)
            }
            ("pg_is_other_temp_schema", [oid]) => {
                let known = self.by_oid(oid, Bool, answers::others_temporary_schemas)?;
                self.coalesce(vec![known, boolean(false)])?
            }
            ("pg_is_in_recovery", []) | ("pg_relation_is_publishable" | "row_security_active", [_]) => boolean(false),
            ("pg_client_encoding" | "getdatabaseencoding", []) => Typed::text("UTF8"),
            ("pg_tablespace_location", [_]) => Typed::text(""),
            // A set, and an empty one. psql only compares it with OIDs, for which one NULL does as well.
            ("pg_partition_ancestors" | "pg_partition_root", [_]) => Typed::null(SqlType::Oid(OidKind::Class))?,
            (_, [_] | [_, _]) if is_one_of(name, "", ALWAYS_NULL, "") => Typed::null(Text)?,
            (_, [_]) if is_one_of(name, "pg_", ALWAYS_VISIBLE, "_is_visible") => boolean(true),
            ("set_config", [setting, value, is_local]) => self.set_config(setting, value, is_local)?,
            ("pg_sleep", [seconds]) => self.sleep(seconds)?,
            ("pg_backend_pid", []) => Typed::int4(self.environment.session_number),
            // No advisory lock can be taken.
            ("pg_advisory_unlock_all", []) => Typed::text(""),
            (_, [_, _, ..]) if let Some(answer) = self.privilege_function(name, arguments)? => answer,
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    /// It takes effect before the statement's rows are made, and so cannot depend on them.
    fn set_config(&mut self, name: &Typed, value: &Typed, is_local: &Typed) -> Result<Typed> {
        let mut convert = |value: &Typed, to| self.coerce(value.clone(), to, Context::Implicit);
        let (name, value, is_local) = (convert(name, Text)?, convert(value, Text)?, convert(is_local, Bool)?);
        let is_constant = [&name, &value, &is_local].iter().all(|argument| argument.expr.as_literal().is_some());
        if !is_constant || self.reading.view.is_some() || !self.frame.scope.0.is_empty() {
            return Err(Error::unsupported("set_config in a view, over a table or of values that are not constant"));
        }
        self.steps.extend(name.as_text().map(|name| Step::Set {
            name: name.to_owned(),
            value: value.as_text().map(str::to_owned),
            local: as_bool(&is_local.expr) == Some(true),
        }));
        Ok(value)
    }

    fn sleep(&mut self, seconds: &Typed) -> Result<Typed> {
        let seconds = self.coerce(seconds.clone(), SqlType::Float8, Context::Implicit)?;
        let (Some(&ScalarValue::Float64(seconds)), []) = (seconds.expr.as_literal(), &self.frame.scope.0[..]) else {
            return Err(Error::unsupported("pg_sleep for each row of a table"));
        };
        self.steps
            .extend(seconds.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok()).map(Step::Sleep));
        Ok(Typed::text(""))
    }

    /// Casts text to `regclass`, `regtype` or `regnamespace`.
    pub(super) fn oid_named(&mut self, text: Typed, kind: OidKind) -> Result<Typed> {
        self.find_oid(text, kind, true)
    }

    /// The text that PostgreSQL prints for an OID of any kind.
    pub(super) fn oid_name(&mut self, oid: Typed) -> Result<Typed> {
        let name = match oid.sql_type {
            SqlType::Oid(OidKind::Class) => self.by_oid(&oid, Text, answers::class_names)?,
            SqlType::Oid(OidKind::Namespace) => self.by_oid(&oid, Text, answers::schema_names)?,
            SqlType::Oid(OidKind::Procedure) => self.by_oid(&oid, Text, answers::procedure_names)?,
            SqlType::Oid(OidKind::Type) => self.apply("$type_name", 0, vec![oid.clone()], Text)?,
            _ => return self.oid_digits(oid),
        };
        let digits = self.oid_digits(oid)?;
        self.coalesce(vec![name, digits])
    }

    pub(super) fn oid_digits(&mut self, oid: Typed) -> Result<Typed> {
        self.coerce(relabelled(oid, Int8), Text, Context::Assignment)
    }

    fn find_oid(&mut self, text: Typed, kind: OidKind, must_exist: bool) -> Result<Typed> {
        let (text, returns) = (self.coerce(text, Text, Context::Assignment)?, SqlType::Oid(kind));
        let system = System::new(self.environment);
        if text.is_null() {
            return Typed::null(returns);
        }
        if let Some(name) = text.as_text() {
            return match settle_oid(answers::oid_named(&system, name, kind).map(i64::from), name, kind) {
                Ok(oid) => Ok(Typed::new(lit(oid), returns)),
                Err(error) if must_exist => Err(error),
                Err(_) => Typed::null(returns),
            };
        }
        let key = self.apply("$name_key", 0, vec![text.clone()], Text)?;
        let found = match kind {
            OidKind::Plain | OidKind::Procedure => Typed::null(returns)?,
            OidKind::Type => self.apply("$type_named", 0, vec![text.clone()], returns)?,
            OidKind::Class => self.look_up(key, &answers::classes_by_name(&system), returns)?,
            OidKind::Namespace => self.look_up(key, &answers::schemas_by_name(&system), returns)?,
        };
        self.apply("$oid", 0, vec![found, text, boolean(must_exist)], returns)
    }

    /// Text is the name of a relation, or digits.
    pub(super) fn oid_argument(&mut self, value: &Typed) -> Result<Typed> {
        let oid = match (value.sql_type, value.untyped) {
            (SqlType::Oid(_), _) => value.clone(),
            (sql_type, None | Some(Untyped::Literal)) if sql_type.is_text() => {
                self.oid_named(value.clone(), OidKind::Class)?
            }
            _ => self.coerce(value.clone(), SqlType::OID, Context::Assignment)?,
        };
        Ok(relabelled(oid, SqlType::OID))
    }

    fn by_oid(
        &mut self,
        oid: &Typed,
        returns: SqlType,
        table: impl FnOnce(&System<'_>, Option<ObjectId>) -> Answers,
    ) -> Result<Typed> {
        let oid = self.oid_argument(oid)?;
        let entries = table(&System::new(self.environment), constant_oid(&oid));
        self.look_up(oid, &entries, returns)
    }

    fn by_pair(
        &mut self,
        oid: &Typed,
        detail: Typed,
        table: impl FnOnce(&System<'_>, Option<ObjectId>) -> TextAnswers,
    ) -> Result<Typed> {
        let (oid, detail) = (self.oid_argument(oid)?, self.coerce(detail, Text, Context::Assignment)?);
        let entries = table(&System::new(self.environment), constant_oid(&oid));
        let key = self.apply("$pair", 0, vec![oid, detail], Text)?;
        self.look_up(key, &entries, Text)
    }

    pub(super) fn look_up(&self, key: Typed, entries: &[(impl ToString, String)], returns: SqlType) -> Result<Typed> {
        if entries.is_empty() || key.is_null() {
            return Typed::null(returns);
        }
        let keys = constant_array(key.sql_type, entries.iter().map(|(known, _)| known.to_string()))?;
        let values = constant_array(returns, entries.iter().map(|(_, value)| value.as_str()))?;
        self.apply("$lookup", 0, vec![key, keys, values], returns)
    }

    fn stored_bytes(&mut self, table: &Object) -> u64 {
        self.manifest(table).partitions.iter().map(|partition| partition.file.bytes).sum()
    }

    fn relation_size(&mut self, oid: &Typed) -> Result<Typed> {
        let oid = self.oid_argument(oid)?;
        let mut sizes = Answers::new();
        for (class, table) in answers::stored_tables(&System::new(self.environment), constant_oid(&oid)) {
            if table.is_none_or(|table| table.protections().is_empty() || self.sees_all_of(table)) {
                sizes.push((class, table.map_or(0, |table| self.stored_bytes(table)).to_string()));
            }
        }
        self.look_up(oid, &sizes, Int8)
    }

    /// By name or by OID.
    fn database_size(&mut self, database: &Typed) -> Result<Typed> {
        let (key, catalog) = (self.coerce(database.clone(), Text, Context::Assignment)?, self.environment.catalog);
        let mut sizes = TextAnswers::new();
        for database in catalog.objects().filter(|object| object.kind() == Kind::Database) {
            let names = [database.name.clone(), database.id.to_string()];
            if key.is_null() || key.as_text().is_some_and(|wanted| names.iter().all(|name| name != wanted)) {
                continue;
            }
            let inside = catalog.dependents(database.id).flat_map(|schema| catalog.dependents(schema.id));
            let bytes: u64 =
                inside.filter(|object| object.as_table().is_some()).map(|table| self.stored_bytes(table)).sum();
            sizes.extend(names.map(|name| (name, bytes.to_string())));
        }
        self.look_up(key, &sizes, Int8)
    }
}
