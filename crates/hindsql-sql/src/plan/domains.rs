//! UUID and Enum columns are stored as text, and this makes them compare as what they are: a UUID
//! matches in any spelling, and an Enum is ordered by its numbers.
//!
//! It follows a column through projections, joins and groupings. The result of any other expression,
//! or of a `UNION`, is plain text.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, Sort};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, case, lit,
};
use hindsql_store::{Domain, TableScan};

use crate::functions::{arg_extreme, to_uuid};

type Labels = [(String, i16)];

pub(super) fn rewrite_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_domains = false;
    let rewrite = |node: LogicalPlan| {
        if let LogicalPlan::TableScan(_) = node {
            has_domains |=
                (0..node.schema().fields().len()).any(|at| domain_at(&node, at).is_some());
        }
        if !has_domains {
            return Ok(Transformed::no(node));
        }
        let inputs: Vec<_> = node.inputs().into_iter().cloned().collect();
        let rewriter = Rewriter { columns: merge_schema(&node.inputs()), inputs };
        if let LogicalPlan::Sort(mut sort) = node {
            rewriter.order(&mut sort.expr)?;
            return Ok(Transformed::yes(LogicalPlan::Sort(sort)));
        }
        let names = NamePreserver::new(&node);
        node.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(expression
                .transform_up(|part| rewriter.rewrite(part))?
                .update_data(|new| name.restore(new)))
        })
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// That of the column of `plan` at this position.
fn domain_at(plan: &LogicalPlan, at: usize) -> Option<Domain> {
    let value = match plan {
        LogicalPlan::TableScan(scan) => {
            let provider = source_as_provider(&scan.source).ok()?;
            let table = &provider.downcast_ref::<TableScan>()?.state().schema;
            let field = plan.schema().field(at);
            return table
                .column(field.name())?
                .domain
                .clone()
                .filter(|_| field.data_type().is_string());
        }
        LogicalPlan::SubqueryAlias(alias) => return domain_at(&alias.input, at),
        LogicalPlan::Union(_) => return None,
        LogicalPlan::Projection(projection) => projection.expr[at].clone(),
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.group_expr.iter().chain(&aggregate.aggr_expr).nth(at)?.clone()
        }
        _ => Expr::from(plan.schema().qualified_field(at)),
    };
    domain_of(&value, &plan.inputs())
}

fn domain_of(value: &Expr, inputs: &[&LogicalPlan]) -> Option<Domain> {
    match value {
        Expr::Alias(alias) => domain_of(&alias.expr, inputs),
        Expr::Column(column) => inputs
            .iter()
            .find_map(|input| domain_at(input, input.schema().maybe_index_of_column(column)?)),
        Expr::AggregateFunction(call)
            if ["argmax", "argmin", "min", "max", "first_value", "last_value"]
                .contains(&call.func.name()) =>
        {
            domain_of(call.params.args.first()?, inputs)
        }
        _ => None,
    }
}

/// The number that a label stands for.
fn number_of(label: Expr, labels: &Labels) -> Result<Expr> {
    let mut number = case(label);
    for (label, own) in labels {
        number.when(lit(ScalarValue::Utf8View(Some(label.clone()))), lit(*own));
    }
    number.end()
}

struct Rewriter {
    inputs: Vec<LogicalPlan>,
    columns: DFSchema,
}

impl Rewriter {
    fn domain(&self, value: &Expr) -> Option<Domain> {
        domain_of(value, &self.inputs.iter().collect::<Vec<_>>())
    }

    /// Replaces `value` with its number if it is an Enum, and says if it did.
    fn as_number(&self, value: &mut Expr) -> Result<bool> {
        let Some(Domain::Enum(labels)) = self.domain(value) else { return Ok(false) };
        *value = number_of(std::mem::take(value), &labels)?;
        Ok(true)
    }

    fn order(&self, order: &mut [Sort]) -> Result<bool> {
        order.iter_mut().try_fold(false, |changed, by| Ok(self.as_number(&mut by.expr)? | changed))
    }

    fn compare(&self, operands: Vec<&mut Expr>, is_ordered: bool) -> Result<bool> {
        let is_text = |value: &Expr| value.get_type(&self.columns).is_ok_and(|own| own.is_string());
        match operands.iter().find_map(|operand| self.domain(operand)) {
            Some(Domain::Uuid) => {
                for constant in operands
                    .into_iter()
                    .filter(|value| is_text(value) && value.as_literal().is_some())
                {
                    *constant = to_uuid().call(vec![std::mem::take(constant)]);
                }
            }
            Some(Domain::Enum(labels))
                if is_ordered
                    || operands.iter().any(|value| {
                        value.get_type(&self.columns).is_ok_and(|own| own.is_integer())
                    }) =>
            {
                for label in operands.into_iter().filter(|value| is_text(value)) {
                    *label = number_of(std::mem::take(label), &labels)?;
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn rewrite(&self, mut expression: Expr) -> Result<Transformed<Expr>> {
        use Operator::*;
        let changed = match &mut expression {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom => {
                    self.compare(vec![left, right], false)?
                }
                Lt | LtEq | Gt | GtEq => self.compare(vec![left, right], true)?,
                _ => false,
            },
            Expr::Between(between) => {
                self.compare(vec![&mut between.expr, &mut between.low, &mut between.high], true)?
            }
            Expr::InList(list) => {
                self.compare(list.list.iter_mut().chain([&mut *list.expr]).collect(), false)?
            }
            Expr::Cast(Cast { expr, field }) if field.data_type().is_integer() => {
                self.as_number(expr)?
            }
            Expr::ScalarFunction(call)
                if call.func.name().starts_with("toint")
                    || call.func.name().starts_with("touint") =>
            {
                call.args.first_mut().map_or(Ok(false), |value| self.as_number(value))?
            }
            Expr::WindowFunction(call) => self.order(&mut call.params.order_by)?,
            Expr::AggregateFunction(call) => {
                self.order(&mut call.params.order_by)? | self.extreme(call)?
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expression, changed))
    }

    fn extreme(&self, call: &mut AggregateFunction) -> Result<bool> {
        match (call.func.name(), &mut call.params.args[..]) {
            ("argmax" | "argmin", [_, by]) => self.as_number(by),
            (name @ ("min" | "max"), [label]) => {
                let mut number = label.clone();
                let is_enum = self.as_number(&mut number)?;
                if is_enum {
                    call.func = arg_extreme(name == "max").into();
                    call.params.args.push(number);
                    call.params.distinct = false;
                }
                Ok(is_enum)
            }
            _ => Ok(false),
        }
    }
}
