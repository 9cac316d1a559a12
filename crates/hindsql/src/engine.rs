//! A table's `ENGINE` clause: what it must agree with, and its settings.

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use hindsql_replacing::{Definition, Rules};
use hindsql_sql::{Engine, flag, names_in};
use hindsql_store::{TableSchema, TableState, suggest};

pub(crate) const PROPERTY: &str = "hindsql.engine";
const MERGE_AGE: &str = "min_age_to_force_merge_seconds";
const NULLABLE_KEY: &str = "allow_nullable_key";

/// The settings that do something, each with its default and meaning.
pub(crate) const SETTINGS: [[&str; 3]; 2] = [
    [
        NULLABLE_KEY,
        "0",
        "Whether a replacing table's key may have Nullable columns. NULL then equals NULL.",
    ],
    [
        MERGE_AGE,
        "0",
        "Files this old are merged and rid of dead rows at the next write or OPTIMIZE. 0 turns it off.",
    ],
];

/// They tune ClickHouse's storage, or allow what is always allowed here.
const HINTS: [&str; 23] = [
    "allow_experimental_replacing_merge_with_cleanup",
    "auto_statistics_types",
    "deduplicate_merge_projection_mode",
    "enable_block_number_column",
    "lightweight_mutation_projection_mode",
    "enable_block_offset_column",
    "index_granularity",
    "index_granularity_bytes",
    "max_bytes_to_merge_at_max_space_in_pool",
    "max_compress_block_size",
    "max_parts_in_total",
    "merge_max_block_size",
    "merge_selector_base",
    "merge_with_ttl_timeout",
    "min_age_to_force_merge_on_partition_only",
    "min_bytes_for_wide_part",
    "min_compress_block_size",
    "min_rows_for_wide_part",
    "old_parts_lifetime",
    "parts_to_delay_insert",
    "parts_to_throw_insert",
    "storage_policy",
    "ttl_only_drop_parts",
];

pub(crate) fn of(state: &TableState) -> Result<Option<Engine>> {
    state.property(PROPERTY)
}

pub(crate) fn name(engine: &Engine) -> &'static str {
    if engine.replaces { "ReplacingMergeTree" } else { "MergeTree" }
}

pub(crate) fn definition(engine: &Engine) -> Option<Definition> {
    engine.replaces.then(|| Definition {
        key: engine.order_by.clone(),
        version: engine.version.clone(),
        marker: engine.marker.clone(),
    })
}

pub(crate) fn merge_age(engine: &Engine) -> Result<u64> {
    let Some(seconds) = engine.settings.get(MERGE_AGE) else { return Ok(0) };
    seconds
        .parse()
        .map_err(|_| plan_datafusion_err!("{MERGE_AGE} takes a whole number, not {seconds}"))
}

pub(crate) fn allows_nullable_key(engine: &Engine) -> Result<bool> {
    engine.settings.get(NULLABLE_KEY).map_or(Ok(false), |value| flag(NULLABLE_KEY, value))
}

pub(crate) fn check_setting(name: &str) -> Result<()> {
    let known = SETTINGS.map(|[name, ..]| name);
    if known.contains(&name) || HINTS.contains(&name) {
        return Ok(());
    }
    plan_err!("unknown table setting {name}; {}", suggest(name, known))
}

/// The names that the clauses use as columns, each with its clause.
pub(crate) fn used_names(engine: &Engine) -> Result<Vec<(String, &'static str)>> {
    let mut used = Vec::new();
    for (parts, clause) in [(&engine.order_by, "ORDER BY"), (&engine.partition_by, "PARTITION BY")]
    {
        for part in parts {
            used.extend(names_in(part)?.into_iter().map(|name| (name, clause)));
        }
    }
    Ok(used)
}

/// Checks the clauses against each other and the columns. `rules` are a replacing table's.
pub(crate) fn check(engine: &Engine, schema: &TableSchema, rules: Option<&Rules>) -> Result<()> {
    for (name, clause) in used_names(engine)? {
        schema.require(&name).map_err(|cause| cause.context(clause))?;
    }
    let bare = |sql: &String| {
        sql.to_lowercase().replace(|c: char| c.is_whitespace() || "`\"".contains(c), "")
    };
    let (primary, order) = (&engine.primary_key, engine.order_by.iter().map(bare));
    if !primary.iter().map(bare).eq(order.take(primary.len())) {
        return plan_err!(
            "PRIMARY KEY must be the first parts of ORDER BY, which alone identifies a row"
        );
    }
    engine.settings.keys().try_for_each(|name| check_setting(name))?;
    let is_allowed = allows_nullable_key(engine)?;
    let mut key =
        rules.into_iter().flat_map(Rules::key_columns).filter_map(|name| schema.column(name));
    match key.find(|column| column.nullable && !is_allowed) {
        Some(column) => plan_err!(
            "the key column {} is Nullable; make it not, or add SETTINGS {NULLABLE_KEY} = 1 to let NULL be a key",
            column.name
        ),
        None => Ok(()),
    }
}
