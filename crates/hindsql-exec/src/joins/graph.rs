//! A cluster of inner joins as its inputs and the conditions between them.
//!
//! Columns are numbered through the inputs, one after another, and expressions use those numbers.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::{Expression, Plan};

/// A larger cluster is ordered in pieces, since ordering takes time by the cube.
pub(super) const MOST_INPUTS: usize = 64;

#[derive(Default)]
pub(super) struct Graph {
    pub inputs: Vec<Plan>,
    /// For each column, the input that has it.
    pub owners: Vec<usize>,
    pub equalities: Vec<[Expression; 2]>,
    pub others: Vec<Expression>,
    /// The columns that the cluster returns.
    pub output: Vec<usize>,
}

struct InnerJoin<'a> {
    on: &'a [(Expression, Expression)],
    filter: Option<&'a JoinFilter>,
    projection: Option<&'a [usize]>,
}

impl<'a> InnerJoin<'a> {
    fn of(plan: &'a Plan) -> Option<Self> {
        let join = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let is_plain = *join.join_type() == JoinType::Inner
                && join.null_equality() == NullEquality::NullEqualsNothing;
            is_plain.then(|| Self {
                on: join.on(),
                filter: join.filter(),
                projection: join.projection.as_deref(),
            })
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            let is_plain = *join.join_type() == JoinType::Inner;
            is_plain.then(|| Self {
                on: &[],
                filter: join.filter(),
                projection: join.projection().as_deref(),
            })
        } else {
            plan.is::<CrossJoinExec>().then_some(Self { on: &[], filter: None, projection: None })
        }?;
        let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
        let can_move = !keys.chain(join.filter.map(JoinFilter::expression)).any(is_volatile);
        (can_move && plan.fetch().is_none()).then_some(join)
    }
}

/// `expression` with each column's number put through `renumber`.
pub(crate) fn renumbered(
    expression: &Expression,
    renumber: impl Fn(usize) -> Column,
) -> Result<Expression> {
    let step = |part: Expression| {
        Ok(match part.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(Arc::new(renumber(column.index())) as _),
            None => Transformed::no(part),
        })
    };
    Arc::clone(expression).transform_up(step).data()
}

impl Graph {
    /// That of the cluster that `plan` is at the top of, if it is an inner join.
    pub fn of(plan: &Plan) -> Result<Option<Self>> {
        if InnerJoin::of(plan).is_none() {
            return Ok(None);
        }
        let mut graph = Self::default();
        graph.output = graph.add(plan, &mut (MOST_INPUTS - 1))?;
        Ok(Some(graph))
    }

    /// Takes `plan` in, and returns its columns.
    fn add(&mut self, plan: &Plan, joins_left: &mut usize) -> Result<Vec<usize>> {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>()
            && *joins_left > 0
            && InnerJoin::of(projection.input()).is_some()
        {
            let picked = projection.expr().iter().map(|each| each.expr.downcast_ref::<Column>());
            if let Some(picked) = picked.collect::<Option<Vec<_>>>() {
                let columns = self.add(projection.input(), joins_left)?;
                return Ok(picked.iter().map(|column| columns[column.index()]).collect());
            }
        }
        let children = plan.children();
        let (Some(join), [left, right], 1..) = (InnerJoin::of(plan), &children[..], *joins_left)
        else {
            let first = self.owners.len();
            self.owners.resize(first + plan.schema().fields().len(), self.inputs.len());
            self.inputs.push(Arc::clone(plan));
            return Ok((first..self.owners.len()).collect());
        };
        *joins_left -= 1;
        let (left, right) = (self.add(left, joins_left)?, self.add(right, joins_left)?);
        let over = |expression, columns: &[usize]| {
            renumbered(expression, |at| Column::new("", columns[at]))
        };
        for (left_key, right_key) in join.on {
            self.equalities.push([over(left_key, &left)?, over(right_key, &right)?]);
        }
        if let Some(filter) = join.filter {
            let of_side = |side| if side == JoinSide::Left { &left } else { &right };
            let columns: Vec<_> =
                filter.column_indices().iter().map(|at| of_side(at.side)[at.index]).collect();
            for condition in split_conjunction(filter.expression()) {
                self.others.push(over(condition, &columns)?);
            }
        }
        let all = [left, right].concat();
        Ok(join.projection.map_or(all.clone(), |kept| kept.iter().map(|&at| all[at]).collect()))
    }
}
