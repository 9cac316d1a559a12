//! A local folder as an object store whose puts survive a power cut.
//!
//! `object_store`'s own `LocalFileSystem` never syncs. Here a put writes a staging file, syncs it,
//! gives it its name and syncs the folder, so a name never points at bytes that could be lost.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path as FilePath, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::{Clock, SystemClock};

/// A read this small costs less than handing it to another thread.
const INLINE_BYTES: u64 = 1 << 20;

/// Starts the name of a file that is still being written.
pub(crate) const STAGING_PREFIX: &str = ".hindsql-staged-";

/// Marks the error of a put that can be read back but is not durable.
pub(crate) const UNSYNCED: &str = "sync";

/// A local folder with durable puts. See the module's notes.
#[derive(Debug)]
pub struct DurableFileSystem {
    folder: PathBuf,
    files: LocalFileSystem,
}

impl DurableFileSystem {
    /// Opens `folder`, creating it if it is missing.
    pub fn open(folder: &FilePath) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(|cause| failed(folder, cause))?;
        create_folder(&folder).map_err(|cause| failed(&folder, cause))?;
        Ok(Self { files: LocalFileSystem::new_with_prefix(&folder)?, folder })
    }

    /// Makes an empty file, and the folders above it, unless it exists.
    pub fn ensure_file(file: &FilePath) -> Result<()> {
        if file.is_file() {
            return Ok(());
        }
        let made = write_and_name(file, &PutPayload::new(), true);
        made.and_then(|()| file.parent().map_or(Ok(()), sync_folder))
            .map_err(|cause| failed(file, cause))
    }

    fn unsupported<T>(&self, operation: &str) -> Result<T> {
        Err(Error::NotImplemented { operation: operation.into(), implementer: self.to_string() })
    }
}

fn failed(path: &FilePath, cause: io::Error) -> Error {
    let message = format!("cannot write {}: {cause}", path.display());
    Error::Generic { store: "file system", source: message.into() }
}

fn sync_folder(folder: &FilePath) -> io::Result<()> {
    // Windows cannot open a folder as a file, and journals names without being asked.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn create_folder(folder: &FilePath) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
        _ if !folder.is_dir() => Err(ErrorKind::NotADirectory.into()),
        _ => sync_folder(parent),
    }
}

/// Leaves only the name to be synced.
fn write_and_name(file: &FilePath, payload: &PutPayload, overwrite: bool) -> io::Result<()> {
    let folder = file.parent().ok_or(ErrorKind::InvalidInput)?;
    create_folder(folder)?;
    // `File::create_new` keeps the usual permissions; tempfile's own would be owner-only.
    let mut staged = tempfile::Builder::new()
        .prefix(STAGING_PREFIX)
        .make_in(folder, |path| File::create_new(path))?;
    payload.iter().try_for_each(|bytes| staged.as_file_mut().write_all(bytes))?;
    staged.as_file().sync_all()?;
    if overwrite { staged.persist(file) } else { staged.persist_noclobber(file) }?;
    Ok(())
}

/// Gives the file `from` the second name `to`, or copies it where that cannot be done.
pub(crate) async fn link(from: PathBuf, to: PathBuf) -> Result<()> {
    let link = move || link_or_copy(&from, &to).map_err(|cause| failed(&to, cause));
    tokio::task::spawn_blocking(link).await?
}

fn link_or_copy(from: &FilePath, to: &FilePath) -> io::Result<()> {
    let folder = to.parent().ok_or(ErrorKind::InvalidInput)?;
    create_folder(folder)?;
    // An old file that no commit names yet would be taken for abandoned.
    let now = UNIX_EPOCH + Duration::from_micros(SystemClock.now_micros().unsigned_abs());
    let touched = File::options().write(true).open(from).and_then(|file| file.set_modified(now));
    if touched.and_then(|()| fs::hard_link(from, to)).is_err() {
        write_and_name(to, &fs::read(from)?.into(), false)?;
    }
    sync_folder(folder)
}

fn read_ranges(file: &FilePath, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
    let mut file = File::open(file)?;
    let read = |range: &Range<u64>| {
        let length = range.end.saturating_sub(range.start);
        let mut bytes = Vec::with_capacity(length as usize);
        file.seek(SeekFrom::Start(range.start))?;
        Read::by_ref(&mut file).take(length).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    };
    ranges.iter().map(read).collect()
}

impl Display for DurableFileSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.display().fmt(f)
    }
}

#[async_trait]
impl ObjectStore for DurableFileSystem {
    async fn put_opts(&self, path: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        let overwrite = match opts.mode {
            PutMode::Overwrite => true,
            PutMode::Create => false,
            PutMode::Update(_) => return self.unsupported("a conditional update"),
        };
        let (file, path) = (self.files.path_to_filesystem(path)?, path.to_string());
        let put = move || match write_and_name(&file, &data, overwrite) {
            Ok(()) => match file.parent().map_or(Ok(()), sync_folder) {
                Ok(()) => Ok(PutResult { e_tag: None, version: None }),
                Err(cause) => {
                    let message = format!(
                        "{} was written, but may not survive a power cut: {cause}",
                        file.display()
                    );
                    Err(Error::Generic { store: UNSYNCED, source: message.into() })
                }
            },
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                Err(Error::AlreadyExists { path, source: cause.into() })
            }
            Err(cause) => Err(failed(&file, cause)),
        };
        tokio::task::spawn_blocking(put).await?
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.unsupported("a multipart upload")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.files.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum::<u64>()
            > INLINE_BYTES
        {
            return self.files.get_ranges(path, ranges).await;
        }
        let file = self.files.path_to_filesystem(path)?;
        read_ranges(&file, ranges).map_err(|cause| Error::Generic {
            store: "file system",
            source: format!("cannot read {}: {cause}", file.display()).into(),
        })
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, _: CopyOptions) -> Result<()> {
        link(self.files.path_to_filesystem(from)?, self.files.path_to_filesystem(to)?).await
    }
}
