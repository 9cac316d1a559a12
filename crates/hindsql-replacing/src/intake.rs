//! From a statement's rows, in any number and order, to sorted slices that are applied.
//!
//! Each partition's rows are cut into chunks and sorted. A full chunk that came in order is applied
//! at once, so a sorted load streams. Others are held, and merged when the input ends or memory
//! does. If files written at different times then overlap, the caller merges those.
//!
//! Invariant: pieces stay in the order of their rows in the input, since that order decides ties.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::stream::{self, BoxStream};
use futures::{Stream, TryStreamExt};
use hindsql_store::memory::{compacted, used_bytes};
use hindsql_store::sorted::{Run, SLICE_ROWS, Sorted};
use hindsql_store::tasks::{in_parallel, spawn};

use crate::apply::{Applied, Applier};

pub(crate) type Rows = BoxStream<'static, Result<RecordBatch>>;

enum Piece {
    Held(Sorted),
    Applied(Vec<Applied>),
}

struct Chunk {
    batches: Vec<RecordBatch>,
    is_full: bool,
}

struct Intake {
    applier: Arc<Applier>,
    workers: usize,
    partitions: usize,
}

/// Applies every row. Each inner list is of slices that cannot overlap.
pub(crate) async fn run(
    applier: Applier,
    input: Vec<Rows>,
    context: &TaskContext,
) -> Result<Vec<Vec<Applied>>> {
    let workers = context.session_config().target_partitions();
    let intake = Arc::new(Intake { applier: Arc::new(applier), workers, partitions: input.len() });
    let task = |rows| {
        let memory = MemoryConsumer::new("sorting by key").with_can_spill(true);
        Arc::clone(&intake).partition(rows, memory.register(context.memory_pool()))
    };
    let (pieces, _memory): (Vec<_>, Vec<_>) =
        in_parallel(input.into_iter().map(task).collect()).await?.into_iter().unzip();
    intake.apply_held(pieces.into_iter().flatten().collect()).await
}

impl Intake {
    async fn partition(
        self: Arc<Self>,
        rows: Rows,
        memory: MemoryReservation,
    ) -> Result<(Vec<Piece>, MemoryReservation)> {
        let key = &self.applier.rules.sort_key;
        let start = |chunk| spawn(sort(Arc::clone(&self.applier), chunk));
        let sorted = chunks(rows, key.slice_bytes(self.workers)).map_ok(start);
        let mut sorted =
            std::pin::pin!(sorted.try_buffered(self.workers.div_ceil(self.partitions)));
        let mut pieces = Vec::new();
        while let Some(piece) = sorted.try_next().await? {
            let bytes =
                if let Piece::Held(held) = &piece { used_bytes(held.rows().columns()) } else { 0 };
            pieces.push(piece);
            if memory.try_grow(bytes).is_err()
                || memory.size() > key.holding_bytes() / self.partitions
            {
                pieces = self.apply_held(pieces).await?.into_iter().map(Piece::Applied).collect();
                memory.free();
            }
        }
        Ok((pieces, memory))
    }

    /// Merges and applies each stretch of held pieces.
    async fn apply_held(&self, pieces: Vec<Piece>) -> Result<Vec<Vec<Applied>>> {
        let (mut pieces, mut applied) = (pieces.into_iter().peekable(), Vec::new());
        while let Some(piece) = pieces.next() {
            applied.push(match piece {
                Piece::Applied(slices) => slices,
                Piece::Held(first) => {
                    let mut runs = vec![Run::Held(first)];
                    while let Some(Piece::Held(next)) =
                        pieces.next_if(|p| matches!(p, Piece::Held(_)))
                    {
                        runs.push(Run::Held(next));
                    }
                    let applier = Arc::clone(&self.applier);
                    let apply = move |slice| {
                        let applier = Arc::clone(&applier);
                        async move { applier.apply(slice).await }
                    };
                    self.applier.rules.sort_key.merge(runs, self.workers, apply).await?
                }
            });
        }
        Ok(applied)
    }
}

async fn sort(applier: Arc<Applier>, Chunk { batches, is_full }: Chunk) -> Result<Piece> {
    let key = &applier.rules.sort_key;
    let (sorted, was_in_order) = key.sort(&batches)?;
    drop(batches);
    Ok(match (is_full, was_in_order) {
        (true, true) => Piece::Applied(vec![applier.apply(sorted).await?]),
        // It may be held for long, and is then read in order.
        (true, false) => Piece::Held(key.sort(&[compacted(sorted.rows())?])?.0),
        (false, _) => Piece::Held(sorted),
    })
}

fn chunks(rows: Rows, most_bytes: usize) -> impl Stream<Item = Result<Chunk>> {
    let next = move |(mut input, mut rest): (Option<Rows>, Option<RecordBatch>)| async move {
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < SLICE_ROWS && bytes < most_bytes {
            let batch = match (rest.take(), &mut input) {
                (None, Some(input)) => input.try_next().await?,
                (rest, _) => rest,
            };
            let Some(batch) = batch else {
                input = None;
                break;
            };
            let taken = batch.num_rows().min(SLICE_ROWS - rows);
            rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            let batch = batch.slice(0, taken);
            (rows, bytes) = (rows + taken, bytes + used_bytes(batch.columns()));
            batches.push(batch);
        }
        Ok((rows > 0).then(|| (Chunk { batches, is_full: input.is_some() }, (input, rest))))
    };
    stream::try_unfold((Some(rows), None), next)
}
