//! `hindsql sql`.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bytesize::ByteSize;
use hindsql::Options;

use crate::interrupts::{INTERRUPTED, Watcher};
use crate::location::Location;
use crate::output::{Format, Printing};
use crate::running::{report, run_script};
use crate::{Failure, shell};

const SHOWN_ROWS: usize = 40;

#[derive(Default, clap::Args)]
#[command(after_help = "Examples:
  hindsql sql -c \"SELECT count(*) FROM 'orders/*.parquet'\"
  hindsql sql --format csv -c \"SUMMARIZE 'export.csv'\" > summary.csv
  hindsql sql --db shop < load.sql
  hindsql sql --db shop -c \"REFRESH SNAPSHOT customers_history\"")]
pub(crate) struct Arguments {
    #[command(flatten)]
    location: Location,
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
    /// How many rows of a table to show on a terminal [default: 40]
    #[arg(long, value_name = "N")]
    max_rows: Option<usize>,
    /// How many threads to use [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Spill to disk past this much memory, such as 2GB [default: 60% of the machine's]
    #[arg(long, value_name = "SIZE", conflicts_with = "project_dir")]
    memory_limit: Option<ByteSize>,
}

pub(crate) async fn run(arguments: Arguments, watcher: &Watcher) -> Result<ExitCode, Failure> {
    let script = match (arguments.sql, &arguments.file) {
        (Some(sql), _) => Some(sql),
        (None, Some(file)) => Some(read_script(file)?),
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
    let database = arguments.location.open(options)?;
    let printing =
        Printing { format: arguments.format, most_rows: arguments.max_rows.or(Some(SHOWN_ROWS)) };
    let Some(script) = script else {
        return shell::run(database, printing, watcher).await.map(|()| ExitCode::SUCCESS);
    };
    let script = script.trim_start_matches('\u{feff}');
    let Some(outcome) = watcher.until_interrupted(run_script(&database, script, printing)).await
    else {
        eprintln!("interrupted; the statement under way is whole or absent");
        return Ok(ExitCode::from(INTERRUPTED));
    };
    match outcome {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) if error.is::<hindsql::Error>() => {
            report(&error, script);
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error),
    }
}

pub(crate) fn read_script(file: &Path) -> Result<String, Failure> {
    let script = std::fs::read_to_string(file)
        .map_err(|cause| format!("cannot read {}: {cause}", file.display()))?;
    Ok(script.trim_start_matches('\u{feff}').to_owned())
}
