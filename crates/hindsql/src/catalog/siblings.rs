//! The databases beside one that is a folder: for `shop.hindsql`, `raw` is `raw.hindsql`.
//!
//! Invariant: only a folder with a database's marker is one, so no name in SQL can lead a write
//! into a folder of something else.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_store::{DurableFileSystem, Storage, same_name};
use parking_lot::Mutex;

use super::root::{PRIVATE_FOLDER, Root, folder_name};

#[derive(Debug)]
pub(super) struct Siblings {
    /// That of the database that was opened.
    folder: PathBuf,
    /// By their names in lower case.
    opened: Mutex<HashMap<String, Arc<Root>>>,
}

/// It is enough that it exists.
fn marker(folder: &Path) -> PathBuf {
    folder.join(PRIVATE_FOLDER).join("database")
}

/// Makes `folder` a database, creating it if it is missing.
pub(super) fn mark(folder: &Path) -> Result<()> {
    Ok(DurableFileSystem::ensure_file(folder, &marker(folder))?)
}

/// The name of the database in `folder`.
pub(super) fn name_of(folder: &Path) -> String {
    folder.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

impl Siblings {
    pub fn of(folder: PathBuf) -> Self {
        Self { folder, opened: Mutex::default() }
    }

    fn usual_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.with_file_name(folder_name(name)?);
        Ok(folder.with_extension(self.folder.extension().unwrap_or_default()))
    }

    /// The folder of the database `name`, if there is one, and its name as that spells it.
    fn search(&self, name: &str) -> Result<Option<(PathBuf, String)>> {
        let usual = self.usual_folder(name)?;
        if marker(&usual).is_file() {
            return Ok(Some((usual, name.to_lowercase())));
        }
        let neighbours = self.folder.parent().and_then(|parent| fs::read_dir(parent).ok());
        let neighbours = neighbours.into_iter().flatten().flatten().map(|entry| entry.path());
        let is_it = |other: &PathBuf| {
            other.extension() == self.folder.extension()
                && same_name(&name_of(other), name)
                && marker(other).is_file()
        };
        Ok(neighbours.filter(is_it).min().map(|folder| (folder.clone(), name_of(&folder))))
    }

    pub fn find(&self, name: &str) -> Result<Option<Arc<Root>>> {
        let (mut opened, key) = (self.opened.lock(), name.to_lowercase());
        if let Some(root) = opened.get(&key) {
            return Ok(Some(Arc::clone(root)));
        }
        let Some((folder, name)) = self.search(name)? else { return Ok(None) };
        let root = Root::new(&name, Storage::local(&folder)?);
        opened.insert(key, Arc::clone(&root));
        Ok(Some(root))
    }

    pub fn create(&self, name: &str) -> Result<()> {
        if self.search(name)?.is_some() {
            return Ok(());
        }
        let folder = self.usual_folder(name)?;
        let mut contents = fs::read_dir(&folder).into_iter().flatten().flatten();
        // Another creator may be half-way, or have finished since.
        if contents.any(|entry| entry.file_name() != PRIVATE_FOLDER) && !marker(&folder).is_file() {
            return plan_err!(
                "the database {name} belongs in {}, which holds something else; move that, or choose another name",
                folder.display()
            );
        }
        mark(&folder)
    }
}
