//! The commands on a dbt project. As in dbt, they exit with 1 if a node failed, and with 2 if
//! nothing could be run.

mod arguments;
mod listing;
mod progress;
mod showing;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

pub(crate) use arguments::respelt;
use clap::{Args, Subcommand};
use hindsql::Database;
use hindsql_project::{
    Command as Verb, Fields, Flags, Host, Project, ProjectFlags, Report, mapping,
};
use progress::Progress;
use tokio::runtime::Handle;

use crate::Failure;

const COULD_NOT_RUN: u8 = 2;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Build a project's seeds, models and snapshots, and test them; skip what cannot have changed
    #[command(after_help = "Examples:
  hindsql build
  hindsql build --select tag:daily+ --exclude tag:weekly
  hindsql build --select state:modified+ --defer --state prod-artifacts")]
    Build(Flags),
    /// Say what `build` would run, and why
    Plan(listing::PlanArguments),
    /// Build only models
    Run(Flags),
    /// Load only seeds
    Seed(Flags),
    /// Take only snapshots
    Snapshot {
        /// Print what each would insert, update and delete, and write nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Run only tests
    Test(Flags),
    /// Run again what failed or was skipped in the last run
    Retry(Flags),
    /// List the selected nodes
    #[command(visible_alias = "list")]
    Ls(listing::ListArguments),
    /// Render the selected nodes' SQL into target/compiled
    Compile(showing::CompileArguments),
    /// Print the first rows that a node's SQL gives
    Show(showing::ShowArguments),
    /// Clone the relations that --state has into this target
    Clone(Flags),
    /// Check the project's sources
    #[command(subcommand)]
    Source(SourceCommand),
    /// Call a macro
    RunOperation(OperationArguments),
    /// Check the project, and write its manifest
    Parse(Flags),
    /// Install the project's git packages
    Deps(ProjectFlags),
}

#[derive(Subcommand)]
pub(crate) enum SourceCommand {
    /// Compare the age of each source's newest row with its rule
    Freshness {
        /// Write the results here too, beside target/sources.json
        #[arg(short, long, value_name = "PATH")]
        output: Option<PathBuf>,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(Args)]
pub(crate) struct OperationArguments {
    /// The macro, as NAME or PACKAGE.NAME
    #[arg(value_name = "MACRO")]
    name: String,
    /// Its arguments, as YAML: '{days: 7}'
    #[arg(long, value_name = "YAML", value_parser = mapping)]
    args: Option<Fields>,
    #[command(flatten)]
    flags: Flags,
}

pub(crate) fn environment() -> HashMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// A command's surroundings.
struct Session {
    progress: Arc<Progress>,
    host: Host,
}

impl Session {
    fn new(flags: &ProjectFlags, runtime: Handle) -> Result<Self, Failure> {
        let progress = Arc::new(Progress::new(flags.quiet));
        let listener = Arc::clone(&progress);
        let listener = Arc::new(move |event: hindsql_project::Event<'_>| listener.hear(event));
        Ok(Self {
            progress,
            host: Host {
                directory: std::env::current_dir()?,
                env: environment(),
                listener,
                runtime,
            },
        })
    }

    /// The project stays until the process ends, which frees it faster than dropping it would.
    fn load(&self, verb: Verb, flags: &Flags) -> Result<&'static Project, Failure> {
        Ok(Box::leak(Box::new(Project::load(verb, flags, &self.host)?)))
    }

    fn conclude(&self, report: &Report) -> ExitCode {
        self.progress.sum_up(report);
        if report.succeeded() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// The database of the project in `folder`, for `hindsql sql`.
pub(crate) fn database(
    folder: PathBuf,
    profiles_dir: Option<PathBuf>,
    target: Option<String>,
) -> Result<Database, Failure> {
    let flags = only(ProjectFlags {
        project_dir: Some(folder),
        profiles_dir: profiles_dir.or(std::env::var_os("DBT_PROFILES_DIR").map(PathBuf::from)),
        target: target.or(std::env::var("DBT_TARGET").ok()),
        ..ProjectFlags::default()
    });
    Ok(hindsql_project::open_database(
        &flags,
        &Session::new(&flags.project, Handle::current())?.host,
    )?)
}

fn only(project: ProjectFlags) -> Flags {
    Flags { project, ..Flags::default() }
}

fn dispatch(command: Command, runtime: Handle) -> Result<ExitCode, Failure> {
    let session = |flags: &Flags| Session::new(&flags.project, runtime.clone());
    let (verb, flags) = match command {
        Command::Build(flags) => (Verb::Build, flags),
        Command::Run(flags) => (Verb::Run, flags),
        Command::Seed(flags) => (Verb::Seed, flags),
        Command::Snapshot { dry_run, mut flags } => {
            flags.run.dry_run = dry_run;
            (Verb::Snapshot, flags)
        }
        Command::Test(flags) => (Verb::Test, flags),
        Command::Clone(flags) => (Verb::Clone, flags),
        Command::Source(SourceCommand::Freshness { output, flags }) => {
            let session = session(&flags)?;
            let project = session.load(Verb::Freshness, &flags)?;
            let code = session.conclude(&project.run()?);
            return Ok(output
                .map_or(Ok(()), |path| project.copy_freshness(&path))
                .map(|()| code)?);
        }
        Command::Ls(arguments) => return listing::list(&session(&arguments.flags)?, &arguments),
        Command::Plan(arguments) => return listing::plan(&session(&arguments.flags)?, &arguments),
        Command::Compile(arguments) => {
            return showing::compile(&session(&arguments.flags)?, &arguments);
        }
        Command::Show(arguments) => {
            return showing::show(&session(&arguments.what.flags)?, &arguments);
        }
        Command::Retry(flags) => {
            let session = session(&flags)?;
            return Ok(session.conclude(&Project::load_for_retry(&flags, &session.host)?.run()?));
        }
        Command::RunOperation(OperationArguments { name, args, flags }) => {
            let session = session(&flags)?;
            session.progress.take_logs_as_results();
            let report = session
                .load(Verb::RunOperation, &flags)?
                .run_operation(&name, &args.unwrap_or_default())?;
            return Ok(session.conclude(&report));
        }
        Command::Parse(flags) => {
            session(&flags)?.load(Verb::Parse, &flags)?.list()?;
            return Ok(ExitCode::SUCCESS);
        }
        Command::Deps(project) => {
            let flags = only(project);
            hindsql_project::install_packages(&flags, &session(&flags)?.host)?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    let session = session(&flags)?;
    Ok(session.conclude(&session.load(verb, &flags)?.run()?))
}

pub(crate) fn run(command: Command, runtime: Handle) -> Result<ExitCode, Failure> {
    // Deep Jinja needs the room too.
    rayon::ThreadPoolBuilder::new().stack_size(hindsql::STACK_BYTES).build_global()?;
    dispatch(command, runtime).or_else(|error| match error.is::<hindsql_project::Error>() {
        true => {
            eprintln!("error: {}", progress::printable(&error.to_string()));
            Ok(ExitCode::from(COULD_NOT_RUN))
        }
        false => Err(error),
    })
}
