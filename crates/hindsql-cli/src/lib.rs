//! The `hindsql` command. Results go to standard output, and everything else to standard error.
#![expect(clippy::print_stderr, reason = "this is the part that talks to people")]

mod history;
mod interrupts;
mod location;
mod output;
mod project;
mod running;
#[cfg(feature = "serve")]
mod serve;
mod shell;
mod slt;
mod sql;
mod table;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use hindsql::STACK_BYTES;
use interrupts::Watcher;
use tokio::runtime::{Builder, Runtime};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// An embedded SQL engine for data that changes.
#[derive(Parser)]
#[command(
    name = "hindsql",
    version,
    after_help = "Examples:
  hindsql                                        Open the shell on a database in memory
  hindsql sql --db shop                          Open it on the database in the folder shop
  hindsql sql -c \"FROM 'orders.csv' LIMIT 5\"     Query a file
  hindsql build --select tag:daily+              Build part of the dbt project in this folder
  source <(hindsql completions bash)             Complete these commands in bash"
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run SQL given with -c, in a file, or on standard input; or open the shell
    Sql(sql::Arguments),
    /// Print one key's timeline in a snapshot, with the cells that changed marked
    History(history::Arguments),
    #[command(flatten)]
    Project(Box<project::Command>),
    /// Answer PostgreSQL's clients, such as BI tools
    #[cfg(feature = "serve")]
    Serve(serve::Arguments),
    /// Run sqllogictest files, each on a new database
    Slt(slt::Arguments),
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// `Command` with only `sql`, so that a short statement does not wait for clap to build the
/// hundreds of flags of the others.
#[derive(Parser)]
enum OnlySql {
    Sql(sql::Arguments),
}

/// The threads that run a database's work: by default, one a core.
pub fn runtime(threads: Option<u16>) -> std::io::Result<Runtime> {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let threads = threads.map_or_else(cores, usize::from);
    Builder::new_multi_thread()
        .worker_threads(threads)
        // Each keeps memory of its own, and a few are enough to keep a local disk busy.
        .max_blocking_threads(threads * 4)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
}

fn run(command: Command, watcher: &Watcher) -> Result<ExitCode, Failure> {
    let runtime = runtime(if let Command::Sql(sql) = &command { sql.threads } else { None })?;
    let outcome = match command {
        Command::Sql(arguments) => runtime.block_on(sql::run(arguments, watcher)),
        Command::History(arguments) => runtime.block_on(history::run(arguments)),
        Command::Project(command) => project::run(*command, runtime.handle().clone()),
        #[cfg(feature = "serve")]
        Command::Serve(arguments) => runtime.block_on(serve::run(arguments)),
        Command::Slt(arguments) => runtime.block_on(slt::run(arguments)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "hindsql", &mut script);
            std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS).map_err(Failure::from)
        }
    };
    // Everything is committed; only memory is left to free, and exiting does that faster.
    runtime.shutdown_background();
    outcome
}

fn arguments(words: Vec<OsString>) -> Arguments {
    // Help and mistakes are left to the whole parser.
    if let Ok(OnlySql::Sql(sql)) = OnlySql::try_parse_from(&words) {
        return Arguments { command: Some(Command::Sql(sql)) };
    }
    let (mut words, env) = (words.into_iter(), project::environment());
    let (program, commands) =
        (words.next(), project::Command::augment_subcommands(clap::Command::new("hindsql")));
    let words = program.into_iter().chain(project::respelt(words.collect(), &commands, &env));
    Arguments::try_parse_from(words).unwrap_or_else(|mistake| {
        // It quotes the value that it could not read.
        let hidden = hindsql_project::hide_secrets(&mistake.to_string(), &env);
        if hidden == mistake.to_string() || !mistake.use_stderr() {
            mistake.exit();
        }
        eprint!("{hidden}");
        std::process::exit(mistake.exit_code())
    })
}

/// Runs the command line `words`, of which the first is the program.
pub fn main(words: Vec<OsString>) -> ExitCode {
    let command = arguments(words).command.unwrap_or(Command::Sql(sql::Arguments::default()));
    let outcome = interrupts::watch(|watcher| run(command, watcher)).map_err(Failure::from);
    match outcome.and_then(|ended| ended.unwrap_or(Ok(ExitCode::FAILURE))) {
        Ok(code) => code,
        // The reader has gone, as `head` does, and wants no message.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
