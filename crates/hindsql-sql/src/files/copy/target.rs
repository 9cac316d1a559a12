//! Where `COPY` writes, and moving what it has staged into place.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion::common::plan_err;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::remote::Url;
use object_store::buffered::BufWriter;
use object_store::path::Path as Key;
use tokio::io::AsyncWriteExt;

/// Starts the name of what is still being written, which patterns skip.
const STAGED: &str = ".hindsql-copy-";
/// What has been staged for this long was left by a process that died.
const ABANDONED: Duration = Duration::from_hours(7 * 24);
const PART_BYTES: usize = 16 << 20;

/// What to do if the folder holds something already.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Existing {
    Refuse,
    /// Replace the whole folder.
    Overwrite,
    /// Replace files of the same name, and keep the others.
    OverwriteOrIgnore,
    /// Add files under new names.
    Append,
}

pub(super) enum Target {
    Local(PathBuf),
    Remote(Url),
}

pub(super) fn staging() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(STAGED);
    builder
}

/// The object appears whole or not at all.
pub(super) async fn upload(mut file: File, url: &Url) -> Result<()> {
    let mut object =
        BufWriter::with_capacity(url.store()?, url.key.clone(), PART_BYTES).with_max_concurrency(4);
    file.rewind()?;
    loop {
        let mut part = Vec::new();
        if file.by_ref().take(PART_BYTES as u64).read_to_end(&mut part)? == 0 {
            return object.shutdown().await.map_err(|cause| {
                url.failed(object_store::Error::Generic { store: "remote", source: cause.into() })
            });
        }
        if let Err(cause) = object.put(part.into()).await {
            object.abort().await.ok();
            return Err(url.failed(cause));
        }
    }
}

async fn keys_under(url: &Url) -> Result<Vec<Key>> {
    let keys = url.store()?.list(Some(&url.key)).map_ok(|object| object.location);
    keys.try_collect().await.map_err(|cause| url.failed(cause))
}

impl Target {
    pub fn new(directory: &Path, path: &str) -> Result<Self> {
        let target =
            Url::parse(path)?.map_or_else(|| Self::Local(directory.join(path)), Self::Remote);
        if !target.staging_folder().is_dir() {
            return plan_err!("cannot write {target}: its folder does not exist; create it first");
        }
        for entry in fs::read_dir(target.staging_folder()).into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if entry.file_name().as_encoded_bytes().starts_with(STAGED.as_bytes())
                && age() > Some(ABANDONED)
            {
                fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).ok();
            }
        }
        Ok(target)
    }

    pub fn staging_folder(&self) -> PathBuf {
        match self {
            Self::Local(path) => path.parent().unwrap_or(path).to_owned(),
            Self::Remote(_) => std::env::temp_dir(),
        }
    }

    /// Refuses a folder that holds what `existing` does not allow for.
    pub async fn check_folder(&self, existing: Existing) -> Result<()> {
        let names: Vec<_> = match self {
            Self::Local(folder) if !folder.exists() => Vec::new(),
            Self::Local(folder) => {
                let name = |entry: io::Result<fs::DirEntry>| {
                    Ok(entry?.file_name().to_string_lossy().into_owned())
                };
                fs::read_dir(folder)?.map(name).collect::<io::Result<_>>()?
            }
            Self::Remote(url) => {
                let name =
                    |key: &Key| Some(key.prefix_match(&url.key)?.next()?.as_ref().to_owned());
                keys_under(url).await?.iter().filter_map(name).collect()
            }
        };
        let is_foreign = |name: &&String| {
            !name.contains('=') && !["_SUCCESS", ".DS_Store"].contains(&name.as_str())
        };
        match (existing, names.iter().find(is_foreign)) {
            (Existing::Refuse, _) if !names.is_empty() => {
                plan_err!(
                    "{self} is not empty; add OVERWRITE to replace it, or APPEND to add to it"
                )
            }
            (Existing::Overwrite, Some(name)) => {
                plan_err!(
                    "{self} holds {name}, which is not a partition, so OVERWRITE will not remove it"
                )
            }
            _ => Ok(()),
        }
    }

    /// Moves the `files` of `tree`, which is in the folder `staged`, here.
    pub async fn publish(
        &self,
        (staged, tree): (&Path, &Path),
        files: Vec<PathBuf>,
        existing: Existing,
    ) -> Result<()> {
        match (self, existing) {
            (Self::Local(target), Existing::Append | Existing::OverwriteOrIgnore)
                if target.exists() =>
            {
                for file in files {
                    file.parent()
                        .map_or(Ok(()), |folder| fs::create_dir_all(target.join(folder)))?;
                    fs::rename(tree.join(&file), target.join(&file))?;
                }
            }
            (Self::Local(target), Existing::Overwrite) if target.exists() => {
                let old = staged.join("old");
                fs::rename(target, &old)?;
                fs::rename(tree, target)
                    .or_else(|cause| fs::rename(&old, target).and(Err::<(), io::Error>(cause)))?;
            }
            (Self::Local(target), _) => fs::rename(tree, target)?,
            (Self::Remote(url), _) => {
                let key = |file: &PathBuf| {
                    let parts: Vec<_> = file.iter().map(|part| part.to_string_lossy()).collect();
                    Key::parse(format!("{}/{}", url.key, parts.join("/")))
                };
                let mut keys = files.iter().map(key).collect::<Result<Vec<_>, _>>()?;
                let each = files
                    .iter()
                    .map(|file| tree.join(file))
                    .zip(keys.iter().map(|key| url.with_key(key.clone())));
                let uploads = stream::iter(each.collect::<Vec<_>>()).map(Ok);
                uploads
                    .try_for_each_concurrent(8, async |(file, url)| {
                        upload(File::open(file)?, &url).await
                    })
                    .await?;
                if existing == Existing::Overwrite {
                    keys.sort();
                    let mut old = keys_under(url).await?;
                    old.retain(|key| keys.binary_search(key).is_err());
                    let deletions = url.store()?.delete_stream(stream::iter(old).map(Ok).boxed());
                    deletions.try_collect::<Vec<_>>().await.map_err(|cause| url.failed(cause))?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(url) => url.fmt(f),
        }
    }
}
