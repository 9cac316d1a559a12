//! The values of settings, and the ClickHouse settings that cannot change an answer here.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, Setting, Value};
use hindsql_store::suggest;

pub(crate) const FINAL: &str = "final";
pub(crate) const PARTIAL_UPDATE: &str = "partial_update";

/// They tune how ClickHouse or DuckDB runs a statement, or ask it to wait for what is always done at once here.
const HINTS: [&str; 29] = [
    "allow_experimental_lightweight_delete",
    "allow_experimental_lightweight_update",
    "alter_sync",
    "async_insert",
    "do_not_merge_across_partitions_select_final",
    "enable_analyzer",
    "enable_lightweight_update",
    "enable_progress_bar",
    "insert_quorum",
    "lightweight_deletes_sync",
    "log_comment",
    "max_block_size",
    "max_bytes_before_external_group_by",
    "max_bytes_before_external_sort",
    "max_final_threads",
    "max_insert_threads",
    "max_threads",
    "mutations_sync",
    "optimize_aggregation_in_order",
    "optimize_move_to_prewhere",
    "optimize_move_to_prewhere_if_final",
    "optimize_on_insert",
    "optimize_read_in_order",
    "optimize_trivial_count_query",
    "preserve_insertion_order",
    "select_sequential_consistency",
    "use_query_cache",
    "use_skip_indexes_if_final",
    "wait_for_async_insert",
];
/// These change answers, and are always on.
const ALWAYS_ON: [&str; 3] =
    ["aggregate_functions_null_for_empty", "apply_prewhere_after_final", "join_use_nulls"];

/// A word, a number or quoted text.
pub(crate) fn text_of(value: &Expr) -> Result<String> {
    match value {
        Expr::Identifier(word) => Ok(word.value.clone()),
        Expr::Value(value) if value.value != Value::Null => {
            Ok(value.value.clone().into_string().unwrap_or_else(|| value.to_string()))
        }
        other => plan_err!("expected a word, a number or text in quotes, found {other}"),
    }
}

/// The value of the option `name`, which is on or off.
pub fn flag(name: &str, value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => plan_err!("{name} takes true or false, not {value}"),
    }
}

/// Accepts a setting that changes nothing. Any other is refused, as not one of the `known`.
pub(crate) fn check_hint(name: &str, value: &str, known: &[&str]) -> Result<()> {
    match name.to_lowercase().as_str() {
        hint if HINTS.contains(&hint) => Ok(()),
        fixed if ALWAYS_ON.contains(&fixed) && flag(name, value)? => Ok(()),
        fixed if ALWAYS_ON.contains(&fixed) => {
            plan_err!("{name} is always on, and cannot be turned off")
        }
        PARTIAL_UPDATE => {
            plan_err!("{name} is a setting of one INSERT; put it in that statement's SETTINGS")
        }
        _ if known.is_empty() => plan_err!("the setting {name} does not apply to this statement"),
        _ => plan_err!("unknown setting {name}; {}", suggest(name, known.iter().copied())),
    }
}

/// What a query's `SETTINGS` say of `final`, if anything.
pub(crate) fn finality(settings: &[Setting]) -> Result<Option<bool>> {
    let mut is_final = None;
    for Setting { key, value } in settings {
        if key.value.eq_ignore_ascii_case(FINAL) {
            is_final = Some(flag(FINAL, &text_of(value)?)?);
        } else {
            check_hint(&key.value, &text_of(value)?, &[FINAL, PARTIAL_UPDATE])?;
        }
    }
    Ok(is_final)
}
