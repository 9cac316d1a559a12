//! Snapshots, on the database's own operator. Its options have dbt's names.

use hindsql::{Built, Kind};
use serde_json::Value;

use super::job::Job;
use super::staleness::Recipe;
use super::trials::is_partial;
use crate::context::cells;
use crate::data;
use crate::error::{Error, Result, refuse};
use crate::sql::{joined, literal};

const OPTIONS: [&str; 9] = [
    "unique_key",
    "strategy",
    "updated_at",
    "check_cols",
    "hard_deletes",
    "invalidate_hard_deletes",
    "dbt_valid_to_current",
    "snapshot_meta_column_names",
    "backdated",
];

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
        let options =
            joined(OPTIONS, |name| format!("{name} = {}", option(self.node.setting(name))));
        let (target, query) = (self.target(), self.sql.trim_end().trim_end_matches(';'));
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
        let (create, at) =
            (format!("create snapshot {target} with ({options}) as\n{query}"), self.run_time()?);
        if self.existing.is_none() || self.run.is_trial() {
            if at.is_empty() || self.run.is_trial() {
                return self.commit(&create, recipe);
            }
            self.execute(&format!("{create}\nwith no data"))?;
        }
        self.commit(&format!("refresh snapshot {target}{at} from (\n{query}\n)"), recipe)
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
        let answer =
            self.connection.fresh().run(&query).map_err(|cause| Error::in_sql(&cause, &query))?;
        let times = answer
            .batches
            .iter()
            .map(|batch| cells(batch.column(0)))
            .collect::<Result<Vec<_>>>()?
            .concat();
        Ok(format!(" at timestamp {}", joined(&times, |time| literal(&hindsql_jinja::text(time)))))
    }
}
