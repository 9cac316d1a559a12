//! A database's prefix in a bucket, which is written only once the store has shown that it refuses
//! to overwrite. One that did not would let two writers make the same commit, and lose one.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::OnceCell;

use super::{Url, hidden};
use crate::log::PRIVATE_FOLDER;

#[derive(Debug)]
pub(crate) struct Fenced {
    url: Url,
    store: PrefixStore<Arc<dyn ObjectStore>>,
    is_proven: OnceCell<()>,
}

impl Fenced {
    pub fn new(url: &Url) -> datafusion::error::Result<Self> {
        let store = PrefixStore::new(url.store()?, url.key.clone());
        Ok(Self { url: url.clone(), store, is_proven: OnceCell::new() })
    }

    fn hide(&self) -> impl Fn(Error) -> Error + Send + use<> {
        let url = self.url.clone();
        move |error| hidden(&url, error)
    }

    /// Creates the database's marker twice, which must fail.
    async fn prove(&self) -> Result<()> {
        let marker = Path::from_iter([PRIVATE_FOLDER, "database"]);
        let prove = || async {
            for _ in 0..2 {
                match self.store.put_opts(&marker, PutPayload::new(), PutMode::Create.into()).await
                {
                    Ok(_) => {}
                    Err(Error::AlreadyExists { .. }) => return Ok(()),
                    Err(Error::NotImplemented { .. }) => break,
                    Err(cause) => return Err(self.hide()(cause)),
                }
            }
            let message = format!(
                "{} ignores conditional puts (If-None-Match), so writers could lose each other's commits; it can only be read",
                self.url
            );
            Err(Error::NotSupported { source: message.into() })
        };
        self.is_proven.get_or_try_init(prove).await.copied()
    }
}

impl fmt::Display for Fenced {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.url.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Fenced {
    async fn put_opts(&self, path: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        self.prove().await?;
        self.store.put_opts(path, data, opts).await.map_err(self.hide())
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(Error::NotImplemented {
            operation: "a multipart upload".into(),
            implementer: self.to_string(),
        })
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.store.get_opts(path, options).await.map_err(self.hide())
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        // The store's own panics if the file ends before a range does.
        let fetch = |range: Range<u64>| async move {
            let found =
                self.get_opts(path, GetOptions::new().with_range(Some(range.clone()))).await?;
            match found.range == range {
                true => found.bytes().await.map_err(self.hide()),
                false => Err(Error::Generic {
                    store: "remote",
                    source: format!("{path} is cut short").into(),
                }),
            }
        };
        object_store::coalesce_ranges(ranges, fetch, object_store::OBJECT_STORE_COALESCE_DEFAULT)
            .await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.store.delete_stream(paths).map_err(self.hide()).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix).map_err(self.hide()).boxed()
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list_with_offset(prefix, offset).map_err(self.hide()).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await.map_err(self.hide())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.prove().await?;
        self.store.copy_opts(from, to, options).await.map_err(self.hide())
    }
}
