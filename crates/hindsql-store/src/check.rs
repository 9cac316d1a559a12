//! `CHECK TABLE`: reading every byte of one version, and then its keys.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::damaged;
use crate::footer::Tail;
use crate::keys::{Derived, Grouping, RowGroup, key_text};
use crate::log::is_checkpointed;
use crate::sorted::SortKey;
use crate::tasks::map_in_parallel;
use crate::{DataFile, FileReader, Rows, StoreError, Table, TableState, deletion_vector};

const LISTED_FAULTS: usize = 20;

/// Keeps the error of a damaged file, so that the check can go on.
fn note<T>(outcome: Result<T>, faults: &mut Vec<String>) -> Result<Option<T>> {
    match outcome.as_ref().err().and_then(StoreError::find) {
        Some(StoreError::Damaged { file, cause }) => {
            faults.push(format!("{file} ({cause})"));
            Ok(None)
        }
        _ => outcome.map(Some),
    }
}

impl Table {
    /// Fails, naming each, if any log entry or checkpoint up to `state`, or any of its files, is damaged.
    pub async fn check_files(&self, state: &TableState, workers: usize) -> Result<()> {
        let (mut faults, mut entries) = (Vec::new(), self.log().entries(0..=state.version));
        while let Some((version, actions)) = entries.next().await {
            note(
                actions.and_then(|found| found.ok_or_else(|| self.log().gap(version))),
                &mut faults,
            )?;
            if is_checkpointed(version) {
                note(self.log().at_checkpoint(version).await, &mut faults)?;
            }
        }
        let table = self.clone();
        let check = move |file: Arc<DataFile>| {
            let table = table.clone();
            async move { Ok([table.check_file(&file).await, table.check_vector(&file).await]) }
        };
        for outcome in
            map_in_parallel(state.files.clone(), workers, check).await?.into_iter().flatten()
        {
            note(outcome, &mut faults)?;
        }
        faults.sort();
        faults.dedup();
        if faults.is_empty() {
            return Ok(());
        }
        let more = faults.drain(LISTED_FAULTS.min(faults.len())..).len();
        faults.extend((more > 0).then(|| format!("and {more} more")));
        let list = format!("these files are damaged or missing:\n  {}", faults.join("\n  "));
        Err(StoreError::Unsound(state.name.clone(), list).into())
    }

    /// Fails if a file that `past` has and `present` lacks is missing, or its footer damaged.
    pub async fn check_restorable(&self, past: &TableState, present: &TableState) -> Result<()> {
        let kept: HashSet<_> = present.files.iter().map(|file| file.identity()).collect();
        let returning = past.files.iter().filter(|file| !kept.contains(&file.identity()));
        FileReader::open_all(self, returning.cloned().collect()).await.map(drop)
    }

    /// Reads it afresh, whatever is already known of it.
    async fn check_file(&self, file: &DataFile) -> Result<()> {
        let (tail, path) = (Tail::read(self, file).await?, self.locate(file.path()));
        tail.read_ranges((self, file), std::slice::from_ref(&(0..file.seal().tail_start))).await?;
        match self
            .storage()
            .store
            .get_opts(&path, object_store::GetOptions::new().with_head(true))
            .await?
            .meta
            .size
        {
            size if size == file.bytes() => Ok(()),
            _ => Err(damaged(path, "something has been added to its end")),
        }
    }

    async fn check_vector(&self, file: &DataFile) -> Result<()> {
        let unread = DataFile::from_add(file.add.clone());
        let path = file.add.deletion_vector.as_ref().and_then(|vector| vector.path());
        let Some((unread, path)) = unread.zip(path) else { return Ok(()) };
        deletion_vector::load(self, &unread).await?;
        match self.read_ranges(&path, std::slice::from_ref(&(0..1))).await?.concat()[..] {
            [deletion_vector::FILE_START] => Ok(()),
            _ => Err(damaged(self.locate(&path), "its first byte has been altered")),
        }
    }

    /// Decodes every row, and fails if a `NOT NULL` column has one. With a `key`, the files must be sorted by it.
    pub async fn check_rows(
        &self,
        state: &TableState,
        key: Option<Arc<SortKey>>,
        workers: usize,
    ) -> Result<()> {
        let (table, columns) = (self.clone(), Arc::clone(state.schema.arrow()));
        let check = move |file: Arc<DataFile>| {
            let (table, columns, key) = (table.clone(), Arc::clone(&columns), key.clone());
            async move {
                let reader = FileReader::open(&table, &file).await?;
                let stored = (0..columns.fields().len())
                    .filter(|&at| reader.has_column(columns.field(at).name()));
                let columns = Arc::new(columns.project(&stored.collect::<Vec<_>>())?);
                for (group, rows) in reader.row_groups().iter().enumerate() {
                    reader
                        .read(group, &columns, Rows::Stored, rows.len())
                        .await?
                        .try_for_each(|rows| rows.map(drop))?;
                }
                match key {
                    Some(key) => key.check_order(&reader).await,
                    None => Ok(()),
                }
            }
        };
        map_in_parallel(state.files.clone(), workers, check).await.map(drop)
    }

    /// Fails if two live rows of the `wanted` files have one `key`.
    pub async fn check_distinct(
        &self,
        (state, key): (&TableState, &Derived),
        wanted: impl Fn(&DataFile) -> bool,
        context: &Arc<TaskContext>,
    ) -> Result<()> {
        let sources = RowGroup::all((self, state), |_, file| wanted(file)).await?;
        let workers = context.session_config().target_partitions();
        let read = |share: &[RowGroup]| {
            let (columns, share) = (Arc::clone(key.inputs()), share.to_vec());
            let read = move |source: RowGroup| {
                let columns = Arc::clone(&columns);
                async move { source.live_rows(&columns).await }
            };
            stream::iter(share).then(read).into_stream().boxed()
        };
        let input = sources.chunks(sources.len().div_ceil(workers).max(1)).map(read).collect();
        let keys =
            Grouping::of(input, (key.inputs(), key), context, &ExecutionPlanMetricsSet::new())
                .await?;
        while let Some(keys) = keys.next().await? {
            if let Some(&[row, ..]) =
                (0..keys.key_count()).map(|key| keys.rows_of(key)).find(|rows| rows.len() > 1)
            {
                return exec_err!("the key {} is live twice", key_text(&keys.keys, row as usize));
            }
        }
        Ok(())
    }
}
