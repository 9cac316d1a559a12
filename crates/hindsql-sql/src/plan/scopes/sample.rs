//! `TABLESAMPLE` and `USING SAMPLE`: a number of rows, a share of them, or each by chance.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::{cume_dist, row_number};
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{
    ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, cast, ident, lit,
};
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, TableSample};

use super::{columns_of, project};
use crate::functions::overload;
use crate::parse::syntax::arguments_of;

const FORMS: &str = "a sample is a number of ROWS or a PERCENT, as in TABLESAMPLE (10 PERCENT)";

pub(super) fn of_table(
    rows: LogicalPlan,
    sample: &TableSample,
    functions: &dyn ContextProvider,
) -> Result<LogicalPlan> {
    match sample.quantity.as_ref().map(|quantity| &quantity.value) {
        Some(Expr::Function(call)) if sample.offset.is_none() && sample.seed.is_none() => {
            sampled(rows, arguments_of(call), functions)
        }
        _ => plan_err!("{FORMS}"),
    }
}

/// `given` are the size, its unit and the seed.
pub(super) fn sampled(
    rows: LogicalPlan,
    given: &[FunctionArg],
    functions: &dyn ContextProvider,
) -> Result<LogicalPlan> {
    let [size, unit, seed] = given else { return plan_err!("{FORMS}") };
    let (size, unit, seed) = (size.to_string(), unit.to_string(), seed.to_string());
    let invalid = || plan_datafusion_err!("{size} is not a sample's size; {FORMS}");
    let kept = columns_of(&rows);
    let mut rows = LogicalPlanBuilder::new(rows);
    let draw = match overload("hash").filter(|_| seed != "NULL") {
        // Looked up, so that the statement is known to call it.
        None => functions.get_function_meta("random").ok_or_else(invalid)?.call(Vec::new()),
        // A row's draw follows from its values and which copy of them it is, in whatever order rows come.
        Some(hash) => {
            rows =
                rows.window([row_number().partition_by(kept.clone()).build()?.alias("#copy")])?;
            let hash =
                hash.call([lit(seed), ident("#copy")].into_iter().chain(kept.clone()).collect());
            cast(hash, DataType::Float64) / lit(u64::MAX as f64)
        }
    };
    let rows = rows.project(kept.iter().cloned().chain([draw.alias("#draw")]))?;
    let order = vec![ident("#draw").sort(true, true)];
    let fraction = size
        .parse::<f64>()
        .ok()
        .filter(|percent| *percent <= 100.0)
        .map(|percent| lit(percent / 100.0));
    let rows = match unit.trim_matches('\'') {
        "rows" => rows.sort(order)?.limit(0, Some(size.parse().map_err(|_| invalid())?))?,
        "share" => rows
            .window([cume_dist().order_by(order).build()?.alias("#rank")])?
            .filter(ident("#rank").lt_eq(fraction.ok_or_else(invalid)?))?,
        _ => rows.filter(ident("#draw").lt(fraction.ok_or_else(invalid)?))?,
    };
    project(rows.build()?, kept)
}
