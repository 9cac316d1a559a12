//! What a power cut would leave of a real folder, going by the syncs that were asked for.
//!
//! A file that was never synced is cut short. A folder has the names that it had at its last sync, or
//! those that it has now: a journal keeps one folder's changes in order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use hindsql_store::Syncer;
use parking_lot::Mutex;

/// Each name's inode, or `None` for a folder.
type Names = BTreeMap<OsString, Option<u64>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Synced {
    Files,
    Folders,
}

#[derive(Debug)]
pub struct Disk {
    /// Holds a link to every file seen, so that a deleted one can come back.
    attic: PathBuf,
    folders: Mutex<HashMap<PathBuf, Names>>,
    files: Mutex<HashSet<u64>>,
    /// The syncs that succeed and do nothing.
    ignored: Option<Synced>,
    pub failing: Mutex<Option<Synced>>,
}

impl Disk {
    pub fn new(attic: &Path, ignored: Option<Synced>) -> Self {
        let (folders, files, failing) = Default::default();
        Self { attic: attic.to_owned(), folders, files, ignored, failing }
    }

    fn names(&self, folder: &Path) -> Names {
        let name = |entry: fs::DirEntry| {
            let inode = entry.metadata().ok().map(|found| found.is_file().then(|| found.ino()))?;
            if let Some(kept) = inode.map(|inode| self.attic.join(inode.to_string())) {
                fs::hard_link(entry.path(), &kept).ok();
                kept.exists().then_some(())?;
            }
            Some((entry.file_name(), inode))
        };
        fs::read_dir(folder).unwrap().flatten().filter_map(name).collect()
    }

    fn record(&self, synced: Synced, record: impl FnOnce()) -> io::Result<()> {
        if *self.failing.lock() == Some(synced) {
            return Err(io::Error::other("an injected fault"));
        }
        (self.ignored != Some(synced)).then(record);
        Ok(())
    }

    /// Makes `image` what is left of `folder`.
    pub fn cut_power(&self, folder: &Path, image: &Path, rng: &mut Rng) {
        fs::create_dir(image).unwrap();
        let synced = self.folders.lock().get(folder).cloned().unwrap_or_default();
        for (name, inode) in if rng.u8(..4) == 0 { self.names(folder) } else { synced } {
            let Some(inode) = inode else {
                self.cut_power(&folder.join(&name), &image.join(name), rng);
                continue;
            };
            let mut bytes = fs::read(self.attic.join(inode.to_string())).unwrap();
            if !self.files.lock().contains(&inode) {
                bytes.truncate(bytes.len() / 2);
            }
            fs::write(image.join(&name), bytes).unwrap();
            self.files.lock().insert(image.join(name).metadata().unwrap().ino());
        }
        self.folders.lock().insert(image.to_owned(), self.names(image));
    }
}

impl Syncer for Disk {
    fn sync_file(&self, file: &File) -> io::Result<()> {
        let inode = file.metadata()?.ino();
        self.record(Synced::Files, || self.files.lock().extend([inode]))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.record(Synced::Folders, || {
            self.folders.lock().extend([(folder.to_owned(), self.names(folder))])
        })
    }
}
