//! The operator of an `ASOF JOIN`.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, NullArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{concat, filter, take};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::resources_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, apply_expression_roots, execute_stream_partitioned,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use hindsql_store::memory::{compacted_array, used_bytes};
use hindsql_store::tasks::{in_parallel, map_in_parallel, spawn};

use super::timelines::{BYTES_PER_ROW, Timelines};
use crate::{Expression, Plan};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// The join's condition. Each pair of expressions is the left side's and the right's.
#[derive(Debug)]
pub(super) struct Matching {
    /// Each with whether NULL equals NULL in it.
    pub keys: Vec<([Expression; 2], bool)>,
    pub times: [Expression; 2],
    pub order: Operator,
}

impl Matching {
    /// The time and then the keys of one side's rows. With no keys, all rows have the same.
    fn evaluate(&self, side: usize, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let pairs = [&self.times].into_iter().chain(self.keys.iter().map(|(pair, _)| pair));
        let values = pairs.map(|pair| pair[side].evaluate(rows)?.into_array(rows.num_rows()));
        let alike =
            self.keys.is_empty().then(|| Ok(Arc::new(NullArray::new(rows.num_rows())) as _));
        values.chain(alike).collect()
    }
}

/// The right side, read whole.
struct Held {
    timelines: Timelines,
    /// Those that are returned, in that order.
    columns: Vec<ArrayRef>,
    _memory: Arc<MemoryReservation>,
}

type Holding = Shared<BoxFuture<'static, Result<Option<Arc<Held>>, Arc<DataFusionError>>>>;

pub(super) struct AsofJoinExec {
    sides: [Plan; 2],
    matching: Arc<Matching>,
    /// The side and position of each that it returns.
    columns: Vec<(usize, usize)>,
    properties: Arc<PlanProperties>,
    holding: OnceLock<Holding>,
}

impl AsofJoinExec {
    pub fn new(
        sides: [Plan; 2],
        matching: Arc<Matching>,
        columns: Vec<(usize, usize)>,
        schema: SchemaRef,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(sides[LEFT].output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            sides,
            matching,
            columns,
            properties: Arc::new(properties),
            holding: OnceLock::new(),
        }
    }

    fn hold(&self, context: Arc<TaskContext>) -> Holding {
        let returned = self.columns.iter().filter(|(side, _)| *side == RIGHT).map(|(_, at)| *at);
        let (right, matching) = (Arc::clone(&self.sides[RIGHT]), Arc::clone(&self.matching));
        // A task of its own, so that it goes on even if the partition that started it stops reading.
        let held = spawn(hold(right, matching, returned.collect(), context));
        held.map(|held| held.map_err(Arc::new)).boxed().shared()
    }
}

/// `None` if no row of `right` can match.
async fn hold(
    right: Plan,
    matching: Arc<Matching>,
    returned: Vec<usize>,
    context: Arc<TaskContext>,
) -> Result<Option<Arc<Held>>> {
    let memory = Arc::new(MemoryConsumer::new("ASOF JOIN").register(context.memory_pool()));
    let read = |mut rows: SendableRecordBatchStream| {
        let (matching, returned, memory) =
            (Arc::clone(&matching), returned.clone(), Arc::clone(&memory));
        async move {
            let mut kept = Vec::new();
            while let Some(batch) = rows.try_next().await? {
                let mut arrays = matching.evaluate(RIGHT, &batch)?;
                let lenient =
                    [false].into_iter().chain(matching.keys.iter().map(|(_, lenient)| *lenient));
                let nulls = arrays.iter().zip(lenient).filter(|(_, lenient)| !lenient);
                let known = nulls.fold(None, |all, (array, _)| {
                    NullBuffer::union(all.as_ref(), array.logical_nulls().as_ref())
                });
                arrays.extend(returned.iter().map(|&at| Arc::clone(batch.column(at))));
                if let Some(known) = known.map(|known| BooleanArray::from(known.into_inner())) {
                    arrays = arrays
                        .iter()
                        .map(|array| filter(array, &known))
                        .collect::<Result<_, _>>()?;
                }
                memory.try_grow(used_bytes(&arrays) + arrays[0].len() * BYTES_PER_ROW)?;
                kept.push(arrays.iter().map(compacted_array).collect::<Vec<_>>());
            }
            Ok(kept)
        }
    };
    let parts = execute_stream_partitioned(right, Arc::clone(&context))?.into_iter().map(read);
    let batches = in_parallel(parts.collect()).await?.into_iter().flatten();
    let batches: Vec<_> = batches.filter(|arrays| !arrays[0].is_empty()).collect();
    let Some(width) = batches.first().map(Vec::len) else { return Ok(None) };
    if u32::try_from(batches.iter().map(|arrays| arrays[0].len()).sum::<usize>()).is_err() {
        return resources_err!(
            "the right side of an ASOF JOIN has over 4 billion rows; filter it, or join it in parts"
        );
    }

    let pieces = |at: usize| batches.iter().map(|arrays| Arc::clone(&arrays[at])).collect();
    let pieces: Vec<Vec<ArrayRef>> = (0..width).map(pieces).collect();
    drop(batches);
    let join = |pieces: Vec<ArrayRef>| async move {
        Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    };
    let workers = context.session_config().target_partitions();
    let mut matched = map_in_parallel(pieces, workers, join).await?;
    let columns = matched.split_off(width - returned.len());
    let timelines = Timelines::new(&matched[1..], &matched[0], workers).await?;
    Ok(Some(Arc::new(Held { timelines, columns, _memory: memory })))
}

impl fmt::Debug for AsofJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for AsofJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Matching { keys, times: [left, right], order } = &*self.matching;
        write!(f, "AsofJoinExec: nearest {left} {order} {right}")?;
        keys.iter().try_for_each(|([left, right], _)| write!(f, ", {left} = {right}"))
    }
}

impl EmbeddedProjection for AsofJoinExec {
    fn with_projection(&self, projection: Option<Vec<usize>>) -> Result<Self> {
        let kept = projection.unwrap_or_else(|| (0..self.columns.len()).collect());
        let (columns, schema) =
            (kept.iter().map(|&at| self.columns[at]), self.schema().project(&kept)?);
        Ok(Self::new(
            self.sides.clone(),
            Arc::clone(&self.matching),
            columns.collect(),
            Arc::new(schema),
        ))
    }
}

impl ExecutionPlan for AsofJoinExec {
    fn name(&self) -> &str {
        "AsofJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.sides.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let sides = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::new(
            sides,
            Arc::clone(&self.matching),
            self.columns.clone(),
            self.schema(),
        )))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let keys = self.matching.keys.iter().flat_map(|(pair, _)| pair);
        apply_expression_roots(keys.chain(&self.matching.times), f)
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        try_embed_projection(projection, self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let holding = self.holding.get_or_init(|| self.hold(Arc::clone(&context))).clone();
        let (left, matching) = (Arc::clone(&self.sides[LEFT]), Arc::clone(&self.matching));
        let (columns, schema) = (self.columns.clone(), self.schema());
        let join = move |held: &Option<Arc<Held>>, rows: RecordBatch| {
            let matched = matching.evaluate(LEFT, &rows)?;
            let nearest =
                |held: &Held| held.timelines.nearest(&matched[1..], &matched[0], matching.order);
            let nearest = held.as_deref().map(nearest).transpose()?;
            let mut right = held.iter().flat_map(|held| &held.columns).zip(nearest.iter().cycle());
            let column = |(&(side, at), field): (&(usize, usize), &FieldRef)| match side {
                LEFT => Ok(Arc::clone(rows.column(at))),
                _ => right.next().map_or_else(
                    || Ok(new_null_array(field.data_type(), rows.num_rows())),
                    |(values, nearest)| take(values, nearest, None),
                ),
            };
            let arrays =
                columns.iter().zip(schema.fields()).map(column).collect::<Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &options)?)
        };
        let joined = async move {
            let held = holding.await.map_err(DataFusionError::Shared)?;
            Result::<_>::Ok(left.execute(partition, context)?.map(move |rows| join(&held, rows?)))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            stream::once(joined).try_flatten(),
        )))
    }
}
