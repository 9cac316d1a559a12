//! A local folder as an object store whose puts survive a power cut.
//!
//! `object_store`'s own `LocalFileSystem` never syncs. Here a put writes a staging file, syncs it,
//! gives it its name and syncs the folder (`disk`). A put that finds its name taken syncs that too.
//!
//! It also hands every call to another thread, which takes longer than a small read does. Those are
//! done here at once.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::{Path, PathPart};
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result,
};

use crate::disk::{Disk, Fsync, Syncer};

/// A read this small costs less than handing it to another thread.
const INLINE_BYTES: u64 = 1 << 20;

/// So does listing a folder of this many files.
const INLINE_FILES: usize = 32;

/// Marks the error of a put that can be read back but is not durable.
pub(crate) const UNSYNCED: &str = "sync";

/// A local folder with durable puts. See the module's notes.
#[derive(Debug)]
pub struct DurableFileSystem {
    disk: Arc<Disk>,
    files: LocalFileSystem,
}

impl DurableFileSystem {
    /// Opens `folder`, creating it if it is missing.
    pub fn open(folder: &FilePath) -> Result<Self> {
        Self::synced_by(folder, Arc::new(Fsync))
    }

    /// The same, with a stand-in for `fsync`.
    pub fn synced_by(folder: &FilePath, syncer: Arc<dyn Syncer>) -> Result<Self> {
        let root = std::path::absolute(folder).map_err(|cause| failed(folder, cause))?;
        let disk = Arc::new(Disk::new(root, syncer));
        disk.create_root().map_err(|cause| failed(&disk.root, cause))?;
        Ok(Self { files: LocalFileSystem::new_with_prefix(&disk.root)?, disk })
    }

    /// Makes an empty file in `folder`, and the folders above it, unless it exists.
    pub fn ensure_file(folder: &FilePath, file: &FilePath) -> Result<()> {
        if file.is_file() {
            return Ok(());
        }
        let disk = Disk::new(folder.to_owned(), Arc::new(Fsync));
        let made =
            disk.create_root().and_then(|()| disk.write_and_name(file, &PutPayload::new(), true));
        made.and_then(|()| disk.sync_name(file)).map_err(|cause| failed(file, cause))
    }

    fn file(&self, path: &Path) -> PathBuf {
        let root = &self.disk.root;
        let mut file = PathBuf::with_capacity(root.as_os_str().len() + path.as_ref().len() + 1);
        file.push(root);
        file.push(path.as_ref());
        file
    }

    /// `None` if the file is too large for that, or anything but its absence is amiss.
    fn get_at_once(&self, path: &Path, options: &GetOptions) -> Option<Result<GetResult>> {
        let mut file = match File::open(self.file(path)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Some(Err(Error::NotFound { path: path.to_string(), source: cause.into() }));
            }
            opened => opened.ok()?,
        };
        let meta = described(path.clone(), &file.metadata().ok()?)?;
        options.check_preconditions(&meta).ok()?;
        let range =
            options.range.as_ref().map_or(Ok(0..meta.size), |r| r.as_range(meta.size)).ok()?;
        let length = if options.head { 0 } else { range.end - range.start };
        let mut bytes = vec![0; Some(length).filter(|&length| length <= INLINE_BYTES)? as usize];
        if range.start > 0 {
            file.seek(SeekFrom::Start(range.start)).ok()?;
        }
        file.read_exact(&mut bytes).ok()?;
        let payload = GetResultPayload::Stream(stream::iter([Ok(bytes.into())]).boxed());
        Some(Ok(GetResult { payload, meta, range, attributes: Default::default() }))
    }

    /// `None` unless the folder is missing, or holds just a few files.
    fn list_at_once(&self, folder: &Path) -> Option<Vec<ObjectMeta>> {
        let entries: Vec<_> = match fs::read_dir(self.file(folder)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Some(Vec::new()),
            entries => entries.ok()?.take(INLINE_FILES + 1).collect(),
        };
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let name = entry.file_name();
            let path = folder.clone().join(PathPart::parse(name.to_str()?).ok()?);
            described(path, &entry.metadata().ok()?)
        };
        (entries.len() <= INLINE_FILES).then_some(entries)?.into_iter().map(describe).collect()
    }

    fn unsupported<T>(&self, operation: &str) -> Result<T> {
        Err(Error::NotImplemented { operation: operation.into(), implementer: self.to_string() })
    }
}

fn failed(path: &FilePath, cause: io::Error) -> Error {
    let message = format!("cannot write {}: {cause}", path.display());
    Error::Generic { store: "file system", source: message.into() }
}

fn described(location: Path, file: &fs::Metadata) -> Option<ObjectMeta> {
    let last_modified = file.modified().ok().filter(|_| file.is_file())?.into();
    Some(ObjectMeta { location, last_modified, size: file.len(), e_tag: None, version: None })
}

/// Gives the file `from` the second name `to` on `disk`, or copies it where that cannot be done.
pub(crate) async fn link(disk: Disk, from: PathBuf, to: PathBuf) -> Result<()> {
    let link = move || {
        disk.link_or_copy(&from, &to).map_err(|cause| match from.exists() {
            true => failed(&to, cause),
            false => Error::NotFound { path: from.display().to_string(), source: cause.into() },
        })
    };
    tokio::task::spawn_blocking(link).await?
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
        self.disk.root.display().fmt(f)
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
        let (disk, file, path) = (Arc::clone(&self.disk), self.file(path), path.to_string());
        let put = move || {
            let taken = match disk.write_and_name(&file, &data, overwrite) {
                Err(cause) if !(cause.kind() == ErrorKind::AlreadyExists && file.is_file()) => {
                    return Err(failed(&file, cause));
                }
                named => named.err(),
            };
            disk.sync_name(&file).map_err(|cause| {
                let message = format!("{} may not survive a power cut: {cause}", file.display());
                Error::Generic { store: UNSYNCED, source: message.into() }
            })?;
            match taken {
                Some(cause) => Err(Error::AlreadyExists { path, source: cause.into() }),
                None => Ok(PutResult { e_tag: None, version: None }),
            }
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
        match self.get_at_once(path, &options) {
            Some(found) => found,
            None => self.files.get_opts(path, options).await,
        }
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum::<u64>()
            > INLINE_BYTES
        {
            return self.files.get_ranges(path, ranges).await;
        }
        let file = self.file(path);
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
        match prefix.and_then(|folder| self.list_at_once(folder)) {
            Some(files) => stream::iter(files).map(Ok).boxed(),
            None => self.files.list(prefix),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, _: CopyOptions) -> Result<()> {
        link(Disk::clone(&self.disk), self.file(from), self.file(to)).await
    }
}
