//! A file that a query reads, on this machine or in a bucket.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use object_store::{GetOptions, ObjectMeta};
use parking_lot::Mutex;

use crate::error::message_of;
use crate::remote::{self, Url};

/// A request costs about as much as fetching this much.
const REQUEST_BYTES: usize = 8 << 20;

/// It stands for its path or URL wherever one is wanted.
#[derive(Debug, Clone)]
pub struct SourceFile {
    name: PathBuf,
    object: Option<Arc<Object>>,
}

/// One version of an object. Reading it fails once it has been replaced.
#[derive(Debug)]
struct Object {
    url: Url,
    listed: ObjectMeta,
}

/// A file that can be read at any place.
#[derive(Debug)]
pub struct OpenFile(Opened);

#[derive(Debug)]
enum Opened {
    Local(Mutex<File>),
    Remote(Arc<Object>),
}

impl From<PathBuf> for SourceFile {
    fn from(name: PathBuf) -> Self {
        Self { name, object: None }
    }
}

impl Deref for SourceFile {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.name
    }
}

impl SourceFile {
    /// The object that was `listed` in the bucket of `url`.
    pub fn remote(url: &Url, listed: ObjectMeta) -> Self {
        let url = url.with_key(listed.location.clone());
        Self { name: url.to_string().into(), object: Some(Arc::new(Object { url, listed })) }
    }

    /// What its bucket said of it, if it is in one.
    pub fn listed(&self) -> Option<&ObjectMeta> {
        self.object.as_ref().map(|object| &object.listed)
    }

    /// To be read at any place.
    pub fn open(&self) -> io::Result<OpenFile> {
        Ok(OpenFile(match &self.object {
            Some(object) => Opened::Remote(Arc::clone(object)),
            None => Opened::Local(Mutex::new(File::open(&self.name)?)),
        }))
    }

    /// To be read from start to end.
    pub fn stream(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match &self.object {
            Some(object) => Box::new(Download {
                object: Arc::clone(object),
                asked: 0,
                held: Bytes::new(),
                ahead: None,
            }),
            None => Box::new(File::open(&self.name)?),
        })
    }
}

type Awaited = Box<dyn FnOnce() -> io::Result<Bytes> + Send>;

impl Object {
    /// Asks for up to `length` bytes from `start`.
    fn request(self: &Arc<Self>, start: u64, length: usize) -> Awaited {
        let (object, end) = (Arc::clone(self), self.listed.size.min(start + length as u64));
        let wait = remote::start(async move {
            if start >= end {
                return Ok(Bytes::new());
            }
            let options = GetOptions::new()
                .with_range(Some(start..end))
                .with_if_match(object.listed.e_tag.clone());
            let store = object.url.store()?;
            let bytes = async { store.get_opts(&object.url.key, options).await?.bytes().await };
            bytes.await.map_err(|cause| match cause {
                object_store::Error::Precondition { .. } => {
                    exec_datafusion_err!("it was replaced while it was being read")
                }
                cause => object.url.failed(cause),
            })
        });
        Box::new(|| {
            wait().map_err(|cause| match cause {
                datafusion::error::DataFusionError::ObjectStore(cause) => {
                    io::Error::other(message_of(&cause))
                }
                other => io::Error::other(other.message().into_owned()),
            })
        })
    }
}

impl OpenFile {
    /// Its size.
    pub fn bytes(&self) -> Result<u64> {
        match &self.0 {
            Opened::Local(file) => Ok(file.lock().metadata()?.len()),
            Opened::Remote(object) => Ok(object.listed.size),
        }
    }

    /// How much to read past what is needed now, if it will be needed later.
    pub fn read_ahead(&self) -> usize {
        if let Opened::Remote(_) = self.0 { REQUEST_BYTES } else { 0 }
    }

    /// Up to `length` bytes from `start`.
    pub fn read_at(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let mut file = match &self.0 {
            Opened::Remote(object) => return object.request(start, length)(),
            Opened::Local(file) => file.lock(),
        };
        let mut bytes = Vec::with_capacity(length);
        file.seek(SeekFrom::Start(start))?;
        Read::by_ref(&mut *file).take(length as u64).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// Starts with a small request, since many readers want only the first lines, and then keeps one ahead.
struct Download {
    object: Arc<Object>,
    asked: u64,
    held: Bytes,
    ahead: Option<Awaited>,
}

impl Download {
    fn ask(&mut self) -> Awaited {
        let length = if self.asked == 0 { REQUEST_BYTES / 8 } else { REQUEST_BYTES };
        let request = self.object.request(self.asked, length);
        self.asked += length as u64;
        request
    }
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() {
            let (is_first, next) =
                (self.asked == 0, self.ahead.take().unwrap_or_else(|| self.ask()));
            self.ahead = (!is_first).then(|| self.ask());
            self.held = next()?;
        }
        let count = out.len().min(self.held.len());
        self.held.copy_to_slice(&mut out[..count]);
        Ok(count)
    }
}
