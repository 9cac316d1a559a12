//! Snapshots: the SCD2 history of a query's rows, with dbt's columns and options.
//!
//! Each row of a snapshot is a *version* of one key, valid from `dbt_valid_from` until
//! `dbt_valid_to`. A refresh compares the source with the open versions:
//!
//! ```text
//! open versions        source at Jan 12      afterwards
//! 1 free  Jan 8 ..     1 pro  (Jan 11)       1 free  Jan 8  .. Jan 11
//! 2 pro   Jan 9 ..     3 team (Jan 10)       1 pro   Jan 11 ..
//!                                            2 pro   Jan 9  .. Jan 12     (hard_deletes = 'invalidate')
//!                                            3 team  Jan 10 ..
//! ```
//!
//! Invariants:
//! - The history is sound: a key has at most one open version, and no interval overlaps another or
//!   runs backwards. `timeline` holds the rules that keep it so.
//! - Open versions, open tombstones and closed versions are in separate files. Closing a version
//!   retires its row and appends a closed copy, so a refresh never opens a closed file.
//! - A key with no open row has one *gone* row in a private file, which says where its history
//!   ends. Every key is therefore live exactly once among the open, tombstone and gone files.
//! - An event of a change log that leaves no mark on the versions is kept in a private file, since
//!   a later event can give it one.
//!
//! # Example
//!
//! ```
//! use std::sync::Arc;
//! use datafusion::prelude::SessionContext;
//! use hindsql_snapshot::{Definition, RunOptions, Setting, Snapshot};
//! use hindsql_store::{Storage, Table};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let context = SessionContext::new();
//! let table = Table::new(Storage::in_memory(), "history".into());
//! let settings = [("unique_key", "id"), ("strategy", "check"), ("check_cols", "all")];
//! let settings = settings.map(|(name, value)| (name.to_owned(), Setting::Text(value.to_owned())));
//! let definition = Definition { name: "history".into(), settings: settings.into(), query: None };
//!
//! let monday = context.sql("SELECT 1 AS id, 'free' AS plan").await?;
//! Snapshot::create(&table, definition, monday).await?;
//! let tuesday = context.sql("SELECT 1 AS id, 'pro' AS plan").await?;
//! assert_eq!(Snapshot::refresh(&table, tuesday, RunOptions::default()).await?.updated, 1);
//!
//! context.register_table("history", Arc::new(Snapshot::open(&table).await?))?;
//! assert_eq!(context.table("history").await?.count().await?, 2);
//! # Ok(())
//! # }
//! ```

mod adopt;
mod alter;
mod binding;
mod check;
mod columns;
mod diff;
mod erase;
mod ids;
mod key_history;
mod mend;
mod options;
mod refresh;
mod rekey;
mod snapshot;
mod timeline;

pub use adopt::Adoption;
pub use binding::time_of;
use hindsql_store::Group;
pub use options::{OPTIONS, Setting};
pub use refresh::{ChangeLog, Counts, RunOptions};
pub use snapshot::{Definition, Snapshot};

const OPEN: Group = Group::public("open");
const TOMBSTONES: Group = Group::public("tombstones");
const CLOSED: Group = Group::cold("closed");
/// The key's columns, `dbt_valid_from` and `dbt_valid_to` of each gone key's last version.
const GONE: Group = Group::private("gone");
/// Events that changed no checked value, each as the version that it would have opened.
const SILENT: Group = Group::private("silent");
/// The key's columns and `dbt_valid_from` of delete events that found nothing to close.
const SILENT_DELETES: Group = Group::private("silentDeletes");
