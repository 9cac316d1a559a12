//! Running the selected nodes.
//!
//! `schedule` hands each node to a thread once those before it have ended. There a `job` renders
//! it, asks `staleness` whether anything has changed, and if so has `models`, `incremental`,
//! `seeds` or `snapshots` write it.
//!
//! Invariants:
//! - A relation changes in one commit, which holds the record of what it was built from. So a
//!   failure, or a kill, leaves the old rows and the old record.
//! - Each node has its own session: its temporary tables and `SET`s reach no other.

mod cloning;
mod columns;
mod compile;
mod contracts;
mod data_tests;
mod forecast;
mod freshness;
mod hooks;
mod incremental;
mod job;
mod models;
mod places;
mod schedule;
mod seeds;
mod snapshots;
mod staleness;
mod trials;

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
pub(crate) use freshness::keep_ruled_sources;
use hindsql::TableName;
use hindsql_selector::{Node, Plan, ResourceType};
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::error::Result;
use crate::host::{Event, now_micros};
use crate::outcome::Ending;
use crate::settings::Settings;
use crate::{Command, Outcome, Project, RunFlags, Status};

const NO_PYTHON: &str = "not run: hindsql runs no Python models";
const NO_UNIT_TESTS: &str = "not run: hindsql runs no unit tests";

#[derive(Debug)]
pub(crate) struct Run {
    project: Project,
    /// Each node's session is made from it.
    pub connection: Connection,
    selected: HashSet<String>,
    trial: Option<trials::Trial>,
    has_closing_hooks: bool,
    /// By unique id, the relations that are not where the manifest has them.
    places: Mutex<HashMap<String, Option<TableName>>>,
    ephemerals: Mutex<HashMap<String, Arc<compile::Ephemeral>>>,
    /// The databases and schemas that are known to exist.
    schemas: Mutex<HashSet<[Option<String>; 2]>>,
    passed: data_tests::Passed,
    graph: OnceLock<hindsql_jinja::Value>,
}

/// A build has nothing to do for it, and only says whether what it uses was built.
pub(crate) fn is_only_declared(node: &Node) -> bool {
    matches!(node.resource_type, ResourceType::Exposure | ResourceType::SavedQuery)
}

impl Run {
    /// Opens the database and settles where each relation is. With `is_dry`, nothing can be written.
    pub fn start(project: &Project, plan: &Plan, is_dry: bool) -> Result<Arc<Self>> {
        let settings = &project.settings;
        let (trial, target) = (trials::Trial::of(settings)?, &settings.target);
        let mut connection = target.connect(&settings.basics)?;
        if is_dry || settings.flags().run.dry_run {
            connection.database = connection.database.read_only();
        }
        let has_tests = plan.steps.iter().any(|step| step.node.resource_type == ResourceType::Test);
        let run = Arc::new(Self {
            project: project.clone(),
            passed: data_tests::Passed::read(settings, &connection, has_tests)?,
            connection,
            selected: plan.steps.iter().map(|step| step.node.unique_id.clone()).collect(),
            trial,
            has_closing_hooks: settings
                .packages
                .iter()
                .any(|package| package.rendered.get("on-run-end").is_some()),
            places: Mutex::default(),
            ephemerals: Mutex::default(),
            schemas: Mutex::default(),
            graph: OnceLock::new(),
        });
        if project.command() == Command::Clone {
            project.earlier.elsewhere("clone")?;
        } else if project.command().writes() {
            run.warn_of_unused_macros()?;
        }
        let mut doubts = plan
            .steps
            .iter()
            .filter_map(|step| project.contents.code.get(&step.node.unique_id)?.doubt.as_ref());
        if let Some(doubt) = doubts.next().filter(|_| project.command() != Command::Clone) {
            return Err(doubt.clone());
        }
        run.settle_places(plan)?;
        Ok(run)
    }

    fn settings(&self) -> &Arc<Settings> {
        &self.project.settings
    }

    fn flags(&self) -> &RunFlags {
        &self.settings().flags().run
    }

    pub fn is_trial(&self) -> bool {
        self.trial.is_some()
    }

    fn note(&self, text: &str) {
        self.settings().host().say(|text| Event::Note(text), text);
    }

    fn make_room_for(&self, name: &TableName) -> Result<()> {
        let key = [name.database.clone(), name.schema.clone()];
        self.settings().check_storable(&name.to_sql())?;
        if !self.schemas.lock().contains(&key) {
            self.connection.make_room_for(name)?;
            self.schemas.lock().insert(key);
        }
        Ok(())
    }

    /// Runs the plan between the project's hooks.
    pub fn execute(self: &Arc<Self>, plan: &Plan) -> Result<Vec<Outcome>> {
        let command = self.project.command();
        let has_hooks = !plan.steps.is_empty()
            && !self.flags().dry_run
            && !matches!(command, Command::Compile | Command::Show | Command::Clone);
        let hooks = |when, outcomes: &[Outcome]| {
            if has_hooks { self.project_hooks(when, plan, outcomes) } else { Ok(Vec::new()) }
        };
        (self.settings().host().listener)(Event::Planned(plan.steps.len()));
        let mut outcomes = hooks("on-run-start", &[])?;
        let stop = outcomes
            .iter()
            .any(|outcome| outcome.status.is_failure())
            .then_some("on-run-start failed");
        let threads = self
            .settings()
            .target
            .threads
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let work = |node: &Node, obstacle: Option<&str>| {
            self.attempt(node, |outcome| match obstacle {
                Some(obstacle) => Ok(Status::Skipped.with(obstacle)),
                None => self.carry_out(node, outcome),
            })
        };
        let ended = schedule::run(plan, threads, self.flags().fail_fast, stop, work)?;
        self.passed.write(self)?;
        let closing = hooks("on-run-end", &ended)?;
        outcomes.extend(ended.into_iter().chain(closing));
        Ok(outcomes)
    }

    fn carry_out(self: &Arc<Self>, node: &Node, outcome: &mut Outcome) -> Result<Ending> {
        (self.settings().host().listener)(Event::Started(node));
        let prepare = |will_write, outcome: &mut Outcome| {
            job::Job::prepare(self, node, will_write)
                .inspect(|_| outcome.rendered = Some(now_micros()))
        };
        match (self.project.command(), node.resource_type) {
            (Command::Clone, _) => self.clone_node(node, outcome),
            (Command::Freshness, _) => self.check_freshness(node, outcome),
            _ if is_only_declared(node) => Ok(Status::NoOp.with("")),
            (_, ResourceType::UnitTest) => Ok(Status::NotRun.with(NO_UNIT_TESTS)),
            (Command::Compile | Command::Show, _) if node.is_python() => {
                Ok(Status::NotRun.with(NO_PYTHON))
            }
            _ if node.is_python() => Ok(Status::Skipped.with(NO_PYTHON)),
            (Command::Compile | Command::Show, _) => prepare(false, outcome)?.only_compile(outcome),
            (_, ResourceType::Test) => prepare(false, outcome)?.test(outcome),
            (_, ResourceType::Snapshot) if self.flags().dry_run => {
                prepare(false, outcome)?.count_changes()
            }
            _ => prepare(true, outcome)?.build(outcome),
        }
    }

    /// Times `work`, takes its error for the node's, and tells the listener.
    fn attempt(&self, node: &Node, work: impl FnOnce(&mut Outcome) -> Result<Ending>) -> Outcome {
        let (host, mut outcome) = (self.settings().host(), Outcome::begin(node));
        (outcome.status, outcome.message) = work(&mut outcome).unwrap_or_else(|cause| {
            let status = if node.resource_type == ResourceType::Source {
                Status::RuntimeError
            } else {
                Status::Error
            };
            status.with(cause.or_at(&self.project.contents.origin_of(node)).to_string())
        });
        outcome.seconds = (now_micros() - outcome.started).max(0) as f64 / 1e6;
        let texts = [&mut outcome.message]
            .into_iter()
            .chain(&mut outcome.reason)
            .chain(&mut outcome.relation);
        texts.for_each(|text| *text = host.hide_secrets(text));
        (host.listener)(Event::Finished(&outcome));
        outcome
    }
}
