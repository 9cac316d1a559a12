//! A handle on one table's folder.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;

use crate::error::{MISSING, damaged};
use crate::log::Log;
use crate::{Stamp, Storage, TableState};

/// A table's folder, which need not hold a table yet. Clones share the last state read, and only
/// they are equal.
#[derive(Debug, Clone)]
pub struct Table(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    storage: Storage,
    folder: Path,
    log: Log,
    /// Where the log is on this machine, if it is.
    local_log: Option<PathBuf>,
    last_read: Mutex<LastRead>,
}

#[derive(Debug, Clone, Default)]
struct LastRead {
    state: Option<Arc<TableState>>,
    /// That of the log's folder, if `state` is the latest for as long as that stays the same.
    stamp: Option<Stamp>,
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Table {}

impl Hash for Table {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

impl Table {
    /// The table in `folder` of `storage`. Reads nothing yet.
    pub fn new(storage: Storage, folder: Path) -> Self {
        let log = Log::new(&storage, &folder);
        let local_log = storage.folder.as_ref().map(|root| root.join(log.folder().as_ref()));
        Self(Arc::new(Shared { storage, folder, log, local_log, last_read: Mutex::default() }))
    }

    /// The newest committed state, or `None` if nothing was ever committed here.
    pub async fn latest(&self) -> Result<Option<Arc<TableState>>> {
        let folder = self.0.local_log.as_ref().and_then(|folder| folder.metadata().ok());
        let (stamp, known) = (folder.as_ref().and_then(Stamp::of), self.0.last_read.lock().clone());
        if stamp.is_some() && stamp == known.stamp {
            return Ok(known.state);
        }
        let stamp = stamp.filter(|stamp| stamp.time_to_settle().is_zero());
        // Boxed, so that the usual case above stays small.
        let state = Box::pin(self.read_latest()).await?;
        *self.0.last_read.lock() = LastRead { state: state.clone(), stamp };
        Ok(state)
    }

    async fn read_latest(&self) -> Result<Option<Arc<TableState>>> {
        loop {
            let known = self.0.last_read.lock().state.clone();
            let latest = match known {
                Some(known) => self.0.log.catch_up(known).await?,
                None => self.0.log.load_latest().await?.map(Arc::new),
            };
            self.remember(latest.clone());
            match latest {
                Some(state) if self.end_rename(&state).await? => {}
                settled => return Ok(settled),
            }
        }
    }

    pub(crate) fn latest_boxed(&self) -> BoxFuture<'_, Result<Option<Arc<TableState>>>> {
        Box::pin(self.latest())
    }

    /// The store, clock and ids that the table uses.
    pub fn storage(&self) -> &Storage {
        &self.0.storage
    }

    /// The table's folder in its store.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    pub(crate) fn remember(&self, state: Option<Arc<TableState>>) {
        *self.0.last_read.lock() = LastRead { state, stamp: None };
    }

    pub(crate) fn log(&self) -> &Log {
        &self.0.log
    }

    /// The place in the store of a path that the log gives.
    pub(crate) fn locate(&self, file: &str) -> Path {
        file.split('/').fold(self.0.folder.clone(), Path::join)
    }

    /// Parts of a file that the log names, whole or not at all.
    pub(crate) async fn read_ranges(
        &self,
        file: &str,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        let (store, path) = (&self.0.storage.store, self.locate(file));
        match store.get_ranges(&path, ranges).await {
            Ok(parts)
                if parts.iter().zip(ranges).all(|(p, r)| p.len() as u64 == r.end - r.start) =>
            {
                Ok(parts)
            }
            Ok(_) => Err(damaged(path, "it is cut short")),
            Err(cause) => {
                let needed = ranges.iter().map(|range| range.end).max().unwrap_or(0);
                Err(match store.head(&path).await {
                    Err(object_store::Error::NotFound { .. }) => damaged(path, MISSING),
                    Ok(found) if found.size < needed => damaged(path, "it is cut short"),
                    _ => cause.into(),
                })
            }
        }
    }

    /// Removes files that nothing refers to. If some resist, the rest still go.
    pub(crate) async fn discard(&self, paths: Vec<Path>) -> Result<()> {
        let paths = stream::iter(paths).map(Ok).boxed();
        let outcomes: Vec<_> = self.0.storage.store.delete_stream(paths).collect().await;
        let mut failures = outcomes.into_iter().filter_map(Result::err);
        let failure = failures.find(|cause| !matches!(cause, object_store::Error::NotFound { .. }));
        failure.map_or(Ok(()), |cause| Err(cause.into()))
    }
}
