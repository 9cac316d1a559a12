//! Giving one table's rows to another name: a clone, or a rename.
//!
//! A clone's files are copies under new names, which on a local disk are hard links. So they take no
//! space, and no vacuum or drop of either table can reach the other's.
//!
//! A rename changes two logs, yet must happen whole or not at all:
//! 1. The old log commits the intent: which entry of the new log will hold the table.
//! 2. That entry is committed, as a clone. This is the moment of the rename.
//! 3. The old log commits a drop or, if someone else took that entry, withdraws the intent.
//!
//! Whoever finds an intent carries out steps 2 and 3 before using the table, so a crash leaves
//! nothing to clear by hand, and no write lands in between.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::{Commit, DataFile, Kind, StoreError, Table, TableState, Transaction, retention, write};

pub(crate) const RENAMING: &str = "hindsql.renaming";

#[derive(Serialize, Deserialize)]
struct Intent {
    folder: String,
    name: String,
    version: u64,
    /// The id that the table will have there.
    id: String,
}

impl Transaction {
    /// Gives a table that was just created the rows and settings of `origin` at `state`.
    pub async fn copy_from(&mut self, origin: &Table, state: &TableState) -> Result<()> {
        self.describe("origin", origin.folder().as_ref());
        self.describe("version", &state.version.to_string());
        self.state.take_definition(state);
        let ids = Arc::clone(&self.table().storage().ids);
        let mut vector_ids = HashMap::new();
        for file in &state.files {
            let mut add = file.add.clone();
            add.path = write::file_path(file.is_private(), ids.next_id());
            self.staging.copy((origin, file.path()), add.path.clone()).await?;
            if let Some(vector) = &mut add.deletion_vector {
                let unnamed = || internal_datafusion_err!("a deletion vector has no name");
                let old = vector.path().ok_or_else(unnamed)?;
                let is_copied = vector_ids.contains_key(&old);
                vector.rename(*vector_ids.entry(old.clone()).or_insert_with(|| ids.next_id()));
                if !is_copied {
                    self.staging.copy((origin, &old), vector.path().ok_or_else(unnamed)?).await?;
                }
            }
            let copy = DataFile::from_add(add);
            self.state
                .files
                .push(Arc::new(copy.ok_or_else(|| internal_datafusion_err!("a bad file"))?));
        }
        Ok(())
    }
}

impl Table {
    /// Drops the table, whose state is `state`, and removes its files.
    pub async fn drop_table(&self, state: Arc<TableState>) -> Result<()> {
        self.emptied(Some(Arc::clone(&state)), &state).finish("DROP", Ok(())).await
    }

    fn emptied(&self, base: Option<Arc<TableState>>, like: &TableState) -> Transaction {
        Transaction::create(self, base, (&like.name, Kind::Dropped), Arc::clone(&like.schema), 1)
    }

    /// Moves the table at `state` to `target`, whose last state is `vacant`, as `name`.
    pub async fn rename(
        &self,
        state: Arc<TableState>,
        (target, vacant): (&Table, Option<Arc<TableState>>),
        name: &str,
    ) -> Result<()> {
        let mut transaction = Transaction::begin(self, state, 1);
        if target.folder() == self.folder() {
            name.clone_into(&mut transaction.state.name);
            return transaction.finish("RENAME", Ok(())).await;
        }
        let intent = Intent {
            folder: target.folder().to_string(),
            name: name.to_owned(),
            version: vacant.map_or(0, |state| state.version + 1),
            id: self.storage().ids.next_id().to_string(),
        };
        transaction.set_property(RENAMING, &intent)?;
        let state = transaction.commit_after("RENAME", true).await?.or_conflict()?;
        if self.carry_out(state, &intent).await? {
            Ok(())
        } else {
            Err(StoreError::Conflict.into())
        }
    }

    /// Ends the rename that `state` is in the middle of, and says if there was one.
    pub(crate) async fn end_rename(&self, state: &Arc<TableState>) -> Result<bool> {
        let Some(intent) = state.property(RENAMING)? else { return Ok(false) };
        self.log().settle(state.version).await?;
        self.carry_out(Arc::clone(state), &intent).await.map(|_| true)
    }

    /// Steps 2 and 3. Says whether the table moved.
    async fn carry_out(&self, state: Arc<TableState>, intent: &Intent) -> Result<bool> {
        let target = Self::new(self.storage().clone(), Path::parse(&intent.folder)?);
        let mut failure = None;
        if target.log().entry(intent.version).await?.is_none() {
            let vacant = match intent.version.checked_sub(1) {
                Some(version) => target.log().load_version(version).await?.map(Arc::new),
                None => None,
            };
            let (identity, schema) = ((&*intent.name, state.kind), Arc::clone(&state.schema));
            let mut arrival = Transaction::create(&target, vacant.clone(), identity, schema, 1);
            arrival.state.id.clone_from(&intent.id);
            let work = arrival.copy_from(self, &state).await;
            failure = work.err();
            failure = arrival.commit_after("RENAME", failure.is_none()).await.err().or(failure);
            if failure.is_some() {
                // Taking the entry settles that the rename will never happen.
                let _ = target.emptied(vacant, &state).commit_after("DROP", true).await?;
            }
        }
        let arrived = target.log().load_version(intent.version).await?;
        if arrived.is_none_or(|arrived| arrived.id != intent.id) {
            let mut withdrawal = Transaction::begin(self, state, 1);
            withdrawal.state.properties.remove(RENAMING);
            let _ = withdrawal.commit_after("RENAME", true).await?;
            return failure.map_or(Ok(false), Err);
        }
        target.log().settle(intent.version).await?;
        let departure = self.emptied(Some(Arc::clone(&state)), &state);
        if let Commit::Done(dropped) = departure.commit_after("DROP", true).await?
            && let Err(cause) = retention::run(self, dropped).await
        {
            tracing::warn!(table = %self.folder(), %cause, "upkeep failed");
        }
        Ok(true)
    }
}
