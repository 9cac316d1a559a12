//! Running a match: in memory, or part by part after spilling both sides.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics, Time,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::index::BYTES_PER_KEY;
use super::pass::{MatchHandler, Pass};
use super::pile::Pile;
use super::segment::Segment;
use super::spill::{MAX_PARTS, Spill};
use super::{Derived, Duplicates, RowGroup};
use crate::memory::share_of_limit;
use crate::tasks::{WorkQueue, in_parallel, map_in_parallel};
use crate::write::{BATCH_ROWS, ROW_GROUP_ROWS};
use crate::{Group, RowId, Table, TableState};

/// Those of each stored side, and of the incoming rows.
type Spills = (Vec<Arc<Spill>>, Option<Arc<Spill>>);

/// Stored rows of one kind.
#[derive(Debug, Clone)]
pub struct StoredSide {
    /// The files that hold them. No key may be live twice, in one side or across sides.
    pub group: Group,
    /// What the handler needs to know of a row that is matched.
    pub values: Derived,
    /// Whether to report the rows that no incoming row matches.
    pub report_missing: bool,
}

/// What a match reports in `EXPLAIN ANALYZE`.
#[derive(Debug, Clone)]
pub struct MatchMetrics {
    stored_keys: Count,
    index_time: Time,
    match_time: Time,
    spill: SpillMetrics,
}

impl MatchMetrics {
    /// Registers the metrics in an operator's set.
    pub fn new(set: &ExecutionPlanMetricsSet) -> Self {
        Self {
            stored_keys: MetricBuilder::new(set).counter("stored_keys", 0),
            index_time: MetricBuilder::new(set).subset_time("index_time", 0),
            match_time: MetricBuilder::new(set).subset_time("match_time", 0),
            spill: SpillMetrics::new(set, 0),
        }
    }
}

/// The result of a match.
#[derive(Debug)]
pub struct Outcome<H> {
    /// The handlers that were used, having seen every incoming row.
    pub handlers: Vec<H>,
    /// The stored rows that nothing matched, of the sides that asked.
    pub missing: Vec<RowId>,
    /// The incoming rows whose key had come before. The handlers saw these too.
    pub duplicates: Duplicates,
    /// The keys of each stored row group, by its first row, so that they need not be decoded
    /// again. Empty if the match spilled.
    pub stored_keys: BTreeMap<RowId, Vec<ArrayRef>>,
}

impl<H> Outcome<H> {
    fn new(handlers: Vec<H>) -> Self {
        Self {
            handlers,
            missing: Vec::new(),
            duplicates: Duplicates::default(),
            stored_keys: BTreeMap::new(),
        }
    }
}

/// Matches incoming rows with a table's. See the [module's notes](super).
#[derive(Debug)]
pub struct KeyMatcher {
    /// The key, for both incoming and stored rows.
    pub key: Derived,
    /// The stored rows.
    pub sides: Vec<StoredSide>,
    /// Gives the memory limit, the spill folder and the number of tasks.
    pub context: Arc<TaskContext>,
    /// Where to count.
    pub metrics: MatchMetrics,
}

impl KeyMatcher {
    /// Gives each batch of `incoming` to a handler, with its matches. There must be a handler for
    /// each stream, and the streams' columns must have the table's names and types.
    pub async fn run<H: MatchHandler>(
        self,
        (table, state): (&Table, &TableState),
        incoming: Vec<SendableRecordBatchStream>,
        handlers: Vec<H>,
    ) -> Result<Outcome<H>> {
        let matcher = Arc::new(self);
        let (row_groups, bytes) = matcher.open(table, state).await?;
        let mut outcome = Outcome::new(handlers);
        let memory = MemoryConsumer::new("key matching")
            .with_can_spill(true)
            .register(matcher.context.memory_pool());
        if bytes <= matcher.budget() && memory.try_grow(bytes).is_ok() {
            let timer = matcher.metrics.index_time.timer();
            let shared = Arc::clone(&matcher);
            let read = move |source| {
                let matcher = Arc::clone(&shared);
                async move { Segment::read(source, &matcher.key).await }
            };
            let segments = map_in_parallel(row_groups, matcher.workers(), read).await?;
            timer.done();
            outcome.stored_keys =
                segments.iter().map(|segment| (segment.row_id(0), segment.keys.clone())).collect();
            let incoming = incoming.into_iter().map(StreamExt::boxed).collect();
            matcher.pass((segments, incoming), 1, &mut outcome).await?;
        } else {
            // Each handler takes parts of its own, if they can be made small enough for that.
            let shares = bytes.div_ceil(matcher.budget().max(1));
            let lanes = outcome.handlers.len().min(MAX_PARTS / shares.max(1)).max(1);
            let parts = (shares * lanes).clamp(2, MAX_PARTS);
            let stored = matcher.spill_stored(row_groups, parts).await?;
            let incoming = matcher.spill_incoming(incoming, parts).await?;
            memory.try_grow(bytes / parts * lanes)?;
            let (spills, parts) =
                (Arc::new((stored, incoming)), WorkQueue::new((0..parts).collect()));
            let lane = |handler| {
                Arc::clone(&matcher).pass_over_parts(
                    Arc::clone(&spills),
                    (parts.clone(), lanes),
                    handler,
                )
            };
            for done in
                in_parallel(outcome.handlers.drain(..).take(lanes).map(lane).collect()).await?
            {
                outcome.handlers.extend(done.handlers);
                outcome.missing.extend(done.missing);
                outcome.duplicates.merge(done.duplicates);
            }
        }
        Ok(outcome)
    }

    fn workers(&self) -> usize {
        self.context.session_config().target_partitions()
    }

    /// Half of the limit: the source query and the writers need the rest.
    fn budget(&self) -> usize {
        share_of_limit(&self.context, 2)
    }

    /// Every stored row group with its side, and the most memory that matching them all could take.
    async fn open(
        &self,
        table: &Table,
        state: &TableState,
    ) -> Result<(Vec<(usize, RowGroup)>, usize)> {
        let (mut row_groups, mut bytes) = (Vec::new(), 0);
        for (side, stored) in self.sides.iter().enumerate() {
            let keys = state.rows_in(&stored.group) as usize;
            self.metrics.stored_keys.add(keys);
            bytes += keys * (BYTES_PER_KEY + self.workers() / 8);
            for source in RowGroup::all((table, state), |_, f| f.group() == stored.group).await? {
                bytes += source.share_of_bytes(&self.key) + source.share_of_bytes(&stored.values);
                row_groups.push((side, source));
            }
        }
        Ok((row_groups, bytes))
    }

    /// `lanes` such passes run at once.
    async fn pass<H: MatchHandler>(
        self: &Arc<Self>,
        (segments, incoming): (Vec<Segment>, Vec<BoxStream<'static, Result<RecordBatch>>>),
        lanes: usize,
        outcome: &mut Outcome<H>,
    ) -> Result<()> {
        let keys = Arc::new(Schema::new(self.key.outputs()?));
        let keys = (Arc::clone(&keys), keys.fields().len());
        let new_keys =
            Pile::new((&self.context, &self.metrics.spill), keys, self.budget() / 2 / lanes);
        let timer = self.metrics.index_time.timer();
        let pass =
            Pass::index(Arc::clone(self), segments, new_keys, self.workers().div_ceil(lanes))
                .await?;
        timer.done();
        let _timer = self.metrics.match_time.timer();
        pass.run(incoming, outcome).await
    }

    fn spill(&self, schema: SchemaRef, parts: usize) -> Result<Spill> {
        Spill::new(&self.context.runtime_env(), &self.metrics.spill, schema, parts)
    }

    /// For each side, the id, key and values of its live rows.
    async fn spill_stored(
        self: &Arc<Self>,
        row_groups: Vec<(usize, RowGroup)>,
        parts: usize,
    ) -> Result<Vec<Arc<Spill>>> {
        let mut spills = Vec::new();
        for (side, stored) in self.sides.iter().enumerate() {
            let id = Field::new("id", DataType::UInt64, false);
            let schema = Arc::new(Schema::new(
                [vec![id], self.key.outputs()?, stored.values.outputs()?].concat(),
            ));
            let spill = Arc::new(self.spill(Arc::clone(&schema), parts)?);
            spills.push(Arc::clone(&spill));
            let matcher = Arc::clone(self);
            let write = move |source: RowGroup| {
                let (matcher, schema, spill) =
                    (Arc::clone(&matcher), Arc::clone(&schema), Arc::clone(&spill));
                async move {
                    let keys = source.evaluate(&matcher.key).await?;
                    let (key_parts, rows) = (keys.len(), source.rows());
                    let ids = UInt64Array::from_iter_values(
                        (0..rows).map(|row| source.row_id(row).into()),
                    );
                    let values = source.evaluate(&matcher.sides[side].values).await?;
                    let mut batch = RecordBatch::try_new(
                        schema,
                        [vec![Arc::new(ids) as ArrayRef], keys, values].concat(),
                    )?;
                    if let Some(live) = source.live() {
                        batch = filter_record_batch(&batch, &BooleanArray::new(live, None))?;
                    }
                    spill.push(&batch.columns()[1..=key_parts], &batch)
                }
            };
            let own = row_groups.iter().filter(|(of, _)| *of == side);
            let own = own.map(|(_, source)| source.clone()).collect();
            map_in_parallel(own, self.workers(), write).await?;
        }
        Ok(spills)
    }

    async fn spill_incoming(
        self: &Arc<Self>,
        incoming: Vec<SendableRecordBatchStream>,
        parts: usize,
    ) -> Result<Option<Arc<Spill>>> {
        let Some(first) = incoming.first() else { return Ok(None) };
        let spill = Arc::new(self.spill(first.schema(), parts)?);
        let write = |mut rows: SendableRecordBatchStream| {
            let (matcher, spill) = (Arc::clone(self), Arc::clone(&spill));
            async move {
                while let Some(batch) = rows.try_next().await? {
                    spill.push(&matcher.key.evaluate(&batch)?, &batch)?;
                }
                Ok(())
            }
        };
        in_parallel(incoming.into_iter().map(write).collect()).await?;
        Ok(Some(spill))
    }

    /// Matches one part after another, beside other such lanes, until none is left.
    async fn pass_over_parts<H: MatchHandler>(
        self: Arc<Self>,
        spills: Arc<Spills>,
        (parts, lanes): (WorkQueue<usize>, usize),
        handler: H,
    ) -> Result<Outcome<H>> {
        let ((stored, incoming), key_parts) = (&*spills, self.key.outputs()?.len());
        let mut outcome = Outcome::new(vec![handler]);
        while let Some(part) = parts.take() {
            let mut segments = Vec::new();
            for (side, spill) in stored.iter().enumerate() {
                let mut batches = spill.read(part, ROW_GROUP_ROWS)?;
                while let Some(batch) = batches.try_next().await? {
                    segments.push(Segment::from_spill(side, &batch, key_parts)?);
                }
            }
            let rows = incoming.as_ref().map_or_else(
                || Ok(stream::empty().boxed()),
                |spill| spill.read(part, BATCH_ROWS),
            )?;
            self.pass((segments, vec![rows]), lanes, &mut outcome).await?;
        }
        Ok(outcome)
    }
}
