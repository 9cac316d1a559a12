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
//! | An incoming key to its stored row | [`keys`], [`sorted`] |
//! | Durability, and damage | `disk`, `checksum`, `check` |
//! | Upkeep | `compaction`, `retention` |
//! | Time travel, clones and renames | `history`, `cloning` |
//! | What a build leaves, and when it changes nothing | `build`, `sameness` |

mod build;
mod changes;
mod check;
mod checksum;
mod cloning;
mod compaction;
mod deletion_vector;
mod disk;
mod error;
mod footer;
mod history;
mod indexes;
pub mod keys;
mod local;
mod log;
pub mod memory;
mod operator;
mod plain;
mod planner;
mod planning;
mod quoting;
mod read;
pub mod remote;
mod retention;
mod rewrite;
mod sameness;
mod scan;
mod schema;
mod scratch;
pub mod sorted;
mod source_file;
mod source_order;
mod stamp;
mod stats;
mod storage;
mod table;
pub mod tasks;
mod transaction;
pub mod types;
mod write;
mod zones;

pub use build::{Build, LAST_RUN};
pub use changes::{Change, Changes, Written};
pub use compaction::{Effort, OPTIMIZE, merge_age_property};
pub use disk::Syncer;
pub use error::{StoreError, message_of, retry_conflicts};
pub use history::{CommitRecord, FileChanges};
pub use indexes::{Index, IndexKind};
pub use local::DurableFileSystem;
pub use log::{DataFile, Kind, StoredQuery, TableState};
pub use operator::{RowOrder, TableWrite, plan_write};
pub use plain::{NewTable, PlainWrite, WriteMode};
pub use planner::Planner;
pub use planning::physical_plan;
pub use quoting::{quoted_name, quoted_text};
pub use read::{FileReader, RowId, Rows};
pub use retention::Vacuum;
pub use scan::{DynamicPruner, Filter, Pruner, ROW_ID, ScanExec, TableScan, cannot_fail};
pub use schema::{Column, Domain, TableSchema, same_name, suggest};
pub use scratch::Scratch;
pub use source_file::{OpenFile, SourceFile};
pub use source_order::{execute_in_order, fixes_order, in_source_order, keep_source_order};
pub use stamp::Stamp;
use storage::SystemClock;
pub use storage::{Clock, IdSource, RandomIds, Storage};
pub use table::Table;
pub use transaction::{Commit, Transaction};
pub use write::{FileWriter, Group, Writers};
pub use zones::Zones;
