//! One atomic change to a table.
//!
//! A transaction starts from a committed state and edits its own copy: adding files, retiring
//! rows, changing the schema. [`Transaction::state`] always shows the result so far, so later
//! steps read what earlier ones wrote. Committing publishes the difference as one log entry.
//!
//! Invariants:
//! - Every file is durable before the entry that names it is put.
//! - The entry is numbered one past the state that the transaction read. If another writer took
//!   that number, the work is thrown away and redone, since what it matched may have changed. Only
//!   a plain append, which read nothing, moves on to the next number.
//! - Files are removed only when it is certain that no entry names them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{exec_err, internal_datafusion_err};
use datafusion::error::Result;
use serde::Serialize;

use crate::deletion_vector::{self, VectorFile};
use crate::history::FIRST_VERSION;
use crate::log::action::{Action, CommitInfo, Strings};
use crate::sorted::SortKey;
use crate::tasks::map_in_parallel;
use crate::write::{Staging, Writers};
use crate::{
    Build, DataFile, FileWriter, Group, Kind, RowId, StoreError, StoredQuery, Table, TableSchema,
    TableState, retention,
};

/// How a commit ended.
#[derive(Debug)]
#[must_use]
pub enum Commit {
    /// It is durable, and this is the table's state.
    Done(Arc<TableState>),
    /// Another writer came first, and nothing was written.
    Lost,
}

impl Commit {
    /// The new state, or the error that [`retry_conflicts`](crate::retry_conflicts) acts on.
    pub(crate) fn or_conflict(self) -> Result<Arc<TableState>> {
        match self {
            Self::Done(state) => Ok(state),
            Self::Lost => Err(StoreError::Conflict.into()),
        }
    }
}

/// See the module's notes.
#[derive(Debug)]
pub struct Transaction {
    pub(crate) base: Option<Arc<TableState>>,
    pub(crate) build: Option<Arc<Build>>,
    pub(crate) state: TableState,
    pub(crate) staging: Arc<Staging>,
    pub(crate) workers: usize,
    pub(crate) changes_rows: bool,
    pub(crate) sort_key: Option<Arc<SortKey>>,
    /// The run that sorted files are being written to.
    pub(crate) run: String,
    only_appends: bool,
    retired_rows: u64,
    parameters: Strings,
    metrics: Strings,
    started: i64,
}

impl Transaction {
    /// Starts to change `base`, using up to `workers` tasks.
    pub fn begin(table: &Table, base: Arc<TableState>, workers: usize) -> Self {
        Self::editing(table, TableState::clone(&base), Some(base), workers)
    }

    /// Starts a new, empty table in place of whatever `base` held.
    pub fn create(
        table: &Table,
        base: Option<Arc<TableState>>,
        (name, kind): (&str, Kind),
        schema: Arc<TableSchema>,
        workers: usize,
    ) -> Self {
        let mut properties = base.as_deref().map(retention::inherited).unwrap_or_default();
        let first_version = base.as_ref().and_then(|base| match base.kind {
            Kind::Dropped => Some((base.version + 1).to_string()),
            _ => base.properties.get(FIRST_VERSION).cloned(),
        });
        properties.extend(first_version.map(|version| (FIRST_VERSION.to_owned(), version)));
        let state = TableState {
            version: 0,
            commit_id: String::new(),
            id: table.storage().ids.next_id().to_string(),
            name: name.to_owned(),
            kind,
            schema,
            files: Vec::new(),
            created: table.storage().now_millis(),
            properties,
        };
        Self::editing(table, state, base, workers)
    }

    fn editing(
        table: &Table,
        state: TableState,
        base: Option<Arc<TableState>>,
        workers: usize,
    ) -> Self {
        Self {
            base,
            build: None,
            state,
            staging: Staging::new(table.clone(), workers, false),
            workers: workers.max(1),
            changes_rows: true,
            sort_key: None,
            run: String::new(),
            only_appends: false,
            retired_rows: 0,
            parameters: Strings::new(),
            metrics: Strings::new(),
            started: table.storage().now_millis(),
        }
    }

    /// The table being changed.
    pub fn table(&self) -> &Table {
        self.staging.table()
    }

    /// The table as it would be if this committed now.
    pub fn state(&self) -> &TableState {
        &self.state
    }

    /// Promises that the transaction only adds rows that do not depend on the table's own, so that
    /// it need not be redone after losing a race.
    pub(crate) fn only_appending(self) -> Self {
        Self { only_appends: true, ..self }
    }

    /// Makes it write and commit nothing. Its work can still fail, and still reads the old files.
    #[must_use]
    pub fn dry(self) -> Self {
        Self { staging: Staging::new(self.table().clone(), self.workers, true), ..self }
    }

    /// Gives the key of a replacing table, without which its files cannot be written or merged.
    #[must_use]
    pub fn sorted_by(self, key: Arc<SortKey>) -> Self {
        let run = self.table().storage().ids.next_id().simple().to_string();
        Self { sort_key: Some(key), run, ..self }
    }

    /// Stores a value with the table, as Delta domain metadata.
    pub fn set_property(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.state.set_property(name, value)
    }

    /// Stores the query that defines a view, or that feeds a snapshot.
    pub fn set_query(&mut self, query: &StoredQuery) -> Result<()> {
        self.set_property(StoredQuery::PROPERTY, query)
    }

    /// Records a count in the commit, for whoever reads the history.
    pub fn record(&mut self, metric: &str, count: u64) {
        self.metrics.insert(metric.to_owned(), count.to_string());
    }

    /// Records what the commit was asked to do, or why.
    pub fn describe(&mut self, parameter: &str, value: &str) {
        self.parameters.insert(parameter.to_owned(), value.to_owned());
    }

    /// A writer for one task's new rows.
    pub fn writer(&self, group: Group) -> FileWriter {
        self.writers().writer(group)
    }

    /// A source of writers that tasks can share.
    pub fn writers(&self) -> Writers {
        Writers {
            staging: Arc::clone(&self.staging),
            schema: Arc::clone(&self.state.schema),
            sorting: self.sort_key.clone().map(|key| (key, self.run.clone())),
        }
    }

    /// Appends files that [`Writers::write_whole`] made.
    pub fn add_files(&mut self, files: Vec<Arc<DataFile>>) {
        self.state.files.extend(files);
    }

    /// Returns once the files written so far can be read back.
    pub async fn settle(&self) -> Result<()> {
        self.staging.settle().await
    }

    pub(crate) fn move_to_run(&mut self, path: &str) {
        let strays = self.state.files.iter_mut().filter(|file| file.run() != Some(&self.run));
        strays
            .filter(|file| file.path() == path)
            .for_each(|file| *file = Arc::new(file.in_run(&self.run)));
    }

    /// Ends `writers` and appends their files.
    pub async fn add(&mut self, writers: Vec<FileWriter>) -> Result<()> {
        self.state.files.extend(FileWriter::finish_all(writers).await?);
        Ok(())
    }

    /// Removes whole files. Those after them move up.
    pub fn remove_files(&mut self, unwanted: impl Fn(&Arc<DataFile>) -> bool) {
        self.state.files.retain(|file| !unwanted(file));
    }

    /// Retires rows of the current state. A file left with none goes, and those after it move up.
    pub async fn retire(&mut self, rows: impl IntoIterator<Item = RowId>) -> Result<()> {
        if self.staging.is_dry {
            return Ok(());
        }
        let mut by_file = vec![Vec::new(); self.state.files.len()];
        for id in rows {
            let file = by_file.get_mut(id.file as usize);
            file.ok_or_else(|| internal_datafusion_err!("no file {}", id.file))?.push(id.row);
        }

        self.retired_rows += by_file.iter().map(|rows| rows.len() as u64).sum::<u64>();
        let touched = self.state.files.iter().cloned().zip(by_file).enumerate();
        let touched = touched.filter(|(_, (_, rows))| !rows.is_empty()).collect();
        let table = self.table().clone();
        let extend = move |(position, (file, rows)): (usize, (Arc<DataFile>, Vec<u32>))| {
            let table = table.clone();
            async move {
                let retired = deletion_vector::load(&table, &file).await?.with(rows);
                Ok((position, retired.payload()?, retired))
            }
        };
        let extended = map_in_parallel(touched, self.workers, extend).await?;

        let ids = &self.staging.table().storage().ids;
        let mut vectors = [false, true].map(|private| VectorFile::new(ids.next_id(), private));
        let mut emptied = HashSet::new();
        for (position, payload, retired) in extended {
            let file = &mut self.state.files[position];
            if retired.count() == file.stored_rows() {
                emptied.insert(file.path().to_owned());
                continue;
            }
            let vector = vectors[usize::from(file.is_private())].push(&payload, retired.count())?;
            *file = Arc::new(file.with_deletion_vector(vector, retired));
        }
        self.remove_files(|file| emptied.contains(file.path()));
        for (path, bytes) in vectors.into_iter().filter_map(VectorFile::finish) {
            self.staging.put(path, bytes).await?;
        }
        Ok(())
    }

    /// Commits if the work that led here succeeded, and then does the table's upkeep. Otherwise
    /// removes what was written and returns the work's error.
    pub async fn finish<T>(self, operation: &str, work: Result<T>) -> Result<T> {
        if self.staging.is_dry {
            return work;
        }
        let (table, workers, retired_rows) =
            (self.table().clone(), self.workers, self.retired_rows);
        let (sort_key, changes_rows) = (self.sort_key.clone(), self.changes_rows);
        let files_before = self.base.as_ref().map(|base| base.files.clone()).unwrap_or_default();
        let state = self.commit_after(operation, work.as_ref().is_ok()).await;
        let (result, state) = (work?, state?.or_conflict()?);

        // The statement has succeeded. Upkeep that fails is tried again by the next writer.
        let same = |(a, b)| Arc::ptr_eq(a, b);
        let wrote = files_before.len() != state.files.len()
            || !files_before.iter().zip(&state.files).all(same);
        let upkeep = async {
            let mut state = state;
            if wrote && changes_rows && (sort_key.is_some() || state.kind != Kind::Replacing) {
                let compaction =
                    Self { sort_key, ..Self::begin(&table, Arc::clone(&state), workers) };
                if let Commit::Done(compacted) = compaction.commit_compaction(retired_rows).await? {
                    state = compacted;
                }
            }
            retention::run(&table, state).await
        };
        if let Err(cause) = upkeep.await {
            tracing::warn!(table = %table.folder(), %cause, "upkeep failed");
        }
        Ok(result)
    }

    /// Commits with no upkeep afterwards, or only cleans up if the work has not `succeeded`.
    pub(crate) async fn commit_after(mut self, operation: &str, succeeded: bool) -> Result<Commit> {
        let ready = if succeeded { self.prepare().await.map(|()| true) } else { Ok(false) };
        let commit = match ready {
            Ok(true) => self.append_entry(operation).await,
            unready => unready.map(|_| Commit::Lost),
        };
        let named = match &commit {
            Ok(Commit::Done(state)) => retention::named_files(state).collect(),
            Err(cause) if matches!(StoreError::find(cause), Some(StoreError::Undecided(_))) => {
                return commit;
            }
            _ => HashSet::new(),
        };
        self.staging.close(|path| named.contains(path)).await;
        commit
    }

    /// Makes the files durable, or leaves them out if they change nothing.
    async fn prepare(&mut self) -> Result<()> {
        self.rewrite_narrow_unsigned().await?;
        self.staging.settle().await?;
        // Boxed, since few transactions need it and it is large.
        Box::pin(self.undo_if_same()).await?;
        if self.table().storage().now_millis() - self.started >= retention::UNNAMED_FILE_MILLIS {
            return exec_err!(
                "the statement ran for over 7 days, so its files may have been swept away"
            );
        }
        Ok(())
    }

    async fn append_entry(&mut self, operation: &str) -> Result<Commit> {
        let table = self.table().clone();
        self.staging.may_be_named();
        loop {
            let now = table.storage().now_millis();
            self.stamp()?;
            let mut actions =
                self.state.actions_since(self.base.as_deref(), now, self.changes_rows)?;
            if let Some(base) = self.base.as_ref().filter(|_| actions.is_empty()) {
                // Its effect is another writer's, who may not have finished making that durable.
                if self.changes_rows {
                    table.log().settle(base.version).await?;
                }
                return Ok(Commit::Done(Arc::clone(base)));
            }
            self.state.commit_id = table.storage().ids.next_id().to_string();
            actions.insert(
                0,
                Action::CommitInfo(CommitInfo {
                    timestamp: now,
                    operation: operation.to_owned(),
                    operation_parameters: self.parameters.clone(),
                    operation_metrics: self.metrics.clone(),
                    engine_info: format!("hindsql/{}", env!("CARGO_PKG_VERSION")),
                    txn_id: self.state.commit_id.clone(),
                }),
            );
            self.state.version = self.base.as_ref().map_or(0, |base| base.version + 1);
            if table.log().append(self.state.version, &self.state.commit_id, &actions).await? {
                let state = Arc::new(self.state.clone());
                table.remember(Some(Arc::clone(&state)));
                self.build.iter().for_each(|build| build.committed(&state, self.base.as_deref()));
                if let Err(cause) = table.log().checkpoint(&state).await {
                    tracing::warn!(table = %table.folder(), %cause, "no checkpoint was written");
                }
                return Ok(Commit::Done(state));
            }
            // Boxed, since finding the latest state may itself commit, to end a rename.
            if !self.only_appends || !self.move_append_to(table.latest_boxed().await?) {
                return Ok(Commit::Lost);
            }
        }
    }

    /// Puts the appended files on top of `latest`, if they mean the same there.
    fn move_append_to(&mut self, latest: Option<Arc<TableState>>) -> bool {
        let (Some(base), Some(latest)) = (&self.base, latest) else { return false };
        let same_table = |other: &TableState| {
            let keys = |state: &TableState| state.properties.get(crate::Index::PROPERTY).cloned();
            (&other.id, &other.schema, keys(other)) == (&base.id, &base.schema, keys(base))
        };
        if !same_table(&latest) || !same_table(&self.state) || retention::is_purged(base, &latest) {
            return false;
        }
        let appended = self.state.files.split_off(base.files.len());
        self.state = TableState::clone(&latest);
        self.state.files.extend(appended);
        self.base = Some(latest);
        true
    }
}
