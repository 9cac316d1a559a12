//! `DESCRIBE` and `SUMMARIZE`, with DuckDB's columns.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::SetExpr;
use hindsql_store::{TableScan, same_name};

use super::{Binder, renamed};
use crate::parse::syntax::alone;
use crate::parse::{is_zero, parse_query};
use crate::plan::typed;
use crate::text::type_name;

impl Binder<'_> {
    pub(super) fn describe(&mut self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let mut stored = &rows;
        while let LogicalPlan::SubqueryAlias(alias) = stored {
            stored = &alias.input;
        }
        let provider = if let LogicalPlan::TableScan(scan) = stored {
            source_as_provider(&scan.source).ok()
        } else {
            None
        };
        let state = provider
            .as_ref()
            .and_then(|table| table.downcast_ref::<TableScan>())
            .map(TableScan::state);
        let indexes = state.map(|state| state.indexes()).transpose()?.unwrap_or_default();
        let row = |field: &Field| {
            let (name, column) =
                (field.name(), state.and_then(|state| state.schema.column(field.name())));
            let keys = indexes.iter().filter(|index| {
                index.is_unique() && index.columns.iter().any(|own| same_name(own, name))
            });
            let cells = [
                Some(name.clone()),
                Some(type_name(field.data_type())),
                Some(
                    if column.is_none_or(|column| column.nullable) { "YES" } else { "NO" }
                        .to_owned(),
                ),
                keys.map(|index| if index.is_primary() { "PRI" } else { "UNI" })
                    .min()
                    .map(str::to_owned),
                column
                    .and_then(|column| column.default.clone())
                    .filter(|default| !is_zero(default)),
                None,
            ];
            cells.map(|cell| lit(ScalarValue::Utf8(cell))).to_vec()
        };
        let typed = typed(rows.clone(), self.context.context_provider().options())?;
        let described = LogicalPlanBuilder::values(
            typed.schema().fields().iter().map(|field| row(field)).collect(),
        )?;
        let names = ["column_name", "column_type", "null", "key", "default", "extra"];
        renamed(described.build()?, names.map(|name| self.spelt(name)))
    }

    pub(super) fn summarize(&mut self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let schema =
            typed(rows.clone(), self.context.context_provider().options())?.schema().clone();
        let columns = schema
            .fields()
            .iter()
            .enumerate()
            .map(|(at, field)| statistics(&format!("c{at}"), field));
        let columns: Vec<_> = columns.collect();
        let list = |at: usize| {
            columns.iter().map(|column| column[at].as_str()).collect::<Vec<_>>().join(", ")
        };
        let lists: Vec<_> =
            (0..NAMES.len()).map(|at| format!("make_array({}) AS s{at}", list(at))).collect();
        let mut query = parse_query(&format!("SELECT {}", lists.join(", ")))?;
        let items: Vec<_> = (0..NAMES.len()).map(|at| format!("unnest(s{at}) AS u{at}")).collect();
        let mut outer = parse_query(&format!("SELECT {}", items.join(", ")))?;
        let mut rows = renamed(rows, (0..).map(|at| format!("c{at}")))?;
        for step in [&mut query, &mut outer] {
            if let SetExpr::Select(select) = &mut *step.body {
                select.from = vec![alone(self.planned(rows))];
            }
            rows = self.query((**step).clone())?;
        }
        renamed(rows, NAMES.map(|name| self.spelt(name)))
    }
}

const NAMES: [&str; 12] = [
    "column_name",
    "column_type",
    "min",
    "max",
    "approx_unique",
    "avg",
    "std",
    "q25",
    "q50",
    "q75",
    "count",
    "null_percentage",
];

/// The SQL of each of [`NAMES`] for the column `c`.
fn statistics(c: &str, field: &Field) -> [String; 12] {
    let (own, as_text) = (field.data_type(), |value: String| format!("CAST({value} AS VARCHAR)"));
    let of_number =
        |value: String| as_text(if own.is_numeric() { value } else { "NULL".to_owned() });
    let (double, type_name) = (format!("CAST({c} AS DOUBLE)"), type_name(own));
    let quantile =
        |at: f64| of_number(format!("CAST(approx_percentile_cont({double}, {at}) AS {type_name})"));
    let ordered = if own.is_nested() || *own == DataType::Null {
        as_text(c.to_owned())
    } else {
        c.to_owned()
    };
    let counted = if own.is_integer() { c.to_owned() } else { as_text(c.to_owned()) };
    [
        hindsql_store::quoted_text(field.name()),
        hindsql_store::quoted_text(&type_name),
        as_text(format!("min({ordered})")),
        as_text(format!("max({ordered})")),
        format!("CAST(approx_distinct({counted}) AS BIGINT)"),
        of_number(format!("avg({c})")),
        of_number(format!("stddev({double})")),
        quantile(0.25),
        quantile(0.5),
        quantile(0.75),
        "count(*)".to_owned(),
        format!(
            "CAST(CAST(count(*) - count({c}) AS DOUBLE) * 100 / nullif(count(*), 0) AS DECIMAL(9, 2))"
        ),
    ]
}
