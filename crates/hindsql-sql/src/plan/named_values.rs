//! ClickHouse's `WITH expr AS name`: the name stands for the expression anywhere in the query.

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Cte, DataType, Expr, Query, Select, SelectItem, VisitMut, VisitorMut,
};
use hindsql_store::same_name;

use super::walk::{Step, step, walk};
use super::{calls, forms};
use crate::parse::syntax::{cast_in_place, is_mark};

/// Values that each use the last one twice would otherwise double without end.
const MAX_TEXT_BYTES: usize = 4 << 20;

pub(super) fn substitute(tree: &mut impl VisitMut, session: &SessionState) -> Result<()> {
    walk(tree, &mut Definitions { session, added_bytes: 0 })
}

struct Definitions<'a> {
    session: &'a SessionState,
    added_bytes: usize,
}

impl VisitorMut for Definitions<'_> {
    type Break = DataFusionError;

    // Inner queries come first, so their names hide the outer ones'.
    fn post_visit_query(&mut self, query: &mut Query) -> Step {
        while let Some(with) = &mut query.with {
            let is_value = |cte: &Cte| is_mark(&cte.alias.name);
            let Some(first) = with.cte_tables.iter().position(is_value) else { break };
            let cte = with.cte_tables.remove(first);
            query.with.take_if(|with| with.cte_tables.is_empty());
            let items = cte.query.body.as_select().map(|select| &select.projection[..]);
            let Some([SelectItem::ExprWithAlias { expr, .. }]) = items else {
                return step(plan_err!("WITH gives {} no single value", cte.alias.name.value));
            };
            let mut value = Expr::Nested(Box::new(expr.clone()));
            let text = expr.to_string();
            // In GROUP BY, a plain number would be a column's position.
            if text.parse::<i64>().is_ok() {
                cast_in_place(&mut value, DataType::BigInt(None));
            }
            let name = &cte.alias.name.value;
            let is_random =
                matches!(calls::is_volatile(&value, calls::volatility(self.session)), Ok(true))
                    && !matches!(expr, Expr::Subquery(_));
            let before = self.added_bytes;
            step(walk(
                query,
                &mut Uses { name, value, bytes: text.len(), added_bytes: &mut self.added_bytes },
            ))?;
            if is_random && self.added_bytes > before + text.len() {
                return step(plan_err!(
                    "{name} is random and used more than once; compute it in a subquery, so that each use sees one value"
                ));
            }
        }
        Step::Continue(())
    }
}

struct Uses<'a> {
    name: &'a str,
    value: Expr,
    bytes: usize,
    added_bytes: &'a mut usize,
}

impl VisitorMut for Uses<'_> {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> Step {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) = &*item
                && same_name(&name.value, self.name)
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: name.clone() };
            }
        }
        Step::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> Step {
        if let Expr::CompoundIdentifier(path) = expression
            && let [root, next, ..] = &path[..]
            && same_name(&root.value, self.name)
            && forms::is_position(next)
        {
            let access_chain =
                path.drain(1..).map(|name| AccessExpr::Dot(Expr::Identifier(name))).collect();
            let mut root = Box::new(Expr::Identifier(path.remove(0)));
            self.post_visit_expr(&mut root)?;
            *expression = Expr::CompoundFieldAccess { root, access_chain };
        }
        if matches!(expression, Expr::Identifier(name) if same_name(&name.value, self.name)) {
            *self.added_bytes += self.bytes;
            if *self.added_bytes > MAX_TEXT_BYTES {
                return step(plan_err!(
                    "the values named by WITH come to over 4 MB of SQL; compute them in a subquery"
                ));
            }
            expression.clone_from(&self.value);
        }
        Step::Continue(())
    }
}
