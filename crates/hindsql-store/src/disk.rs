//! Giving a file its name in such a way that a power cut cannot undo it.
//!
//! Invariants:
//! - A name is given only to bytes that have been synced.
//! - A folder that holds a named file has a durable name itself, as have those above it. That a
//!   folder exists proves nothing: whoever made it may have died before syncing its parent.

use std::collections::HashMap;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use object_store::PutPayload;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::runtime::Handle;

use crate::{Clock, SystemClock};

/// Starts the name of a file that is still being written.
pub(crate) const STAGING_PREFIX: &str = ".hindsql-staged-";

/// What makes writes durable. A simulation replaces it, to learn what a power cut would leave.
pub trait Syncer: Debug + Send + Sync {
    /// Makes the bytes of `file` durable.
    fn sync_file(&self, file: &File) -> io::Result<()>;
    /// Makes the names in `folder` durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
}

/// The operating system's `fsync`.
#[derive(Debug)]
pub(crate) struct Fsync;

impl Syncer for Fsync {
    fn sync_file(&self, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        // Windows cannot open a folder as a file, and journals names without being asked.
        if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
    }
}

/// A database's folder.
#[derive(Debug, Clone)]
pub(crate) struct Disk {
    pub root: PathBuf,
    syncer: Arc<dyn Syncer>,
    /// The file last named in each folder. Finding that again is far quicker than listing the folder.
    witnesses: Arc<Mutex<HashMap<PathBuf, PathBuf>>>,
}

fn parent(path: &Path) -> io::Result<&Path> {
    Ok(path.parent().ok_or(ErrorKind::InvalidInput)?)
}

/// Looks at only a few entries, since a schema's folder has thousands and none is a file.
fn lists_named_file(folder: &Path) -> bool {
    let is_named_file = |entry: fs::DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_file())
            && !entry.file_name().as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes())
    };
    fs::read_dir(folder).into_iter().flatten().take(8).flatten().any(is_named_file)
}

impl Disk {
    pub fn new(root: PathBuf, syncer: Arc<dyn Syncer>) -> Self {
        Self { root, syncer, witnesses: Arc::default() }
    }

    fn holds_named_file(&self, folder: &Path) -> bool {
        let witness = self.witnesses.lock().get(folder).cloned();
        witness.is_some_and(|file| file.is_file()) || lists_named_file(folder)
    }

    /// Makes the root, and the folders above it, if they are missing.
    pub fn create_root(&self) -> io::Result<()> {
        let missing: Vec<_> = self.root.ancestors().take_while(|folder| !folder.is_dir()).collect();
        if self.root.exists() && !missing.is_empty() {
            return Err(ErrorKind::NotADirectory.into());
        }
        fs::create_dir_all(&self.root)?;
        missing.into_iter().try_for_each(|folder| self.sync_name(folder))
    }

    /// Makes the name of a file or a folder durable.
    pub fn sync_name(&self, path: &Path) -> io::Result<()> {
        self.syncer.sync_folder(parent(path)?)
    }

    /// Makes the folder of `file`, and starts to sync what may need it on other threads. What this
    /// returns waits for that, or does it itself if no thread has started to.
    fn prepare(&self, file: &Path) -> io::Result<impl FnOnce() -> io::Result<()> + use<>> {
        let above = parent(file)?.ancestors();
        let unsure =
            above.take_while(|folder| *folder != self.root && !self.holds_named_file(folder));
        let unsure: Vec<_> = unsure.map(Path::to_owned).collect();
        unsure.first().map_or(Ok(()), fs::create_dir_all)?;
        let start = |folder: PathBuf| {
            let (disk, outcome) = (self.clone(), Arc::new(OnceLock::new()));
            let sync =
                move || outcome.get_or_init(|| disk.sync_name(&folder).map_err(Arc::new)).clone();
            if let Ok(runtime) = Handle::try_current() {
                runtime.spawn_blocking(sync.clone());
            }
            sync
        };
        let syncs: Vec<_> = unsure.into_iter().map(start).collect();
        Ok(move || {
            syncs.iter().map(|wait| wait()).fold(Ok(()), Result::and).map_err(io::Error::other)
        })
    }

    /// Leaves only the name to be synced.
    pub fn write_and_name(
        &self,
        file: &Path,
        payload: &PutPayload,
        overwrite: bool,
    ) -> io::Result<()> {
        if !overwrite && file.exists() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        // Each sync waits for the disk, so those of new folders run beside that of the file.
        let wait = self.prepare(file)?;
        let staged = self.write_staged(parent(file)?, payload);
        wait()?;
        if overwrite { staged?.persist(file) } else { staged?.persist_noclobber(file) }?;
        self.witnesses.lock().insert(parent(file)?.to_owned(), file.to_owned());
        Ok(())
    }

    fn write_staged(&self, folder: &Path, payload: &PutPayload) -> io::Result<NamedTempFile> {
        // `File::create_new` keeps the usual permissions; tempfile's own would be owner-only.
        let mut staged = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .make_in(folder, |path| File::create_new(path))?;
        payload.iter().try_for_each(|bytes| staged.as_file_mut().write_all(bytes))?;
        self.syncer.sync_file(staged.as_file())?;
        Ok(staged)
    }

    /// Gives the file `from` the second name `to`, or copies it where that cannot be done.
    pub fn link_or_copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.prepare(to)?()?;
        // An old file that no commit names yet would be taken for abandoned.
        let now = UNIX_EPOCH + Duration::from_micros(SystemClock.now_micros().unsigned_abs());
        let touched =
            File::options().write(true).open(from).and_then(|file| file.set_modified(now));
        if touched.and_then(|()| fs::hard_link(from, to)).is_err() {
            self.write_and_name(to, &fs::read(from)?.into(), false)?;
        }
        self.sync_name(to)
    }
}
