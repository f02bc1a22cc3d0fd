//! The built-in scalar functions, as `pg_proc` lists them.

use staddle_catalog::{ObjectId, SqlType};
use staddle_engine::functions::{Builtin, Parameter, named_builtins};

use super::System;
use super::answers::Answers;
use super::relation::{SystemRelation, relation};
use super::types::procedure_oid;

pub(super) fn all() -> Vec<SystemRelation> {
    vec![relation(
        1255,
        "pg_proc",
        "oid:oid proname pronamespace:oid=11 proowner:oid=$owner prolang:oid=12 procost:float4=1 prorows:float4=0
         provariadic:oid=0 prosupport=- prokind=f prosecdef:bool=f proleakproof:bool=f proisstrict:bool=f
         proretset:bool=f provolatile=s proparallel=s pronargs:int2 pronargdefaults:int2 prorettype:oid
         proargtypes:oidvector proallargtypes:oid[]=null proargmodes:text[]=null proargnames:text[]=null
         proargdefaults=null protrftypes:oid[]=null prosrc= probin=null prosqlbody=null proconfig:text[]=null
         proacl:text[]=null",
        |_, rows| {
            for (oid, function, types) in listed() {
                let oids = types.iter().map(|sql_type| sql_type.oid().to_string()).collect::<Vec<_>>().join(" ");
                rows.add(&[
                    &oid,
                    &function.name,
                    &types.len(),
                    &function.defaults.len(),
                    &returns(function, &types).oid(),
                    &oids,
                ]);
            }
        },
    )]
}

/// Those whose parameters each have one type.
fn listed() -> impl Iterator<Item = (ObjectId, &'static Builtin, Vec<SqlType>)> {
    named_builtins().filter_map(|function| {
        let fixed =
            |parameter: &Parameter| if let Parameter::Of(sql_type) = parameter { Some(*sql_type) } else { None };
        let types: Vec<SqlType> = function.parameters.iter().map(fixed).collect::<Option<_>>()?;
        Some((procedure_oid(&format!("{}({})", function.name, names(&types))), function, types))
    })
}

fn names(types: &[SqlType]) -> String {
    types.iter().map(|sql_type| sql_type.name()).collect::<Vec<_>>().join(", ")
}

fn returns(function: &Builtin, types: &[SqlType]) -> SqlType {
    function.return_type(types, &vec![None; types.len()])
}

pub fn function_arguments(_: &System<'_>, _: Option<ObjectId>) -> Answers {
    listed().map(|(oid, _, types)| (oid, names(&types))).collect()
}

pub fn function_results(_: &System<'_>, _: Option<ObjectId>) -> Answers {
    listed().map(|(oid, function, types)| (oid, returns(function, &types).name())).collect()
}
