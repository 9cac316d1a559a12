//! Computing a window's keys before the window.
//!
//! DataFusion works out the range of a key to learn its order. That fails for a call inside another,
//! as in `ORDER BY abs(a - b)`, and it then takes even its own sort by that key to be unsorted.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct WindowKeys;

impl OptimizerRule for WindowKeys {
    fn name(&self) -> &str {
        "window_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
        let (mut calls, mut lifted) = (window.window_expr.clone(), Vec::<(Expr, String)>::new());
        for call in &mut calls {
            let name = NamePreserver::new(&plan).save(call);
            for key in keys_of(call).into_iter().filter(|key| holds_call(key)) {
                let at = lifted.iter().position(|(same, _)| same == key).unwrap_or(lifted.len());
                if at == lifted.len() {
                    lifted.push((key.clone(), config.alias_generator().next("#key")));
                }
                *key = ident(&lifted[at].1);
            }
            *call = name.restore(std::mem::take(call));
        }
        if lifted.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let keys = lifted.into_iter().map(|(key, name)| key.alias(name));
        let rows = LogicalPlanBuilder::from(window.input.clone())
            .project(window.input.schema().iter().map(Expr::from).chain(keys))?
            .window(calls)?;
        rows.project(window.schema.iter().map(Expr::from))?.build().map(Transformed::yes)
    }
}

fn keys_of(call: &mut Expr) -> Vec<&mut Expr> {
    match call {
        Expr::Alias(alias) => keys_of(&mut alias.expr),
        Expr::WindowFunction(call) => {
            let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            call.params.partition_by.iter_mut().chain(order).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether there is a call below the top of `key`.
fn holds_call(key: &Expr) -> bool {
    let look = |part: &Expr| {
        let found = part.exists(|inner| Ok(matches!(inner, Expr::ScalarFunction(_))))?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(key.apply_children(look), Ok(TreeNodeRecursion::Stop))
}
