//! Buckets on S3, GCS and Azure, with credentials from the environment.
//!
//! Requests run on a runtime of their own. So they do not time out while every core computes, and
//! code that cannot await, such as a CSV reader, can wait for one.
//!
//! Invariant: no credential is in a [`Url`], or in an error that has passed through `hidden`.

mod fenced;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
pub(crate) use fenced::Fenced;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::SpawnedReqwestConnector;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{Error, ObjectStore};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

const SCHEMES: [&str; 5] = ["s3", "s3a", "gs", "az", "azure"];

/// A place in a bucket. Its key is taken as it is written: nothing in it is an escape.
#[derive(Debug, Clone)]
pub struct Url {
    /// Such as `s3://name`.
    bucket: String,
    /// What follows that.
    pub key: Path,
}

impl Url {
    /// `None` if `text` is a path on this machine.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let is_scheme = |word: &str| word.chars().all(|each| each.is_ascii_alphanumeric());
        let Some((scheme, rest)) = text.split_once("://").filter(|(word, _)| is_scheme(word))
        else {
            return Ok(None);
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if !SCHEMES.contains(&scheme) {
            return plan_err!(
                "{scheme}:// is not supported; use a path on this machine, s3://, gs:// or az://"
            );
        }
        let has_options = key
            .split_once('?')
            .is_some_and(|(_, query)| query.contains('=') && !query.contains('/'));
        if name.is_empty()
            || has_options
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        {
            return plan_err!(
                "write {scheme}://bucket/key, with no credentials or options; those come from the environment"
            );
        }
        Ok(Some(Self { bucket: format!("{scheme}://{name}"), key: Path::parse(key)? }))
    }

    /// Another key in its bucket.
    pub fn with_key(&self, key: Path) -> Self {
        Self { bucket: self.bucket.clone(), key }
    }

    /// The client of its bucket. Pass its errors through [`Self::failed`].
    pub fn store(&self) -> Result<Arc<dyn ObjectStore>> {
        static CLIENTS: LazyLock<Mutex<HashMap<String, Arc<dyn ObjectStore>>>> =
            LazyLock::new(Mutex::default);
        let mut clients = CLIENTS.lock();
        if let Some(client) = clients.get(&self.bucket) {
            return Ok(Arc::clone(client));
        }
        let client = self.connect()?;
        clients.insert(self.bucket.clone(), Arc::clone(&client));
        Ok(client)
    }

    fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        let (url, connector) = (&self.bucket, SpawnedReqwestConnector::new(runtime()?.clone()));
        let shared = |store: object_store::Result<Box<dyn ObjectStore>>| {
            store.map(Arc::from).map_err(|cause| self.failed(cause))
        };
        shared(match url.split(':').next() {
            Some("gs") => GoogleCloudStorageBuilder::from_env()
                .with_url(url)
                .with_http_connector(connector)
                .build()
                .map(|store| Box::new(store) as _),
            Some("az" | "azure") => MicrosoftAzureBuilder::from_env()
                .with_url(url)
                .with_http_connector(connector)
                .build()
                .map(|store| Box::new(store) as _),
            _ => s3_builder()?
                .with_url(url)
                .with_http_connector(connector)
                .build()
                .map(|store| Box::new(store) as _),
        })
    }

    /// An error in using it, fit to be shown.
    pub fn failed(&self, cause: Error) -> DataFusionError {
        hidden(self, cause).into()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.bucket, self.key)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn s3_builder() -> Result<AmazonS3Builder> {
    let sources = [
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_SKIP_SIGNATURE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ];
    // Otherwise the machine's own role would be used, which is not what either asks for.
    let has_no_role = variable("AWS_PROFILE").is_some()
        || variable("AWS_EC2_METADATA_DISABLED")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if has_no_role && sources.into_iter().all(|name| variable(name).is_none()) {
        return plan_err!(
            "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; profiles are not read, but `aws configure export-credentials --format env` prints a profile's"
        );
    }
    // They go into headers and addresses, where the client would panic at a line break.
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"] {
        if variable(name).is_some_and(|value| !value.bytes().all(|byte| byte.is_ascii_graphic())) {
            return plan_err!("{name} holds a space, a line break or a letter that is not ASCII");
        }
    }
    let is_plain = |endpoint: &str| {
        let is_clean = endpoint.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'@');
        is_clean
            && url::Url::parse(endpoint).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
    };
    let builder = AmazonS3Builder::from_env();
    match ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"].into_iter().find_map(variable)
    {
        Some(endpoint) if !is_plain(&endpoint) => {
            plan_err!(
                "write the S3 endpoint as https://host or http://host:port, with no credentials"
            )
        }
        Some(endpoint) => {
            Ok(builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint))
        }
        None => Ok(builder),
    }
}

fn runtime() -> Result<&'static Handle> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().thread_name("hindsql-remote").enable_all().build()
    });
    RUNTIME
        .as_ref()
        .map(Runtime::handle)
        .map_err(|cause| exec_datafusion_err!("cannot start a thread: {cause}"))
}

/// Starts `requests`. What this returns blocks until they end.
pub fn start<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    requests: F,
) -> impl FnOnce() -> Result<T> + Send + use<T, F> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let started = runtime()
        .map(|runtime| drop(runtime.spawn(async move { sender.send(requests.await).is_ok() })));
    move || {
        started.and_then(|()| {
            receiver.recv().map_err(|_| exec_datafusion_err!("a request was cut off"))?
        })
    }
}

/// `error` with a message that names `place`, and holds no credential.
fn hidden(place: &Url, error: Error) -> Error {
    let mut text = error.to_string();
    let mut causes =
        std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    text.extend(
        causes
            .by_ref()
            .last()
            .map(|root| format!(": {root}"))
            .filter(|root| !text.contains(&root[2..])),
    );
    // A server's answer may quote the signed request, with its token.
    if let Some((before, body)) = text.split_once("<?xml").or(text.split_once("<Error>")) {
        let field = |name: &str| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        text = format!(
            "{before}{}",
            ["Code", "Message"].into_iter().filter_map(field).collect::<Vec<_>>().join(": ")
        );
    }
    // An Azure signature is in the query of each request.
    let without_query = |word| match str::split_once(word, '?') {
        Some((address, _)) if address.contains("://") => address,
        _ => word,
    };
    text = text.split(' ').map(without_query).collect::<Vec<_>>().join(" ");
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if has(&["AWS_", "AZURE_", "GOOGLE_"])
            && has(&["KEY", "SECRET", "TOKEN"])
            && value.len() > 3
        {
            text = text.replace(&*value, "***");
        }
    }
    let (is_bucket_missing, source) =
        (text.contains("NoSuchBucket"), format!("{place}: {text}").into());
    match error {
        Error::NotFound { path, .. } if !is_bucket_missing => Error::NotFound { path, source },
        Error::AlreadyExists { path, .. } => Error::AlreadyExists { path, source },
        Error::Precondition { path, .. } => Error::Precondition { path, source },
        Error::NotFound { path, .. }
        | Error::PermissionDenied { path, .. }
        | Error::Unauthenticated { path, .. } => Error::PermissionDenied { path, source },
        _ => Error::Generic { store: "remote", source },
    }
}
