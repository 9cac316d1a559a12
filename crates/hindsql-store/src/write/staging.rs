//! The files that a transaction has put but not committed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::{Storage, Table};

/// Puts run in the background, so that encoding goes on while the disk syncs.
#[derive(Debug)]
pub(crate) struct Staging {
    table: Table,
    /// If so, rows are checked against their columns and then dropped.
    pub is_dry: bool,
    slots: Arc<Semaphore>,
    slot_count: u32,
    paths: Mutex<Vec<String>>,
    may_be_named: AtomicBool,
    failure: Mutex<Option<object_store::Error>>,
    widened: Mutex<BTreeSet<String>>,
}

impl Staging {
    pub fn new(table: Table, workers: usize, is_dry: bool) -> Arc<Self> {
        let slot_count = u32::try_from(workers).unwrap_or(u32::MAX).clamp(2, 64) * 3;
        Arc::new(Self {
            table,
            is_dry,
            slots: Arc::new(Semaphore::new(slot_count as usize)),
            slot_count,
            paths: Mutex::default(),
            may_be_named: AtomicBool::new(false),
            failure: Mutex::default(),
            widened: Mutex::default(),
        })
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Starts to put a file.
    pub async fn put(self: &Arc<Self>, path: String, bytes: Vec<u8>) -> Result<()> {
        self.start(path, |storage, to| async move {
            storage.store.put(&to, bytes.into()).await.map(drop)
        })
        .await
    }

    /// Starts to copy a file of another table.
    pub async fn copy(
        self: &Arc<Self>,
        (origin, from): (&Table, &str),
        path: String,
    ) -> Result<()> {
        let (from, origin) = (origin.locate(from), origin.storage().clone());
        self.start(
            path,
            |storage, to| async move { storage.copy_from((&origin, &from), &to).await },
        )
        .await
    }

    /// Waits first if too many files are under way.
    async fn start<F: Future<Output = object_store::Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        path: String,
        write: impl FnOnce(Storage, Path) -> F,
    ) -> Result<()> {
        let slot = Arc::clone(&self.slots).acquire_owned().await;
        let slot = slot.map_err(|_| exec_datafusion_err!("the transaction has ended"))?;
        self.check()?;
        let writing = write(self.table.storage().clone(), self.table.locate(&path));
        let staging = Arc::clone(self);
        self.paths.lock().push(path);
        // Detached, so that holding every slot proves that no put can still land.
        tokio::spawn(async move {
            if let Err(cause) = writing.await {
                *staging.failure.lock() = Some(cause);
            }
            drop(slot);
        });
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), |cause| Err(cause.into()))
    }

    /// Returns once every file put so far is durable.
    pub async fn settle(&self) -> Result<()> {
        drop(self.slots.acquire_many(self.slot_count).await);
        self.check()
    }

    /// Says that an entry is about to be put, so that the files must outlive a cancellation.
    pub fn may_be_named(&self) {
        self.may_be_named.store(true, Relaxed);
    }

    /// Refuses further puts, and removes the files that `keep` rejects.
    pub async fn close(&self, keep: impl Fn(&str) -> bool) {
        let slots = self.slots.acquire_many(self.slot_count).await;
        self.slots.close();
        drop(slots);
        let paths = std::mem::take(&mut *self.paths.lock());
        let unwanted = paths.iter().filter(|path| !keep(path)).map(|path| self.table.locate(path));
        // One that resists is left for a sweep.
        let _ = self.table.discard(unwanted.collect()).await;
    }

    pub fn note_widened(&self, column: &str) {
        self.widened.lock().insert(column.to_owned());
    }

    /// The `UInt64` columns that some file now stores in the wide form.
    pub fn take_widened(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.widened.lock())
    }
}

/// A cancelled statement never closes its transaction.
impl Drop for Staging {
    fn drop(&mut self) {
        let paths: Vec<_> =
            self.paths.get_mut().iter().map(|path| self.table.locate(path)).collect();
        if let Ok(runtime) = Handle::try_current()
            && !(paths.is_empty() || *self.may_be_named.get_mut())
        {
            let table = self.table.clone();
            runtime.spawn(async move { table.discard(paths).await });
        }
    }
}
