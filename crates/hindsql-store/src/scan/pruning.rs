//! Deciding from [`Zones`] that a file, a row group or a page holds no matching row.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::{CastExpr, TryCastExpr};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::filter_pushdown::{ChildPushdownResult, FilterPushdownPhase};

use crate::zones::Zones;
use crate::{DataFile, FileReader, stats, types};

/// A filter as a test of statistics.
#[derive(Debug, Clone)]
pub struct Pruner(Arc<PruningPredicate>);

/// The same for the filters of joins and sorts above a scan, which tighten while the query runs.
#[derive(Debug)]
pub struct DynamicPruner {
    filter: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    generation: Option<u64>,
    pruner: Option<Pruner>,
}

impl DynamicPruner {
    /// Those of the filters offered to a scan that it may prune by.
    pub fn usable(
        phase: FilterPushdownPhase,
        offered: &ChildPushdownResult,
        config: &ConfigOptions,
    ) -> impl Iterator<Item = Arc<dyn PhysicalExpr>> {
        // The provider has seen the first phase's filters. Of the others, that of `min` and `max` can
        // rule out rows that another aggregate needs, and cannot be told from a join's.
        let is_usable = phase == FilterPushdownPhase::Post
            && !config.optimizer.enable_aggregate_dynamic_filter_pushdown;
        let usable = offered.parent_filters.iter().filter(move |_| is_usable);
        usable.map(|parent| Arc::clone(&parent.filter))
    }

    /// `filter` is on rows of `schema`.
    pub fn new(filter: Arc<dyn PhysicalExpr>, schema: SchemaRef) -> Self {
        Self { filter, schema, generation: None, pruner: None }
    }

    /// What the filter says now.
    pub fn current(&mut self) -> Option<&Pruner> {
        let generation = Some(snapshot_generation(&self.filter));
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.pruner = Pruner::new(&self.filter, &self.schema);
        }
        self.pruner.as_ref()
    }

    /// It changes when [`current`](Self::current) finds that the filter has.
    pub(super) fn generation(&self) -> Option<u64> {
        self.generation
    }
}

impl Pruner {
    /// That of a query's `filters` on a `table`.
    pub fn plan(
        session: &dyn Session,
        table: &SchemaRef,
        filters: &[Expr],
    ) -> Result<Option<Self>> {
        let named = DFSchema::try_from(Arc::clone(table))?;
        // A filter that cannot be planned alone, such as one with a subquery, just prunes nothing.
        let plannable = filters
            .iter()
            .filter_map(|filter| session.create_physical_expr(filter.clone(), &named).ok());
        Ok(conjunction_opt(plannable).and_then(|all| Self::new(&all, table)))
    }

    /// `None` if `filter` says nothing that statistics could refute. A dynamic filter is taken as
    /// it stands now.
    fn new(filter: &Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Option<Self> {
        // DataFusion would cast the bounds along with the column.
        let scrambles = |part: &Arc<dyn PhysicalExpr>| {
            let is_cast = part.downcast_ref::<CastExpr>().is_some()
                || part.downcast_ref::<TryCastExpr>().is_some();
            Ok(is_cast
                && !types::cast_keeps_order(
                    &part.children()[0].data_type(schema)?,
                    &part.data_type(schema)?,
                ))
        };
        let sound = split_conjunction(filter)
            .into_iter()
            .filter(|test| matches!(test.exists(scrambles), Ok(false)));
        let filter = conjunction_opt(sound.cloned())?;
        PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema)).build(filter).map(Self)
    }

    /// For each of `files`, whether it may hold a matching row.
    pub(super) fn files(&self, files: &[&DataFile]) -> Vec<bool> {
        let zones = |field: &Field| {
            Zones::joined(&files.iter().map(|file| Zones::of_file(file, field)).collect::<Vec<_>>())
                .ok()
        };
        self.may_match(files.iter().map(|file| file.stored_rows()).collect(), &zones)
    }

    /// The same for each of a file's [`FileReader::zones`].
    pub(super) async fn zones(
        &self,
        reader: &FileReader,
        ranges: &[(usize, Range<u32>)],
    ) -> Result<Vec<bool>> {
        let has_pages = ranges.len() > reader.row_groups().len();
        let footer = if has_pages { reader.indexed_footer().await? } else { reader.footer() };
        let zones =
            |field: &Field| Some(Zones::within_file((reader.file(), footer), ranges, field));
        Ok(self.may_match(ranges.iter().map(|(_, rows)| rows.len() as u64).collect(), &zones))
    }

    /// For each of some zones, with so many `rows`, whether it may hold a matching row.
    pub fn may_match(
        &self,
        rows: UInt64Array,
        zones: &dyn Fn(&Field) -> Option<Zones>,
    ) -> Vec<bool> {
        let count = rows.len();
        let bounds = Bounds { schema: self.0.schema(), rows, zones };
        self.0.prune(&bounds).unwrap_or_else(|_| vec![true; count])
    }
}

struct Bounds<'a> {
    schema: &'a Schema,
    rows: UInt64Array,
    zones: &'a dyn Fn(&Field) -> Option<Zones>,
}

impl Bounds<'_> {
    fn of(&self, column: &Column) -> Option<Zones> {
        let field = self.schema.field_with_name(column.name()).ok()?;
        stats::has_bounds(field.data_type()).then(|| (self.zones)(field))?
    }
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.greatest)
    }

    fn num_containers(&self) -> usize {
        self.rows.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.nulls)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.rows.clone()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
