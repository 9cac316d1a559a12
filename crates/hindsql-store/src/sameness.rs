//! Whether two states of a table hold the same rows, bit for bit.
//!
//! Only the rows that differ in place are looked at: those that one state has lost, against those
//! that the other has gained. Each step is dearer than the last, and most changes stop at the first:
//! 1. Counts, and the statistics in the log.
//! 2. The bytes of the files, pair by pair.
//! 3. The rows in sequence, up to the first that differs.
//! 4. Unless order counts: the sum of the rows' hashes, and then the rows sorted by hash.
//!
//! Invariant: "the same" is always proved on the values. "Not the same" may only mean not proved.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::row::{self, RowConverter, SortField};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool};
use futures::{Stream, TryStreamExt, stream};

use crate::tasks::{in_parallel, spawn};
use crate::write::BATCH_ROWS;
use crate::{DataFile, FileReader, Group, Rows, Table, TableState, deletion_vector, stats};

/// Rows in no order are compared a share at a time, each of about this size at most.
const SHARE_BYTES: usize = 1 << 30;
/// Each share reads every row, so past this many it is cheaper to call them changed.
const MAX_SHARES: usize = 16;
/// A row's hash, place and offset.
const BYTES_A_ROW: usize = 32;

pub(crate) struct Comparison<'a> {
    pub table: &'a Table,
    pub in_order: bool,
    pub memory: &'a Arc<dyn MemoryPool>,
    pub workers: usize,
}

/// The live rows of a file, or only some of them.
#[derive(Clone)]
struct Part {
    file: Arc<DataFile>,
    only: Option<Arc<[u32]>>,
}

impl Part {
    fn rows(&self) -> u64 {
        self.only.as_ref().map_or(self.file.live_rows(), |rows| rows.len() as u64)
    }

    fn whole(&self) -> Option<&DataFile> {
        (self.rows() == self.file.stored_rows()).then_some(&self.file)
    }
}

/// Some rows of a table, open to be read any number of times.
#[derive(Clone)]
struct Side {
    parts: Vec<(Part, Arc<FileReader>)>,
    columns: SchemaRef,
    workers: usize,
}

impl Comparison<'_> {
    /// Both states must have the same columns.
    pub async fn has_same_rows(&self, old: &TableState, new: &TableState) -> Result<bool> {
        let count = |state: &TableState| state.files.iter().map(|f| f.live_rows()).sum::<u64>();
        if count(old) != count(new) {
            return Ok(false);
        }
        let sides = [self.rows_only_in(old, new).await?, self.rows_only_in(new, old).await?];
        // A private file may lack a column that is not nullable.
        let nullable = |field: &Arc<Field>| Field::clone(field).with_nullable(true);
        let fields: Vec<_> = new.schema.arrow().fields().iter().map(nullable).collect();
        let columns = Arc::new(Schema::new(fields));
        let groups: BTreeSet<Group> = sides.iter().flatten().map(|p| p.file.group()).collect();
        for group in groups {
            let is_own = |part: &&Part| part.file.group() == group;
            let parts = sides.each_ref().map(|all| all.iter().filter(is_own).cloned().collect());
            if !self.are_same(parts, &columns).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The stored rows that are live in `state` and not in `other`.
    async fn rows_only_in(&self, state: &TableState, other: &TableState) -> Result<Vec<Part>> {
        let others: HashMap<_, _> = other.files.iter().map(|file| (file.path(), file)).collect();
        let mut parts = Vec::new();
        for file in &state.files {
            let only = match others.get(file.path()) {
                None => None,
                Some(other) if other.identity() == file.identity() => continue,
                Some(other) => {
                    let retired = deletion_vector::load(self.table, file).await?;
                    Some(deletion_vector::load(self.table, other).await?.without(&retired))
                }
            };
            parts.push(Part { file: Arc::clone(file), only });
        }
        parts.retain(|part| part.rows() > 0);
        Ok(parts)
    }

    async fn are_same(&self, sides: [Vec<Part>; 2], columns: &SchemaRef) -> Result<bool> {
        let [old, new] = sides.each_ref().map(|parts| {
            let files: Option<Vec<_>> = parts.iter().map(Part::whole).collect();
            (parts.iter().map(Part::rows).sum::<u64>(), files.and_then(stats::Summary::of))
        });
        if old.0 != new.0 || old.1.zip(new.1).is_some_and(|(old, new)| old != new) {
            return Ok(false);
        }
        let [old, new] = self.without_twins(sides).await?;
        let sides = [self.open(old, columns).await?, self.open(new, columns).await?];
        Ok(same_sequence(&sides).await? || !self.in_order && self.same_bag(sides).await?)
    }

    /// Leaves out the files that have the same bytes, and start at the same row, on both sides.
    async fn without_twins(&self, [old, new]: [Vec<Part>; 2]) -> Result<[Vec<Part>; 2]> {
        let bytes = async |file: &DataFile| {
            self.table.read_ranges(file.path(), std::slice::from_ref(&(0..file.bytes()))).await
        };
        let mut twins = BTreeSet::new();
        let aligned = old.iter().zip(&new).take_while(|(old, new)| old.rows() == new.rows());
        let aligned: Vec<_> = aligned.map(|(old, new)| old.whole().zip(new.whole())).collect();
        for (position, pair) in aligned.into_iter().enumerate() {
            if let Some((old, new)) = pair
                && old.bytes() == new.bytes()
                && bytes(old).await? == bytes(new).await?
            {
                twins.insert(position);
            }
        }
        Ok([old, new].map(|parts| {
            let parts = parts.into_iter().enumerate();
            parts.filter(|(position, _)| !twins.contains(position)).map(|(_, part)| part).collect()
        }))
    }

    async fn open(&self, parts: Vec<Part>, columns: &SchemaRef) -> Result<Side> {
        let files = parts.iter().map(|part| Arc::clone(&part.file)).collect();
        let parts = parts.into_iter().zip(FileReader::open_all(self.table, files).await?).collect();
        Ok(Side { parts, columns: Arc::clone(columns), workers: self.workers })
    }

    async fn same_bag(&self, sides: [Side; 2]) -> Result<bool> {
        let sums = in_parallel(sides.iter().cloned().map(Side::sum_of_hashes).collect()).await?;
        if sums[0] != sums[1] {
            return Ok(false);
        }
        let bytes: usize = sides.iter().map(Side::bytes).sum();
        let memory = MemoryConsumer::new("comparing rows").register(self.memory);
        let mut choices = bytes.div_ceil(SHARE_BYTES).max(1)..=MAX_SHARES;
        let Some(shares) = choices.find(|shares| memory.try_grow(bytes / shares).is_ok()) else {
            return Ok(false);
        };
        let types = sides[0].columns.fields().iter().map(|f| SortField::new(f.data_type().clone()));
        let converter = Arc::new(RowConverter::new(types.collect())?);
        for share in 0..shares {
            let sort = |side: &Side| side.clone().sorted(Arc::clone(&converter), (share, shares));
            let sorted = in_parallel(sides.iter().map(sort).collect()).await?;
            if !sorted[0].rows().eq(sorted[1].rows()) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

async fn same_sequence([old, new]: &[Side; 2]) -> Result<bool> {
    let mut streams = [old, new].map(|side| Box::pin(side.batches(Ok)));
    let mut rests = [old, new].map(|side| RecordBatch::new_empty(Arc::clone(&side.columns)));
    loop {
        for (rest, stream) in rests.iter_mut().zip(&mut streams) {
            while rest.num_rows() == 0
                && let Some(batch) = stream.try_next().await?
            {
                *rest = batch;
            }
        }
        let [old, new] = &rests;
        let common = old.num_rows().min(new.num_rows());
        if common == 0 || old.slice(0, common) != new.slice(0, common) {
            return Ok(old.num_rows() + new.num_rows() == 0);
        }
        rests = rests.map(|rest| rest.slice(common, rest.num_rows() - common));
    }
}

fn hashes(rows: &RecordBatch) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows.num_rows()];
    create_hashes(rows.columns(), &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

impl Side {
    /// `work` of each batch, in order. Row groups are decoded on tasks of their own.
    fn batches<T, W>(&self, work: W) -> impl Stream<Item = Result<T>> + use<T, W>
    where
        T: Send + 'static,
        W: Fn(RecordBatch) -> Result<T> + Clone + Send + 'static,
    {
        let mut reads = Vec::new();
        for (part, reader) in &self.parts {
            for (group, range) in reader.row_groups().iter().enumerate() {
                let only = part.only.as_ref().map(|rows| {
                    let from = |row| rows.partition_point(|&other| other < row);
                    rows[from(range.start)..from(range.end)].to_vec()
                });
                let (reader, columns, work) =
                    (Arc::clone(reader), Arc::clone(&self.columns), work.clone());
                reads.push(Ok(async move {
                    match only {
                        Some(rows) if rows.is_empty() => Ok(Vec::new()),
                        Some(rows) => {
                            let rows = reader.fetch(group, &columns, &rows).await?;
                            Ok(vec![work(rows)?])
                        }
                        None => {
                            let batches = reader.read(group, &columns, Rows::Live, BATCH_ROWS);
                            batches.await?.map(|batch| work(batch?)).collect()
                        }
                    }
                }));
            }
        }
        let groups = stream::iter(reads).map_ok(spawn).try_buffered(self.workers);
        groups.map_ok(|batches| stream::iter(batches.into_iter().map(Ok))).try_flatten()
    }

    /// About what [`Self::sorted`] holds for all the rows.
    fn bytes(&self) -> usize {
        let bytes = |(part, reader): &(Part, Arc<FileReader>)| {
            let a_row = reader.decoded_bytes(&self.columns) / part.file.stored_rows() as usize;
            (a_row + BYTES_A_ROW) * part.rows() as usize
        };
        self.parts.iter().map(bytes).sum()
    }

    async fn sum_of_hashes(self) -> Result<u64> {
        let sum = |values: Vec<u64>| values.into_iter().fold(0, u64::wrapping_add);
        Ok(sum(self.batches(move |rows| hashes(&rows).map(sum)).try_collect().await?))
    }

    /// The rows whose hash puts them in this share.
    async fn sorted(
        self,
        converter: Arc<RowConverter>,
        (share, shares): (usize, usize),
    ) -> Result<Sorted> {
        let encode = move |rows: RecordBatch| {
            let (mut hashes, is_own) =
                (hashes(&rows)?, |hash: &u64| *hash as usize % shares == share);
            let rows = filter_record_batch(&rows, &hashes.iter().map(is_own).collect())?;
            hashes.retain(is_own);
            Ok((hashes, converter.convert_columns(rows.columns())?))
        };
        let (hashes, batches): (Vec<_>, Vec<_>) = self.batches(encode).try_collect().await?;
        let mut places = Vec::with_capacity(hashes.iter().map(Vec::len).sum());
        for (batch, hashes) in (0..).zip(hashes) {
            places.extend((0..).zip(hashes).map(|(row, hash)| (hash, batch, row)));
        }
        places.sort_unstable_by_key(|(hash, ..)| *hash);
        // The hash takes -0.0 for 0.0, so rows that share one need an order of their own.
        for run in places.chunk_by_mut(|a, b| a.0 == b.0) {
            run.sort_unstable_by_key(|&(_, batch, row)| batches[batch as usize].row(row as usize));
        }
        Ok(Sorted { batches, places })
    }
}

/// Rows in an order that follows from their values alone.
struct Sorted {
    batches: Vec<row::Rows>,
    /// Each row's hash, batch and position.
    places: Vec<(u64, u32, u32)>,
}

impl Sorted {
    fn rows(&self) -> impl Iterator<Item = row::Row<'_>> {
        self.places.iter().map(|&(_, batch, row)| self.batches[batch as usize].row(row as usize))
    }
}
