//! dbt's flags. `run_results.json` keeps them under dbt's names, for `retry`.

use std::path::PathBuf;

use hindsql_selector::{Fields, ResourceType};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::yaml::Yaml;

/// Which project to load, and for which target.
#[derive(Debug, Clone, Default, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Project")]
#[serde(default)]
pub struct ProjectFlags {
    /// The folder of dbt_project.yml [default: this one, or the nearest above]
    #[arg(long, value_name = "PATH")]
    pub project_dir: Option<PathBuf>,
    /// The folder of profiles.yml [default: the project's, this one, or ~/.dbt]
    #[arg(long, value_name = "PATH")]
    pub profiles_dir: Option<PathBuf>,
    /// The profile to use in place of the project's
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// The profile's target to use
    #[arg(short, long, value_name = "NAME")]
    pub target: Option<String>,
    /// Variables, as YAML: '{day: 2026-01-10}'
    #[arg(long, value_name = "YAML", value_parser = mapping)]
    pub vars: Option<Fields>,
    /// Where artifacts and compiled SQL go [default: target]
    #[arg(long, value_name = "PATH")]
    pub target_path: Option<PathBuf>,
    /// Print only results and errors
    #[arg(short, long)]
    pub quiet: bool,
    /// Treat warnings as errors
    #[arg(long)]
    pub warn_error: bool,
}

/// Which nodes to act on.
#[derive(Debug, Clone, Default, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Selection")]
#[serde(default)]
pub struct SelectFlags {
    /// The nodes to take, such as 'tag:daily+' or '+orders'
    #[arg(short, long, num_args = 1.., value_name = "TERM", aliases = ["models", "model"], short_alias = 'm')]
    pub select: Vec<String>,
    /// The nodes to leave out
    #[arg(long, num_args = 1.., value_name = "TERM")]
    pub exclude: Vec<String>,
    /// A selector of selectors.yml, in place of --select and --exclude
    #[arg(long, value_name = "NAME")]
    pub selector: Option<String>,
    /// Take only these kinds of node
    #[arg(long = "resource-type", alias = "resource-types", num_args = 1.., value_name = "KIND")]
    pub resource_types: Vec<String>,
    /// Leave out these kinds of node
    #[arg(long = "exclude-resource-type", alias = "exclude-resource-types", num_args = 1.., value_name = "KIND")]
    pub exclude_resource_types: Vec<String>,
    /// Which tests of the selected nodes come with them [default: eager]
    #[arg(
        long,
        value_name = "MODE",
        value_parser = ["eager", "cautious", "buildable", "empty"]
    )]
    pub indirect_selection: Option<String>,
    /// The artifacts of an earlier run, ours or dbt's, for state:, result: and source_status:
    #[arg(long, value_name = "PATH")]
    pub state: Option<PathBuf>,
}

/// How to run them.
#[derive(Debug, Clone, Default, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Running")]
#[serde(default)]
pub struct RunFlags {
    /// How many nodes run at once [default: the target's, or one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Run nodes even if nothing that they read has changed
    #[arg(long)]
    pub force: bool,
    /// Rebuild incremental and replacing models from nothing. Snapshots are kept
    #[arg(short, long)]
    pub full_refresh: bool,
    /// Start nothing after the first failure
    #[arg(short = 'x', long)]
    pub fail_fast: bool,
    /// Read parents that are not built here from where --state has them
    #[arg(long)]
    pub defer: bool,
    /// The artifacts to defer to, in place of --state
    #[arg(long, value_name = "PATH")]
    pub defer_state: Option<PathBuf>,
    /// Defer unselected parents even if they are built here
    #[arg(long)]
    pub favor_state: bool,
    /// Try the SQL on no rows. Stored rows are never replaced
    #[arg(long)]
    pub empty: bool,
    /// Try the SQL on a stretch of event_time: '3 days', or '{start: 2026-01-01, end: 2026-02-01}'
    #[arg(long, value_name = "STRETCH", value_parser = yaml)]
    pub sample: Option<Value>,
    /// Keep each test's failing rows in a table
    #[arg(long)]
    pub store_failures: bool,
    /// Whether snapshots only count what they would do. It is a flag of `snapshot` alone.
    #[arg(skip)]
    pub dry_run: bool,
}

/// All the flags of a command.
#[derive(Debug, Clone, Default, clap::Args, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each type says what it is")]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: SelectFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub project: ProjectFlags,
}

/// What a command does with the nodes that it selects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "they are dbt's commands")]
pub enum Command {
    Build,
    Run,
    Seed,
    Snapshot,
    Test,
    Clone,
    Compile,
    Show,
    List,
    Freshness,
    RunOperation,
    Parse,
}

impl Command {
    /// The kinds of node that it takes.
    pub(crate) fn kinds(self) -> &'static [ResourceType] {
        use ResourceType::*;
        match self {
            Self::Build => &[Model, Seed, Snapshot, Test, UnitTest, Exposure, SavedQuery],
            Self::Run => &[Model],
            Self::Seed => &[Seed],
            Self::Snapshot => &[Snapshot],
            Self::Test => &[Test, UnitTest],
            Self::Clone => &[Model, Seed, Snapshot],
            Self::Compile | Self::Show => &[Model, Seed, Snapshot, Test, Analysis, Operation],
            Self::Freshness => &[Source],
            Self::List | Self::RunOperation | Self::Parse => &[
                Model,
                Seed,
                Snapshot,
                Test,
                UnitTest,
                Source,
                Exposure,
                Metric,
                SemanticModel,
                SavedQuery,
            ],
        }
    }

    /// Whether it writes the relations of the nodes that it selects.
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Build | Self::Run | Self::Seed | Self::Snapshot | Self::Clone)
    }
}

fn yaml(text: &str) -> crate::Result<Value> {
    Ok(Yaml::parse(text, "the flag")?.to_json())
}

/// Reads a flag that holds a YAML mapping, as `--vars` does.
pub fn mapping(text: &str) -> crate::Result<Fields> {
    match yaml(text)? {
        Value::Object(fields) => Ok(fields),
        Value::Null => Ok(Fields::new()),
        _ => Err(crate::Error::new("write it as '{name: value}', with a space after the colon")),
    }
}
