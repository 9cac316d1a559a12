//! The physical scan node.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, Statistics,
    StatisticsArgs, apply_expression_roots,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::{Pruner, ROW_ID, TableScan};
use crate::write::ROW_GROUP_ROWS;
use crate::{DataFile, FileReader, RowId, Rows};

/// The row groups of one file that start within `rows`.
#[derive(Debug, Clone)]
struct Slice {
    file: u32,
    rows: Range<u64>,
}

/// Reads the live rows of some of a table's files, in order: each partition has a run of them.
#[derive(Debug, Clone)]
pub struct ScanExec {
    source: TableScan,
    files: Vec<u32>,
    partitions: Vec<Vec<Slice>>,
    /// Used to prune only. Dynamic filters among them tighten while the query runs.
    filters: Vec<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub(super) fn new(
        source: TableScan,
        files: &[u32],
        columns: SchemaRef,
        partitions: usize,
    ) -> Self {
        let rows_of = |file: u32| source.state.files[file as usize].stored_rows();
        let total: u64 = files.iter().copied().map(rows_of).sum();
        let count = (total / ROW_GROUP_ROWS as u64).clamp(1, partitions.max(1) as u64);
        let share = total.div_ceil(count).max(1);
        let mut partitions = vec![Vec::new(); count as usize];
        let mut passed = 0;
        for &file in files {
            let mut start = 0;
            while start < rows_of(file) {
                let taken = (rows_of(file) - start).min(share - passed % share);
                partitions[(passed / share) as usize]
                    .push(Slice { file, rows: start..start + taken });
                (start, passed) = (start + taken, passed + taken);
            }
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(columns),
            Partitioning::UnknownPartitioning(partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            source,
            files: files.to_vec(),
            partitions,
            filters: Vec::new(),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    fn data_files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files.iter().map(|&file| &self.source.state.files[file as usize])
    }
}

/// What one partition needs to read its slices.
#[derive(Clone)]
struct Reading {
    source: TableScan,
    columns: SchemaRef,
    filter: Option<Arc<dyn PhysicalExpr>>,
    batch_rows: usize,
    row_groups_read: Count,
    row_groups_pruned: Count,
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

impl Reading {
    fn pruner(&self) -> Option<Pruner> {
        Pruner::new(self.filter.clone()?, &self.columns)
    }

    async fn slice(self, slice: Slice) -> Result<Batches> {
        let file = &self.source.state.files[slice.file as usize];
        if self.pruner().is_some_and(|pruner| !pruner.may_match_file(file)) {
            return Ok(stream::empty().boxed());
        }
        let reader = Arc::new(FileReader::open(&self.source.table, file).await?);
        let starts_here =
            |group: &usize| slice.rows.contains(&reader.row_groups()[*group].start.into());
        let groups: Vec<_> = (0..reader.row_groups().len()).filter(starts_here).collect();
        let read = move |group| self.clone().row_group(slice.file, Arc::clone(&reader), group);
        Ok(stream::iter(groups).then(read).try_flatten().boxed())
    }

    async fn row_group(self, file: u32, reader: Arc<FileReader>, group: usize) -> Result<Batches> {
        if self.pruner().is_some_and(|pruner| !pruner.may_match_row_group(&reader, group)) {
            self.row_groups_pruned.add(1);
            return Ok(stream::empty().boxed());
        }
        self.row_groups_read.add(1);
        let Ok(id_position) = self.columns.index_of(ROW_ID) else {
            return Ok(stream::iter(
                reader.read(group, &self.columns, Rows::Live, self.batch_rows).await?,
            )
            .boxed());
        };

        let others: Vec<_> =
            (0..self.columns.fields().len()).filter(|&at| at != id_position).collect();
        let others = Arc::new(self.columns.project(&others)?);
        let batches = reader.read(group, &others, Rows::Live, self.batch_rows).await?;
        let (rows, live) = (reader.row_groups()[group].clone(), reader.live_mask(group));
        let first = rows.start;
        let mut ids = rows
            .filter(move |row| live.as_ref().is_none_or(|live| live.value((row - first) as usize)))
            .map(move |row| u64::from(RowId { file, row }));
        let with_ids = batches.map(move |batch| {
            let (_, mut arrays, rows) = batch?.into_parts();
            let ids: Vec<_> = ids.by_ref().take(rows).collect();
            arrays.insert(id_position, Arc::new(UInt64Array::from(ids)));
            Ok::<_, DataFusionError>(RecordBatch::try_new(Arc::clone(&self.columns), arrays)?)
        });
        Ok(stream::iter(with_ids).boxed())
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (state, schema) = (&self.source.state, self.schema());
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            f,
            "ScanExec: table={}, files={} of {}, deletion_vectors={}, columns=[{}]",
            state.name,
            self.files.len(),
            state.public_files().count(),
            self.data_files().filter(|file| file.dead_rows() > 0).count(),
            columns.join(", "),
        )?;
        conjunction_opt(self.filters.clone()).map_or(Ok(()), |filter| write!(f, ", prune={filter}"))
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.filters, f)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let mut scan = self.clone();
        // The dynamic filter of `min` and `max` can rule out rows that another aggregate needs, and
        // cannot be told from a join's.
        if phase == FilterPushdownPhase::Pre
            || !config.optimizer.enable_aggregate_dynamic_filter_pushdown
        {
            scan.filters
                .extend(pushed.parent_filters.iter().map(|parent| Arc::clone(&parent.filter)));
        }
        let unapplied = vec![PushedDown::No; pushed.parent_filters.len()];
        Ok(FilterPushdownPropagation::with_parent_pushdown_result(unapplied)
            .with_updated_node(Arc::new(scan)))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        let rows = self.data_files().map(|file| file.live_rows() as usize).sum::<usize>();
        statistics.num_rows = match args.partition() {
            None if self.filters.is_empty() => Precision::Exact(rows),
            None => Precision::Inexact(rows),
            Some(_) => Precision::Inexact(rows / self.partitions.len()),
        };
        Ok(Arc::new(statistics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let counter = |name| MetricBuilder::new(&self.metrics).counter(name, partition);
        let reading = Reading {
            source: self.source.clone(),
            columns: self.schema(),
            filter: conjunction_opt(self.filters.clone()),
            batch_rows: context.session_config().batch_size(),
            row_groups_read: counter("row_groups_read"),
            row_groups_pruned: counter("row_groups_pruned"),
        };
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let slices = self.partitions.get(partition).cloned().unwrap_or_default();
        let batches = stream::iter(slices)
            .then(move |slice| reading.clone().slice(slice))
            .try_flatten()
            .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
            .map_ok(move |batch| batch.record_output(&baseline));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
