//! The tables of a running PostgreSQL or MySQL, as sources. `interop/` tests it on real servers.
//!
//! A [`Reading`] is one connection in one read-only transaction, so all that a statement reads of a
//! server is of one moment. Values come as the server's own text, and are parsed a column at a time.
//!
//! Invariants:
//! - A value is read exactly, or the scan fails. So does a scan whose connection is lost.
//! - A filter that is sent keeps at least the rows that ours would, and ours is applied again.

mod columns;
mod filters;
mod mysql;
mod postgres;
mod server;
mod table;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use async_trait::async_trait;
use columns::{Column, Texts};
use datafusion::catalog::TableProvider;
use datafusion::common::plan_err;
use datafusion::error::Result;
pub use server::Server;
use table::LiveTable;
use tokio::sync::Mutex;

/// One column of one table, as a server's catalog lists it.
struct Listed {
    /// The table's name as it is spelt there, and as SQL with its schema.
    table: String,
    table_sql: String,
    column: Column,
}

#[async_trait]
trait Connection: Send {
    /// The columns, in order, of each table whose name is this in any case.
    async fn columns(&mut self, schema: Option<&str>, table: &str) -> Result<Vec<Listed>>;

    /// Gives each row of the query to `rows`.
    async fn read(&mut self, sql: &str, rows: &mut Texts) -> Result<()>;
}

/// One statement's view of a server.
pub struct Reading {
    connection: Mutex<Box<dyn Connection>>,
    /// How many have been planned.
    scans: AtomicUsize,
}

impl Reading {
    /// A table or a view. Without a `schema` it is found as the server would find it.
    pub async fn table(
        self: &Arc<Self>,
        schema: Option<&str>,
        name: &str,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut listed = self.connection.lock().await.columns(schema, name).await?;
        if listed.iter().any(|each| each.table == name) {
            listed.retain(|each| each.table == name);
        }
        let Some(sql) = listed.first().map(|first| first.table_sql.clone()) else {
            return plan_err!("there is no table {name} that this user can see");
        };
        if let Some(other) = listed.iter().find(|each| each.table_sql != sql) {
            return plan_err!(
                "{name} could be {sql} or {}; spell it as the server does",
                other.table_sql
            );
        }
        let columns = listed.into_iter().map(|each| each.column).collect();
        Ok(Arc::new(LiveTable::new(Arc::clone(self), sql, columns)))
    }
}
