//! Data tests. One that passed is not run again until its SQL, its config or its inputs change.

use foldhash::HashMap;
use hindsql::Record;
use parking_lot::Mutex;

use super::Run;
use super::job::Job;
use super::staleness::Recipe;
use crate::connection::Connection;
use crate::context::cells;
use crate::error::{Result, refuse};
use crate::outcome::Ending;
use crate::settings::Settings;
use crate::{Outcome, Status, data, sql};

/// The records of a target's passed tests, by unique id. Losing one only costs a run of its test.
#[derive(Debug)]
pub(super) struct Passed {
    note: String,
    known: HashMap<String, Record>,
    /// `None` for a test that no longer passes.
    news: Mutex<HashMap<String, Option<Record>>>,
}

fn read_note(connection: &Connection, note: &str) -> Result<HashMap<String, Record>> {
    let bytes = connection.wait(connection.database.note(note))?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
}

impl Passed {
    pub fn read(settings: &Settings, connection: &Connection, is_needed: bool) -> Result<Self> {
        let note = format!(
            "tests-{}",
            data::md5(&format!("{}.{}", settings.root().name, settings.target.schema))
        );
        let known = if is_needed { read_note(connection, &note)? } else { HashMap::default() };
        Ok(Self { note, known, news: Mutex::default() })
    }

    pub fn record_of(&self, unique_id: &str) -> Option<&Record> {
        self.known.get(unique_id)
    }

    pub fn write(&self, run: &Run) -> Result<()> {
        let news = std::mem::take(&mut *self.news.lock());
        if news.is_empty() {
            return Ok(());
        }
        // Read again, to keep what another run has added meanwhile.
        let mut all = read_note(&run.connection, &self.note)?;
        all.retain(|id, _| run.project.manifest().nodes.contains_key(id) && !news.contains_key(id));
        all.extend(news.into_iter().filter_map(|(id, record)| Some((id, record?))));
        Ok(run
            .connection
            .wait(run.connection.database.set_note(&self.note, serde_json::to_vec(&all)?))?)
    }
}

impl Job<'_> {
    /// `table` or `view`, if the test's failing rows are to be kept.
    fn keeps_failures_as(&self) -> Option<&str> {
        let configured = self.node.setting("store_failures");
        let is_kept = if configured.is_null() {
            self.run.flags().store_failures
        } else {
            data::is_true(configured)
        };
        let kind = self.node.setting("store_failures_as").as_str().or(is_kept.then_some("table"));
        kind.filter(|kind| ["table", "view"].contains(kind) && !self.run.is_trial())
    }

    /// Why the test has to run.
    pub fn test_staleness(&self, recipe: &Recipe) -> Result<Option<String>> {
        match self.keeps_failures_as() {
            Some(_) => Ok(Some("it stores its failures".to_owned())),
            None => self.staleness(recipe, self.run.passed.record_of(&self.node.unique_id)),
        }
    }

    pub fn test(self, outcome: &mut Outcome) -> Result<Ending> {
        let (recipe, id) = (Recipe::of(&self), &self.node.unique_id);
        outcome.compiled = Some(self.sql.clone());
        outcome.reason = self.test_staleness(&recipe)?;
        self.save_compiled()?;
        if outcome.reason.is_none() {
            outcome.failures = Some(0);
            return Ok(outcome.unchanged(Status::Pass));
        }
        let judged = self.judge(outcome);
        let record = Record {
            recipe: serde_json::to_value(recipe)?,
            inputs: self.connection.database.inputs(),
        };
        let record = (matches!(judged, Ok((Status::Pass, _)))
            && self.run.settings().check_storable(&self.sql).is_ok())
        .then_some(record);
        if !self.run.is_trial() && (record.is_some() || self.run.passed.record_of(id).is_some()) {
            self.run.passed.news.lock().insert(id.clone(), record);
        }
        judged
    }

    fn judge(&self, outcome: &mut Outcome) -> Result<Ending> {
        let setting = |name| data::text(self.node.setting(name));
        self.run_hooks("pre-hook")?;
        let mut rows = format!("(\n{}\n)", sql::without_end(&self.sql));
        if !self.node.setting("limit").is_null() {
            rows = format!("(select * from {rows} limit {})", setting("limit"));
        }
        let mut evidence = self
            .compiled_path()
            .strip_prefix(&self.run.settings().root().folder)
            .unwrap_or(&self.compiled_path())
            .display()
            .to_string();
        if let Some(kind) = self.keeps_failures_as() {
            self.run.settings().check_storable(&rows)?;
            self.run.make_room_for(&self.name)?;
            self.execute(&format!(
                "create or replace {kind} {} as select * from {rows}",
                self.target()
            ))?;
            (rows, evidence, outcome.relation) =
                (self.target(), self.name.to_string(), Some(self.target()));
        }
        let [count, warn_if, error_if] = ["fail_calc", "warn_if", "error_if"].map(setting);
        let query = format!(
            "select failures, failures {warn_if} as warns, failures {error_if} as fails from (select {count} as failures from {rows} as dbt_internal_test)"
        );
        let answer = self.execute(&query)?;
        let Some(row) =
            answer.batches.iter().find(|batch| batch.num_rows() > 0).filter(|_| answer.rows == 1)
        else {
            refuse!("fail_calc must give one number, and {count} gives {}", answer.rows);
        };
        let cell =
            |column| Ok::<_, crate::Error>(cells(row.column(column))?.pop().unwrap_or_default());
        // A sum over no rows is NULL.
        let failures = hindsql_jinja::text(&cell(0)?).parse::<f64>().unwrap_or(0.0) as i64;
        let (status, condition) = match (cell(1)?.is_true(), cell(2)?.is_true()) {
            (_, true) if setting("severity").eq_ignore_ascii_case("error") => {
                (Status::Fail, error_if)
            }
            (true, _) if self.run.settings().warnings_fail() => (Status::Fail, warn_if),
            (true, _) => (Status::Warn, warn_if),
            _ => {
                outcome.failures = Some(0);
                return Ok(Status::Pass.with(""));
            }
        };
        outcome.failures = Some(failures);
        let (plural, verb) = (if failures == 1 { "" } else { "s" }, status.name());
        Ok(status.with(format!(
            "Got {failures} result{plural}, configured to {verb} if {condition}; see {evidence}"
        )))
    }
}
