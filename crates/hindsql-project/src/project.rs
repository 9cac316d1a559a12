//! A loaded project, and the commands on it.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;
use hindsql::Database;
use hindsql_selector::{
    Context, Fields, Graph, IndirectSelection, Manifest, Node, Request, ResourceType, RunResults,
    Selected, Selection,
};
use serde_json::Value;

use crate::artifacts::{self, Earlier, RUN_RESULTS, SOURCES};
use crate::error::{Error, Result, refuse};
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
    retried: Option<Arc<[String]>>,
}

fn discreetly<T>(host: &Host, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|cause| cause.reworded(|text| host.hide_secrets(text)))
}

/// The database of the project's target, without reading any model.
pub fn open_database(flags: &Flags, host: &Host) -> Result<Database> {
    let basics = locate(Command::Parse, flags, host)?;
    discreetly(&basics.host, || Ok(Target::load(&basics)?.connect(&basics)?.database))
}

impl Project {
    /// Reads and checks the whole project, and the artifacts that `--state` names.
    pub fn load(command: Command, flags: &Flags, host: &Host) -> Result<Self> {
        let basics = discreetly(host, || locate(command, flags, host))?;
        discreetly(&basics.host, || {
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
            Some(given) => artifacts::state_folder(&basics.folder, given)?,
            None => target_folder(&basics, &project_setting(&basics, "target-path")?),
        };
        let Some(RunResults { results, mut args, .. }) =
            artifacts::read(&folder.join(RUN_RESULTS))?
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

    fn graph(&self) -> Result<Graph<'_>> {
        Graph::new(self.manifest()).map_err(|cause| {
            let cycle: Vec<_> =
                cause.cycle().iter().filter_map(|id| self.manifest().get(id)).collect();
            let mention = |node: &&Node| {
                let parent =
                    cycle.iter().find(|other| node.depends_on.nodes.contains(&other.unique_id));
                self.contents.mention(node, &parent.unwrap_or(node).name)
            };
            cycle
                .iter()
                .take(10)
                .map(mention)
                .fold(Error::new(cause.to_string()), |error, place| error.or_at(&place))
        })
    }

    /// The kinds of node that the command and `--resource-type` agree on.
    fn kinds(&self) -> Result<Vec<ResourceType>> {
        let (flags, own) = (&self.settings.flags().selection, self.command().kinds());
        let allowed =
            [own, if self.command() == Command::List { &[ResourceType::Analysis] } else { &[] }]
                .concat();
        let named = |names: &[String]| -> Result<Vec<ResourceType>> {
            let kinds =
                names.iter().flat_map(|names| names.split_whitespace()).map(|name| match name {
                    "default" => Ok(own.to_vec()),
                    "all" => Ok(allowed.clone()),
                    name => Ok(vec![name.parse()?]),
                });
            Ok(kinds.collect::<Result<Vec<_>>>()?.concat())
        };
        let mut kinds = if flags.resource_types.is_empty() {
            own.to_vec()
        } else {
            named(&flags.resource_types)?
        };
        let unwanted = named(&flags.exclude_resource_types)?;
        kinds.retain(|kind| allowed.contains(kind) && !unwanted.contains(kind));
        Ok(kinds)
    }

    fn select<'a>(&'a self, graph: &Graph<'a>) -> Result<Selection<'a>> {
        if let Some(ids) = &self.retried {
            let nodes = ids.iter().filter_map(|id| self.manifest().get(id));
            let nodes = nodes.filter(|node| node.resource_type != ResourceType::Operation);
            let nodes = nodes
                .map(|node| Selected { node, reason: "it did not succeed last time".to_owned() });
            return Ok(Selection { nodes: nodes.collect(), warnings: Vec::new() });
        }
        let (flags, earlier, kinds) =
            (&self.settings.flags().selection, &self.earlier, self.kinds()?);
        let configured = self.settings.project_flag("indirect_selection");
        let indirect = match flags.indirect_selection.as_deref().or(configured.as_str()) {
            _ if self.command() == Command::Show => IndirectSelection::Empty,
            Some(mode) => mode.parse()?,
            None => IndirectSelection::default(),
        };
        let request = Request {
            select: flags.select.clone(),
            exclude: flags.exclude.clone(),
            selector: flags.selector.clone(),
            indirect,
            resource_types: kinds.clone(),
        };
        let context = Context {
            selectors: Some(&self.contents.selectors),
            state: earlier.manifest.as_ref(),
            results: earlier.results.as_ref(),
            earlier_freshness: earlier.freshness.as_ref(),
            freshness: earlier.current_freshness.as_ref(),
        };
        let mut selection = match self.command() {
            Command::List | Command::Parse => graph.list(&request, &context)?,
            _ => graph.select(&request, &context)?,
        };
        selection.nodes.retain(|selected| kinds.contains(&selected.node.resource_type));
        selection
            .warnings
            .iter()
            .try_for_each(|warning| self.settings.warn(&Error::new(warning)))?;
        if selection.nodes.is_empty() {
            self.settings.warn(&Error::new("nothing is selected"))?;
        }
        Ok(selection)
    }

    /// Writes `manifest.json`, unless that is the state being compared with: then only a build of
    /// all that is modified may replace it, or its changes would be forgotten.
    fn write_manifest(&self, is_built: bool) -> Result<()> {
        match is_built == self.earlier.is_target {
            true => artifacts::write_manifest(&self.settings, &self.contents),
            false => Ok(()),
        }
    }

    /// Whether `selection` has every modified node that has a relation.
    fn covers_modified(&self, graph: &Graph, selection: &Selection) -> Result<bool> {
        let Some(state) = &self.earlier.manifest else { return Ok(true) };
        let resource_types = Command::Clone.kinds().to_vec();
        let request = Request {
            select: vec!["state:modified".to_owned()],
            resource_types,
            ..Request::default()
        };
        let modified =
            graph.select(&request, &Context { state: Some(state), ..Context::default() })?;
        let selected: HashSet<_> =
            selection.nodes.iter().map(|each| &each.node.unique_id).collect();
        Ok(modified
            .nodes
            .iter()
            .all(|each| each.node.is_ephemeral() || selected.contains(&each.node.unique_id)))
    }

    /// The selected nodes, by unique id.
    pub fn list(&self) -> Result<Vec<&Node>> {
        discreetly(self.settings.host(), || {
            let selection = self.select(&self.graph()?)?;
            self.write_manifest(false)?;
            Ok(selection.nodes.into_iter().map(|selected| selected.node).collect())
        })
    }

    /// What [`run`](Self::run) would do. It writes nothing.
    pub fn forecast(&self) -> Result<Forecast<'_>> {
        discreetly(self.settings.host(), || {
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
        discreetly(self.settings.host(), || {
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
        discreetly(self.settings.host(), || {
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
