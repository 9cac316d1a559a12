//! A store that counts the bytes read, and can stop as if its process had died.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use hindsql::Storage;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Debug)]
pub struct Watched {
    inner: Arc<dyn ObjectStore>,
    bytes_read: AtomicU64,
    writes_left: AtomicI64,
}

impl Watched {
    /// A view of `storage` in which nothing can be written after `writes` files.
    pub fn new(storage: &Storage, writes: i64) -> (Storage, Arc<Self>) {
        let store = Arc::new(Self {
            inner: storage.store.clone(),
            bytes_read: 0.into(),
            writes_left: writes.into(),
        });
        (Storage { store: store.clone(), ..storage.clone() }, store)
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    pub fn has_died(&self) -> bool {
        self.writes_left.load(Relaxed) < 0
    }

    fn write(&self) -> Result<()> {
        self.writes_left.fetch_sub(1, Relaxed);
        if self.has_died() {
            Err(Error::Generic { store: "test", source: "died".into() })
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Watched {
    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.write()?;
        self.inner.put_opts(path, data, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let is_head = options.head;
        let found = self.inner.get_opts(path, options).await?;
        self.bytes_read
            .fetch_add(if is_head { 0 } else { found.range.end - found.range.start }, Relaxed);
        Ok(found)
    }

    // By default, ranges within a megabyte of each other would be read as one.
    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.bytes_read
            .fetch_add(ranges.iter().map(|range| range.end - range.start).sum(), Relaxed);
        self.inner.get_ranges(path, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        if self.has_died() {
            futures::stream::empty().boxed()
        } else {
            self.inner.delete_stream(paths)
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.write()?;
        self.inner.copy_opts(from, to, options).await
    }
}
