//! `state:`: how the project differs from an earlier manifest.
//!
//! A node is compared with the one of the same unique id. Config is compared as it was written,
//! before Jinja, so that a change of target is no change. A digest that dbt takes of Python objects
//! can prove two things equal, but never different: then the fields themselves decide, so manifests
//! of different writers compare as two of dbt's would.
//!
//! What is new is modified in every aspect that its kind has, with dbt's exception: a new source,
//! exposure, metric, semantic model or saved query is not matched by plain `state:modified`.

mod content;
mod contract;
mod macros;

use foldhash::HashMap;

use self::content::Pair;
use crate::error::look_up;
use crate::methods::Found;
use crate::{Context, Error, Graph, Manifest, Node, ResourceType, Result};

#[derive(Clone, Copy, PartialEq)]
enum Check {
    New,
    Old,
    Modified,
    Unmodified,
    Only(Aspect),
}

/// One way in which a node can change.
#[derive(Clone, Copy, PartialEq)]
enum Aspect {
    Body,
    Configs,
    Descriptions,
    Relation,
    Contract,
    Macros,
}

const CHECKS: [(&str, Check); 10] = [
    ("new", Check::New),
    ("old", Check::Old),
    ("modified", Check::Modified),
    ("unmodified", Check::Unmodified),
    ("modified.body", Check::Only(Aspect::Body)),
    ("modified.configs", Check::Only(Aspect::Configs)),
    ("modified.persisted_descriptions", Check::Only(Aspect::Descriptions)),
    ("modified.relation", Check::Only(Aspect::Relation)),
    ("modified.macros", Check::Only(Aspect::Macros)),
    ("modified.contract", Check::Only(Aspect::Contract)),
];

const IS_NEW: &str = "it is new";

pub(crate) fn find(graph: &Graph, context: &Context, value: &str) -> Result<Found> {
    let check = look_up("state", value, &CHECKS)?;
    let missing = || Error::new("it needs --state, with the manifest.json to compare with");
    let state = context.state.ok_or_else(missing)?;
    let mut comparison = Comparison {
        rendered: is_rendered(state),
        macros: macros::changed(graph.manifest, state),
        warnings: Vec::new(),
    };
    let mut found = Found::from(graph.set([]));
    for &id in &graph.sorted {
        let new = graph.nodes[id];
        let old = state.get(&new.unique_id);
        let (matches, note) = match check {
            Check::New => (old.is_none(), None),
            Check::Old => (old.is_some(), None),
            Check::Unmodified => (comparison.any(old, new)?.is_none(), None),
            Check::Modified => comparison.any(old, new).map(|note| (note.is_some(), note))?,
            Check::Only(aspect) => {
                comparison.one(aspect, old, new).map(|note| (note.is_some(), note))?
            }
        };
        if matches {
            found.nodes.insert(id);
            found.notes.extend(note.map(|note| (id, note)));
        }
    }
    if matches!(check, Check::Modified | Check::Unmodified | Check::Only(Aspect::Contract)) {
        contract::check_removed(graph.manifest, state, &mut comparison.warnings)?;
    }
    Ok(Found { warnings: comparison.warnings, ..found })
}

/// Whether a dbt before 1.12 wrote it: those render much of `unrendered_config`.
fn is_rendered(state: &Manifest) -> bool {
    let version = state.metadata.get("dbt_version").and_then(|version| version.as_str());
    let minor = version.and_then(|version| version.strip_prefix("1.")?.split('.').next());
    minor.and_then(|minor| minor.parse::<u32>().ok()).is_some_and(|minor| minor < 12)
}

struct Comparison<'m> {
    rendered: bool,
    macros: HashMap<&'m str, &'m str>,
    warnings: Vec<String>,
}

impl Comparison<'_> {
    /// The first change of any sort, in words.
    fn any(&mut self, old: Option<&Node>, new: &Node) -> Result<Option<String>> {
        use Aspect::*;
        let kind = new.resource_type;
        let Some(old) = old else {
            if has_code(kind) || kind == ResourceType::UnitTest {
                return Ok(Some(IS_NEW.into()));
            }
            return self.one(Macros, None, new);
        };
        // First, so that a broken contract is reported whatever else has changed.
        let contract = self.one(Contract, Some(old), new)?;
        let aspects: &[_] = if new.is_generic_test() {
            &[Configs]
        } else {
            &[Body, Configs, Descriptions, Relation]
        };
        for &aspect in aspects {
            if let Some(change) = self.one(aspect, Some(old), new)? {
                return Ok(Some(change));
            }
        }
        match contract.or_else(|| Pair { old, new, rendered: self.rendered }.definition()) {
            None => self.one(Macros, Some(old), new),
            change => Ok(change),
        }
    }

    /// The change in one aspect, in words.
    fn one(&mut self, aspect: Aspect, old: Option<&Node>, new: &Node) -> Result<Option<String>> {
        let kind = new.resource_type;
        let applies = match aspect {
            Aspect::Macros => true,
            Aspect::Configs => kind != ResourceType::UnitTest,
            Aspect::Relation => has_code(kind) || kind == ResourceType::Source,
            Aspect::Body | Aspect::Descriptions | Aspect::Contract => has_code(kind),
        };
        Ok(match (aspect, old.map(|old| Pair { old, new, rendered: self.rendered })) {
            _ if !applies => None,
            (Aspect::Macros, _) => {
                let changed = new.depends_on.macros.iter().find_map(|id| self.macros.get(&**id));
                changed.map(|name| format!("the macro {name} changed"))
            }
            (_, None) => Some(IS_NEW.into()),
            (Aspect::Body, Some(pair)) => pair.body(&mut self.warnings),
            (Aspect::Configs, Some(pair)) => pair.config(),
            (Aspect::Descriptions, Some(pair)) => pair.descriptions(),
            (Aspect::Relation, Some(pair)) => pair.relation(),
            (Aspect::Contract, Some(pair)) => contract::change(pair.old, new, &mut self.warnings)?,
        })
    }
}

/// Whether the kind has a body of SQL or rows, and not only YAML.
fn has_code(kind: ResourceType) -> bool {
    kind.is_in_nodes() || kind == ResourceType::Function
}
