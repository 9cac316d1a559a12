//! hindsql's table format: Parquet files under a Delta Lake log.
//!
//! A [`Table`] is a folder. Its log gives a [`TableState`]: a schema and a list of immutable
//! [`DataFile`]s, each with an optional deletion vector. A [`Transaction`] edits a copy of that
//! state and publishes the difference as the next log entry.
//!
//! | To follow | Read |
//! |---|---|
//! | A row to disk | `write`, `transaction`, `log` |
//! | A row back | `scan`, `read`, `deletion_vector` |
//! | An incoming key to its stored row | [`keys`] |
//! | Upkeep | `compaction`, `retention` |

mod compaction;
mod deletion_vector;
mod error;
pub mod keys;
mod local;
mod log;
mod operator;
mod plain;
mod planner;
mod read;
mod retention;
mod rewrite;
mod scan;
mod schema;
mod stats;
mod storage;
mod table;
pub mod tasks;
mod transaction;
pub mod types;
mod write;

pub use error::{StoreError, retry_conflicts};
pub use local::DurableFileSystem;
pub use log::{DataFile, Kind, StoredQuery, TableState};
pub use operator::{TableWrite, physical_plan, plan_write};
pub use plain::{PlainWrite, WriteMode};
pub use planner::Planner;
pub use read::{FileReader, RowId, Rows};
pub use scan::{ROW_ID, ScanExec, TableScan};
pub use schema::{Column, TableSchema, same_name, suggest};
pub use storage::{Clock, IdSource, RandomIds, Storage, SystemClock};
pub use table::Table;
pub use transaction::{Commit, Transaction};
pub use write::{FileWriter, Group};
