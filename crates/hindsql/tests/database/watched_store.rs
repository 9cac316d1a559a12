//! A store that counts what is asked of it, and can be slow or fail.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use hindsql::Storage;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Before,
    AfterLanding,
}

/// What becomes of each request.
pub trait Fate: fmt::Debug + Send + Sync {
    /// How many times it first lets other tasks run.
    fn delay(&self) -> u32 {
        0
    }

    fn fault(&self, is_write: bool) -> Option<Fault>;
}

/// Nothing can be written after so many files.
#[derive(Debug)]
pub struct Mortal(AtomicI64);

impl Fate for Mortal {
    fn fault(&self, is_write: bool) -> Option<Fault> {
        (is_write && self.0.fetch_sub(1, Relaxed) <= 0).then_some(Fault::Before)
    }
}

#[derive(Debug, Clone)]
pub struct Watched {
    inner: Arc<dyn ObjectStore>,
    fate: Arc<dyn Fate>,
    bytes_read: Arc<AtomicU64>,
    requests: Arc<AtomicU64>,
    faults: Arc<AtomicU64>,
}

impl Watched {
    /// A view of `storage` in which nothing can be written after `writes` files.
    pub fn new(storage: &Storage, writes: i64) -> (Storage, Arc<Self>) {
        Self::with_fate(storage, Arc::new(Mortal(writes.into())))
    }

    pub fn with_fate(storage: &Storage, fate: Arc<dyn Fate>) -> (Storage, Arc<Self>) {
        let (bytes_read, requests, faults) = Default::default();
        let store =
            Arc::new(Self { inner: storage.store.clone(), fate, bytes_read, requests, faults });
        (Storage { store: store.clone(), ..storage.clone() }, store)
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    /// Since this was last called.
    pub fn take_requests(&self) -> u64 {
        self.requests.swap(0, Relaxed)
    }

    pub fn has_died(&self) -> bool {
        self.faults.load(Relaxed) > 0
    }

    async fn ask<T>(&self, is_write: bool, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.requests.fetch_add(1, Relaxed);
        for _ in 0..self.fate.delay() {
            tokio::task::yield_now().await;
        }
        let fault = self.fate.fault(is_write);
        // At once, so that only the delays decide the order of requests.
        let run = || futures::executor::block_on(tokio::task::unconstrained(request));
        match fault {
            None => return run(),
            Some(Fault::AfterLanding) => drop(run()),
            Some(Fault::Before) => {}
        }
        self.faults.fetch_add(1, Relaxed);
        Err(Error::Generic { store: "test", source: "an injected fault".into() })
    }

    /// In order, and a request for each thousand, as from S3.
    fn listing(
        &self,
        files: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let store = self.clone();
        let all = async move {
            let mut files: Vec<_> = store.ask(false, files.try_collect()).await?;
            files.sort_by(|a, b| a.location.cmp(&b.location));
            store.requests.fetch_add(files.len() as u64 / 1000, Relaxed);
            Ok(stream::iter(files).map(Ok))
        };
        all.try_flatten_stream().boxed()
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
        self.ask(true, self.inner.put_opts(path, data, options)).await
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
        let found = self.ask(false, self.inner.get_opts(path, options)).await?;
        self.bytes_read
            .fetch_add(if is_head { 0 } else { found.range.end - found.range.start }, Relaxed);
        Ok(found)
    }

    // By default, ranges within a megabyte of each other would be read as one.
    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.bytes_read
            .fetch_add(ranges.iter().map(|range| range.end - range.start).sum(), Relaxed);
        self.ask(false, self.inner.get_ranges(path, ranges)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let store = store.clone();
            async move { store.ask(true, store.inner.delete(&path)).await.map(|()| path.clone()) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listed = self.ask(false, self.inner.list_with_delimiter(prefix)).await?;
        listed.objects.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(listed)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.ask(true, self.inner.copy_opts(from, to, options)).await
    }
}
