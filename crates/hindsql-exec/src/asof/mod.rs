//! `ASOF JOIN`: for each left row, the nearest right row in time.
//!
//! In a logical plan it is a left join whose inequality is wrapped in [`nearest`], so types,
//! subqueries and the left side's filters are planned as for any join. Here that join becomes an
//! operator (`exec`) which holds the right side by key and time (`timelines`) and streams the left.
//!
//! Invariant: the join stays outer until then, so no filter on the right side's columns sinks below it.

mod exec;
mod timelines;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, internal_datafusion_err, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{ScalarFunctionExpr, split_conjunction};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use exec::{AsofJoinExec, Matching};

use crate::joins::renumbered;
use crate::{Expression, Plan};

/// Marks the inequality of a left join as that of an `ASOF JOIN`.
pub fn nearest(inequality: Expr) -> Expr {
    ScalarUDF::from(Nearest(Signature::any(1, Volatility::Immutable))).call(vec![inequality])
}

/// Whether `expression` is such a mark.
pub fn is_nearest(expression: &Expr) -> bool {
    matches!(expression, Expr::ScalarFunction(call) if call.func.inner().is::<Nearest>())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Nearest(Signature);

impl ScalarUDFImpl for Nearest {
    fn name(&self) -> &str {
        "nearest"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        not_impl_err!(
            "this ASOF JOIN cannot be planned; compute its keys and times as columns first"
        )
    }
}

pub(crate) fn plan_joins(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let replace =
        |node: Plan| Ok(operator_for(&node)?.map_or(Transformed::no(node), Transformed::yes));
    plan.transform_up(replace).data()
}

fn marked(condition: &Expression) -> Option<&Expression> {
    let call = condition.downcast_ref::<ScalarFunctionExpr>()?;
    call.args().first().filter(|_| call.fun().inner().is::<Nearest>())
}

/// The operands of a comparison in `filter`, each over its own side, that of `left` first.
fn operands(
    condition: &Expression,
    filter: &JoinFilter,
    left: JoinSide,
) -> Option<(Operator, [Expression; 2])> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let place = |at: usize| &filter.column_indices()[at];
    let is_of = |operand, side| {
        collect_columns(operand).iter().all(|used| place(used.index()).side == side)
    };
    let (a, b) = (comparison.left(), comparison.right());
    let (operator, operands) = match () {
        () if is_of(a, left) && is_of(b, left.negate()) => (*comparison.op(), [a, b]),
        () if is_of(b, left) && is_of(a, left.negate()) => (comparison.op().swap()?, [b, a]),
        () => return None,
    };
    let over_its_side = |at| Column::new(filter.schema().field(at).name(), place(at).index);
    let [a, b] = operands.map(|operand| renumbered(operand, over_its_side).ok());
    Some((operator, [a?, b?]))
}

fn operator_for(plan: &Plan) -> Result<Option<Plan>> {
    let (on, filter, join_type, projection, nulls) =
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            (
                join.on(),
                join.filter(),
                *join.join_type(),
                join.projection.as_deref(),
                join.null_equality(),
            )
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            (
                &[][..],
                join.filter(),
                *join.join_type(),
                join.projection().as_deref(),
                NullEquality::NullEqualsNothing,
            )
        } else {
            return Ok(None);
        };
    let conditions =
        filter.map(|filter| split_conjunction(filter.expression())).unwrap_or_default();
    // A write that keeps its source's order has swapped the sides.
    let (Some(filter), Some(inequality), left @ (JoinSide::Left | JoinSide::Right)) = (
        filter,
        conditions.iter().copied().find_map(marked),
        match join_type {
            JoinType::Left => JoinSide::Left,
            JoinType::Right => JoinSide::Right,
            _ => JoinSide::None,
        },
    ) else {
        return Ok(None);
    };
    let in_order = |[a, b]: [Expression; 2]| if left == JoinSide::Left { [a, b] } else { [b, a] };
    let pair = |(a, b): &(Expression, Expression)| {
        (in_order([Arc::clone(a), Arc::clone(b)]), nulls == NullEquality::NullEqualsNull)
    };
    let mut keys: Vec<_> = on.iter().map(pair).collect();
    for condition in conditions.into_iter().filter(|condition| marked(condition).is_none()) {
        match operands(condition, filter, left) {
            Some((Operator::Eq, pair)) => keys.push((pair, false)),
            Some((Operator::IsNotDistinctFrom, pair)) => keys.push((pair, true)),
            _ => return Ok(None),
        }
    }
    let Some((order, times)) = operands(inequality, filter, left) else { return Ok(None) };

    let [first, second] = plan.children()[..] else {
        return Err(internal_datafusion_err!("a join lacks a side"));
    };
    let side = |(input, side): (&Plan, usize)| {
        (0..input.schema().fields().len()).map(move |at| (side, at))
    };
    let first_side = usize::from(left == JoinSide::Right);
    let all: Vec<_> =
        [(first, first_side), (second, 1 - first_side)].into_iter().flat_map(side).collect();
    let columns = projection.map_or(all.clone(), |kept| kept.iter().map(|&at| all[at]).collect());
    let mut sides = [first, second].map(Arc::clone);
    sides.swap(0, first_side);
    let matching = Arc::new(Matching { keys, times, order });
    Ok(Some(Arc::new(AsofJoinExec::new(sides, matching, columns, plan.schema()))))
}
