//! Seeds: a CSV file as a table, with the types that dbt would give its columns.

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use futures::TryStreamExt;
use hindsql::arrow::array::AsArray;
use hindsql::{Built, Output, Statement};

use super::job::Job;
use super::staleness::Recipe;
use super::trials::Trial;
use crate::data;
use crate::error::{Result, refuse};
use crate::load::Body;
use crate::sql::{joined, literal, quoted};

/// A type, and whether a value can be of it.
type Candidate = (&'static str, fn(&str) -> bool);

/// A column is of the first that all its values fit. Past `integer` dbt would fail to load whole
/// numbers, and they are kept exact.
const TYPES: [Candidate; 8] = [
    ("integer", |text| whole(text).parse::<i32>().is_ok()),
    ("bigint", |text| whole(text).parse::<i64>().is_ok()),
    ("decimal(38,0)", |text| {
        whole(text).parse::<i128>().is_ok_and(|number| number.unsigned_abs() < 10u128.pow(38))
    }),
    ("double", |text| text.parse::<f64>().is_ok()),
    ("date", is_date),
    ("timestamp", |text| {
        let iso = text.replacen(' ', "T", 1);
        is_date(text)
            || iso.parse::<NaiveDateTime>().is_ok()
            || DateTime::parse_from_rfc3339(&iso).is_ok()
    }),
    ("boolean", |text| text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")),
    ("varchar", |_| true),
];

/// Without a fraction of zero.
fn whole(text: &str) -> &str {
    text.split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
        .map_or(text, |(whole, _)| whole)
}

fn is_date(text: &str) -> bool {
    text.find('-') == Some(4) && text.parse::<NaiveDate>().is_ok()
}

impl Job<'_> {
    /// The query that gives the seed's rows.
    pub fn seed_query(&self) -> Result<String> {
        let Some(Body::Seed(path)) =
            self.run.project.contents.code.get(&self.node.unique_id).map(|code| &code.body)
        else {
            refuse!("{} has no file", self.node.name);
        };
        let path = path.strip_prefix(&self.run.settings().root().folder).unwrap_or(path);
        let delimiter = self.node.setting("delimiter").as_str().filter(|given| *given != ",");
        let texts = format!(
            "read_csv({}, header = true, all_varchar = true, hive_partitioning = false, skip_blank_rows = false, nullstr = ['', 'null', 'NULL', 'Null']{})",
            literal(&path.to_string_lossy()),
            delimiter
                .map(|delimiter| format!(", delim = {}", literal(delimiter)))
                .unwrap_or_default(),
        );
        let found = self.find_types(&texts)?;
        let mut given = data::fields(self.node.setting("column_types").clone());
        let mut columns = Vec::new();
        for (name, found) in found {
            let key = given.keys().find(|key| key.to_lowercase() == name.to_lowercase()).cloned();
            let data_type = key
                .and_then(|key| given.shift_remove(&key))
                .map_or(found.to_owned(), |given| data::text(&given));
            columns.push(format!("cast({0} as {data_type}) as {0}", quoted(&name)));
        }
        Ok(format!("select {} from {texts}", joined(columns, |column| column)))
    }

    fn find_types(&self, texts: &str) -> Result<Vec<(String, &'static str)>> {
        let Some(statement) = Statement::parse_all(&format!("select * from {texts}")).pop() else {
            return Ok(Vec::new());
        };
        let Output::Rows(mut rows) =
            self.connection.wait(self.connection.database.execute(&statement?))?
        else {
            return Ok(Vec::new());
        };
        let schema = rows.schema();
        let mut possible = vec![TYPES.to_vec(); schema.fields().len()];
        while let Some(batch) = self.connection.wait(rows.try_next())? {
            for (possible, column) in possible.iter_mut().zip(batch.columns()) {
                let values =
                    || column.as_string_view_opt().into_iter().flatten().flatten().map(str::trim);
                possible.retain(|(_, fits)| values().all(fits));
            }
        }
        Ok(schema
            .fields()
            .iter()
            .zip(possible)
            .map(|(field, possible)| (field.name().clone(), possible[0].0))
            .collect())
    }

    pub fn load_seed(&self, recipe: &Recipe) -> Result<Built> {
        let limit = if matches!(self.run.trial, Some(Trial::Empty)) { " limit 0" } else { "" };
        self.commit(
            &format!("create or replace table {} as {}{limit}", self.target(), self.seed_query()?),
            recipe,
        )
    }
}
