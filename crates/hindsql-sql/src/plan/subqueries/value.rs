//! The value of each kind of subquery, as columns joined to the outer rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{bool_or, count, first_value, max, min};
use datafusion::logical_expr::expr::{SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    Aggregate, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit,
    not, scalar_subquery, when,
};

use super::grouped::Grouped;
use super::keys::{Keyed, Keys, Names, distinct, join, outer_columns};
use super::{must_replace, project};
use crate::functions::only_row;

/// The rows that some subqueries are evaluated for.
pub(super) struct Outer<'a> {
    rows: LogicalPlan,
    /// With the subqueries so far joined.
    extended: LogicalPlan,
    names: &'a Names,
}

fn only_column(subquery: &LogicalPlan) -> Result<Expr> {
    match &subquery.schema().columns()[..] {
        [only] => Ok(Expr::Column(only.clone())),
        all => plan_err!("this subquery must return one column, not {}", all.len()),
    }
}

type Extreme = fn(Expr) -> Expr;

fn unknown() -> Expr {
    lit(ScalarValue::Boolean(None))
}

impl<'a> Outer<'a> {
    pub fn new(rows: LogicalPlan, names: &'a Names) -> Self {
        Self { extended: rows.clone(), rows, names }
    }

    pub fn into_plan(self) -> LogicalPlan {
        self.extended
    }

    pub fn replace_subqueries(&mut self, expression: Expr) -> Result<Expr> {
        let replace = |part: Expr| {
            let (value, is_negated) = match part {
                _ if !must_replace(&part) => return Ok(Transformed::no(part)),
                Expr::ScalarSubquery(subquery) => (self.scalar(&subquery.subquery)?, false),
                Expr::Exists(test) => (self.exists(&test.subquery.subquery)?, test.negated),
                Expr::InSubquery(test) => {
                    (self.contains(&test.subquery.subquery, *test.expr)?, test.negated)
                }
                Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
                    // It holds for all rows if its opposite holds for none.
                    let is_all = quantifier == SetQuantifier::All;
                    let op = if is_all { op.negate() } else { Some(op) };
                    (self.holds_for_any(&subquery.subquery, *expr, op)?, is_all)
                }
                other => return Ok(Transformed::no(other)),
            };
            Ok(Transformed::yes(if is_negated { not(value) } else { value }))
        };
        Ok(expression.transform_up(replace)?.data)
    }

    /// `subquery` for each value of the outer columns that it uses.
    fn keyed(&self, subquery: &LogicalPlan) -> Result<(Keyed, Vec<Expr>)> {
        // Any others belong to a query further out, which binds them in its turn.
        let own = outer_columns(subquery)
            .into_iter()
            .filter(|column| self.rows.schema().has_column(column));
        let values: Vec<_> = own.map(Expr::Column).collect();
        if values.is_empty() {
            return Ok((Keyed { plan: subquery.clone(), keys: Vec::new(), rank: None }, values));
        }
        let keys = Keys::new(&self.rows, values, self.names)?;
        Ok((keys.flatten(subquery)?, keys.values))
    }

    /// Each outer row with its own `rows`, joined as `like` says.
    pub fn lateral(self, rows: &LogicalPlan, like: &Join) -> Result<LogicalPlan> {
        let (keyed, values) = self.keyed(rows)?;
        let mut joined =
            join((self.extended, keyed.plan), like.join_type, values.into_iter().zip(keyed.keys))?;
        if let LogicalPlan::Join(joined) = &mut joined {
            joined.filter.clone_from(&like.filter);
        }
        Ok(joined)
    }

    fn attach(
        &mut self,
        rows: LogicalPlan,
        on: impl IntoIterator<Item = (Expr, Column)>,
    ) -> Result<()> {
        self.extended = join((std::mem::take(&mut self.extended), rows), JoinType::Left, on)?;
        Ok(())
    }

    /// Each of `calls` over the rows of the outer row's key. All are NULL if it has none.
    fn aggregated(
        &mut self,
        (rows, values): (Keyed, Vec<Expr>),
        calls: Vec<Expr>,
    ) -> Result<Vec<Expr>> {
        let (groups, keys) = self.names.give(rows.keys.into_iter().map(Expr::Column));
        let (calls, results) = self.names.give(calls);
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows.plan), groups, calls)?);
        if keys.is_empty() && results.len() == 1 && outer_columns(&plan).is_empty() {
            return Ok(vec![scalar_subquery(Arc::new(plan))]);
        }
        self.attach(plan, values.into_iter().zip(keys))?;
        Ok(results.into_iter().map(Expr::Column).collect())
    }

    fn scalar(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        if let Some(grouped) = Grouped::of(subquery, self.rows.schema(), self.names)? {
            let outer = LogicalPlanBuilder::new(std::mem::take(&mut self.extended));
            self.extended =
                outer.join_on(grouped.rows, JoinType::Left, grouped.equalities)?.build()?;
            return Ok(grouped.value);
        }
        let value = only_column(subquery)?;
        let calls = vec![first_value(value, Vec::new()), count(lit(1))];
        Ok(only_row(self.aggregated(self.keyed(subquery)?, calls)?))
    }

    fn exists(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let (mut rows, values) = self.keyed(subquery)?;
        if values.is_empty() {
            rows.plan = LogicalPlanBuilder::new(rows.plan).limit(0, Some(1))?.build()?;
        }
        Ok(self.aggregated((rows, values), vec![bool_or(lit(true))])?.remove(0).is_not_null())
    }

    /// `sought IN (subquery)`.
    fn contains(&mut self, subquery: &LogicalPlan, sought: Expr) -> Result<Expr> {
        let value = only_column(subquery)?;
        let (rows, values) = self.keyed(subquery)?;
        let (listed, columns) =
            self.names.give(rows.keys.into_iter().map(Expr::Column).chain([value.clone()]));
        let known =
            LogicalPlanBuilder::new(rows.plan).filter(value.clone().is_not_null())?.build()?;
        let found = columns.last().cloned().map(Expr::Column).unwrap_or_default();
        // Named, so that the join has a column to match even if it is a constant.
        let (named, mut name) = self.names.give([sought]);
        let kept = self.extended.schema().columns().into_iter().map(Expr::Column);
        self.extended = project(std::mem::take(&mut self.extended), kept.chain(named))?;
        let sought = Expr::Column(name.remove(0));
        self.attach(
            distinct(project(known, listed)?),
            values.into_iter().chain([sought.clone()]).zip(columns),
        )?;

        self.unless_unknown(found.is_not_null(), subquery, sought)
    }

    /// `own operator ANY (subquery)`. Except for `=`, the least and the greatest value decide.
    fn holds_for_any(
        &mut self,
        subquery: &LogicalPlan,
        own: Expr,
        operator: Option<Operator>,
    ) -> Result<Expr> {
        use Operator::*;
        let (operator, extremes): (_, &[Extreme]) = match operator {
            Some(Eq) => return self.contains(subquery, own),
            Some(NotEq) => (NotEq, &[min, max]),
            Some(above @ (Gt | GtEq)) => (above, &[min]),
            Some(below @ (Lt | LtEq)) => (below, &[max]),
            _ => return plan_err!("ANY and ALL take =, <>, <, <=, > or >="),
        };
        let mut holds = lit(false);
        for extreme in extremes {
            let value = self
                .aggregated(self.keyed(subquery)?, vec![extreme(only_column(subquery)?)])?
                .remove(0);
            holds = holds.or(binary_expr(own.clone(), operator, value));
        }
        self.unless_unknown(holds, subquery, own)
    }

    /// True if `holds`. Otherwise false, unless the subquery has rows and it or `own` has a NULL.
    fn unless_unknown(&mut self, holds: Expr, subquery: &LogicalPlan, own: Expr) -> Result<Expr> {
        let has_null = vec![bool_or(only_column(subquery)?.is_null())];
        let has_null = self.aggregated(self.keyed(subquery)?, has_null)?.remove(0);
        when(holds, lit(true))
            .when(has_null.clone().is_null(), lit(false))
            .when(has_null.or(own.is_null()), unknown())
            .otherwise(lit(false))
    }
}
