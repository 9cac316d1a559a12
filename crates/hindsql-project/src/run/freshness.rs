//! `source freshness`: how old each source's newest row is, against its rule.

use std::sync::Arc;

use chrono::{DateTime, NaiveDate, SecondsFormat};
use hindsql::arrow::array::{Array, AsArray};
use hindsql::arrow::datatypes::Int64Type;
use hindsql_selector::{Node, Selection};
use serde_json::{Value, json};

use super::Run;
use crate::error::{Error, Result, refuse};
use crate::host::{Event, now_micros};
use crate::outcome::Ending;
use crate::settings::Settings;
use crate::{Outcome, Status, data};

const LIMITS: [(&str, Status); 2] = [("error_after", Status::Error), ("warn_after", Status::Warn)];

/// Drops the sources that have no rule, and names them: they are never `source_status:fresher`.
pub(crate) fn keep_ruled_sources(settings: &Settings, selection: &mut Selection) {
    let has_rule = |source: &Node| {
        LIMITS.iter().any(|(name, _)| !source.detail("freshness")[name]["count"].is_null())
    };
    let unruled: Vec<_> = selection
        .nodes
        .extract_if(.., |selected| !has_rule(selected.node))
        .map(|selected| selected.node.search_name())
        .collect();
    if !unruled.is_empty() {
        settings.host().say(
            |text| Event::Warning(text),
            &format!("left out for lack of a freshness rule: {}", unruled.join(", ")),
        );
    }
}

fn seconds_in(limit: &Value) -> Result<Option<f64>> {
    let unit = match limit["period"].as_str() {
        _ if limit["count"].is_null() => return Ok(None),
        Some("minute") => 60.0,
        Some("hour") => 3600.0,
        Some("day") => 86400.0,
        _ => refuse!("a freshness period must be minute, hour or day"),
    };
    let count = data::text(&limit["count"]).parse::<f64>();
    count
        .map(|count| Some(count * unit))
        .map_err(|_| Error::new("a freshness count must be a number"))
}

impl Run {
    pub(super) fn check_freshness(
        self: &Arc<Self>,
        source: &Node,
        outcome: &mut Outcome,
    ) -> Result<Ending> {
        let (rule, connection) = (source.detail("freshness"), self.connection.fresh());
        let relation = source.text("relation_name").unwrap_or_default();
        let newest = match (source.text("loaded_at_query"), source.text("loaded_at_field")) {
            (Some(query), _) => {
                let scope = self.scope(source, &connection);
                scope.give("this", relation.into());
                scope.render(query, &self.project.contents.origin_of(source))?
            }
            (_, Some(field)) => format!(
                "select max({field}) from {relation} where {}",
                rule["filter"].as_str().unwrap_or("true")
            ),
            _ => refuse!("a freshness rule needs loaded_at_field or loaded_at_query"),
        };
        let query = format!("select epoch_us(cast((\n{newest}\n) as timestamp))");
        let answer = connection.run_quoting(&query)?;
        let micros = answer
            .batches
            .iter()
            .filter_map(|batch| batch.column(0).as_primitive_opt::<Int64Type>());
        let micros = micros
            .filter(|column| !column.is_empty())
            .find_map(|column| column.is_valid(0).then(|| column.value(0)));
        // As in dbt, a source with no rows dates from the year 1.
        let never = NaiveDate::from_ymd_opt(1, 1, 1)
            .unwrap_or_default()
            .and_time(Default::default())
            .and_utc();
        let (loaded, now) =
            (micros.and_then(DateTime::from_timestamp_micros).unwrap_or(never), now_micros());
        let age = (now - loaded.timestamp_micros()) as f64 / 1e6;
        let mut status = Status::Pass;
        for (name, past) in LIMITS.into_iter().rev() {
            if seconds_in(&rule[name])?.is_some_and(|limit| age > limit) {
                status = if self.settings().warnings_fail() { Status::Error } else { past };
            }
        }
        let loaded = loaded.to_rfc3339_opts(SecondsFormat::AutoSi, false);
        outcome.freshness = data::fields(json!({
            "max_loaded_at": loaded, "snapshotted_at": data::iso_time(now), "max_loaded_at_time_ago_in_s": age, "criteria": rule,
        }));
        Ok(status.with(if micros.is_some() {
            format!("newest row at {loaded}")
        } else {
            "no rows".to_owned()
        }))
    }
}
