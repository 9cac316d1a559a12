//! One node on its way: rendered, then compiled only, tested or built.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hindsql::{Built, Kind, TableName};
use hindsql_jinja::Origin;
use hindsql_selector::{Node, ResourceType};

use super::Run;
use super::staleness::Recipe;
use super::trials::is_partial;
use crate::connection::{Answer, Connection};
use crate::context::{Relation, Scope};
use crate::error::{Error, Result};
use crate::host::hide;
use crate::outcome::Ending;
use crate::{Outcome, Status, data, files, sql};

const LONG_FILE_NAME: usize = 200;

pub(super) struct Job<'a> {
    pub run: &'a Arc<Run>,
    pub node: &'a Node,
    /// Where it lands.
    pub name: TableName,
    pub scope: Arc<Scope>,
    pub connection: Connection,
    /// What is there now.
    pub existing: Option<hindsql::Relation>,
    /// Jinja's `is_incremental()`.
    pub adds: bool,
    /// Its query.
    pub sql: String,
    /// Whether rendering it ran anything but queries.
    pub has_side_effects: bool,
    _turn: Option<File>,
}

pub(super) fn accumulates(node: &Node) -> bool {
    node.resource_type == ResourceType::Model
        && matches!(node.setting("materialized").as_str(), Some("incremental" | "replacing"))
}

fn takes_several_commits(run: &Run, node: &Node) -> bool {
    accumulates(node) || run.unknown_work(node).is_some()
}

/// Waits until no other process is building `name`. An incremental model reads its table and then
/// writes it, so two at once would add the same rows. The system frees the lock of one that dies.
fn take_turn(database: &Path, name: &TableName) -> Result<File> {
    let folder = database.join("_hindsql").join("turns");
    let path = folder.join(data::md5(&sql::identity(name)));
    let turn = std::fs::create_dir_all(&folder).and_then(|()| File::create(&path));
    turn.and_then(|file| file.lock().map(|()| file))
        .map_err(|cause| files::failed("lock", &path, cause))
}

impl<'a> Job<'a> {
    /// Renders `node`. `will_write` is false if it is only to be compiled or looked at.
    pub fn prepare(run: &'a Arc<Run>, node: &'a Node, will_write: bool) -> Result<Self> {
        let name = if run.is_built_here(node) { run.place_of(node)? } else { sql::name_of(node) };
        let connection = run.connection.fresh();
        let folder = (will_write && takes_several_commits(run, node)).then(|| {
            match &run.settings().target {
                // A bucket has no locks that end with their process.
                target if target.is_remote => Some(run.settings().target_folder().to_owned()),
                target => target.folder.clone(),
            }
        });
        let _turn = folder.flatten().map(|folder| take_turn(&folder, &name)).transpose()?;
        let existing =
            if super::places::has_relation(node) { connection.relation(&name)? } else { None };
        let is_whole = |table: &hindsql::Relation| {
            matches!(table.kind, Kind::Table | Kind::Replacing) && !is_partial(table)
        };
        let adds = accumulates(node)
            && existing.as_ref().is_some_and(is_whole)
            && !run.refreshes_fully(node)
            && !run.is_trial();
        let scope = run.scope(node, &connection);
        scope.give("this", Relation::of_node(name.clone(), node, run.settings()).into());
        scope.give("adds_to_this", adds.into());
        let sql = run.compile(&scope, &connection)?;
        // What its Jinja only read has had all its effect on the SQL, and so is no input.
        let has_side_effects = connection.has_written();
        let connection = if has_side_effects || run.unknown_work(node).is_some() {
            connection
        } else {
            connection.fresh()
        };
        Ok(Self {
            run,
            node,
            name,
            scope,
            connection,
            existing,
            adds,
            sql,
            has_side_effects,
            _turn,
        })
    }

    pub fn origin(&self) -> Origin {
        self.run.project.contents.origin_of(self.node)
    }

    /// Its name, as SQL.
    pub fn target(&self) -> String {
        self.name.to_sql()
    }

    pub fn compiled_path(&self) -> PathBuf {
        let (node, file) = (self.node, Path::new(&self.node.original_file_path));
        // Names come from YAML, and may hold anything.
        let short = (node.path.len() > LONG_FILE_NAME).then(|| data::md5(&node.path) + ".sql");
        let own =
            Path::new(short.as_ref().filter(|_| !file.ends_with(&node.path)).unwrap_or(&node.path))
                .file_name()
                .filter(|own| Some(*own) != file.file_name());
        let parts =
            file.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
        let mut path =
            self.run.settings().target_folder().join("compiled").join(&node.package_name);
        path.extend(parts.map(|part| part.as_os_str()).chain(own));
        path
    }

    pub fn save_compiled(&self) -> Result<()> {
        if self.node.resource_type == ResourceType::Seed {
            return Ok(());
        }
        let (path, text) = (self.compiled_path(), hide(&self.sql, &self.run.settings().secrets));
        if std::fs::read(&path).is_ok_and(|saved| saved == text.as_bytes()) {
            return Ok(());
        }
        let write = || std::fs::write(&path, &text);
        let written = write().or_else(|_| {
            std::fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| write())
        });
        written.map_err(|cause| files::failed("write", &path, cause))
    }

    pub fn only_compile(self, outcome: &mut Outcome) -> Result<Ending> {
        self.save_compiled()?;
        outcome.compiled = Some(if self.node.resource_type == ResourceType::Seed {
            self.seed_query()?
        } else {
            self.sql
        });
        Ok(Status::Success.with(""))
    }

    /// The database's error in `statement`, at the line of the node's file that it came from.
    pub fn explain(&self, cause: &hindsql::Error, statement: &str) -> Error {
        let mut origin = self.origin();
        let place =
            cause.place().and_then(|place| Some((place, statement.lines().nth(place.line - 1)?)));
        if let Some((place, line)) = place.filter(|_| self.node.detail("test_metadata").is_null()) {
            let marked = String::from_iter(line.chars().skip(place.column - 1).take(place.length));
            let written = self.node.text("raw_code").unwrap_or_default().lines();
            let is_same = written.clone().position(|written| written.trim() == line.trim());
            origin.line += is_same
                .or_else(|| written.clone().position(|written| written.contains(&marked)))
                .unwrap_or(0);
        }
        Error::in_sql(cause, statement).or_at(&origin)
    }

    pub fn execute(&self, statement: &str) -> Result<Answer> {
        self.connection.run(statement).map_err(|cause| self.explain(&cause, statement))
    }

    pub fn columns_of(&self, query: &str) -> Result<Vec<hindsql::ColumnType>> {
        self.connection
            .wait(self.connection.database.columns_of(query))
            .map_err(|cause| self.explain(&cause, query))
    }

    /// Runs the one statement that changes the relation. Its commit holds the record.
    pub fn commit(&self, statement: &str, recipe: &Recipe) -> Result<Built> {
        let settings = self.run.settings();
        // The record names the files that were read, so a query with a secret in it leaves none.
        if let Err(refusal) = settings.check_storable(&self.sql) {
            if recipe.is_partial {
                return Err(refusal);
            }
            self.columns_of(&self.sql)?
                .iter()
                .try_for_each(|column| settings.check_storable(&column.name))?;
            return self
                .execute(statement)
                .map(|answer| Built { rows: answer.rows, changed: true });
        }
        let built = self
            .connection
            .wait(self.connection.database.build(statement, serde_json::to_value(recipe)?));
        built.map_err(|cause| self.explain(&cause, statement))
    }

    fn write_between_hooks(&mut self, recipe: Recipe) -> Result<Built> {
        if self.run_hooks("pre-hook")? {
            self.existing = self.connection.relation(&self.name)?;
        }
        let built = match self.node.resource_type {
            ResourceType::Seed => self.load_seed(&recipe),
            ResourceType::Snapshot => self.take_snapshot(&recipe),
            _ => self.build_model(recipe),
        }?;
        self.run_hooks("post-hook").map(|_| built)
    }

    /// Puts a table back as it was `before` some of its several commits, as dbt's rollback would.
    fn undo(&self, before: Option<&hindsql::Relation>) -> Result<()> {
        let is_table =
            |found: &hindsql::Relation| matches!(found.kind, Kind::Table | Kind::Replacing);
        let now = if takes_several_commits(self.run, self.node) {
            self.connection.relation(&self.name)?
        } else {
            None
        };
        match (before, now.filter(is_table)) {
            (None, Some(_)) => self.connection.drop_relation(&self.name),
            (Some(before), Some(now)) if is_table(before) && before.version != now.version => {
                Ok(self
                    .connection
                    .run(&format!(
                        "restore table {} to version as of {}",
                        self.target(),
                        before.version
                    ))
                    .map(drop)?)
            }
            _ => Ok(()),
        }
    }

    pub fn build(mut self, outcome: &mut Outcome) -> Result<Ending> {
        outcome.relation = Some(self.target());
        outcome.compiled =
            (self.node.resource_type != ResourceType::Seed).then(|| self.sql.clone());
        let mut recipe = Recipe::of(&self);
        outcome.reason = self.staleness(
            &recipe,
            self.existing.as_ref().and_then(|existing| existing.record.as_ref()),
        )?;
        self.save_compiled()?;
        if outcome.reason.is_none() {
            return Ok(outcome.unchanged(Status::Success));
        }
        if self.node.resource_type == ResourceType::Snapshot
            && self.run.is_trial()
            && self.name == sql::name_of(self.node)
        {
            self.columns_of(&self.sql)?;
            return Ok(
                Status::Success.with("its query is sound; a trial never writes to a snapshot")
            );
        }
        self.keep_trials_apart()?;
        recipe.is_partial = self.run.is_trial();
        self.run.make_room_for(&self.name)?;
        // A macro may write anywhere, so in a trial its model is a table.
        if let Some(materialization) =
            self.run.materialization_macro(self.node).filter(|_| !recipe.is_partial)
        {
            return self.call_materialization(materialization).map(|()| Status::Success.with("OK"));
        }
        let before = self.existing.clone();
        let built =
            self.write_between_hooks(recipe).map_err(|cause| match self.undo(before.as_ref()) {
                Ok(()) => cause,
                Err(other) => cause.reworded(|message| {
                    format!("{message}; and its old rows could not be put back: {other}")
                }),
            })?;
        let is_view = self.node.setting("materialized") == "view";
        outcome.rows = (!is_view).then_some(built.rows);
        Ok(Status::Success.with(match built {
            Built { changed: false, .. } if is_view => "same as before".to_owned(),
            _ if is_view => "created".to_owned(),
            Built { changed: false, .. } => "same rows as before".to_owned(),
            Built { rows: 1, .. } => "1 row".to_owned(),
            Built { rows, .. } => format!("{rows} rows"),
        }))
    }
}
