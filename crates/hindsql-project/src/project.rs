//! A loaded project, and the commands on it.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use hindsql::Database;
use hindsql_selector::{Fields, Manifest, Node, RunResults, Selection};
use serde_json::Value;

use crate::artifacts::{self, RUN_RESULTS, SOURCES};
use crate::earlier::{self, Earlier};
use crate::error::{Result, refuse};
use crate::host::{Host, now_micros};
use crate::load::Contents;
use crate::run::Run;
use crate::settings::{Settings, Target, locate, project_setting, target_folder};
use crate::{Command, Flags, Forecast, Outcome, Report, data, files};

/// A project, loaded for one command with its flags.
#[derive(Debug, Clone)]
pub struct Project {
    pub(crate) settings: Arc<Settings>,
    pub(crate) contents: Arc<Contents>,
    pub(crate) earlier: Arc<Earlier>,
    /// For `retry`, in place of a selection.
    pub(crate) retried: Option<Arc<[String]>>,
}

/// The database of the project's target, without reading any model.
pub fn open_database(flags: &Flags, host: &Host) -> Result<Database> {
    let basics = locate(Command::Parse, flags, host)?;
    basics.host.discreetly(|| Ok(Target::load(&basics)?.connect(&basics)?.database))
}

impl Project {
    /// Reads and checks the whole project, and the artifacts that `--state` names.
    pub fn load(command: Command, flags: &Flags, host: &Host) -> Result<Self> {
        let basics = host.discreetly(|| locate(command, flags, host))?;
        basics.host.discreetly(|| {
            let settings = Arc::new(Settings::load(&basics)?);
            let (contents, earlier) =
                rayon::join(|| Contents::load(&settings), || Earlier::read(&settings));
            let (contents, mut earlier) = (contents?, earlier?);
            earlier.overlook_rewriting(&contents.manifest);
            Ok(Self {
                contents: Arc::new(contents),
                earlier: Arc::new(earlier),
                settings,
                retried: None,
            })
        })
    }

    /// The project with the last run's command and flags, for the nodes that failed or were skipped
    /// in it. Of `flags`, those that say where the project is, and any that are set, win.
    pub fn load_for_retry(flags: &Flags, host: &Host) -> Result<Self> {
        let basics = locate(Command::Parse, flags, host)?;
        let folder = match &flags.selection.state {
            Some(given) => earlier::state_folder(&basics.folder, given)?,
            None => target_folder(&basics, &project_setting(&basics, "target-path")?),
        };
        let Some(RunResults { results, mut args, .. }) = earlier::read(&folder.join(RUN_RESULTS))?
        else {
            refuse!("there is no {RUN_RESULTS} in {}, so no run to retry", folder.display());
        };
        let command = serde_json::from_value(args.get("which").cloned().unwrap_or_default());
        let Some(command) = command.ok().filter(|command| *command != Command::RunOperation) else {
            refuse!("only build, run, seed, snapshot, test, clone and compile can be retried");
        };
        args.insert("project_dir".into(), serde_json::json!(basics.folder));
        args.extend(basics.arguments().into_iter().filter(|(name, value)| {
            !["state", "which", "project_dir"].contains(&name.as_str()) && data::is_true(value)
        }));
        if args.get("vars").is_some_and(|vars| vars.to_string().contains("*****")) {
            refuse!("the last run's --vars held a secret, which was not kept; give them again");
        }
        let failed = results.into_iter().filter(|result| {
            !["success", "pass", "warn", "no-op"].contains(&result.status.as_str())
        });
        let retried = Some(failed.map(|result| result.unique_id).collect());
        Ok(Self {
            retried,
            ..Self::load(command, &serde_json::from_value(Value::Object(args))?, host)?
        })
    }

    /// Its nodes and macros.
    pub fn manifest(&self) -> &Manifest {
        &self.contents.manifest
    }

    pub(crate) fn command(&self) -> Command {
        self.settings.basics.command
    }

    /// Writes `manifest.json`, unless that is the state being compared with: then only a build of
    /// all that is modified may replace it, or its changes would be forgotten.
    fn write_manifest(&self, is_built: bool) -> Result<()> {
        match is_built == self.earlier.is_target {
            true => artifacts::write_manifest(&self.settings, &self.contents),
            false => Ok(()),
        }
    }

    /// The selected nodes, by unique id.
    pub fn list(&self) -> Result<Vec<&Node>> {
        self.settings.host().discreetly(|| {
            let selection = self.select(&self.graph()?)?;
            self.write_manifest(false)?;
            Ok(selection.nodes.into_iter().map(|selected| selected.node).collect())
        })
    }

    /// What [`run`](Self::run) would do. It writes nothing.
    pub fn forecast(&self) -> Result<Forecast<'_>> {
        self.settings.host().discreetly(|| {
            let graph = self.graph()?;
            let mut selection = self.select(&graph)?;
            selection.nodes.retain(|selected| {
                !selected.node.is_ephemeral() && !crate::run::is_only_declared(selected.node)
            });
            let plan = graph.plan(&selection, true);
            Ok(Forecast { verdicts: Run::start(self, &plan, true)?.forecast(&plan)?, plan })
        })
    }

    /// Carries out the command on the selected nodes. A node's failure is in the report; an error
    /// means that nothing ran.
    pub fn run(&self) -> Result<Report> {
        self.settings.host().discreetly(|| {
            let (graph, command) = (self.graph()?, self.command());
            let mut selection = self.select(&graph)?;
            match command {
                Command::Compile | Command::Show => {}
                Command::Freshness => {
                    crate::run::keep_ruled_sources(&self.settings, &mut selection)
                }
                _ => selection.nodes.retain(|selected| !selected.node.is_ephemeral()),
            }
            let plan = graph.plan(&selection, command == Command::Build);
            let run = Run::start(self, &plan, false)?;
            self.write_manifest(false)?;
            if command.writes() && !self.earlier.is_target && self.retried.is_none() {
                artifacts::forget_results(&self.settings);
            }
            let report = self.report(&run, run.execute(&plan)?, Fields::new())?;
            let is_done = command.writes()
                && report.succeeded()
                && !run.is_trial()
                && !self.settings.flags().run.dry_run;
            if is_done && self.earlier.is_target && self.covers_modified(&graph, &selection)? {
                self.write_manifest(true)?;
            }
            Ok(report)
        })
    }

    /// Writes the `sources.json` of the last `source freshness` to `path` too.
    pub fn copy_freshness(&self, path: &Path) -> Result<()> {
        let text = files::read_text(&self.settings.target_folder().join(SOURCES), SOURCES)?;
        files::write(&self.settings.host().directory.join(path), |file| {
            file.write_all(text.as_bytes())
        })
    }

    /// Compiles SQL that is no node of the project.
    pub fn compile_inline(&self, text: &str) -> Result<Report> {
        self.alone(|run| Ok(vec![run.compile_inline(text)]), Fields::new())
    }

    /// Calls a macro, `name` or `package.name`.
    pub fn run_operation(&self, name: &str, arguments: &Fields) -> Result<Report> {
        let recorded = data::fields(serde_json::json!({"macro": name, "args": arguments}));
        self.alone(|run| Ok(vec![run.call_macro(name, arguments)?]), recorded)
    }

    fn alone(
        &self,
        work: impl FnOnce(&Arc<Run>) -> Result<Vec<Outcome>>,
        recorded: Fields,
    ) -> Result<Report> {
        self.settings.host().discreetly(|| {
            let nothing =
                self.graph()?.plan(&Selection { nodes: Vec::new(), warnings: Vec::new() }, false);
            let run = Run::start(self, &nothing, false)?;
            self.report(&run, work(&run)?, recorded)
        })
    }

    fn report(&self, run: &Run, outcomes: Vec<Outcome>, recorded: Fields) -> Result<Report> {
        let seconds = (now_micros() - self.settings.basics.started) as f64 / 1e6;
        match self.command() {
            Command::Freshness => artifacts::write_freshness(&self.settings, &outcomes, seconds)?,
            // A look at some rows must not make `retry` forget the last build.
            Command::Show => {}
            _ => artifacts::write_results(&self.settings, &outcomes, seconds, recorded)?,
        }
        Ok(Report { outcomes, seconds, database: run.connection.database.clone() })
    }
}
