//! Snapshots, on the database's own operator. Its options have dbt's names.

use hindsql::{Built, Kind, SNAPSHOT_OPTIONS, text};
use serde_json::Value;

use super::job::Job;
use super::staleness::Recipe;
use super::trials::is_partial;
use crate::connection::Answer;
use crate::context::cells;
use crate::error::{Result, refuse};
use crate::outcome::Ending;
use crate::sql::{joined, literal, without_end};
use crate::{Status, data, files};

fn option(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(false) => "null".to_owned(),
        Value::Bool(true) => "true".to_owned(),
        Value::Array(items) => format!("[{}]", joined(items, option)),
        Value::Object(fields) if fields.values().all(Value::is_null) => "null".to_owned(),
        Value::Object(fields) => {
            let named = fields.iter().filter(|(_, value)| !value.is_null());
            format!(
                "{{{}}}",
                joined(named, |(name, value)| format!("{}: {}", literal(name), option(value)))
            )
        }
        text => literal(&data::text(text)),
    }
}

impl Job<'_> {
    pub fn take_snapshot(&self, recipe: &Recipe) -> Result<Built> {
        let options = joined(SNAPSHOT_OPTIONS, |name| {
            format!("{name} = {}", option(self.node.setting(name)))
        });
        let (target, query) = (self.target(), without_end(&self.sql));
        self.run.settings().check_storable(&format!("{options} {query}"))?;
        match &self.existing {
            Some(existing) if existing.kind != Kind::Snapshot => {
                refuse!(
                    "{} is a {}, not a snapshot; drop it, or give the snapshot another name",
                    self.name,
                    existing.kind.noun()
                )
            }
            Some(existing) if self.run.is_trial() && is_partial(existing) => {
                drop(self.execute(&format!("drop snapshot {target}"))?)
            }
            Some(_) if self.run.is_trial() => {
                refuse!("{} is a snapshot that no trial made", self.name)
            }
            Some(_) => {
                drop(self.execute(&format!("alter snapshot {target} set ({options}) as\n{query}"))?)
            }
            None => {}
        }
        let (refresh, at) = (self.refresh()?, self.run_time()?);
        if self.existing.is_none() || self.run.is_trial() {
            let history =
                self.node.setting("history_from").as_str().filter(|_| !self.run.is_trial());
            let create =
                |more: &str| format!("create snapshot {target} with ({options}{more} as\n{query}");
            if let Some(history) = history {
                let (repair, history) = (option(self.node.setting("repair")), without_end(history));
                let create = create(&format!(", repair = {repair}) history from (\n{history}\n)"));
                self.save_repairs(&self.execute(&format!("{create}\nwith no data"))?)?;
            } else if self.takes_changes() || !(at.is_empty() || self.run.is_trial()) {
                self.execute(&format!("{}\nwith no data", create(")")))?;
            } else {
                return self.commit(&create(")"), recipe);
            }
        }
        self.commit(&format!("{refresh}{at}"), recipe)
    }

    fn takes_changes(&self) -> bool {
        data::is_true(self.node.setting("changes"))
    }

    fn refresh(&self) -> Result<String> {
        let (target, query) = (self.target(), without_end(&self.sql));
        let refresh = |from: &str| format!("refresh snapshot {target} {from} (\n{query}\n)");
        match (self.takes_changes(), self.node.setting("delete_when")) {
            (false, Value::Null) => Ok(refresh("from")),
            (true, Value::Null) => Ok(refresh("from changes")),
            (true, condition) => Ok(format!(
                "{} delete when (\n{}\n)",
                refresh("from changes"),
                data::text(condition)
            )),
            (false, _) => refuse!("delete_when is for a change log; set changes: true too"),
        }
    }

    /// `--dry-run`.
    pub fn count_changes(&self) -> Result<Ending> {
        if self.existing.is_none() {
            self.columns_of(&self.sql)?;
            return Ok(Status::Success.with("would be created"));
        }
        let own = ["delete_scope", "max_deleted_fraction"];
        let own = joined(own, |name| format!("{name} = {}", option(self.node.setting(name))));
        let answer =
            self.execute(&format!("{}{} with ({own}) dry run", self.refresh()?, self.run_time()?))?;
        let mut counts = Vec::new();
        for batch in &answer.batches {
            for (field, count) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                counts.push(format!(
                    "{} {}",
                    joined(&cells(count)?, hindsql_jinja::text),
                    field.name()
                ));
            }
        }
        Ok(Status::Success.with(format!("would have {}", counts.join(", "))))
    }

    /// Writes the rows that adopting a history changed, if any, beside the other artifacts.
    fn save_repairs(&self, repairs: &Answer) -> Result<()> {
        let Some(columns) = repairs.columns.as_ref().filter(|_| repairs.rows > 0) else {
            return Ok(());
        };
        let folder = self.run.settings().target_folder().join("repairs");
        let (path, mut csv) =
            (folder.join(data::md5(&self.node.unique_id)[..8].to_owned() + ".csv"), String::new());
        text::write_csv_header(columns, ',', &mut csv);
        for batch in &repairs.batches {
            text::write_csv(batch, ',', &mut csv).map_err(hindsql::Error::from)?;
        }
        let written = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, csv));
        written.map_err(|cause| files::failed("write", &path, cause))?;
        let (name, rows) = (&self.name, repairs.rows);
        self.run.note(&format!(
            "{name}: {rows} rows of its history were repaired, and are listed in {}",
            path.display()
        ));
        Ok(())
    }

    /// ` at timestamp '...'`, if the project has its own `snapshot_get_time`.
    fn run_time(&self) -> Result<String> {
        let own = self.run.settings().macros.plain(&self.node.package_name, "snapshot_get_time");
        let Some(own) = own.filter(|found| !found.is_built_in()) else { return Ok(String::new()) };
        let query = format!(
            "select cast(cast(({}) as timestamp) as text)",
            hindsql_jinja::text(&self.scope.call(own, &[])?)
        );
        // In another session: the time of a run is no input of it.
        let answer = self.connection.fresh().run_quoting(&query)?;
        let times = answer
            .batches
            .iter()
            .map(|batch| cells(batch.column(0)))
            .collect::<Result<Vec<_>>>()?
            .concat();
        Ok(format!(" at timestamp {}", joined(&times, |time| literal(&hindsql_jinja::text(time)))))
    }
}
