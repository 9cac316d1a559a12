//! Writing the JSON files in `target/`, in dbt's shapes.

use hindsql_selector::{Fields, Macro, Manifest, Node};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::error::Result;
use crate::host::{hide, now_micros};
use crate::load::Contents;
use crate::settings::Settings;
use crate::{DBT_VERSION, Outcome, Status, data, files};

pub(crate) const OUR_VERSION: &str = "hindsql_version";
pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const RUN_RESULTS: &str = "run_results.json";
pub(crate) const SOURCES: &str = "sources.json";

fn metadata(settings: &Settings, schema: &str) -> Fields {
    data::fields(json!({
        "dbt_schema_version": format!("https://schemas.getdbt.com/dbt/{schema}.json"),
        "dbt_version": DBT_VERSION,
        "generated_at": data::iso_time(now_micros()),
        "invocation_id": settings.basics.id,
        "invocation_started_at": data::iso_time(settings.basics.started),
        "env": {OUR_VERSION: env!("CARGO_PKG_VERSION")},
    }))
}

pub(crate) fn project_metadata(settings: &Settings) -> Fields {
    let (mut fields, name) = (metadata(settings, "manifest/v12"), &settings.root().name);
    fields.extend(data::fields(json!({"project_name": name, "project_id": data::md5(name), "adapter_type": settings.target.adapter})));
    fields
}

fn write(settings: &Settings, name: &str, artifact: &impl Serialize) -> Result<()> {
    files::write(&settings.target_folder().join(name), |file| match settings.secrets.is_empty() {
        true => Ok(serde_json::to_writer(file, artifact)?),
        false => Ok(serde_json::to_writer(
            file,
            &hidden(serde_json::to_value(artifact)?, &settings.secrets),
        )?),
    })
}

fn hidden(value: Value, secrets: &[String]) -> Value {
    match value {
        Value::String(text) => hide(&text, secrets).into(),
        Value::Number(number) if secrets.contains(&number.to_string()) => {
            hide(&number.to_string(), secrets).into()
        }
        Value::Array(items) => items.into_iter().map(|item| hidden(item, secrets)).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (hide(&name, secrets), hidden(value, secrets)))
            .collect(),
        other => other,
    }
}

pub(crate) fn write_manifest(settings: &Settings, contents: &Contents) -> Result<()> {
    type Lists<'a> = IndexMap<&'a str, Vec<&'a str>, foldhash::fast::RandomState>;
    #[derive(Serialize)]
    struct Whole<'a> {
        #[serde(flatten)]
        sections: IndexMap<&'a str, IndexMap<&'a str, Box<RawValue>, foldhash::fast::RandomState>>,
        metadata: &'a Fields,
        macros: &'a IndexMap<String, Macro>,
        disabled: &'a IndexMap<String, Vec<Node>>,
        groups: &'a Fields,
        selectors: Fields,
        docs: Fields,
        parent_map: Lists<'a>,
        child_map: Lists<'a>,
        group_map: Lists<'a>,
    }
    let manifest = &contents.manifest;
    let [mut parent_map, mut child_map, mut group_map] = <[Lists; 3]>::default();
    for node in manifest.all() {
        let (id, parents) =
            (node.unique_id.as_str(), node.depends_on.nodes.iter().map(String::as_str));
        parent_map.insert(id, parents.clone().collect());
        child_map.entry(id).or_default();
        parents.for_each(|parent| child_map.entry(parent).or_default().push(id));
        node.text("group")
            .into_iter()
            .for_each(|group| group_map.entry(group).or_default().push(id));
    }
    let (groups, selectors, docs) =
        (&contents.groups, contents.selectors.to_manifest(), Fields::new());
    // The nodes are nearly all of it, and are written on every core.
    let mut sections = IndexMap::new();
    for (name, nodes) in manifest.sections() {
        let written = Vec::from_iter(nodes)
            .into_par_iter()
            .map(|(id, node)| Ok((id.as_str(), to_raw_value(node)?)));
        sections.insert(name, written.collect::<Result<Vec<_>>>()?.into_iter().collect());
    }
    let Manifest { metadata, macros, disabled, .. } = manifest;
    write(
        settings,
        MANIFEST,
        &Whole {
            sections,
            metadata,
            macros,
            disabled,
            groups,
            selectors,
            docs,
            parent_map,
            child_map,
            group_map,
        },
    )
}

/// The fields that both kinds of result have.
fn timed(outcome: &Outcome) -> Fields {
    let ended = outcome.started + (outcome.seconds * 1e6) as i64;
    let rendered = outcome.rendered.unwrap_or(outcome.started);
    let timing = [("compile", outcome.started, rendered), ("execute", rendered, ended)].map(|(name, start, end)| {
json!({"name": name, "started_at": data::iso_time(start), "completed_at": data::iso_time(end)})
});
    let code = if outcome.is_unchanged { "UNCHANGED" } else { "OK" };
    data::fields(json!({
        "unique_id": outcome.unique_id,
        "status": outcome.status.name(),
        "timing": timing,
        "thread_id": outcome.thread,
        "execution_time": outcome.seconds,
        "adapter_response": {"_message": code, "code": code, "rows_affected": outcome.rows, "reason": outcome.reason},
    }))
}

pub(crate) fn result(outcome: &Outcome) -> Fields {
    let mut fields = timed(outcome);
    fields.extend(data::fields(json!({
        "message": outcome.message, "failures": outcome.failures, "compiled": outcome.compiled.is_some(),
        "compiled_code": outcome.compiled, "relation_name": outcome.relation, "batch_results": null,
    })));
    fields
}

/// So that a run which is killed does not leave the one before it to be retried.
pub(crate) fn forget_results(settings: &Settings) {
    drop(std::fs::remove_file(settings.target_folder().join(RUN_RESULTS)));
}

pub(crate) fn write_results(
    settings: &Settings,
    outcomes: &[Outcome],
    seconds: f64,
    more: Fields,
) -> Result<()> {
    let mut artifact = data::fields(
        json!({"metadata": metadata(settings, "run-results/v6"), "elapsed_time": seconds}),
    );
    artifact.insert("results".into(), outcomes.par_iter().map(result).collect::<Vec<_>>().into());
    artifact.insert("args".into(), settings.basics.arguments().into_iter().chain(more).collect());
    write(settings, RUN_RESULTS, &artifact)
}

pub(crate) fn write_freshness(
    settings: &Settings,
    outcomes: &[Outcome],
    seconds: f64,
) -> Result<()> {
    let result = |outcome: &Outcome| match outcome.freshness.is_empty() {
        true => {
            json!({"unique_id": outcome.unique_id, "error": outcome.message, "status": Status::RuntimeError.name()})
        }
        false => timed(outcome).into_iter().chain(outcome.freshness.clone()).collect(),
    };
    let results: Vec<_> =
        outcomes.iter().filter(|outcome| outcome.kind == "source").map(result).collect();
    write(
        settings,
        SOURCES,
        &json!({"metadata": metadata(settings, "sources/v3"), "results": results, "elapsed_time": seconds}),
    )
}
