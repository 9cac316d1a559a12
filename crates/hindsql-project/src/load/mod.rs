//! From a project's files to its manifest.
//!
//! 1. `properties` reads the YAML files into entries.
//! 2. `nodes` renders each SQL file, with its entry, to find its config and its references.
//!    `generic_tests`, `sources` and `declared` make the nodes that exist only in YAML.
//!    `settling` ends each one's config, and says where it lands.
//! 3. `links` turns references into edges.
//!
//! Steps 1 and 2 run on every core. Nothing is cached between commands, so nothing can be stale.
//! Of several mistakes, the one reported is the first in the order of the files.

mod config;
mod declared;
mod generic_tests;
mod links;
mod nodes;
mod properties;
mod settling;
mod sources;

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
pub(crate) use generic_tests::render_test;
use hindsql_jinja::{Origin, Template};
use hindsql_selector::{Fields, Manifest, Node, Selectors};
pub(crate) use links::Names;
use rayon::prelude::*;
pub(crate) use sources::reads_files;

use crate::context::{Plain, Reference};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::yaml::Yaml;

#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub manifest: Manifest,
    pub groups: Fields,
    pub selectors: Selectors,
    pub names: Names,
    /// By unique id.
    pub code: HashMap<String, Code>,
}

/// Where a node is written, and what it runs.
#[derive(Debug)]
pub(crate) struct Code {
    pub origin: Origin,
    pub body: Body,
    /// A mistake that matters only if the node is selected.
    pub doubt: Option<Error>,
}

impl Code {
    fn new(body: Body, origin: Origin) -> Self {
        Self { origin, body, doubt: None }
    }
}

#[derive(Debug)]
pub(crate) enum Body {
    Sql(Template),
    GenericTest,
    Seed(PathBuf),
    Python,
    /// It never runs.
    None,
}

/// A node without its edges.
struct Parsed {
    node: Node,
    code: Code,
    references: Vec<Reference>,
}

/// `work` of each item, on every core and in order.
fn each<I: Sync, T: Send>(
    items: &[I],
    work: impl Fn(&I) -> Result<Vec<T>> + Sync + Send,
) -> Result<Vec<T>> {
    let results: Vec<_> = items.par_iter().map(work).collect();
    Ok(results.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

impl Contents {
    pub fn load(settings: &Arc<Settings>) -> Result<Self> {
        let entries = properties::read(settings)?;
        let descriptions = properties::Descriptions::of(settings, &entries)?;
        let mut parsed = nodes::parse_all(settings, &entries, &descriptions)?;
        parsed.extend(each(&descriptions.all, |description| {
            generic_tests::of_node(settings, description)
        })?);
        parsed.extend(each(&entries, |entry| sources::parse(settings, entry, &entries))?);
        parsed.extend(declared::parse_all(settings, &entries)?);
        descriptions.unused().try_for_each(|warning| settings.warn(&warning))?;

        let groups = declared::groups(&entries)?;
        let mut contents = Self { groups, selectors: selectors(settings)?, ..Self::default() };
        contents.manifest.macros = settings.macros.to_manifest();
        contents.manifest.metadata = crate::artifacts::project_metadata(settings);
        links::link(settings, parsed, &mut contents)?;
        Ok(contents)
    }

    pub fn origin_of(&self, node: &Node) -> Origin {
        let unknown = || crate::error::origin(node.original_file_path.as_str(), 0);
        self.code.get(&node.unique_id).map_or_else(unknown, |code| code.origin.clone())
    }

    /// The line of `node` that names `other`, or else its first.
    pub fn mention(&self, node: &Node, other: &str) -> Origin {
        links::mention(node, &self.origin_of(node), other)
    }
}

fn selectors(settings: &Settings) -> Result<Selectors> {
    const FILE: &str = "selectors.yml";
    let Some(file) = Yaml::read_if_any(&settings.root().folder.join(FILE), FILE)? else {
        return Ok(Selectors::default());
    };
    let globals = Plain::new(&settings.basics).with("target", settings.target.value()).value();
    let file = file.rendered(&globals, &|_, _| false)?;
    Selectors::parse(&file.to_json())
        .map_err(|cause| Error::from(cause).or_at(&crate::error::origin(FILE, 0)))
}
