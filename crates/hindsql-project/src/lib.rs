//! dbt projects on hindsql: loading, Jinja, materializations and the runner.
//!
//! `project` takes a command one way:
//!
//! | Step | Module |
//! |---|---|
//! | The profile, the packages and their macros | `settings` |
//! | Files to a manifest of nodes | `load`, rendering through `context` |
//! | The artifacts that `--state` names | `earlier` |
//! | Flags to selected nodes, in order | `selection`, by `hindsql-selector` |
//! | Each node skipped or built | `run` |
//! | `manifest.json` and the results | `artifacts` |
//!
//! Invariants:
//! - Every mistake that needs no database is reported, with its file and line, before any write.
//! - A node is skipped only if building it would leave the same rows.
//! - No secret is in anything printed or stored.

mod artifacts;
mod connection;
mod context;
mod data;
mod earlier;
mod error;
mod files;
mod flags;
mod host;
mod load;
mod outcome;
mod project;
mod run;
mod selection;
mod settings;
mod sql;
mod yaml;

pub use error::{Error, Result};
pub use flags::{Command, Flags, ProjectFlags, RunFlags, SelectFlags, mapping};
pub use hindsql_selector::{Fields, Node, ResourceType};
pub use host::{Event, Host, hide_secrets};
pub use outcome::{Forecast, Outcome, Report, Status, Verdict};
pub use project::{Project, open_database};
pub use settings::install_packages;

/// The dbt whose behaviour and artifacts are followed.
const DBT_VERSION: &str = "1.12.0";
