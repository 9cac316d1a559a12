//! A server's URL, and connecting to it.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use url::Url;

use crate::{Connection, Reading, mysql, postgres};

const PATIENCE: Duration = Duration::from_secs(30);

/// Where a database is, and whom to be there. It holds no password.
#[derive(Debug)]
pub struct Server {
    url: Url,
    is_postgres: bool,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    pub(crate) database: String,
    pub(crate) uses_tls: bool,
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A failure of the server or the way to it, which trying again may mend.
pub(crate) fn failed(cause: impl std::error::Error) -> DataFusionError {
    let mut root: &dyn std::error::Error = &cause;
    while let Some(deeper) = root.source() {
        root = deeper;
    }
    DataFusionError::External(root.to_string().into())
}

impl Server {
    /// Also gives the password, if `text` has one. No error quotes it.
    pub fn parse(text: &str) -> Result<(Self, Option<String>)> {
        let misspelt = || {
            plan_datafusion_err!(
                "ATTACH takes 'postgres://user@host:port/database' or the same with mysql://, and perhaps ?sslmode=disable or verify-full"
            )
        };
        let mut url = Url::parse(text).map_err(|_| misspelt())?;
        let (is_postgres, port) = match url.scheme() {
            "postgres" | "postgresql" => (true, 5432),
            "mysql" | "mariadb" => (false, 3306),
            _ => return Err(misspelt()),
        };
        let password = url.password().map(decoded);
        url.set_password(None).map_err(|()| misspelt())?;
        let host = url.host_str().ok_or_else(misspelt)?.trim_matches(['[', ']']).to_owned();
        let mut uses_tls =
            host != "localhost" && !host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        for (name, value) in url.query_pairs() {
            uses_tls = match (&*name, &*value) {
                ("sslmode", "disable") => false,
                ("sslmode", "require" | "verify-ca" | "verify-full") => true,
                _ => return Err(misspelt()),
            };
        }
        let (user, database) =
            (decoded(url.username()), decoded(url.path().trim_start_matches('/')));
        // A password with an unescaped `/` or `#` ends up there.
        if user.is_empty()
            || database.is_empty()
            || url.path().contains('@')
            || url.fragment().is_some()
        {
            return Err(misspelt());
        }
        let port = url.port().unwrap_or(port);
        Ok((Self { url, is_postgres, host, port, user, database, uses_tls }, password))
    }

    /// Starts to read it. Without a `password`, that of the attachment `name` is in the environment.
    pub async fn begin(&self, name: &str, password: Option<String>) -> Result<Arc<Reading>> {
        let own = format!(
            "HINDSQL_PASSWORD_{}",
            name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        );
        let usual = if self.is_postgres { "PGPASSWORD" } else { "MYSQL_PWD" };
        let password =
            password.or_else(|| std::env::var(&own).or_else(|_| std::env::var(usual)).ok());
        let connect = async {
            Result::<Box<dyn Connection>>::Ok(match self.is_postgres {
                true => Box::new(postgres::connect(self, password.as_deref()).await?),
                false => Box::new(mysql::connect(self, password.as_deref()).await?),
            })
        };
        let cause = match tokio::time::timeout(PATIENCE, connect).await {
            Ok(Ok(connection)) => {
                return Ok(Arc::new(Reading { connection: connection.into(), scans: 0.into() }));
            }
            Ok(Err(cause)) => cause.message().into_owned(),
            Err(_) => format!("no answer in {} seconds", PATIENCE.as_secs()),
        };
        if cause.to_lowercase().contains("password") {
            return plan_err!(
                "cannot connect to {self}: {cause}; the password comes from {own} or {usual}"
            );
        }
        let remedy =
            if self.uses_tls { "; TLS is on unless the URL ends in ?sslmode=disable" } else { "" };
        Err(DataFusionError::External(format!("cannot connect to {self}: {cause}{remedy}").into()))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.url.fmt(f)
    }
}
