//! UUID and Enum columns are stored as text, and this makes them compare as what they are: a UUID
//! matches in any spelling, and an Enum is ordered by its numbers. A JSON column is
//! marked where a cast or a JSON function would take it for plain text.
//!
//! It follows a column through projections, joins and groupings. The result of any other expression,
//! or of a `UNION`, is plain text.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, Sort};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Case, Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator,
    Subquery, TryCast, case, lit,
};
use hindsql_store::{Domain, TableScan};

use crate::functions::{arg_extreme, gives_json, known_json, takes_json, to_uuid};

type Labels = [(String, i16)];

pub(super) fn rewrite_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    // For a subquery's outer columns, which are not in its own plan.
    let mut by_name = HashMap::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_) = node {
            let columns = node.schema().iter().enumerate();
            by_name.extend(
                columns
                    .filter_map(|(at, name)| Some((domain_at(node, at)?, Column::from(name))))
                    .map(|(domain, name)| (name, domain)),
            );
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if by_name.is_empty() {
        return Ok(plan);
    }
    let rewrite = |node: LogicalPlan| {
        let inputs: Vec<_> = node.inputs().into_iter().cloned().collect();
        let rewriter =
            Rewriter { columns: merge_schema(&node.inputs()), inputs, by_name: &by_name };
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
pub(super) fn domain_at(plan: &LogicalPlan, at: usize) -> Option<Domain> {
    let value = match plan {
        LogicalPlan::TableScan(scan) => {
            let provider = source_as_provider(&scan.source).ok()?;
            if let Some(shared) = provider.downcast_ref::<super::shared::SharedRows>() {
                return domain_at(&shared.plan, at);
            }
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
        Expr::ScalarFunction(call) if gives_json(call.name()) => Some(Domain::Json),
        // As the shared column of a FULL JOIN is.
        Expr::ScalarFunction(call) if call.name() == "coalesce" => {
            let first = domain_of(call.args.first()?, inputs)?;
            call.args
                .iter()
                .all(|other| domain_of(other, inputs).as_ref() == Some(&first))
                .then_some(first)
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

/// The parts of `(a, b)`.
fn row_values(value: &mut Expr) -> Option<&mut Vec<Expr>> {
    match value {
        Expr::ScalarFunction(call) if call.name() == "struct" => Some(&mut call.args),
        _ => None,
    }
}

/// Makes values, each with its domain and type, comparable as their domain asks. Says if it changed any.
fn meet(operands: Vec<(Option<Domain>, DataType, &mut Expr)>, is_ordered: bool) -> Result<bool> {
    let has_number = operands.iter().any(|(_, own, _)| own.is_integer());
    let shared = operands.iter().find_map(|(domain, ..)| domain.clone());
    let mut changed = false;
    for (domain, _, text) in operands.into_iter().filter(|(_, own, _)| own.is_string()) {
        *text = match &shared {
            Some(Domain::Uuid) if domain != shared => to_uuid().call(vec![std::mem::take(text)]),
            Some(Domain::Enum(labels)) if is_ordered || has_number => {
                number_of(std::mem::take(text), labels)?
            }
            _ => continue,
        };
        changed = true;
    }
    Ok(changed)
}

struct Rewriter<'a> {
    by_name: &'a HashMap<Column, Domain>,
    inputs: Vec<LogicalPlan>,
    columns: DFSchema,
}

impl Rewriter<'_> {
    fn domain(&self, value: &Expr) -> Option<Domain> {
        match value {
            Expr::OuterReferenceColumn(_, column) => self.by_name.get(column).cloned(),
            Expr::ScalarSubquery(subquery) => domain_at(&subquery.subquery, 0),
            _ => domain_of(value, &self.inputs.iter().collect::<Vec<_>>()),
        }
    }

    /// Replaces `value` with its number if it is an Enum, and says if it did.
    fn as_number(&self, value: &mut Expr) -> Result<bool> {
        let Some(Domain::Enum(labels)) = self.domain(value) else { return Ok(false) };
        *value = number_of(std::mem::take(value), &labels)?;
        Ok(true)
    }

    /// Marks `value` if it is JSON, and says if it did.
    fn as_json(&self, value: &mut Expr) -> bool {
        let is_json = self.domain(value) == Some(Domain::Json)
            && !matches!(value, Expr::ScalarFunction(call) if gives_json(call.name()))
            && value.get_type(&self.columns).is_ok_and(|own| own.is_string());
        if is_json {
            *value = known_json(std::mem::take(value));
        }
        is_json
    }

    fn order(&self, order: &mut [Sort]) -> Result<bool> {
        order.iter_mut().try_fold(false, |changed, by| Ok(self.as_number(&mut by.expr)? | changed))
    }

    fn compare(&self, mut operands: Vec<&mut Expr>, is_ordered: bool) -> Result<bool> {
        let rows: Option<Vec<_>> = operands
            .iter_mut()
            .map(|operand| row_values(operand).map(|row| row.iter_mut()))
            .collect();
        if let Some(mut rows) = rows {
            let mut changed = false;
            while let Some(parts) = rows.iter_mut().map(Iterator::next).collect() {
                changed |= self.compare(parts, is_ordered)?;
            }
            return Ok(changed);
        }
        let described = operands
            .into_iter()
            .map(|value| Ok((self.domain(value), value.get_type(&self.columns)?, value)));
        meet(described.collect::<Result<_>>()?, is_ordered)
    }

    fn compare_with_rows(
        &self,
        own: &mut Expr,
        subquery: &mut Subquery,
        is_ordered: bool,
    ) -> Result<bool> {
        let rows = &subquery.subquery;
        let [field] = &rows.schema().fields()[..] else { return Ok(false) };
        let mut theirs = Expr::from(rows.schema().qualified_field(0));
        let own = (self.domain(own), own.get_type(&self.columns)?, own);
        let changed = meet(
            vec![own, (domain_at(rows, 0), field.data_type().clone(), &mut theirs)],
            is_ordered,
        )?;
        if changed {
            subquery.subquery =
                Arc::new(LogicalPlanBuilder::from(Arc::clone(rows)).project([theirs])?.build()?);
        }
        Ok(changed)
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
            Expr::Case(Case { expr: Some(subject), when_then_expr, .. }) => self.compare(
                when_then_expr
                    .iter_mut()
                    .map(|(test, _)| &mut **test)
                    .chain([&mut **subject])
                    .collect(),
                false,
            )?,
            Expr::InSubquery(test) => {
                self.compare_with_rows(&mut test.expr, &mut test.subquery, false)?
            }
            Expr::SetComparison(test) => self.compare_with_rows(
                &mut test.expr,
                &mut test.subquery,
                !matches!(test.op, Eq | NotEq),
            )?,
            Expr::Cast(Cast { expr, field }) if field.data_type().is_integer() => {
                self.as_number(expr)? || self.as_json(expr)
            }
            Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => {
                self.as_json(expr)
            }
            Expr::ScalarFunction(call) if takes_json(call.name()) => {
                call.args.iter_mut().fold(false, |changed, part| self.as_json(part) | changed)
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
