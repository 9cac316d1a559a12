//! The flags that say which database a command works on.

use std::path::PathBuf;

use hindsql::{Database, Options};

use crate::{Failure, project};

#[derive(Default, clap::Args)]
pub(crate) struct Location {
    /// The database's folder, or s3://bucket/prefix. `sql` creates it if it is missing, and by default works in memory
    #[arg(long, value_name = "PATH")]
    db: Option<PathBuf>,
    /// Use the database of the dbt project in this folder
    #[arg(long, value_name = "PATH", conflicts_with = "db")]
    project_dir: Option<PathBuf>,
    /// The folder of that project's profiles.yml
    #[arg(long, value_name = "PATH", requires = "project_dir")]
    profiles_dir: Option<PathBuf>,
    /// The target of that project's profile
    #[arg(short, long, value_name = "NAME", requires = "project_dir")]
    target: Option<String>,
}

impl Location {
    pub fn open(self, options: Options) -> Result<Database, Failure> {
        match (self.db, self.project_dir) {
            (Some(folder), _) => Ok(Database::open(folder, options)?),
            (None, Some(folder)) => project::database(folder, self.profiles_dir, self.target),
            (None, None) => Ok(Database::in_memory(options)?),
        }
    }

    /// For a command that only reads. By default it is that of the project in this folder.
    pub fn open_existing(mut self, options: Options) -> Result<Database, Failure> {
        match (&self.db, &self.project_dir) {
            (Some(folder), _) => Database::check_exists(folder)?,
            (None, None) if std::path::Path::new("dbt_project.yml").exists() => {
                self.project_dir = Some(".".into());
            }
            (None, None) => return Err("name the database with --db or --project-dir".into()),
            _ => {}
        }
        self.open(options)
    }
}
