//! What a statement reads, writes and defines, for the audit trail.

use staddle_catalog::{Change, ColumnId, Extent, Grant, Kind, Object, ObjectId};

use super::Binder;
use crate::{Access, Step};

impl Binder<'_> {
    pub(super) fn accesses(&self) -> Vec<Access> {
        let entry = |action, object: &Object| Access {
            action,
            kind: object.kind(),
            path: self.full_name(object),
            columns: Vec::new(),
            detail: None,
        };
        let of = |action, id: ObjectId| self.object(id).map(|object| entry(action, &object));
        let of_stage = |action, label: &String| Access {
            action,
            kind: Kind::Stage,
            path: vec![label.clone()],
            columns: Vec::new(),
            detail: None,
        };
        let mut accesses: Vec<Access> = self.reading.stages.iter().map(|label| of_stage("READ", label)).collect();
        for (id, ids) in &self.reading.accessed {
            let Some(object) = self.environment.catalog.get(*id) else { continue };
            let columns = object
                .column_names()
                .into_iter()
                .filter(|(id, _)| ids.contains(id))
                .map(|(_, name)| name.into())
                .collect();
            accesses.push(Access { columns, ..entry("READ", object) });
        }
        for step in &self.steps {
            match step {
                Step::Write(write) if write.compaction.is_none() => {
                    let assigned = self.assigned.get(&write.table.id).filter(|_| !write.values.is_empty());
                    let is_written =
                        |id: &ColumnId| !write.values.is_empty() && assigned.is_none_or(|ids| ids.contains(id));
                    let columns = write
                        .table
                        .column_names()
                        .into_iter()
                        .filter(|(id, _)| is_written(id))
                        .map(|(_, name)| name.into());
                    accesses.push(Access { columns: columns.collect(), ..entry("WRITE", &write.table) });
                }
                Step::Unload(unloading) => accesses.push(of_stage("WRITE", &unloading.label)),
                Step::Define(changes) => accesses.extend(
                    changes
                        .iter()
                        .flat_map(|change| match change {
                            Change::Create(object) => vec![Some(entry("CREATE", object))],
                            Change::Replace(object) => vec![Some(entry("ALTER", object))],
                            Change::Drop { ids, .. } => ids.iter().map(|id| of("DROP", *id)).collect(),
                            Change::Swap(ids) => ids.iter().map(|id| of("ALTER", *id)).collect(),
                            Change::Undrop(id) => vec![
                                self.environment
                                    .catalog
                                    .dropped()
                                    .find(|it| it.object.id == *id)
                                    .map(|it| entry("UNDROP", &it.object)),
                            ],
                            Change::Truncate(table) | Change::SetRows { table, .. } => vec![of("WRITE", *table)],
                            Change::Grant { object, grant, is_given } => {
                                let detail = Some(self.grant_text(*object, grant, *is_given));
                                vec![
                                    of(if *is_given { "GRANT" } else { "REVOKE" }, *object)
                                        .map(|access| Access { detail, ..access }),
                                ]
                            }
                            _ => Vec::new(),
                        })
                        .flatten(),
                ),
                _ => {}
            }
        }
        accesses
    }

    fn grant_text(&self, object: ObjectId, grant: &Grant, is_given: bool) -> String {
        let extent = match (grant.extent, self.object(object)) {
            (Extent::Column(id), Some(object)) => {
                object.column_names().iter().filter(|it| it.0 == id).map(|it| format!(" ({})", it.1)).collect()
            }
            (Extent::Future { kind, .. }, _) => format!(" on future {kind}s"),
            _ => String::new(),
        };
        let grantee = self.object(grant.grantee).map_or("public".into(), |role| role.name.clone());
        let (option, way) = (if grant.is_option { "option for " } else { "" }, if is_given { "to" } else { "from" });
        format!("{option}{}{extent} {way} {grantee}", grant.privilege.name())
    }
}
