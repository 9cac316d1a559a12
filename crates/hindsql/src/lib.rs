//! An embedded SQL engine for data that changes: a folder of Parquet, and no server.
//!
//! ```
//! use hindsql::{Database, Options};
//!
//! # #[tokio::main]
//! # async fn main() -> hindsql::Result<()> {
//! let db = Database::in_memory(Options::default())?;
//! db.sql("
//!     CREATE TABLE customers AS SELECT 1 AS id, 'free' AS plan;
//!     CREATE SNAPSHOT history WITH (unique_key = 'id', strategy = 'check', check_cols = 'all')
//!         AS SELECT * FROM customers;
//!     UPDATE customers SET plan = 'pro';
//!     REFRESH SNAPSHOT history
//! ").await?;
//! let versions = db.sql("SELECT * FROM history").await?;
//! assert_eq!(versions.iter().map(|batch| batch.num_rows()).sum::<usize>(), 2);
//! # Ok(())
//! # }
//! ```

mod builders;
mod builds;
mod catalog;
mod database;
mod engine;
mod error;
mod inputs;
mod location;
mod memory;
mod query;
mod registered;
mod report;
mod session;
mod stack;
mod statements;
mod system;
mod value;

pub use builders::{HardDeletes, Refresh, ReplacingBuilder, SnapshotBuilder, Strategy};
pub use builds::{Built, ColumnType, Record, Relation};
pub use database::{Database, Options, Output, Rows, Statement};
pub use datafusion::arrow;
pub use error::{Error, ErrorKind, Place, Result, hide_passwords};
pub use hindsql_snapshot::{Counts, OPTIONS as SNAPSHOT_OPTIONS};
pub use hindsql_sql::{TableName, text};
pub use hindsql_store::{Clock, IdSource, Kind, Storage, quoted_name, quoted_text};
pub use inputs::Inputs;
pub use query::Query;
pub use stack::STACK_BYTES;
pub use system::Progress;
pub use tokio_util::sync::CancellationToken;
pub use value::Value;
pub use {chrono, datafusion};
