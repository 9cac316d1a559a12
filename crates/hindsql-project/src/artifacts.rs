//! The JSON files in `target/`, in dbt's shapes: writing ours, and reading an earlier run's.

use std::path::{Path, PathBuf};

use hindsql_selector::{Fields, Freshness, Macro, Manifest, Node, RunResults};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::error::{Error, Result, origin, refuse};
use crate::host::{hide, now_micros};
use crate::load::Contents;
use crate::settings::Settings;
use crate::{DBT_VERSION, Outcome, Status, data, files};

const OUR_VERSION: &str = "hindsql_version";
const MANIFEST: &str = "manifest.json";
pub(crate) const RUN_RESULTS: &str = "run_results.json";
pub(crate) const SOURCES: &str = "sources.json";

/// What `--state` and `--defer-state` hold. It is all read before anything is written.
#[derive(Debug, Default)]
pub(crate) struct Earlier {
    pub manifest: Option<Manifest>,
    pub results: Option<RunResults>,
    pub freshness: Option<Freshness>,
    /// This target's own `sources.json`.
    pub current_freshness: Option<Freshness>,
    defer_manifest: Option<Manifest>,
    /// Whether either is the folder that this run writes to.
    pub is_target: bool,
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if !path.is_file() {
        return Ok(None);
    }
    let bytes = std::fs::read(path).map_err(|cause| files::failed("read", path, cause))?;
    serde_json::from_slice(&bytes).map_err(|cause| {
        Error::at(
            &origin(path.to_string_lossy(), cause.line()),
            format!("this is not an artifact of dbt's or ours: {cause}"),
        )
    })
}

/// As in dbt, a relative path starts at the project.
pub(crate) fn state_folder(project: &Path, given: &Path) -> Result<PathBuf> {
    match project.join(given).canonicalize() {
        Ok(folder) if folder.is_dir() => Ok(folder),
        _ => refuse!(
            "there is no folder {}; --state takes the one that holds {MANIFEST}",
            project.join(given).display()
        ),
    }
}

impl Earlier {
    pub fn read(settings: &Settings) -> Result<Self> {
        let (flags, target) = (settings.flags(), settings.target_folder());
        let [state, defer_state] = [&flags.selection.state, &flags.run.defer_state].map(|given| {
            given.as_ref().map(|given| state_folder(&settings.root().folder, given)).transpose()
        });
        let (state, defer_state) = (state?, defer_state?);
        let is_target = target
            .canonicalize()
            .is_ok_and(|target| state.iter().chain(&defer_state).any(|folder| *folder == target));
        let mut earlier = Self { is_target, ..Self::default() };
        if let Some(folder) = state {
            earlier.manifest = read(&folder.join(MANIFEST))?;
            earlier.results = read(&folder.join(RUN_RESULTS))?;
            earlier.freshness = read(&folder.join(SOURCES))?;
            earlier.current_freshness = read(&target.join(SOURCES))?;
        }
        if let Some(folder) = defer_state {
            let manifest = read(&folder.join(MANIFEST))?;
            earlier.defer_manifest = Some(manifest.ok_or_else(|| {
                Error::new(format!("there is no {MANIFEST} in {}", folder.display()))
            })?);
        }
        Ok(earlier)
    }

    /// Where dbt's manifest has its own rewriting of what we keep as written, takes ours in its
    /// place: in a `config()` that is the same text, and in the definitions of the semantic layer.
    pub fn overlook_rewriting(&mut self, current: &Manifest) {
        let is_dbt_s = |state: &&mut Manifest| {
            state.metadata.get("env").is_none_or(|env| env[OUR_VERSION].is_null())
        };
        let Some(state) = self.manifest.as_mut().filter(is_dbt_s) else { return };
        for node in state.nodes.values_mut() {
            let Some(now) = current
                .get(&node.unique_id)
                .filter(|now| now.text("raw_code") == node.text("raw_code"))
            else {
                continue;
            };
            // A condition or a filter is kept as Python prints its syntax tree.
            let is_tree = |value: &Value| {
                ["ctx='load'", "Const(value="].iter().any(|mark| value.to_string().contains(mark))
            };
            for (name, value) in
                node.unrendered_config.iter_mut().filter(|(_, value)| is_tree(value))
            {
                *value = now.unrendered_config.get(name).cloned().unwrap_or_default();
            }
        }
        for node in [&mut state.metrics, &mut state.semantic_models, &mut state.saved_queries]
            .into_iter()
            .flat_map(IndexMap::values_mut)
        {
            if let Some(now) = current.get(&node.unique_id) {
                let description = node.detail("description").clone();
                (node.details, node.depends_on, node.config) =
                    (now.details.clone(), now.depends_on.clone(), now.config.clone());
                node.details.extend(
                    description
                        .as_str()
                        .filter(|_| now.text("description") != Some(""))
                        .map(|text| ("description".to_owned(), text.into())),
                );
            }
        }
    }

    /// The project as it is built elsewhere, for `--defer` and `clone`.
    pub fn elsewhere(&self, asker: &str) -> Result<&Manifest> {
        let manifest = self.defer_manifest.as_ref().or(self.manifest.as_ref());
        manifest.ok_or_else(|| {
            Error::new(format!("{asker} needs --state, naming a folder with a {MANIFEST}"))
        })
    }
}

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
