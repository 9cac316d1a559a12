//! Reshaping or refusing a tree that DataFusion would take minutes to plan, though it is not too deep
//! to walk.

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, SetExpr, SetOperator, Value, VisitMut, VisitorMut,
};

use super::walk::{Step, step, walk};
use crate::parse::syntax::last_name;

/// Each of these has its operand copied or checked twice, so the time doubles with every level.
const MAX_DOUBLINGS: usize = 16;
/// A call is named anew from all its parts whenever its type is wanted.
const MAX_CALLS: usize = 256;
const LONG_CHAIN: usize = 32;
const MAX_JOINED: usize = 256;
const MAX_CTES: usize = 2_000;

pub(super) fn check(tree: &mut impl VisitMut) -> Result<()> {
    walk(tree, &mut Cost(Vec::new()))
}

#[derive(Clone, Copy, Default)]
struct Depth {
    doublings: usize,
    calls: usize,
}

/// For each expression that the walk is inside, the depths of its parts so far.
struct Cost(Vec<Vec<Depth>>);

fn at_most(count: usize, limit: usize, what: &str) -> Step {
    step(match count > limit {
        true => plan_err!("the statement has over {limit} {what}; split it into steps"),
        false => Ok(()),
    })
}

/// Regroups a long `a || b || ...`, as a surrogate key of many columns is, into halves. It means the
/// same and prints the same, but typing each part no longer goes through all before it.
fn balance_concatenation(expression: &mut Expr) {
    fn earlier(chain: &Expr) -> Option<&Expr> {
        let Expr::BinaryOp { left, op: BinaryOperator::StringConcat, .. } = chain else {
            return None;
        };
        Some(left)
    }
    fn halved(mut parts: Vec<Expr>) -> Option<Expr> {
        if parts.len() < 2 {
            return parts.pop();
        }
        let right = Box::new(halved(parts.split_off(parts.len() / 2))?);
        Some(Expr::BinaryOp {
            left: Box::new(halved(parts)?),
            op: BinaryOperator::StringConcat,
            right,
        })
    }
    if std::iter::successors(Some(&*expression), |chain| earlier(chain)).nth(LONG_CHAIN).is_none() {
        return;
    }
    let (mut rest, mut parts) =
        (std::mem::replace(expression, Expr::value(Value::Null)), Vec::new());
    while let Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } = rest {
        parts.push(*right);
        rest = *left;
    }
    parts.push(rest);
    parts.reverse();
    halved(parts).into_iter().for_each(|whole| *expression = whole);
}

impl VisitorMut for Cost {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Step {
        let (mut body, mut joined) = (&*query.body, 0);
        while let SetExpr::SetOperation { op, left, .. } = body {
            (body, joined) = (left, joined + usize::from(*op != SetOperator::Union));
        }
        at_most(joined, MAX_JOINED, "EXCEPTs or INTERSECTs in a row")?;
        let ctes = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        at_most(ctes, MAX_CTES, "queries in one WITH")
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Step {
        let tables = select.from.iter().map(|table| 1 + table.joins.len());
        at_most(tables.sum(), MAX_JOINED, "tables in one FROM")
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> Step {
        balance_concatenation(expression);
        self.0.push(Vec::new());
        Step::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> Step {
        use BinaryOperator::{And, Or, StringConcat};
        let parts = self.0.pop().unwrap_or_default();
        let doubled = match expression {
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => parts.len(),
            Expr::Between { .. } => 1,
            Expr::Function(call)
                if ["coalesce", "ifnull", "nvl"].contains(&last_name(&call.name).as_str()) =>
            {
                parts.len().saturating_sub(1)
            }
            _ => 0,
        };
        let is_call = !matches!(
            expression,
            Expr::Nested(_)
                | Expr::Case { .. }
                | Expr::BinaryOp { op: And | Or | StringConcat, .. }
        );
        let mut own = Depth::default();
        for (at, part) in parts.iter().enumerate() {
            own.doublings = own.doublings.max(part.doublings + usize::from(at < doubled));
            own.calls = own.calls.max(part.calls + usize::from(is_call));
        }
        self.0.last_mut().into_iter().for_each(|siblings| siblings.push(own));
        at_most(own.calls, MAX_CALLS, "operators or calls applied to one another")?;
        at_most(
            own.doublings,
            MAX_DOUBLINGS,
            "subqueries, COALESCEs or BETWEENs inside one another",
        )
    }
}
