//! `ATTACH` and `DETACH`, and reading the tables of what is attached.
//!
//! Invariant: only a URL without its password is stored.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_sql::{Existing, TableName};
pub(super) use servers::Connections;

use super::Execution;
use crate::catalog::Catalog;

impl Execution {
    pub(super) async fn attach(&self, url: &str, name: &str, existing: Existing) -> Result<()> {
        self.owner.check_writable(&name)?;
        self.catalog().check_may_leave(&"an attached database")?;
        let root = self.catalog().home();
        if root.has_schema(name).await? || self.catalog().database(name)?.is_some() {
            return plan_err!(
                "{name} is the name of a schema or a database here; attach it under another"
            );
        }
        match (root.attachment(name).await?, existing) {
            (Some(_), Existing::Keep) => return Ok(()),
            (Some(_), Existing::Fail) => {
                return plan_err!("{name} is attached already; ATTACH OR REPLACE changes it");
            }
            _ => {}
        }
        let (stored, password) = servers::try_out(url, name).await?;
        root.set_attachment(name, Some(stored.clone())).await?;
        root.passwords.lock().extend(password.map(|password| (stored, password)));
        Ok(())
    }

    pub(super) async fn detach(&self, name: &str, if_exists: bool) -> Result<()> {
        self.owner.check_writable(&name)?;
        self.catalog().check_may_leave(&"an attached database")?;
        match self.catalog().home().attachment(name).await? {
            Some(_) => self.catalog().home().set_attachment(name, None).await,
            None if if_exists => Ok(()),
            None => plan_err!("nothing is attached as {name}"),
        }
    }
}

impl Connections {
    /// The table that `name` is in an attached database, if it is in one.
    pub async fn table(
        &self,
        catalog: &Catalog,
        name: &TableName,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let (root, schema) = (catalog.home(), name.schema.as_deref());
        let (attached, schema) = match (name.database.as_deref(), schema) {
            (Some(database), _) => (database, schema),
            (None, Some(first)) if !root.has_schema(first).await? => (first, None),
            _ => return Ok(None),
        };
        let Some(url) = root.attachment(attached).await? else { return Ok(None) };
        let password = root.passwords.lock().get(&url).cloned();
        let table = self.open((&url, attached, password), schema, &name.table).await;
        table.map(Some).map_err(|cause| cause.context(attached))
    }
}

#[cfg(feature = "live")]
mod servers {
    use std::collections::HashMap;

    use hindsql_live::{Reading, Server};

    use super::{Arc, Result, TableProvider};

    /// One statement's reading of each server, by its URL.
    #[derive(Default)]
    pub(in crate::statements) struct Connections(
        futures::lock::Mutex<HashMap<String, Arc<Reading>>>,
    );

    /// Connects once. Returns the URL to store, and the password that it had.
    pub async fn try_out(url: &str, name: &str) -> Result<(String, Option<String>)> {
        let (server, password) = Server::parse(url)?;
        server.begin(name, password.clone()).await?;
        Ok((server.to_string(), password))
    }

    impl Connections {
        pub(super) async fn open(
            &self,
            (url, name, password): (&str, &str, Option<String>),
            schema: Option<&str>,
            table: &str,
        ) -> Result<Arc<dyn TableProvider>> {
            let mut open = self.0.lock().await;
            if !open.contains_key(url) {
                open.insert(url.to_owned(), Server::parse(url)?.0.begin(name, password).await?);
            }
            open[url].table(schema, table).await
        }
    }
}

#[cfg(not(feature = "live"))]
mod servers {
    use super::{Arc, Result, TableProvider, plan_err};

    const LACKING: &str = "attached databases need the cargo feature `live`";

    #[derive(Default)]
    pub(in crate::statements) struct Connections;

    pub async fn try_out(_: &str, _: &str) -> Result<(String, Option<String>)> {
        plan_err!("{LACKING}")
    }

    impl Connections {
        pub(super) async fn open(
            &self,
            _: (&str, &str, Option<String>),
            _: Option<&str>,
            _: &str,
        ) -> Result<Arc<dyn TableProvider>> {
            plan_err!("{LACKING}")
        }
    }
}
