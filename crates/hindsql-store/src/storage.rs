//! Everything ambient that a table needs, passed in so that tests can replace it.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::error::Result;
use object_store::memory::InMemory;
use object_store::path::Path as StorePath;
use object_store::{ObjectStore, ObjectStoreExt};
use uuid::Uuid;

use crate::disk::{Disk, Fsync};
use crate::remote::{Fenced, Url};
use crate::{DurableFileSystem, local};

/// The source of the current time.
pub trait Clock: Debug + Send + Sync {
    /// Microseconds since 1970, in UTC.
    fn now_micros(&self) -> i64;
}

/// The source of names for files, tables and commits.
pub trait IdSource: Debug + Send + Sync {
    /// An id that no other writer will be given.
    fn next_id(&self) -> Uuid;
}

/// The operating system's clock.
#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "the one reader of the system clock")]
    fn now_micros(&self) -> i64 {
        chrono::Utc::now().timestamp_micros()
    }
}

/// Random (version 4) UUIDs.
#[derive(Debug)]
pub struct RandomIds;

impl IdSource for RandomIds {
    #[expect(clippy::disallowed_methods, reason = "the one source of random ids")]
    fn next_id(&self) -> Uuid {
        Uuid::new_v4()
    }
}

/// Where tables live, with the clock and ids that their writers use.
#[derive(Debug, Clone)]
pub struct Storage {
    /// Must support put-if-absent, and make a put durable before it returns.
    pub store: Arc<dyn ObjectStore>,
    /// Dates commits and snapshot runs.
    pub clock: Arc<dyn Clock>,
    /// Names files.
    pub ids: Arc<dyn IdSource>,
    /// Where the store is on this machine, if it is, so that another's files can be linked into it.
    pub folder: Option<PathBuf>,
}

impl Storage {
    /// `store`, with the system clock and random ids.
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, clock: Arc::new(SystemClock), ids: Arc::new(RandomIds), folder: None }
    }

    /// A store that lasts as long as its clones.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(InMemory::new()))
    }

    /// A folder on this machine, created if it is missing.
    pub fn local(folder: &Path) -> Result<Self> {
        let store = Arc::new(DurableFileSystem::open(folder)?);
        Ok(Self { folder: Some(folder.canonicalize()?), ..Self::new(store) })
    }

    /// A prefix in a bucket.
    pub fn remote(url: &Url) -> Result<Self> {
        Ok(Self::new(Arc::new(Fenced::new(url)?)))
    }

    /// Gives the file `from` of `origin` the name `to` here too: as a link if it can, or else a copy.
    pub(crate) async fn copy_from(
        &self,
        (origin, from): (&Self, &StorePath),
        to: &StorePath,
    ) -> object_store::Result<()> {
        match (&origin.folder, &self.folder) {
            _ if Arc::ptr_eq(&origin.store, &self.store) => self.store.copy(from, to).await,
            (Some(old), Some(new)) => {
                let disk = Disk::new(new.clone(), Arc::new(Fsync));
                local::link(disk, old.join(from.as_ref()), new.join(to.as_ref())).await
            }
            _ => {
                let bytes = origin.store.get(from).await?.bytes().await?;
                self.store.put(to, bytes.into()).await.map(drop)
            }
        }
    }

    /// The clock's time, in milliseconds since 1970.
    pub fn now_millis(&self) -> i64 {
        self.clock.now_micros().div_euclid(1000)
    }
}
