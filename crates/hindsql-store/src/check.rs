//! `CHECK TABLE`: reading every byte of one version, and then its keys.
//!
//! Each data file is fetched once, whatever is already known of it, and checked and decoded in
//! memory. Damaged files are all listed, and come before any mistake in the rows.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{exec_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

use crate::error::damaged;
use crate::footer::Tail;
use crate::keys::{Derived, Grouping, RowGroup, key_text};
use crate::log::is_checkpointed;
use crate::sorted::SortKey;
use crate::tasks::map_in_parallel;
use crate::{DataFile, FileReader, Rows, Storage, StoreError, Table, TableState, deletion_vector};

const LISTED_FAULTS: usize = 20;

/// Keeps the error of a damaged file, so that the check can go on.
fn note<T>(outcome: Result<T>, faults: &mut Vec<String>) -> Result<()> {
    match outcome.as_ref().err().and_then(StoreError::find) {
        Some(StoreError::Damaged { file, cause }) => {
            faults.push(format!("{file} ({cause})"));
            Ok(())
        }
        _ => outcome.map(drop),
    }
}

impl Table {
    /// Fails, naming each, if any log entry or checkpoint up to `state`, or any of its files, is
    /// damaged; or if a `NOT NULL` column has a NULL. With a `key`, the files must be sorted by it.
    pub async fn check_files(
        &self,
        state: &TableState,
        key: Option<Arc<SortKey>>,
        workers: usize,
    ) -> Result<()> {
        let mut faults = self.faults_in_log(state.version).await?;
        let (table, columns) = (self.clone(), Arc::clone(state.schema.arrow()));
        let check = move |file: Arc<DataFile>| {
            let (table, columns, key) = (table.clone(), Arc::clone(&columns), key.clone());
            async move {
                let copy = table.checked_copy(&file).await;
                let rows = match &copy {
                    Ok(copy) => copy.check_rows(&file, &columns, key.as_deref()).await,
                    Err(_) => Ok(()),
                };
                Ok(([copy.map(drop), table.check_vector(&file).await], rows))
            }
        };
        let (stored, rows): (Vec<_>, Vec<_>) =
            map_in_parallel(state.files.clone(), workers, check).await?.into_iter().unzip();
        stored.into_iter().flatten().try_for_each(|outcome| note(outcome, &mut faults))?;
        faults.sort();
        faults.dedup();
        if faults.is_empty() {
            return rows.into_iter().collect();
        }
        let more = faults.drain(LISTED_FAULTS.min(faults.len())..).len();
        faults.extend((more > 0).then(|| format!("and {more} more")));
        let list = format!("these files are damaged or missing:\n  {}", faults.join("\n  "));
        Err(StoreError::Unsound(state.name.clone(), list).into())
    }

    async fn faults_in_log(&self, last: u64) -> Result<Vec<String>> {
        let (mut faults, mut entries) = (Vec::new(), self.log().entries(0..=last));
        while let Some((version, actions)) = entries.next().await {
            let actions = actions.and_then(|found| found.ok_or_else(|| self.log().gap(version)));
            note(actions, &mut faults)?;
            if is_checkpointed(version) {
                note(self.log().at_checkpoint(version).await, &mut faults)?;
            }
        }
        Ok(faults)
    }

    /// Fails if a file that `past` has and `present` lacks is missing, or its footer damaged.
    pub async fn check_restorable(&self, past: &TableState, present: &TableState) -> Result<()> {
        let kept: HashSet<_> = present.files.iter().map(|file| file.identity()).collect();
        let returning = past.files.iter().filter(|file| !kept.contains(&file.identity()));
        FileReader::open_all(self, returning.cloned().collect()).await.map(drop)
    }

    /// A table in memory that holds only `file`, if every byte of that is as it was written.
    async fn checked_copy(&self, file: &DataFile) -> Result<Self> {
        let path = self.locate(file.path());
        let bytes = self.read_ranges(file.path(), std::slice::from_ref(&(0..file.bytes()))).await?;
        let copy = Self::new(Storage::in_memory(), self.folder().clone());
        copy.storage().store.put(&path, bytes.into_iter().collect()).await?;
        let (tail, pages) = (Tail::read(&copy, file).await?, 0..file.seal().tail_start);
        tail.read_ranges((&copy, file), std::slice::from_ref(&pages)).await?;
        if self.storage().store.head(&path).await?.size != file.bytes() {
            return Err(damaged(path, "something has been added to its end"));
        }
        Ok(copy)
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

    /// Decodes every row, retired ones too.
    async fn check_rows(
        &self,
        file: &DataFile,
        columns: &Schema,
        key: Option<&SortKey>,
    ) -> Result<()> {
        let mut add = file.add.clone();
        // A copy does not hold it.
        add.deletion_vector = None;
        let Some(whole) = DataFile::from_add(add) else {
            return internal_err!("{} has no row count or seal", file.path());
        };
        let reader = FileReader::open(self, &Arc::new(whole)).await?;
        let stored =
            (0..columns.fields().len()).filter(|&at| reader.has_column(columns.field(at).name()));
        let columns = Arc::new(columns.project(&stored.collect::<Vec<_>>())?);
        for (group, rows) in reader.row_groups().iter().enumerate() {
            let mut batches = reader.read(group, &columns, Rows::Stored, rows.len()).await?;
            batches.try_for_each(|batch| batch.map(drop))?;
        }
        match key {
            Some(key) => key.check_order(&reader).await,
            None => Ok(()),
        }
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
