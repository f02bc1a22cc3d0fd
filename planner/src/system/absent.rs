//! Relations that clients read and that have no rows here, mostly for features that Staddle lacks.

use staddle_catalog::ObjectId;

use super::relation::{SystemRelation, relation};

pub(super) fn all() -> Vec<SystemRelation> {
    EMPTY.iter().map(|&(oid, name, columns)| relation(oid, name, columns, |_, _| {})).collect()
}

#[rustfmt::skip]
const EMPTY: &[(ObjectId, &str, &str)] = &[
    (2600, "pg_aggregate", "aggfnoid aggkind aggnumdirectargs:int2 aggtransfn aggfinalfn aggcombinefn aggserialfn
        aggdeserialfn aggmtransfn aggminvtransfn aggmfinalfn aggfinalextra:bool aggmfinalextra:bool aggfinalmodify
        aggmfinalmodify aggsortop:oid aggtranstype:oid aggtransspace:int4 aggmtranstype:oid aggmtransspace:int4
        agginitval aggminitval"),
    (2602, "pg_amop", "oid:oid amopfamily:oid amoplefttype:oid amoprighttype:oid amopstrategy:int2 amoppurpose
        amopopr:oid amopmethod:oid amopsortfamily:oid"),
    (2603, "pg_amproc", "oid:oid amprocfamily:oid amproclefttype:oid amprocrighttype:oid amprocnum:int2 amproc"),
    (12085, "pg_available_extension_versions", "name version installed:bool superuser:bool trusted:bool relocatable:bool
        schema requires:text[] comment"),
    (12081, "pg_available_extensions", "name default_version installed_version comment"),
    (2605, "pg_cast", "oid:oid castsource:oid casttarget:oid castfunc:oid castcontext castmethod"),
    (2607, "pg_conversion", "oid:oid conname connamespace:oid conowner:oid conforencoding:int4 contoencoding:int4
        conproc condefault:bool"),
    (2964, "pg_db_role_setting", "setdatabase:oid setrole:oid setconfig:text[]"),
    (3501, "pg_enum", "oid:oid enumtypid:oid enumsortorder:float4 enumlabel"),
    (3466, "pg_event_trigger", "oid:oid evtname evtevent evtowner:oid evtfoid:oid evtenabled evttags:text[]"),
    (3079, "pg_extension", "oid:oid extname extowner:oid extnamespace:oid extrelocatable:bool extversion extconfig:oid[]
        extcondition:text[]"),
    (2328, "pg_foreign_data_wrapper", "oid:oid fdwname fdwowner:oid fdwhandler:oid fdwvalidator:oid fdwacl:text[]
        fdwoptions:text[]"),
    (1417, "pg_foreign_server", "oid:oid srvname srvowner:oid srvfdw:oid srvtype srvversion srvacl:text[]
        srvoptions:text[]"),
    (3118, "pg_foreign_table", "ftrelid:oid ftserver:oid ftoptions:text[]"),
    (12010, "pg_group", "groname grosysid:oid grolist:oid[]"),
    (2611, "pg_inherits", "inhrelid:oid inhparent:oid inhseqno:int4 inhdetachpending:bool"),
    (2995, "pg_largeobject_metadata", "oid:oid lomowner:oid lomacl:text[]"),
    (2617, "pg_operator", "oid:oid oprname oprnamespace:oid oprowner:oid oprkind oprcanmerge:bool oprcanhash:bool
        oprleft:oid oprright:oid oprresult:oid oprcom:oid oprnegate:oid oprcode oprrest oprjoin"),
    (2753, "pg_opfamily", "oid:oid opfmethod:oid opfname opfnamespace:oid opfowner:oid"),
    (3350, "pg_partitioned_table", "partrelid:oid partstrat partnatts:int2 partdefid:oid partattrs:int2[]
        partclass:oid[] partcollation:oid[] partexprs"),
    (12018, "pg_policies", "schemaname tablename policyname permissive roles:text[] cmd qual with_check"),
    (3256, "pg_policy", "oid:oid polname polrelid:oid polcmd polpermissive:bool polroles:oid[] polqual polwithcheck"),
    (12095, "pg_prepared_statements", "name statement prepare_time:timestamptz parameter_types:regtype[]
        result_types:regtype[] from_sql:bool generic_plans:int8 custom_plans:int8"),
    (12090, "pg_prepared_xacts", "transaction gid prepared:timestamptz owner database"),
    (6104, "pg_publication", "oid:oid pubname pubowner:oid puballtables:bool pubinsert:bool pubupdate:bool
        pubdelete:bool pubtruncate:bool pubviaroot:bool"),
    (6237, "pg_publication_namespace", "oid:oid pnpubid:oid pnnspid:oid"),
    (6106, "pg_publication_rel", "oid:oid prpubid:oid prrelid:oid prqual prattrs:int2[]"),
    (12068, "pg_publication_tables", "pubname schemaname tablename attnames:text[] rowfilter"),
    (3541, "pg_range", "rngtypid:oid rngsubtype:oid rngmultitypid:oid rngcollation:oid rngsubopc:oid rngcanonical
        rngsubdiff"),
    (12023, "pg_rules", "schemaname tablename rulename definition"),
    (3596, "pg_seclabel", "objoid:oid classoid:oid objsubid:int4 provider label"),
    (1214, "pg_shdepend", "dbid:oid classid:oid objid:oid objsubid:int4 refclassid:oid refobjid:oid deptype"),
    (12234, "pg_stat_gssapi", "pid:int4 gss_authenticated:bool principal encrypted:bool credentials_delegated:bool"),
    (12053, "pg_stats", "schemaname tablename attname inherited:bool null_frac:float4 avg_width:int4 n_distinct:float4
        most_common_vals:text[] most_common_freqs:float4[] histogram_bounds:text[] correlation:float4"),
    (3381, "pg_statistic_ext", "oid:oid stxrelid:oid stxname stxnamespace:oid stxowner:oid stxkeys:int2[]
        stxstattarget:int2 stxkind:text[] stxexprs"),
    (6100, "pg_subscription", "oid:oid subdbid:oid subskiplsn subname subowner:oid subenabled:bool subbinary:bool
        substream subtwophasestate subdisableonerr:bool subpasswordrequired:bool subrunasowner:bool subfailover:bool
        subconninfo subslotname subsynccommit subpublications:text[] suborigin"),
    (2620, "pg_trigger", "oid:oid tgrelid:oid tgparentid:oid tgname tgfoid:oid tgtype:int2 tgenabled tgisinternal:bool
        tgconstrrelid:oid tgconstrindid:oid tgconstraint:oid tgdeferrable:bool tginitdeferred:bool tgnargs:int2
        tgattr:int2[] tgargs:bytea tgqual tgoldtable tgnewtable"),
    (3602, "pg_ts_config", "oid:oid cfgname cfgnamespace:oid cfgowner:oid cfgparser:oid"),
    (3600, "pg_ts_dict", "oid:oid dictname dictnamespace:oid dictowner:oid dicttemplate:oid dictinitoption"),
    (3601, "pg_ts_parser", "oid:oid prsname prsnamespace:oid prsstart prstoken prsend prsheadline prslextype"),
    (3764, "pg_ts_template", "oid:oid tmplname tmplnamespace:oid tmplinit tmpllexize"),
    (12338, "pg_user_mappings", "umid:oid srvid:oid srvname umuser:oid usename umoptions:text[]"),
    (13440, "domains", "domain_catalog domain_schema domain_name data_type character_maximum_length:int4
        character_octet_length:int4 character_set_catalog character_set_schema character_set_name collation_catalog
        collation_schema collation_name numeric_precision:int4 numeric_precision_radix:int4 numeric_scale:int4
        datetime_precision:int4 interval_type interval_precision:int4 domain_default udt_catalog udt_schema udt_name
        scope_catalog scope_schema scope_name maximum_cardinality:int4 dtd_identifier"),
    (13454, "parameters", "specific_catalog specific_schema specific_name ordinal_position:int4 parameter_mode is_result
        as_locator parameter_name data_type character_maximum_length:int4 character_octet_length:int4
        character_set_catalog character_set_schema character_set_name collation_catalog collation_schema collation_name
        numeric_precision:int4 numeric_precision_radix:int4 numeric_scale:int4 datetime_precision:int4 interval_type
        interval_precision:int4 udt_catalog udt_schema udt_name scope_catalog scope_schema scope_name
        maximum_cardinality:int4 dtd_identifier parameter_default"),
    (13497, "routines", "specific_catalog specific_schema specific_name routine_catalog routine_schema routine_name
        routine_type module_catalog module_schema module_name udt_catalog udt_schema udt_name data_type
        character_maximum_length:int4 character_octet_length:int4 character_set_catalog character_set_schema
        character_set_name collation_catalog collation_schema collation_name numeric_precision:int4
        numeric_precision_radix:int4 numeric_scale:int4 datetime_precision:int4 interval_type interval_precision:int4
        type_udt_catalog type_udt_schema type_udt_name scope_catalog scope_schema scope_name maximum_cardinality:int4
        dtd_identifier routine_body routine_definition external_name external_language parameter_style is_deterministic
        sql_data_access is_null_call sql_path schema_level_routine max_dynamic_result_sets:int4 is_user_defined_cast
        is_implicitly_invocable security_type to_sql_specific_catalog to_sql_specific_schema to_sql_specific_name
        as_locator created:timestamptz last_altered:timestamptz new_savepoint_level is_udt_dependent
        result_cast_from_data_type result_cast_as_locator result_cast_char_max_length:int4
        result_cast_char_octet_length:int4 result_cast_char_set_catalog result_cast_char_set_schema
        result_cast_char_set_name result_cast_collation_catalog result_cast_collation_schema result_cast_collation_name
        result_cast_numeric_precision:int4 result_cast_numeric_precision_radix:int4 result_cast_numeric_scale:int4
        result_cast_datetime_precision:int4 result_cast_interval_type result_cast_interval_precision:int4
        result_cast_type_udt_catalog result_cast_type_udt_schema result_cast_type_udt_name result_cast_scope_catalog
        result_cast_scope_schema result_cast_scope_name result_cast_maximum_cardinality:int4
        result_cast_dtd_identifier"),
    (13560, "triggers", "trigger_catalog trigger_schema trigger_name event_manipulation event_object_catalog
        event_object_schema event_object_table action_order:int4 action_condition action_statement action_orientation
        action_timing action_reference_old_table action_reference_new_table action_reference_old_row
        action_reference_new_row created:timestamptz"),
];
