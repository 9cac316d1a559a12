//! `EXCEPT` and `INTERSECT`, by counting each row on both sides. DataFusion's joins give the wrong
//! number of copies, and the left side's types.

use datafusion::common::{Column, ScalarValue, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::least;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_nested::expr_fn::array_repeat;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::{Binder, columns_of, project};

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, operation: SetExpr) -> Result<LogicalPlan> {
        let SetExpr::SetOperation { left, op, set_quantifier, right } = operation else {
            return internal_err!("not a set operation");
        };
        let keeps_copies = match set_quantifier {
            SetQuantifier::All => true,
            SetQuantifier::None | SetQuantifier::Distinct => false,
            other => return plan_err!("{op} {other} is not supported"),
        };
        let (left, right) = (self.body(*left)?, self.body(*right)?);
        let names: Vec<_> =
            left.schema().fields().iter().map(|field| field.name().clone()).collect();
        let (own, theirs) = (names.len(), right.schema().fields().len());
        if own != theirs {
            return plan_err!("the sides of {op} have {own} and {theirs} columns");
        }
        let keys = || (0..own).map(|at| ident(format!("#{at}")));
        let tagged = |rows: LogicalPlan, is_left: bool| {
            let tag = |is_own: bool| lit(ScalarValue::Boolean(is_own.then_some(true)));
            let values = columns_of(&rows)
                .into_iter()
                .enumerate()
                .map(|(at, value)| value.alias(format!("#{at}")));
            project(
                rows,
                values.chain([tag(is_left).alias("#is_left"), tag(!is_left).alias("#is_right")]),
            )
        };
        let counts =
            [count(ident("#is_left")).alias("#left"), count(ident("#is_right")).alias("#right")];
        let counted = LogicalPlanBuilder::new(tagged(left, true)?)
            .union(tagged(right, false)?)?
            .aggregate(keys(), counts)?;
        let (left, right, none) = (ident("#left"), ident("#right"), || lit(0_i64));
        let copies = if op == SetOperator::Intersect {
            least(vec![left, right.clone()])
        } else {
            left - right.clone()
        };
        let mut rows = counted.filter(copies.clone().gt(none()))?;
        if keeps_copies {
            let repeated = keys().chain([array_repeat(lit(true), copies).alias("#copy")]);
            rows = rows.project(repeated)?.unnest_column(Column::new_unqualified("#copy"))?;
        } else if op != SetOperator::Intersect {
            rows = rows.filter(right.eq(none()))?;
        }
        project(rows.build()?, keys().zip(names).map(|(key, name)| key.alias(name)))
    }
}
