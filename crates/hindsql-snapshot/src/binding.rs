//! Turning the text of options into expressions over the source's columns.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, SchemaError, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility, ident};
use hindsql_store::keys::Derived;
use hindsql_store::types::sql_name;
use hindsql_store::{Planner, TableSchema, same_name, suggest};

use crate::columns::{is_time, to_micros};
use crate::options::{Options, Strategy};

/// The value of an expression that names no column, as a time in microseconds since 1970.
pub fn time_of(planner: &dyn Planner, sql: &str) -> Result<i64> {
    let none = Arc::new(Schema::empty());
    let expression = Derived::plan(
        planner.session(),
        &none,
        vec![planner.expression(sql, &DFSchema::empty())?],
    )?;
    let one_row = RecordBatch::try_new_with_options(
        none,
        Vec::new(),
        &RecordBatchOptions::new().with_row_count(Some(1)),
    )?;
    match expression.evaluate(&one_row)?.first() {
        Some(value) if is_time(value.data_type()) && value.logical_null_count() == 0 => {
            Ok(to_micros(value)?.value(0))
        }
        _ => plan_err!("{sql} is not a date or a timestamp"),
    }
}

/// A snapshot's options as expressions over one source.
#[derive(Debug)]
pub(crate) struct Bound {
    pub key: Vec<Expr>,
    pub updated_at: Option<Expr>,
    /// `None` under the timestamp strategy.
    pub checks: Option<Vec<Expr>>,
    pub overwritten: Vec<String>,
}

impl Bound {
    pub fn new(planner: &dyn Planner, options: &Options, source: &SchemaRef) -> Result<Self> {
        let columns = DFSchema::try_from(Arc::clone(source))?;
        let key = bind_comparable(planner, "unique_key", &options.unique_key, &columns)?;
        let overwritten = bind_columns("overwrite_cols", &options.overwrite_cols, &columns)?;
        let checks = match &options.strategy {
            Strategy::Timestamp => None,
            Strategy::CheckAll(excluded) => {
                let excluded = bind_columns("exclude_cols", excluded, &columns)?;
                let all = source.fields().iter().map(|field| field.name());
                let is_checked =
                    |name: &&String| !excluded.contains(name) && !overwritten.contains(name);
                Some(all.filter(is_checked).map(ident).collect())
            }
            Strategy::Check(checked) => {
                Some(bind_comparable(planner, "check_cols", checked, &columns)?)
            }
        };
        for (option, parts) in
            [("unique_key", &key[..]), ("check_cols", checks.as_deref().unwrap_or_default())]
        {
            let mut read = parts.iter().flat_map(Expr::column_refs);
            if let Some(both) = read.find(|column| overwritten.contains(&column.name)) {
                return plan_err!(
                    "{} is in both overwrite_cols and {option}; a column that is overwritten has no history, so take it out of one",
                    both.name
                );
            }
        }
        // Matched rows are already known to agree on the key.
        let checks = checks.map(|checks: Vec<_>| {
            checks.into_iter().filter(|check| !key.contains(check)).collect()
        });

        let mut updated_at = None;
        if let Some(text) = &options.updated_at {
            let expression = bind(planner, "updated_at", text, &columns)?;
            let data_type = expression.get_type(&columns)?;
            if !is_time(&data_type) {
                return plan_err!(
                    "updated_at ({text}) is {}, not a date or a timestamp; give an expression that makes one, such as to_timestamp({text})",
                    sql_name(&data_type)
                );
            }
            updated_at = Some(expression);
        }
        Ok(Self { key, updated_at, checks, overwritten })
    }
}

fn lacking(option: &str, name: &str, columns: &DFSchema) -> DataFusionError {
    let names = columns.fields().iter().map(|field| field.name().as_str());
    plan_datafusion_err!("{option} names {name}, which the source lacks; {}", suggest(name, names))
}

/// A name needs no quoting, whatever it holds.
fn column_named<'a>(name: &str, columns: &'a DFSchema) -> Option<&'a String> {
    columns.fields().iter().map(|field| field.name()).find(|own| same_name(own, name.trim()))
}

/// The columns of these names, each once, as the source spells them.
fn bind_columns(option: &str, names: &[String], columns: &DFSchema) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for name in names {
        let unquoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        let own = column_named(name, columns).or_else(|| column_named(unquoted?, columns));
        let own = own.ok_or_else(|| lacking(option, name, columns))?;
        found.extend((!found.contains(own)).then(|| own.clone()));
    }
    Ok(found)
}

/// A condition on one row. A whole number stands for whether it is not zero.
pub(crate) fn bind_condition(
    planner: &dyn Planner,
    clause: &str,
    text: &str,
    columns: &Schema,
) -> Result<Derived> {
    let named = DFSchema::try_from(columns.clone())?;
    let condition = bind(planner, clause, text, &named)?;
    let data_type = condition.get_type(&named)?;
    if !(data_type.is_integer() || matches!(data_type, DataType::Boolean | DataType::Null)) {
        return plan_err!("{clause} ({text}) is {}, not a condition", sql_name(&data_type));
    }
    let holds = condition.cast_to(&DataType::Boolean, &named)?.is_true();
    Derived::plan(planner.session(), columns, vec![holds])
}

/// `delete_scope`, which is asked of stored versions.
pub(crate) fn bind_scope(
    planner: &dyn Planner,
    options: &Options,
    table: &TableSchema,
) -> Result<Option<Derived>> {
    let bind = |text: &String| bind_condition(planner, "delete_scope", text, table.arrow());
    options.delete_scope.as_ref().map(bind).transpose()
}

/// Expressions that are evaluated on stored rows too, and so must give the same answer every time.
pub(crate) fn bind_comparable(
    planner: &dyn Planner,
    option: &str,
    texts: &[String],
    columns: &DFSchema,
) -> Result<Vec<Expr>> {
    let one = |text: &String| {
        let expression = bind(planner, option, text, columns)?;
        if varies(&expression)? || !expression.any_column_refs() {
            return plan_err!("{option} ({text}) must depend on the row and on nothing else");
        }
        Ok(expression)
    };
    texts.iter().map(one).collect()
}

/// Whether `expression` can give another value at another time.
fn varies(expression: &Expr) -> Result<bool> {
    expression.exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable)))
}

fn bind(planner: &dyn Planner, option: &str, text: &str, columns: &DFSchema) -> Result<Expr> {
    if let Some(name) = column_named(text, columns) {
        return Ok(ident(name));
    }
    let lacking = |name: &str| lacking(option, name, columns);
    let expression = planner.expression(text, columns).map_err(|cause| match cause.find_root() {
        DataFusionError::SchemaError(error, _) => match &**error {
            SchemaError::FieldNotFound { field, .. } => lacking(field.name()),
            _ => cause.context(format!("{option} ({text})")),
        },
        DataFusionError::SQL(..) if text.contains(['=', '<', '>']) => {
            cause.context(format!("{option} ({text})"))
        }
        DataFusionError::SQL(..) if text.contains(',') && !text.contains('(') => {
            plan_datafusion_err!("{option} ({text}) is not one column; write several as a list, such as ['a', 'b']")
        }
        DataFusionError::SQL(..) if !text.contains('(') => lacking(text),
        _ => cause.context(format!("{option} ({text})")),
    })?;
    let spans_rows = |part: &Expr| {
        use Expr::*;
        Ok(matches!(
            part,
            AggregateFunction(_)
                | WindowFunction(_)
                | ScalarSubquery(_)
                | InSubquery(_)
                | Exists(_)
                | Unnest(_)
        ))
    };
    if expression.exists(spans_rows)? {
        return plan_err!(
            "{option} ({text}) reads more than one row; compute it as a column in the query"
        );
    }
    Ok(expression)
}

/// The time that `dbt_valid_to_current` stands for: `text` is a date, a timestamp or an expression.
pub(crate) fn open_end(planner: &dyn Planner, text: &str) -> Result<i64> {
    let literal: ArrayRef = Arc::new(StringArray::from(vec![text.trim()]));
    match to_micros(&literal) {
        Ok(time) => Ok(time.value(0)),
        Err(_)
            if planner
                .expression(text, &DFSchema::empty())
                .and_then(|e| varies(&e))
                .unwrap_or(false) =>
        {
            plan_err!("dbt_valid_to_current ({text}) must be a fixed time, such as '9999-12-31'")
        }
        Err(_) => time_of(planner, text)
            .map_err(|cause| cause.context(format!("dbt_valid_to_current ({text})"))),
    }
}
