//! `path:` and `file:`.
//!
//! dbt expands a path pattern in the root project's folder, then takes each node whose file, or a
//! folder above that file, or whose YAML file, is among the results. There is no folder here, so the
//! files that the manifest names in the root project stand for it.
//!
//! A package's nodes have paths from their own package's folder, and dbt compares them all the same.
//! So `path:models` takes a package's `models/util/days.sql`, while `path:models/util` takes it only
//! if the root project has such a folder too.

use foldhash::{HashMap, HashSet};

use crate::pattern::{Pattern, wildcard};
use crate::set::Set;
use crate::{Error, Graph, Node, Result};

/// The root project's paths, and whether each is a folder. The root itself is the empty path.
pub(crate) type Entries<'a> = HashMap<&'a str, bool>;

pub(crate) fn entries<'a>(graph: &Graph<'a>) -> Entries<'a> {
    let manifest = graph.manifest;
    let root = manifest.project_name();
    let is_root = |package: &str| root.is_none_or(|root| root == package);
    let mut entries = Entries::default();
    let mut add = |file: &'a str| {
        entries.entry(file).or_insert(false);
        for folder in folders(file) {
            if entries.insert(folder, true) == Some(true) {
                break;
            }
        }
    };
    for node in manifest.all().chain(manifest.disabled.values().flatten()) {
        if is_root(&node.package_name) {
            add(&node.original_file_path);
        }
        patch(node).filter(|(package, _)| is_root(package)).inspect(|(_, file)| add(file));
    }
    let macros = manifest.macros.values().filter(|found| is_root(&found.package_name));
    macros.filter_map(|found| found.details.get("original_file_path")?.as_str()).for_each(add);
    entries
}

pub(super) fn find(graph: &Graph, entries: &Entries, value: &str) -> Result<Set> {
    let glob = Glob::new(value)?;
    let matching = entries.iter().filter(|(path, is_folder)| glob.matches(path, **is_folder));
    let found: HashSet<_> = matching.map(|(path, _)| *path).collect();
    Ok(graph.filter(|node| {
        let file = node.original_file_path.as_str();
        found.contains(file)
            || folders(file).any(|folder| found.contains(folder))
            || patch(node).is_some_and(|(_, file)| found.contains(file))
    }))
}

/// The name of a node's file, with and without its extension.
pub(crate) fn name_and_stem(node: &Node) -> [&str; 2] {
    let name = node.original_file_path.rsplit('/').next().unwrap_or_default();
    [name, name.rsplit_once('.').map_or(name, |(stem, _)| stem)]
}

/// The package and path of the YAML file that describes a node.
fn patch(node: &Node) -> Option<(&str, &str)> {
    let path = node.text("patch_path")?;
    Some(path.split_once("://").unwrap_or((&node.package_name, path)))
}

/// The folders above a path, from the nearest to the root.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[..at]).chain([""])
}

struct Glob {
    /// None is `**`: any number of folders.
    parts: Vec<Option<Pattern>>,
    only_folders: bool,
}

impl Glob {
    fn new(value: &str) -> Result<Self> {
        if value.starts_with('/') {
            return Err(Error::new("a path must be relative to the project's folder"));
        }
        let parts = value.split('/').filter(|part| !matches!(*part, "" | "."));
        let parts = parts.map(|part| match part {
            "**" => Ok(None),
            _ if part.contains("**") => Err(Error::new("'**' must be a whole part of a path")),
            _ => Ok(Some(Pattern::new(part))),
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        if parts.is_empty() && !value.ends_with('/') {
            return Err(Error::new("the path is empty; the project's folder is './'"));
        }
        let only_folders = value.ends_with('/') || parts.last().is_some_and(Option::is_none);
        Ok(Self { parts, only_folders })
    }

    fn matches(&self, path: &str, is_folder: bool) -> bool {
        let takes = |part: &Option<Pattern>, name| part.as_ref().is_some_and(|p| p.matches(name));
        (is_folder || !self.only_folders)
            && wildcard(&self.parts, path.split_terminator('/'), Option::is_none, takes)
    }
}
