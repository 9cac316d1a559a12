//! The artifacts of an earlier run, ours or dbt's, for `state:`, `--defer`, `clone` and `retry`.

use std::path::{Path, PathBuf};

use hindsql_selector::{Freshness, Manifest, RunResults};
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::artifacts::{MANIFEST, OUR_VERSION, RUN_RESULTS, SOURCES};
use crate::error::{Error, Result, origin, refuse};
use crate::files;
use crate::settings::Settings;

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
