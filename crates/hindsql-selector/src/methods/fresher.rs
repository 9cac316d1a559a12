//! `source_status:fresher`: the sources loaded later than the state says, or unknown to it.
//!
//! A source with no current result is never fresher, however it has changed. dbt passes over it in
//! silence; here a warning names it.

use foldhash::HashMap;

use super::Found;
use crate::values::Moment;
use crate::{Context, Error, Freshness, Graph, ResourceType, Result};

/// The most sources that the warning names.
const NAMED: usize = 50;

pub(super) fn find(graph: &Graph, context: &Context, status: &str) -> Result<Found> {
    let earlier = context.earlier_freshness.ok_or_else(|| {
        Error::new("it needs --state, with the sources.json of an earlier `source freshness`")
    })?;
    let current = context.freshness.ok_or_else(|| {
        Error::new("it needs a current sources.json; run `source freshness` first")
    })?;
    let mut found = Found::from(graph.set([]));
    if status != "fresher" {
        return Ok(found);
    }
    let (earlier, current) = (load_times(earlier)?, load_times(current)?);
    let mut left_out = Vec::new();
    for &id in graph.sorted.iter().filter(|id| graph.kinds[**id] == ResourceType::Source) {
        let source = graph.nodes[id];
        let unique_id = source.unique_id.as_str();
        let note = match (current.get(unique_id), earlier.get(unique_id)) {
            (Some(_), None) => "it has no earlier result",
            (Some(now), Some(then)) if now.instant() > then.instant() => "it has newer data",
            (Some(_), Some(_)) => continue,
            (None, _) => {
                left_out.push(source.search_name());
                continue;
            }
        };
        found.nodes.insert(id);
        found.notes.insert(id, note.into());
    }
    if !left_out.is_empty() {
        let more = left_out.len().saturating_sub(NAMED);
        left_out.truncate(NAMED);
        left_out.extend((more > 0).then(|| format!("and {more} more")));
        found.warnings.push(format!(
            "source_status:fresher leaves out sources with no freshness rule or no result: {}",
            left_out.join(", ")
        ));
    }
    Ok(found)
}

fn load_times(freshness: &Freshness) -> Result<HashMap<&str, Moment>> {
    let mut times = HashMap::default();
    for result in &freshness.results {
        let (source, Some(text)) = (&result.unique_id, &result.max_loaded_at) else { continue };
        let invalid =
            || Error::new(format!("the max_loaded_at of {source} is not a time: '{text}'"));
        times.insert(source.as_str(), Moment::parse(text).ok_or_else(invalid)?);
    }
    Ok(times)
}
