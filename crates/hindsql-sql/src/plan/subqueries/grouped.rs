//! The commonest correlated subquery, which needs no keys: an aggregate over the rows that equal the
//! outer one in some way. It is grouped by its own side of each equality, and joined on that.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::strip_outer_reference;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, Filter, LogicalPlan, Operator};

use super::flatten::or_when_empty;
use super::is_correlated;
use super::keys::{Names, outer_columns};

pub(super) struct Grouped {
    pub rows: LogicalPlan,
    /// Between the outer rows and `rows`.
    pub equalities: Vec<Expr>,
    /// Over `rows`, or over NULLs where there is no match.
    pub value: Expr,
}

/// The outer and the inner side of `outer = inner`.
fn sides(condition: &Expr) -> Option<(Expr, Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
        return None;
    };
    let is_split = |(outer, inner): &(&Expr, &Expr)| {
        !outer.any_column_refs() && inner.any_column_refs() && !inner.contains_outer()
    };
    let (outer, inner) = [(&**left, &**right), (right, left)].into_iter().find(is_split)?;
    (!condition.is_volatile()).then(|| (strip_outer_reference(outer.clone()), inner.clone()))
}

impl Grouped {
    pub fn of(subquery: &LogicalPlan, outer: &DFSchema, names: &Names) -> Result<Option<Self>> {
        let LogicalPlan::Projection(top) = subquery else { return Ok(None) };
        let (LogicalPlan::Aggregate(aggregate), [value]) = (&*top.input, &top.expr[..]) else {
            return Ok(None);
        };
        let LogicalPlan::Filter(filter) = &*aggregate.input else { return Ok(None) };
        let (correlated, own): (Vec<_>, Vec<_>) = split_conjunction(&filter.predicate)
            .into_iter()
            .partition(|each| each.contains_outer());
        let fits = aggregate.group_expr.is_empty()
            && !aggregate.aggr_expr.iter().chain([value]).any(Expr::contains_outer)
            && !is_correlated(&filter.input)
            && outer_columns(subquery).iter().all(|column| outer.has_column(column));
        let pairs: Option<(Vec<_>, Vec<_>)> = correlated.into_iter().map(sides).collect();
        let Some((outer_sides, inner_sides)) = pairs.filter(|_| fits) else { return Ok(None) };

        let mut input = Arc::clone(&filter.input);
        if let Some(own) = conjunction(own.into_iter().cloned()) {
            input = Arc::new(LogicalPlan::Filter(Filter::try_new(own, input)?));
        }
        let (groups, keys) = names.give(inner_sides);
        let (calls, results) = names.give(aggregate.aggr_expr.clone());
        let results = or_when_empty(aggregate, &results)?;
        let put_result = |part: Expr| match &part {
            Expr::Column(column) => {
                Ok(Transformed::yes(results[aggregate.schema.index_of_column(column)?].clone()))
            }
            _ => Ok(Transformed::no(part)),
        };
        Ok(Some(Self {
            rows: LogicalPlan::Aggregate(Aggregate::try_new(input, groups, calls)?),
            equalities: outer_sides
                .into_iter()
                .zip(keys)
                .map(|(outer, key)| outer.eq(Expr::Column(key)))
                .collect(),
            value: value.clone().unalias().transform_up(put_result)?.data,
        }))
    }
}
