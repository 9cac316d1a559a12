//! Changes to a model's enforced contract.
//!
//! A change that can break the model's readers is an error if the model has versions, since a new
//! version is the way to make it, and a warning if not.

use serde_json::Value;

use crate::values::{Moment, alike, items, keys};
use crate::{Error, Manifest, Node, ResourceType, Result};

pub(super) fn change(old: &Node, new: &Node, warnings: &mut Vec<String>) -> Result<Option<String>> {
    match (is_enforced(old), is_enforced(new)) {
        (false, false) => return Ok(None),
        (true, true) if is_same(old, new) => return Ok(None),
        (false, true) => {}
        (true, _) => report(new, &breaks(old, new), warnings)?,
    }
    Ok(Some("its contract changed".into()))
}

/// Reports each model with a contract that was deleted or disabled before its deprecation date.
///
/// The present is the manifest's `generated_at`. Without one, every date is taken to have passed.
pub(super) fn check_removed(
    current: &Manifest,
    state: &Manifest,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let now = current.metadata.get("generated_at").and_then(Value::as_str).and_then(Moment::parse);
    for (id, old) in state.nodes.iter().filter(|(id, _)| !current.nodes.contains_key(*id)) {
        let (model, fate) = match current.disabled.get(id).and_then(|nodes| nodes.first()) {
            Some(disabled) => (disabled, "it was disabled"),
            None => (old, "it was deleted or renamed"),
        };
        let date = model.text("deprecation_date").and_then(Moment::parse);
        let is_retired =
            date.is_some_and(|date| now.is_none_or(|now| date.instant() < now.instant()));
        if is_enforced(model) && !is_retired {
            report(model, &[fate.into()], warnings)?;
        }
    }
    Ok(())
}

fn report(model: &Node, breaks: &[String], warnings: &mut Vec<String>) -> Result<()> {
    if breaks.is_empty() {
        return Ok(());
    }
    let (name, file) = (model.search_name(), &model.original_file_path);
    let message = format!("{name} ({file}) breaks its contract: {}", breaks.join("; "));
    if model.is_versioned() {
        return Err(Error::new(format!("{message}. Make the change in a new version")));
    }
    warnings.push(message);
    Ok(())
}

fn is_enforced(node: &Node) -> bool {
    node.resource_type == ResourceType::Model
        && [node.detail("contract"), node.setting("contract")].iter().any(|c| c["enforced"] == true)
}

fn holds_constraints(node: &Node) -> bool {
    matches!(node.setting("materialized").as_str(), Some("table" | "incremental"))
}

fn columns(node: &Node) -> impl Iterator<Item = (&String, &Value)> {
    node.detail("columns").as_object().into_iter().flatten()
}

fn is_same(old: &Node, new: &Node) -> bool {
    let digest = &new.detail("contract")["checksum"];
    if digest.is_string() && *digest == old.detail("contract")["checksum"] {
        return true;
    }
    let same_column = |(name, before): (&String, &Value)| {
        new.detail("columns").get(name).is_some_and(|now| {
            alike(&before["data_type"], &now["data_type"])
                && same_constraints(&before["constraints"], &now["constraints"])
        })
    };
    let same_table = || {
        old.setting("materialized") == new.setting("materialized")
            && same_constraints(old.detail("constraints"), new.detail("constraints"))
    };
    columns(old).count() == columns(new).count()
        && columns(old).all(same_column)
        && (!holds_constraints(old) && !holds_constraints(new) || same_table())
}

fn same_constraints(old: &Value, new: &Value) -> bool {
    let (old, new) = (items(old), items(new));
    old.len() == new.len() && old.iter().zip(new).all(|(old, new)| same_constraint(old, new))
}

fn same_constraint(old: &Value, new: &Value) -> bool {
    let (Some(before), Some(now)) = (old.as_object(), new.as_object()) else { return old == new };
    keys(before, now).all(|key| match (key, &old[key], &new[key]) {
        ("warn_unenforced" | "warn_unsupported", old, new) => (old == false) == (new == false),
        // Compiling turns a foreign key's `ref(...)` into a relation, which cannot be compared with it.
        ("to", Value::String(old), Value::String(new)) => {
            old == new || old.contains('(') != new.contains('(')
        }
        (_, old, new) => alike(old, new),
    })
}

/// What the old contract promised and the new one does not.
fn breaks(old: &Node, new: &Node) -> Vec<String> {
    let mut breaks = Vec::new();
    if !is_enforced(new) {
        breaks.push("it is no longer enforced".into());
    }
    let lost = |before: &Value, now: &Value, place: &str| -> Vec<String> {
        let is_kept =
            |constraint| items(now).iter().any(|other| same_constraint(constraint, other));
        let lost = items(before).iter().filter(|c| holds_constraints(old) && !is_kept(c));
        let kinds = lost.filter_map(|c| c["type"].as_str()).filter(|kind| *kind != "custom");
        kinds.map(|kind| format!("{place} lost a {kind} constraint")).collect()
    };
    for (name, before) in columns(old) {
        let Some(now) = new.detail("columns").get(name) else {
            breaks.push(format!("the column {name} was removed"));
            continue;
        };
        let [was, is] =
            [before, now].map(|column| column["data_type"].as_str().unwrap_or_default());
        if base_type(was) != base_type(is) {
            breaks.push(format!("the column {name} went from {was} to {is}"));
        }
        breaks.extend(lost(
            &before["constraints"],
            &now["constraints"],
            &format!("the column {name}"),
        ));
    }
    breaks.extend(lost(old.detail("constraints"), new.detail("constraints"), "the model"));
    let mut constraints =
        columns(old).map(|(_, c)| &c["constraints"]).chain([old.detail("constraints")]);
    if holds_constraints(old)
        && !holds_constraints(new)
        && constraints.any(|c| !items(c).is_empty())
    {
        breaks.push("its new materialization cannot enforce its constraints".into());
    }
    breaks
}

/// A change of size, precision or scale breaks nothing.
fn base_type(data_type: &str) -> String {
    data_type.split('(').next().unwrap_or_default().trim().to_lowercase()
}
