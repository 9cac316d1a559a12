//! Merging sorted rows. A sample of their keys cuts the key space into slices of about equal size, and each
//! slice is read, sorted and passed on by one task, so a merge uses every core and little memory.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, filter_record_batch, take_arrays};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;

use super::pages::Lane;
use super::{PAGE_ROWS, Pages, SLICE_ROWS, SortKey, Sorted};
use crate::keys::Comparable;
use crate::tasks::map_in_parallel;
use crate::{DataFile, FileReader, Group, Rows, Transaction, memory};

/// Less than both of these is not worth a task and a file of its own.
const LEAST_SLICE_ROWS: usize = 32 << 10;
const LEAST_SLICE_BYTES: usize = 2 << 20;
const SAMPLES_PER_SLICE: usize = 32;
const SCATTER: usize = 2_654_435_761;

/// Sorted rows to merge.
#[derive(Debug)]
pub enum Run {
    /// In memory.
    Held(Sorted),
    /// The live rows of a sorted file, in these columns.
    Stored(Arc<FileReader>, SchemaRef),
}

/// The keys from one row of `marks` up to another. `None` is an open end.
#[derive(Clone)]
struct Slice {
    marks: Arc<Comparable>,
    from: Option<usize>,
    until: Option<usize>,
}

impl Run {
    fn size(&self) -> (usize, usize) {
        match self {
            Self::Held(held) => (held.rows.num_rows(), memory::used_bytes(held.rows.columns())),
            Self::Stored(reader, columns) => {
                (reader.file().live_rows() as usize, reader.decoded_bytes(columns))
            }
        }
    }

    /// Every `stride`th key, or about that. Runs start at different rows, so that short ones too
    /// are sampled evenly over the key space.
    async fn sample(
        &self,
        key: &SortKey,
        run: usize,
        stride: usize,
        into: &mut Vec<Vec<ArrayRef>>,
    ) -> Result<()> {
        let mut pick = |parts: &[ArrayRef]| {
            let first = (into.len() + run).wrapping_mul(SCATTER) % stride;
            let rows: UInt32Array = (first as u32..parts[0].len() as u32).step_by(stride).collect();
            take_arrays(parts, &rows, None).map(|keys| into.push(keys))
        };
        match self {
            Self::Held(held) => pick(&held.parts)?,
            Self::Stored(reader, _) if stride < PAGE_ROWS => {
                for (group, rows) in reader.row_groups().iter().enumerate() {
                    for batch in
                        reader.read(group, key.key.inputs(), Rows::Live, rows.len()).await?
                    {
                        pick(&key.key.evaluate(&batch?)?)?;
                    }
                }
            }
            Self::Stored(reader, _) => {
                let pages = Pages::of(key, reader)?;
                into.push(
                    pages.mark_parts.iter().map(|part| part.slice(0, pages.count())).collect(),
                );
            }
        }
        Ok(())
    }

    /// How many of its stored rows are below `row` of `keys`.
    async fn position(&self, key: &SortKey, keys: &Comparable, row: usize) -> Result<usize> {
        let reader = match self {
            Self::Held(held) => return Ok(held.keys.seek(0..held.keys.rows(), keys, row)),
            Self::Stored(reader, _) => reader,
        };
        let pages = Pages::of(key, reader)?;
        Ok(match pages.marks.seek(0..pages.count() + 1, keys, row) {
            0 => 0,
            past if past > pages.count() => reader.file().stored_rows() as usize,
            next => {
                let page = pages
                    .decode((key, reader), (Lane::Keys, &key.key), &[next - 1])
                    .await?
                    .remove(0);
                (next - 1) * PAGE_ROWS + page.values.seek(0..page.values.rows(), keys, row)
            }
        })
    }

    async fn read(&self, key: &SortKey, slice: &Slice, into: &mut Vec<RecordBatch>) -> Result<()> {
        let mut wanted = 0..usize::MAX;
        for (end, mark) in [(&mut wanted.start, slice.from), (&mut wanted.end, slice.until)] {
            if let Some(mark) = mark {
                *end = self.position(key, &slice.marks, mark).await?;
            }
        }
        let (reader, columns) = match self {
            Self::Stored(reader, columns) => (reader, columns),
            Self::Held(Sorted { rows, .. }) => {
                into.push(rows.slice(wanted.start, wanted.end.min(rows.num_rows()) - wanted.start));
                return Ok(());
            }
        };
        for (group, rows) in reader.row_groups().iter().enumerate() {
            let rows =
                rows.start.max(wanted.start as u32)..wanted.end.min(rows.end as usize) as u32;
            if rows.is_empty() {
                continue;
            }
            let ranges = std::slice::from_ref(&rows);
            for batch in reader.read(group, columns, Rows::Within(ranges), rows.len()).await? {
                let batch = match reader.live_within(group, ranges) {
                    Some(live) => filter_record_batch(&batch?, &BooleanArray::new(live, None))?,
                    None => batch?,
                };
                // A few rows of each of many files would otherwise hold a page of each.
                into.push(if rows.len() < PAGE_ROWS { memory::compacted(&batch)? } else { batch });
            }
        }
        Ok(())
    }
}

impl SortKey {
    /// Gives the merged rows of `runs` to `consume` in slices, and returns its results in key
    /// order. Of rows with one key and version, that of the last run stays.
    pub async fn merge<T, F>(
        self: &Arc<Self>,
        runs: Vec<Run>,
        workers: usize,
        consume: impl Fn(Sorted) -> F + Send + Sync + 'static,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let slices = self.slices(&runs, workers).await?;
        let shared = Arc::new((Arc::clone(self), runs, consume));
        let merge_slice = move |slice: Slice| {
            let shared = Arc::clone(&shared);
            async move {
                let (key, runs, consume) = &*shared;
                let mut batches = Vec::new();
                for run in runs {
                    run.read(key, &slice, &mut batches).await?;
                }
                batches.retain(|batch| batch.num_rows() > 0);
                if batches.is_empty() {
                    return Ok(None);
                }
                let (sorted, _) = key.sort(&std::mem::take(&mut batches))?;
                consume(sorted).await.map(Some)
            }
        };
        Ok(map_in_parallel(slices, workers, merge_slice).await?.into_iter().flatten().collect())
    }

    async fn slices(&self, runs: &[Run], workers: usize) -> Result<Vec<Slice>> {
        let (rows, bytes) = runs.iter().map(Run::size).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
        let needed = rows.div_ceil(SLICE_ROWS).max(bytes.div_ceil(self.slice_bytes(workers)));
        let count =
            needed.max(workers.min((rows / LEAST_SLICE_ROWS).max(bytes / LEAST_SLICE_BYTES)));
        if count <= 1 {
            return Ok(vec![Slice { marks: Arc::default(), from: None, until: None }]);
        }
        let (stride, mut marks) =
            ((rows / count / SAMPLES_PER_SLICE).clamp(1, PAGE_ROWS), Vec::new());
        for (position, run) in runs.iter().enumerate() {
            run.sample(self, position, stride, &mut marks).await?;
        }
        let part = |part: usize| concat(&marks.iter().map(|run| &*run[part]).collect::<Vec<_>>());
        let parts = (0..marks[0].len()).map(part).collect::<Result<Vec<_>, _>>()?;
        let marks = Arc::new(Comparable::new(&parts)?);
        let order = marks.sort().rows;
        let count = count.min(order.len()).max(1);
        let cut =
            |at| order.get(order.len() * at / count).filter(|_| at > 0).map(|&row| row as usize);
        let slice = |at| Slice { marks: Arc::clone(&marks), from: cut(at), until: cut(at + 1) };
        Ok((0..count).map(slice).collect())
    }
}

impl Transaction {
    /// Replaces `files`, of which later ones win ties, with files of the current run. `route` is
    /// given their live rows as `columns`, and says what to write to which group. A file that
    /// `may_stay`, and overlaps none of the others, joins the run as it is.
    pub async fn merge(
        &mut self,
        (files, columns): (Vec<Arc<DataFile>>, &SchemaRef),
        may_stay: impl Fn(&DataFile) -> bool,
        route: impl Fn(RecordBatch) -> Result<Vec<(Group, RecordBatch)>> + Send + Sync + 'static,
    ) -> Result<()> {
        let key = self.sort_key.clone();
        let key = key.ok_or_else(|| internal_datafusion_err!("a sorted table's key is unknown"))?;
        self.staging.settle().await?;
        let readers = FileReader::open_all(self.table(), files).await?;
        let pages = readers.iter().map(|r| Pages::of(&key, r)).collect::<Result<Vec<_>>>()?;

        // A file that stays ends a stretch, so that no new file reaches across it.
        let mut stretches = vec![Vec::<usize>::new()];
        for cluster in overlapping(&pages) {
            match cluster[..] {
                [only] if may_stay(readers[only].file()) => {
                    self.move_to_run(readers[only].file().path());
                    stretches.push(Vec::new());
                }
                _ => stretches.last_mut().into_iter().for_each(|last| last.extend(&cluster)),
            }
        }
        let (route, mut written, mut replaced) = (Arc::new(route), Vec::new(), HashSet::new());
        for mut stretch in stretches.into_iter().filter(|stretch| !stretch.is_empty()) {
            stretch.sort_unstable();
            replaced.extend(stretch.iter().map(|&at| readers[at].file().path()));
            let run = |&at: &usize| Run::Stored(Arc::clone(&readers[at]), Arc::clone(columns));
            let (writers, route) = (self.writers(), Arc::clone(&route));
            let write = move |sorted: Sorted| {
                let (writers, routed) = (writers.clone(), route(sorted.rows));
                async move { writers.write_whole(routed?).await }
            };
            written
                .extend(key.merge(stretch.iter().map(run).collect(), self.workers, write).await?);
        }
        self.remove_files(|file| replaced.contains(file.path()));
        self.add_files(written.concat());
        Ok(())
    }
}

/// The files' positions in key order, in clusters that overlap within but not between them.
fn overlapping(files: &[Arc<Pages>]) -> Vec<Vec<usize>> {
    let (first, last) =
        (|at: usize| (&files[at].marks, 0), |at: usize| (&files[at].marks, files[at].count()));
    let order = |a: (&Comparable, usize), b: (&Comparable, usize)| a.0.order(a.1, b.0, b.1);
    let mut by_first: Vec<_> = (0..files.len()).collect();
    by_first.sort_by(|&a, &b| order(first(a), first(b)));
    let mut clusters: Vec<(usize, Vec<usize>)> = Vec::new();
    for file in by_first {
        match clusters.last_mut() {
            Some((furthest, cluster)) if order(first(file), last(*furthest)).is_le() => {
                if order(last(file), last(*furthest)).is_gt() {
                    *furthest = file;
                }
                cluster.push(file);
            }
            _ => clusters.push((file, vec![file])),
        }
    }
    clusters.into_iter().map(|(_, cluster)| cluster).collect()
}
