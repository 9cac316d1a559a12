//! Replacing tables: the latest row of each key, as in ClickHouse's `ReplacingMergeTree`.
//!
//! ClickHouse drops old rows in background merges, or on each read that says `FINAL`. Here an insert
//! does it, once: it finds the stored row of each incoming key, and retires whichever loses.
//!
//! ```text
//! stored (key, version)   incoming               afterwards
//! 1 v5                    1 v7                   1 v7
//! 2 v5                    2 v3                   2 v5       the late row is never written
//! 3 v5                    3 v6, marked deleted   -          a tombstone keeps v6, in a private file
//! ```
//!
//! Invariants:
//! - A key is live at most once, among the rows and the tombstones together. So a plain scan of the
//!   public files is final, for outside readers too.
//! - The highest version wins, and of equals the one written last.
//! - Every incoming row is checked, losers too, before anything is committed.
//!
//! # Example
//!
//! ```
//! use std::sync::Arc;
//! use datafusion::arrow::datatypes::{DataType, Field, Schema};
//! use datafusion::prelude::SessionContext;
//! use hindsql_replacing::{Definition, ReplacingTable};
//! use hindsql_store::{Storage, Table};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let context = SessionContext::new();
//! let table = Table::new(Storage::in_memory(), "orders".into());
//! let columns = [("id", DataType::Int64), ("status", DataType::Utf8), ("version", DataType::Int64)];
//! let columns = Schema::new(columns.map(|(name, kind)| Field::new(name, kind, false)).to_vec());
//! let definition = Definition { key: vec!["id".into()], version: Some("version".into()), marker: None };
//! let orders = ReplacingTable::create(&context.state(), &table, ("orders", &columns), definition).await?;
//! context.register_table("orders", Arc::new(orders))?;
//!
//! context.sql("INSERT INTO orders VALUES (1, 'new', 1), (2, 'new', 1)").await?.collect().await?;
//! context.sql("INSERT INTO orders VALUES (1, 'paid', 2), (2, 'late', 0)").await?.collect().await?;
//! assert_eq!(context.table("orders").await?.count().await?, 2);
//! assert_eq!(context.sql("SELECT * FROM orders WHERE status = 'paid'").await?.count().await?, 1);
//! # Ok(())
//! # }
//! ```

mod apply;
mod definition;
mod intake;
mod provider;
mod uuid_key;
mod write;

pub use definition::{Definition, Rules};
use hindsql_store::Group;
pub use provider::ReplacingTable;
pub use write::ReplacingWrite;

/// The whole rows that marked their keys deleted.
const TOMBSTONES: Group = Group::private("tombstones");
