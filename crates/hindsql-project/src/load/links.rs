//! References to edges, and the rules that hold between nodes.

use foldhash::{HashMap, HashSet};
use hindsql_jinja::Origin;
use hindsql_selector::{Node, ResourceType};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::config::is_enabled;
use super::{Contents, Parsed};
use crate::context::Reference;
use crate::data;
use crate::error::{Error, Place, Result, suggestion};
use crate::settings::Settings;
use crate::sql::{identity, name_of};

/// What `ref` and `source` can reach, by name.
#[derive(Debug, Default)]
pub(crate) struct Names(HashMap<String, Vec<Named>>);

#[derive(Debug)]
pub(crate) struct Named {
    pub unique_id: String,
    package: String,
    source: Option<String>,
    version: Option<String>,
    is_latest: bool,
    is_enabled: bool,
    /// The group that alone may refer to it.
    private_to: Option<Value>,
    group: Value,
    is_public: bool,
}

impl Names {
    fn add(&mut self, node: &Node) {
        use ResourceType::{Model, Seed, Snapshot, Source};
        if !matches!(node.resource_type, Model | Seed | Snapshot | Source) {
            return;
        }
        let [version, latest] = ["version", "latest_version"]
            .map(|name| Some(node.detail(name)).filter(|v| !v.is_null()).map(data::text));
        let group = node.detail("group").clone();
        self.0.entry(node.name.clone()).or_default().push(Named {
            unique_id: node.unique_id.clone(),
            package: node.package_name.clone(),
            source: node.text("source_name").map(str::to_owned),
            is_latest: version == latest,
            version,
            is_enabled: is_enabled(node),
            private_to: (node.text("access") == Some("private")).then(|| group.clone()),
            group,
            is_public: node.resource_type != Model || node.text("access") == Some("public"),
        });
    }

    /// What `reference` means in a node of `package`: the project's, else that package's, else any.
    /// One that is disabled is the last choice.
    fn find(&self, reference: &Reference, root: &str, package: &str) -> Option<&Named> {
        let fits = |named: &&Named| match reference {
            Reference::Source { source, .. } => named.source.as_ref() == Some(source),
            Reference::Node { package, version, .. } => {
                let is_version = if version.is_null() {
                    named.is_latest
                } else {
                    named.version == Some(data::text(version))
                };
                is_version
                    && named.source.is_none()
                    && package.as_ref().is_none_or(|package| *package == named.package)
            }
        };
        let found = self.0.get(reference.name())?.iter().filter(fits);
        found.min_by_key(|named| {
            (!named.is_enabled, named.package != root, named.package != package)
        })
    }

    pub fn resolve(
        &self,
        reference: &Reference,
        settings: &Settings,
        package: &str,
    ) -> Result<&Named> {
        match self.find(reference, &settings.root().name, package) {
            Some(named) if named.is_enabled => Ok(named),
            Some(_) => Err(Error::new(format!("{reference} is disabled"))),
            None => {
                let source = if let Reference::Source { source, .. } = reference {
                    Some(source)
                } else {
                    None
                };
                let alike = self.0.iter().filter(|(_, all)| {
                    all.iter().any(|named| named.source.is_some() == source.is_some())
                });
                let near = match source {
                    Some(source) if self.0.contains_key(reference.name()) => suggestion(
                        source,
                        self.0.values().flatten().filter_map(|named| named.source.as_deref()),
                    ),
                    _ => suggestion(
                        reference.name(),
                        alike
                            .map(|(name, _)| name.as_str())
                            .filter(|name| *name != reference.name()),
                    ),
                };
                let kinds = if source.is_some() { "source" } else { "model, seed or snapshot" };
                Err(Error::new(format!("{reference} names no {kinds}{near}")))
            }
        }
    }
}

/// The line of `node`, whose code starts at `start`, that names `other`.
pub(super) fn mention(node: &Node, start: &Origin, other: &str) -> Origin {
    let quoted = [format!("'{other}'"), format!("\"{other}\"")];
    let mut lines = node.text("raw_code").unwrap_or_default().lines();
    let offset = lines.position(|line| quoted.iter().any(|quoted| line.contains(quoted)));
    Origin { line: start.line + offset.unwrap_or(0), ..start.clone() }
}

fn check_access(
    settings: &Settings,
    node: &Node,
    parent: &Named,
    reference: &Reference,
) -> Result<()> {
    let is_outside = |group: &Value| group.is_null() || group != node.detail("group");
    let is_restricted =
        || data::is_true(&settings.package(&parent.package).rendered.json("restrict-access"));
    if parent.private_to.as_ref().is_some_and(is_outside)
        && node.resource_type == ResourceType::Model
    {
        return Err(Error::new(format!(
            "{reference} is private to the group {}",
            data::text(&parent.group)
        )));
    } else if parent.package != node.package_name && !parent.is_public && is_restricted() {
        return Err(Error::new(format!(
            "{reference} is not public, and its package restricts access"
        )));
    }
    Ok(())
}

/// A test of something that is missing or disabled is disabled, as in dbt, with a warning if it is
/// missing.
fn link_one(
    settings: &Settings,
    names: &Names,
    Parsed { node, code, references }: &mut Parsed,
) -> Result<Option<Error>> {
    let (mut refs, mut sources) = (Vec::new(), Vec::new());
    let is_test = matches!(node.resource_type, ResourceType::Test | ResourceType::UnitTest);
    for reference in references.iter() {
        let at = |cause: Error| cause.or_at(&mention(node, &code.origin, reference.name()));
        let parent = match names.resolve(reference, settings, &node.package_name) {
            Ok(parent) => parent,
            Err(cause) if is_test => {
                let warning =
                    at(cause
                        .reworded(|text| format!("the test {} is left out: {text}", node.name)));
                node.config.insert("enabled".into(), false.into());
                return Ok(names.find(reference, "", "").is_none().then_some(warning));
            }
            Err(cause) => return Err(at(cause)),
        };
        check_access(settings, node, parent, reference).map_err(at)?;
        let owner = node
            .text("file_key_name")
            .and_then(|key| key.split_once('.'))
            .filter(|(section, _)| *section != "sources");
        if owner.is_some_and(|(_, name)| name == reference.name()) {
            node.details.extend([
                ("attached_node".into(), json!(parent.unique_id)),
                ("group".into(), parent.group.clone()),
            ]);
        }
        node.depends_on.nodes.push(parent.unique_id.clone());
        match reference {
            Reference::Node { package, name, version } => {
                refs.push(json!({"name": name, "package": package, "version": version}))
            }
            Reference::Source { source, name } => sources.push(json!([source, name])),
        }
    }
    let mut seen = HashSet::default();
    node.depends_on.nodes.retain(|id| seen.insert(id.clone()));
    if !matches!(
        node.resource_type,
        ResourceType::Seed | ResourceType::Source | ResourceType::UnitTest
    ) {
        node.details.extend([("refs".into(), refs.into()), ("sources".into(), sources.into())]);
    }
    Ok(None)
}

fn check_config(node: &Node, groups: &HashSet<&str>) -> Result<()> {
    let choices: [(&str, &[&str]); 2] =
        [("access", &["private", "protected", "public"]), ("severity", &["warn", "error"])];
    for (name, choices) in choices {
        let value = node.setting(name).as_str().map(str::to_lowercase);
        if let Some(value) = value.filter(|value| !choices.contains(&value.as_str())) {
            return Err(Error::new(format!(
                "{name} must be one of {}, not {value}",
                choices.join(", ")
            )));
        }
    }
    match node.setting("group").as_str().filter(|group| !groups.contains(group)) {
        Some(group) => Err(Error::new(format!(
            "there is no group {group}{}",
            suggestion(group, groups.iter().copied())
        ))),
        None => Ok(()),
    }
}

pub(super) fn link(
    settings: &Settings,
    mut all: Vec<Parsed>,
    contents: &mut Contents,
) -> Result<()> {
    all.iter().for_each(|parsed| contents.names.add(&parsed.node));
    let Contents { manifest, groups, names, code: codes, .. } = contents;
    let groups = groups.values().filter_map(|group| group["name"].as_str()).collect();
    let disabled: HashSet<_> = all
        .iter()
        .filter(|parsed| !is_enabled(&parsed.node))
        .map(|parsed| parsed.node.unique_id.clone())
        .collect();
    // By unique id, by relation, and by the name that `ref` takes.
    let mut taken: HashMap<String, Origin> = HashMap::default();
    let linked = all.par_iter_mut().map(|parsed| {
        parsed.node.depends_on.nodes.retain(|id| !disabled.contains(id));
        if is_enabled(&parsed.node) { link_one(settings, names, parsed) } else { Ok(None) }
    });
    let linked: Vec<_> = linked.collect();
    manifest.nodes.reserve(all.len());
    codes.reserve(all.len());
    for (Parsed { node, code, .. }, warning) in all.into_iter().zip(linked) {
        warning?.map_or(Ok(()), |warning| settings.warn(&warning))?;
        if !is_enabled(&node) {
            manifest.disabled.entry(node.unique_id.clone()).or_default().push(node);
            continue;
        }
        check_config(&node, &groups).map_err(|cause| cause.or_at(&code.origin))?;
        let is_built = matches!(
            node.resource_type,
            ResourceType::Model | ResourceType::Seed | ResourceType::Snapshot
        );
        let name = if is_built {
            node.unique_id.split_once('.').map_or("", |(_, name)| name)
        } else {
            &node.unique_id
        };
        if let Some(other) = taken.insert(name.to_owned(), code.origin.clone()) {
            return Err(Error::at(
                &code.origin,
                format!("{} is also defined at {}", node.name, Place(&other)),
            ));
        }
        let relation = (is_built && !node.is_ephemeral()).then(|| name_of(&node));
        if let Some((relation, other)) = relation.and_then(|name| {
            Some((name.to_sql(), taken.insert(identity(&name), code.origin.clone())?))
        }) {
            return Err(Error::at(
                &code.origin,
                format!("{} would land in {relation}, and so would {}", node.name, Place(&other)),
            ));
        }
        let section = match node.resource_type {
            ResourceType::Source => &mut manifest.sources,
            ResourceType::Exposure => &mut manifest.exposures,
            ResourceType::Metric => &mut manifest.metrics,
            ResourceType::SemanticModel => &mut manifest.semantic_models,
            ResourceType::SavedQuery => &mut manifest.saved_queries,
            ResourceType::UnitTest => &mut manifest.unit_tests,
            _ => &mut manifest.nodes,
        };
        codes.insert(node.unique_id.clone(), code);
        section.insert(node.unique_id.clone(), node);
    }
    Ok(())
}
