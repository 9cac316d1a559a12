//! `hindsql sql`.

use std::io::{BufRead, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use hindsql::{Database, Options, Output, Statement};

use crate::Failure;
use crate::output::{self, Format};

#[derive(Default, clap::Args)]
#[command(after_help = "Examples:
  hindsql sql -c \"SELECT count(*) FROM 'orders/*.parquet'\"
  hindsql sql --db shop -c \"REFRESH SNAPSHOT customers_history\"")]
pub(crate) struct Arguments {
    /// The database's folder, created if missing [default: in memory]
    #[arg(long, value_name = "PATH")]
    db: Option<PathBuf>,
    /// The statements to run
    #[arg(
        short = 'c',
        long = "command",
        value_name = "SQL",
        conflicts_with = "file",
        allow_hyphen_values = true
    )]
    sql: Option<String>,
    /// A file of statements to run
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// How to print rows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Spill to disk past this much memory, such as 2GB [default: no limit]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let script = match (arguments.sql, &arguments.file) {
        (Some(sql), _) => Some(sql),
        (None, Some(file)) => Some(
            std::fs::read_to_string(file)
                .map_err(|cause| format!("cannot read {}: {cause}", file.display()))?,
        ),
        (None, None) if std::io::stdin().is_terminal() => None,
        (None, None) => Some(
            std::io::read_to_string(std::io::stdin())
                .map_err(|cause| format!("cannot read standard input: {cause}"))?,
        ),
    };
    let options = Options {
        threads: arguments.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
        memory_limit: arguments
            .memory_limit
            .map(|size| usize::try_from(size.as_u64()).unwrap_or(usize::MAX)),
    };
    let database = match arguments.db {
        Some(url) if url.to_string_lossy().contains("://") => {
            return Err(format!("{} is not a folder on this machine", url.display()).into());
        }
        Some(folder) => Database::open(folder, options)?,
        None => Database::in_memory(options)?,
    };
    match script {
        Some(script) => {
            run_script(&database, script.trim_start_matches('\u{feff}'), arguments.format).await?
        }
        None => converse(&database, arguments.format).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn run_script(database: &Database, script: &str, format: Format) -> Result<(), Failure> {
    for statement in Statement::parse_all(script) {
        if let Output::Rows(rows) = database.execute(&statement?).await? {
            output::print(rows, format).await?;
        }
    }
    Ok(())
}

/// Runs what is typed, each time that a line ends with a semicolon.
async fn converse(database: &Database, format: Format) -> Result<(), Failure> {
    eprintln!(
        "hindsql {}. End a statement with ; and leave with Ctrl-D.",
        env!("CARGO_PKG_VERSION")
    );
    let mut typed = String::new();
    loop {
        eprint!("{}", if typed.is_empty() { "hindsql> " } else { "      .. " });
        if std::io::stdin().lock().read_line(&mut typed)? == 0 {
            eprintln!();
            return Ok(());
        }
        if typed.trim().is_empty() || typed.trim_end().ends_with(';') {
            let outcome = run_script(database, &std::mem::take(&mut typed), format).await;
            outcome.unwrap_or_else(|error| eprintln!("error: {error}"));
        }
    }
}
