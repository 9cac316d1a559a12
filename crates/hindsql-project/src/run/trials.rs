//! Trials: runs with `--empty` or `--sample`, whose rows are only a part.
//!
//! Invariants:
//! - A trial writes under a node's own name only if that holds nothing but an earlier trial, and its
//!   record then says so. Otherwise the node lands in a schema beside its own.
//! - No other run stores rows that come from a trial's, or adds to them.

use chrono::{DateTime, Months, NaiveDate, NaiveDateTime, TimeDelta};
use foldhash::HashSet;
use hindsql::{Kind, Relation, TableName};
use hindsql_selector::{Node, ResourceType};
use serde_json::Value;

use super::Run;
use super::job::Job;
use super::staleness::Recipe;
use crate::error::{Result, refuse};
use crate::settings::Settings;
use crate::sql;

pub(super) const TRIAL_SUFFIX: &str = "__trial";

#[derive(Debug)]
pub(super) enum Trial {
    Empty,
    /// From the first time, up to but not including the second.
    Sample([NaiveDateTime; 2]),
}

fn stretch(sample: &Value, now: NaiveDateTime) -> Option<[NaiveDateTime; 2]> {
    if let Some(text) = sample.as_str() {
        let (count, unit) = text.trim().split_once(' ')?;
        let count: u32 = count.parse().ok()?;
        let start = match unit.trim().to_lowercase().trim_end_matches('s') {
            "hour" => now.checked_sub_signed(TimeDelta::hours(count.into())),
            "day" => now.checked_sub_signed(TimeDelta::days(count.into())),
            "month" => now.checked_sub_months(Months::new(count)),
            "year" => now.checked_sub_months(Months::new(count.checked_mul(12)?)),
            _ => None,
        };
        return Some([start?, now]);
    }
    let time = |key| {
        let text = sample[key].as_str()?.replace(' ', "T");
        let zoned = DateTime::parse_from_rfc3339(&text).ok().map(|time| time.naive_utc());
        zoned.or(text.parse().ok()).or(text.parse::<NaiveDate>().ok().map(Into::into))
    };
    Some([time("start")?, time("end")?])
}

impl Trial {
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        let (flags, now) =
            (&settings.flags().run, DateTime::from_timestamp_micros(settings.basics.started));
        match &flags.sample {
            _ if flags.empty => Ok(Some(Self::Empty)),
            None => Ok(None),
            Some(sample) => match stretch(sample, now.unwrap_or_default().naive_utc()) {
                Some(stretch) => Ok(Some(Self::Sample(stretch))),
                None => refuse!(
                    "--sample takes hours, days, months or years, as '3 days', or '{{start: 2026-01-01, end: 2026-02-01}}'"
                ),
            },
        }
    }

    /// What limits the rows that are read of `parent`.
    pub fn restriction(&self, parent: &Node) -> Option<String> {
        match self {
            Self::Empty => Some("where false limit 0".to_owned()),
            Self::Sample([start, end]) => {
                let time = parent.setting("event_time").as_str()?;
                Some(format!("where {time} >= timestamp '{start}' and {time} < timestamp '{end}'"))
            }
        }
    }
}

pub(super) fn is_partial(relation: &Relation) -> bool {
    relation.record.as_ref().is_some_and(|record| Recipe::recorded(record).is_partial)
}

impl Run {
    /// Where `node` lands, if not under its `own` name.
    pub(super) fn trial_place(&self, node: &Node, own: &TableName) -> Result<Option<TableName>> {
        if !self.is_trial() {
            return Ok(None);
        }
        let existing = self.connection.relation(own)?;
        let stays = match node.resource_type {
            // One that exists is only read. A new one must not start its history from a trial.
            ResourceType::Snapshot => existing.is_some(),
            // A hook that wrote to it would take away the record, which alone marks its rows.
            _ => {
                existing.as_ref().is_none_or(is_partial)
                    && self.unknown_work(node).is_none()
                    && !self.has_closing_hooks
            }
        };
        Ok((!stays).then(|| TableName {
            schema: own.schema.clone().map(|schema| schema + TRIAL_SUFFIX),
            ..own.clone()
        }))
    }
}

impl Job<'_> {
    /// Keeps both invariants, just before the node is written.
    pub fn keep_trials_apart(&self) -> Result<()> {
        let (run, node) = (self.run, self.node);
        if run.is_trial() {
            // In a trial's own schema, only a hook leaves a table with no record.
            let is_stored = |found: &Relation| {
                !is_partial(found) && (found.record.is_some() || self.name == sql::name_of(node))
            };
            if self.existing.as_ref().is_some_and(is_stored) {
                refuse!("{} now holds rows that are not a trial's, and is left alone", self.name);
            }
            return Ok(());
        }
        let (mut seen, mut readers) = (
            HashSet::default(),
            Vec::from_iter((node.setting("materialized") != "view").then_some(node)),
        );
        while let Some(reader) = readers.pop() {
            for parent in run.stored_parents(reader, &mut seen) {
                match self.connection.relation(&run.place_of(parent)?)? {
                    Some(found) if is_partial(&found) => {
                        refuse!(
                            "{} holds only the rows of --empty or --sample; build it in full first",
                            parent.search_name()
                        )
                    }
                    Some(found) if found.kind == Kind::View => readers.push(parent),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
