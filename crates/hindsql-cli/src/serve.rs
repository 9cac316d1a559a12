//! `hindsql serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use hindsql::Options;
use hindsql_server::{Server, Settings};

use crate::Failure;
use crate::location::Location;

const PASSWORD: &str = "HINDSQL_SERVE_PASSWORD";

#[derive(clap::Args)]
#[command(after_help = "The password is in HINDSQL_SERVE_PASSWORD; any user name will do.

Examples:
  hindsql serve --db shop
  hindsql serve --db shop --listen 0.0.0.0:5433 --tls-cert cert.pem --tls-key key.pem")]
pub(crate) struct Arguments {
    #[command(flatten)]
    location: Location,
    /// Where to listen. Any address but loopback needs TLS
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:5433")]
    listen: SocketAddr,
    /// A PEM file of the server's certificate and its chain. Clients must then use TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A PEM file of its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Let clients change the database's tables. They can never name a file
    #[arg(long)]
    allow_writes: bool,
    /// For all clients together, such as 2GB [default: 60% of the machine's]
    #[arg(long, value_name = "SIZE", conflicts_with = "project_dir")]
    memory_limit: Option<ByteSize>,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let password = std::env::var(PASSWORD)
        .map_err(|_| format!("set {PASSWORD} to the password that clients must give"))?;
    let memory_limit = arguments.memory_limit.and_then(|size| usize::try_from(size.as_u64()).ok());
    let database =
        arguments.location.open_existing(Options { memory_limit, ..Options::default() })?;
    let (name, allows_writes) = (database.name().to_owned(), arguments.allow_writes);
    let tls = arguments.tls_cert.zip(arguments.tls_key);
    let server = Server::bind(
        database,
        Settings { address: arguments.listen, password, tls, allows_writes },
    )
    .await?;
    eprintln!(
        "serving {name}{} on {}",
        if allows_writes { "" } else { ", read-only," },
        server.address()?
    );
    tokio::select! {
        () = server.run() => {}
        pressed = tokio::signal::ctrl_c() => pressed?,
    }
    Ok(ExitCode::SUCCESS)
}
