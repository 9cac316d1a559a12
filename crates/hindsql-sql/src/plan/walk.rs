//! Walking a syntax tree.

use std::ops::ControlFlow;

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, TableFactor, VisitMut, VisitorMut,
};

/// What a visitor returns at each node.
pub(super) type Step = ControlFlow<DataFusionError>;

pub(super) fn step(result: Result<()>) -> Step {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub(super) fn walk(
    tree: &mut impl VisitMut,
    visitor: &mut dyn VisitorMut<Break = DataFusionError>,
) -> Result<()> {
    tree.visit(&mut Any(visitor)).break_value().map_or(Ok(()), Err)
}

/// Visits expressions: before or after their parts, and with or without those of subqueries.
struct Expressions<'a> {
    visit: &'a mut dyn FnMut(&mut Expr) -> Result<()>,
    is_after: bool,
    /// How many subqueries deep the walk is, if it skips them.
    queries: Option<usize>,
}

impl Expressions<'_> {
    fn at(&mut self, expression: &mut Expr, is_after: bool) -> Step {
        let is_due = is_after == self.is_after && self.queries.unwrap_or(0) == 0;
        step(if is_due { (self.visit)(expression) } else { Ok(()) })
    }
}

impl VisitorMut for Expressions<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Step {
        self.queries = self.queries.map(|depth| depth + 1);
        Step::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Step {
        self.queries = self.queries.map(|depth| depth - 1);
        Step::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> Step {
        self.at(expression, false)
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> Step {
        self.at(expression, true)
    }
}

pub(super) fn for_each_expression(
    tree: &mut impl VisitMut,
    mut visit: impl FnMut(&mut Expr),
) -> Result<()> {
    let visit = &mut |part: &mut Expr| {
        visit(part);
        Ok(())
    };
    walk(tree, &mut Expressions { visit, is_after: false, queries: None })
}

/// Each after its parts, so what `visit` puts in is not visited. Subqueries are left out.
pub(super) fn for_own_expressions(
    tree: &mut impl VisitMut,
    mut visit: impl FnMut(&mut Expr) -> Result<()>,
) -> Result<()> {
    walk(tree, &mut Expressions { visit: &mut visit, is_after: true, queries: Some(0) })
}

/// The walk over sqlparser's hundreds of node types is compiled once for each type of visitor, and
/// slowly, so every visitor goes through this one.
struct Any<'a>(&'a mut dyn VisitorMut<Break = DataFusionError>);

macro_rules! forward {
    ($($hook:ident($node:ty)),* $(,)?) => {
        $(fn $hook(&mut self, node: &mut $node) -> Step { self.0.$hook(node) })*
    };
}

impl VisitorMut for Any<'_> {
    type Break = DataFusionError;

    forward! {
        pre_visit_query(Query),
        post_visit_query(Query),
        pre_visit_select(Select),
        post_visit_select(Select),
        pre_visit_relation(ObjectName),
        pre_visit_table_factor(TableFactor),
        pre_visit_expr(Expr),
        post_visit_expr(Expr),
    }
}
