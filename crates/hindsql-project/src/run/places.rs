//! Where each relation is for this run, when that is not where the manifest has it.
//!
//! - Under `--defer`, a parent that is not built here is read from where the state has it, pinned
//!   at one version.
//! - Under `--empty` or `--sample`, a trial, a node lands under its own name only if that holds
//!   nothing but an earlier trial. Otherwise it lands in a schema beside its own, and its children
//!   read it there.

use chrono::{DateTime, Months, NaiveDate, NaiveDateTime, TimeDelta};
use foldhash::HashSet;
use hindsql::TableName;
use hindsql_selector::{Node, Plan, ResourceType};
use serde_json::Value;

use super::Run;
use super::staleness::is_partial;
use crate::error::{Error, Result, refuse};
use crate::settings::Settings;
use crate::{data, sql};

const TRIAL_SUFFIX: &str = "__trial";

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

pub(super) fn has_relation(node: &Node) -> bool {
    use ResourceType::{Model, Seed, Snapshot};
    matches!(node.resource_type, Model | Seed | Snapshot) && !node.is_ephemeral()
}

impl Run {
    /// The parents that `node` reads, itself or through ephemeral ones that are not yet `seen`.
    pub(super) fn stored_parents<'a>(
        &'a self,
        node: &'a Node,
        seen: &mut HashSet<&'a str>,
    ) -> Vec<&'a Node> {
        let (mut waiting, mut found) = (vec![node], Vec::new());
        while let Some(node) = waiting.pop() {
            let ids = node.depends_on.nodes.iter().filter(|id| seen.insert(id));
            for parent in ids.filter_map(|id| self.project.manifest().nodes.get(id)) {
                if parent.is_ephemeral() { waiting.push(parent) } else { found.push(parent) }
            }
        }
        found
    }

    /// Decides at the start, so that the deferred tables are pinned at about one time.
    pub(super) fn settle_places(&self, plan: &Plan) -> Result<()> {
        if self.flags().defer {
            self.project.earlier.elsewhere("--defer")?;
        } else if !self.is_trial() {
            return Ok(());
        }
        let (mut seen, mut moved) = (HashSet::default(), 0);
        for step in &plan.steps {
            self.stored_parents(step.node, &mut seen)
                .into_iter()
                .try_for_each(|parent| self.place_of(parent).map(drop))?;
            moved += usize::from(
                self.is_built_here(step.node)
                    && self.place_of(step.node)? != sql::name_of(step.node),
            );
        }
        if moved > 0 {
            self.note(&format!("{moved} nodes land in schemas ending {TRIAL_SUFFIX}, so that no stored rows are replaced"));
        }
        Ok(())
    }

    fn is_built_here(&self, node: &Node) -> bool {
        has_relation(node)
            && self.project.command().writes()
            && self.selected.contains(&node.unique_id)
    }

    pub(super) fn place_of(&self, node: &Node) -> Result<TableName> {
        let own = sql::name_of(node);
        if !has_relation(node) || !(self.is_trial() || self.flags().defer) {
            return Ok(own);
        }
        let mut places = self.places.lock();
        if !places.contains_key(&node.unique_id) {
            let place = if self.is_built_here(node) {
                self.trial_place(node, &own)
            } else {
                self.deferred_place(node, &own)
            };
            places.insert(node.unique_id.clone(), place?);
        }
        Ok(places[&node.unique_id].clone().unwrap_or(own))
    }

    fn trial_place(&self, node: &Node, own: &TableName) -> Result<Option<TableName>> {
        if !self.is_trial() {
            return Ok(None);
        }
        let existing = self.connection.relation(own)?;
        let stays = match node.resource_type {
            // One that exists is only read. A new one must not start its history from a trial.
            ResourceType::Snapshot => existing.is_some(),
            // What users' SQL writes has no record, which alone marks a trial's rows.
            _ => existing.as_ref().is_none_or(is_partial) && self.unknown_work(node).is_none(),
        };
        Ok((!stays).then(|| TableName {
            schema: own.schema.clone().map(|schema| schema + TRIAL_SUFFIX),
            ..own.clone()
        }))
    }

    fn deferred_place(&self, node: &Node, own: &TableName) -> Result<Option<TableName>> {
        if !self.flags().defer {
            return Ok(None);
        }
        let other = self.project.earlier.elsewhere("--defer")?.nodes.get(&node.unique_id);
        let Some(other) = other.filter(|other| has_relation(other)).map(sql::name_of) else {
            return Ok(None);
        };
        let is_favored = self.flags().favor_state && !self.selected.contains(&node.unique_id);
        if !is_favored && self.connection.relation(own)?.is_some() {
            return Ok(None);
        }
        // If it is missing there too, whoever reads it fails, with its name.
        if self.connection.relation(&other)?.is_some() {
            let pinned = self.connection.wait(self.connection.database.pin(&other));
            pinned.map_err(|cause| Error::new(format!("cannot defer to {other}: {cause}")))?;
        }
        self.note(&format!("{} is deferred to {other}", node.search_name()));
        Ok(Some(other))
    }

    /// Whether `node` is to be rebuilt from nothing.
    pub(super) fn refreshes_fully(&self, node: &Node) -> bool {
        let configured = node.setting("full_refresh");
        if configured.is_null() { self.flags().full_refresh } else { data::is_true(configured) }
    }
}
