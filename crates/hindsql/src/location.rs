//! What a path says of a database before it is opened.

use std::io;
use std::path::Path;

use hindsql_store::remote::Url;

use crate::Database;

impl Database {
    /// Whether [`open`](Self::open) takes `path` for a URL rather than a folder.
    pub fn is_remote(path: impl AsRef<Path>) -> bool {
        !matches!(Url::parse(&path.as_ref().to_string_lossy()), Ok(None))
    }

    /// Fails if [`open`](Self::open) would create the folder, which a reader must not.
    pub fn check_exists(path: &Path) -> io::Result<()> {
        if path.exists() || Self::is_remote(path) {
            return Ok(());
        }
        let message = format!("there is no database in {}", path.display());
        Err(io::Error::new(io::ErrorKind::NotFound, message))
    }
}
