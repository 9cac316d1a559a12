//! A database behind PostgreSQL's wire protocol. `interop/` tests it with real clients.
//!
//! Each connection is a confined session, whose SQL goes through hindsql's own front end (`session`).
//! Only questions about `pg_catalog` go elsewhere, to a copy of the tables that has no rows (`catalog`).
//!
//! Invariant: nothing is answered before the password has been checked, or off loopback without TLS.

mod access;
mod catalog;
mod numeric;
mod parameters;
mod protocol;
mod rows;
mod session;
mod settings;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use access::Access;
use datafusion_postgres::pgwire;
use hindsql::Database;
use protocol::Handlers;
use session::Session;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// Any more wait to be accepted.
const MOST_CLIENTS: usize = 512;

/// How a database is served.
pub struct Settings {
    /// Where to listen.
    pub address: SocketAddr,
    /// What every client must give, under any user name.
    pub password: String,
    /// The PEM files of a certificate and its key. Needed unless the address is loopback.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Whether clients may change the database's tables.
    pub allows_writes: bool,
}

/// A server that is listening.
pub struct Server {
    listener: TcpListener,
    access: Arc<Access>,
    database: Database,
}

impl Server {
    /// Starts to listen.
    pub async fn bind(database: Database, settings: Settings) -> io::Result<Self> {
        let (access, address) = (Arc::new(Access::new(&settings)?), settings.address);
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .map_err(|cause| io::Error::other(format!("cannot listen on {address}: {cause}")))?;
        let database = if settings.allows_writes { database } else { database.read_only() };
        Ok(Self { listener, access, database: database.confined() })
    }

    /// Where it listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Answers clients until this future is dropped.
    pub async fn run(self) {
        let places = Arc::new(Semaphore::new(MOST_CLIENTS));
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            let Ok((socket, _)) = self.listener.accept().await else {
                // Such as too many open files, which passes.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (access, session) =
                (Arc::clone(&self.access), Arc::new(Session::new(self.database.session())));
            tokio::spawn(async move {
                let tls = access.tls.clone();
                if let Err(cause) =
                    pgwire::tokio::process_socket(socket, tls, Handlers { access, session }).await
                {
                    tracing::debug!(%cause, "a connection ended badly");
                }
                drop(place);
            });
        }
    }
}

/// An error for the client, with its SQLSTATE.
fn refusal(state: &str, message: impl ToString) -> pgwire::error::PgWireError {
    let error =
        pgwire::error::ErrorInfo::new("ERROR".to_owned(), state.to_owned(), message.to_string());
    pgwire::error::PgWireError::UserError(Box::new(error))
}

fn from_engine(error: impl Into<hindsql::Error>) -> pgwire::error::PgWireError {
    use hindsql::ErrorKind;
    let error = error.into();
    let state = match error.kind() {
        ErrorKind::Invalid => {
            let (text, known) = (
                error.to_string(),
                [
                    ("there is no table", "42P01"),
                    ("the duplicate key", "23505"),
                    ("syntax error", "42601"),
                ],
            );
            known
                .into_iter()
                .find(|(start, _)| text.starts_with(start))
                .map_or("42000", |(_, state)| state)
        }
        ErrorKind::ReadOnly => "25006",
        ErrorKind::Resources => "53000",
        ErrorKind::Unreadable => "XX001",
        _ => "XX000",
    };
    refusal(state, error)
}
