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

pub(super) fn for_each_expression(
    tree: &mut impl VisitMut,
    mut visit: impl FnMut(&mut Expr),
) -> Result<()> {
    struct Expressions<'a>(&'a mut dyn FnMut(&mut Expr));
    impl VisitorMut for Expressions<'_> {
        type Break = DataFusionError;

        fn pre_visit_expr(&mut self, expression: &mut Expr) -> Step {
            self.0(expression);
            Step::Continue(())
        }
    }
    walk(tree, &mut Expressions(&mut visit))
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
