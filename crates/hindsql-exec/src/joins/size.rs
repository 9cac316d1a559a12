//! Guessing how many rows a plan returns.
//!
//! A join is taken to go from a foreign key to the table that it refers to. So what matters of a key
//! is how many values it has before any filter, and a filter on either side thins the result in step.

use datafusion::common::JoinType;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};
use hindsql_store::ScanExec;

use crate::parquet::ParquetScanExec;
use crate::{Expression, Plan};

/// The share of rows that meet a condition of which nothing is known.
pub(super) const FILTERED: f64 = 0.3;
const UNKNOWN_ROWS: f64 = 1e6;

#[derive(Debug, Clone)]
pub(super) struct Size {
    pub rows: f64,
    /// Those of its largest table, unfiltered.
    pub source_rows: f64,
    /// For each column, how many values it has at most, unfiltered.
    pub values: Vec<f64>,
}

/// The rows of an inner join on keys with so many `values`. Together they have no more than the
/// smaller source has rows.
pub(super) fn joined_rows([a, b]: [f64; 2], smaller_source: f64, values: &[f64]) -> f64 {
    let most = values.iter().copied().fold(smaller_source, f64::max);
    (a * b / values.iter().product::<f64>().min(most).max(1.0)).min(f64::from(f32::MAX))
}

impl Size {
    /// That of `plan`, whose children have the sizes `inputs`.
    pub fn of(plan: &Plan, inputs: &[Self]) -> Self {
        let size = match inputs {
            [] => Some(Self::of_source(plan)),
            [input] => input.through(plan),
            [left, right] => plan.downcast_ref().map(|join| Self::of_join(join, left, right)),
            _ => None,
        };
        let mut size = size.unwrap_or_else(|| {
            let together = if plan.is::<UnionExec>() { |a, b| a + b } else { f64::max };
            let all = |part: fn(&Self) -> f64| inputs.iter().map(part).fold(0.0, together);
            Self {
                rows: all(|each| each.rows),
                source_rows: all(|each| each.source_rows),
                values: Vec::new(),
            }
        });
        size.values.resize(plan.schema().fields().len(), size.source_rows);
        size.rows = size.rows.min(plan.fetch().map_or(f64::MAX, |most| most as f64));
        size
    }

    fn of_source(plan: &Plan) -> Self {
        let columns = 0..plan.schema().fields().len();
        let statistics = StatisticsContext::new().compute(&**plan, &StatisticsArgs::new()).ok();
        let rows = statistics.and_then(|all| all.num_rows.get_value().map(|&rows| rows as f64));
        let rows = rows.unwrap_or(UNKNOWN_ROWS);
        let (rows, source_rows, spans) = if let Some(scan) = plan.downcast_ref::<ParquetScanExec>()
        {
            (
                scan.likely_rows(),
                scan.rows_in_files() as f64,
                columns.map(|at| scan.span_of(at)).collect(),
            )
        } else if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            (rows, scan.rows_in_table() as f64, columns.map(|at| scan.span_of(at)).collect())
        } else {
            (rows, rows, Vec::new())
        };
        let values =
            spans.into_iter().map(|span: Option<f64>| span.unwrap_or(f64::MAX).min(source_rows));
        Self { rows, source_rows, values: values.collect() }
    }

    fn values_of(&self, expression: &Expression) -> f64 {
        let columns = collect_columns(expression);
        let each = columns.iter().filter_map(|column| self.values.get(Column::index(column)));
        each.product::<f64>().min(self.source_rows)
    }

    fn through(&self, plan: &Plan) -> Option<Self> {
        let mut size = self.clone();
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            size.rows *= FILTERED;
            size.keep(filter.projection().as_deref());
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            size.values = projection.expr().iter().map(|each| self.values_of(&each.expr)).collect();
        } else {
            let groups = plan.downcast_ref::<AggregateExec>()?.group_expr().expr();
            size.values = groups.iter().map(|(group, _)| self.values_of(group)).collect();
            let most = size.values.iter().product();
            (size.rows, size.source_rows) = (self.rows.min(most), self.source_rows.min(most));
        }
        Some(size)
    }

    fn of_join(join: &HashJoinExec, left: &Self, right: &Self) -> Self {
        use JoinType::*;
        let shared: Vec<_> =
            join.on().iter().map(|(a, b)| left.values_of(a).min(right.values_of(b))).collect();
        let inner =
            joined_rows([left.rows, right.rows], left.source_rows.min(right.source_rows), &shared);
        let (rows, sides) = match join.join_type() {
            Inner => (inner, vec![left, right]),
            Left => (inner.max(left.rows), vec![left, right]),
            Right => (inner.max(right.rows), vec![left, right]),
            Full => (inner.max(left.rows).max(right.rows), vec![left, right]),
            LeftSemi => (inner.min(left.rows), vec![left]),
            RightSemi => (inner.min(right.rows), vec![right]),
            LeftAnti | LeftMark => (left.rows, vec![left]),
            RightAnti | RightMark => (right.rows, vec![right]),
        };
        let source_rows = sides.iter().map(|side| side.source_rows).fold(0.0, f64::max);
        let values = sides.iter().flat_map(|side| side.values.clone()).collect();
        let mut size = Self { rows, source_rows, values };
        size.keep(join.projection.as_deref());
        size
    }

    fn keep(&mut self, columns: Option<&[usize]>) {
        if let Some(columns) = columns {
            self.values =
                columns.iter().map(|&at| self.values.get(at).copied().unwrap_or(1.0)).collect();
        }
    }
}
