//! The YAML files beside the models: their entries, and which node each describes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::{HashMap, HashSet};
use hindsql_jinja::{BlockKind, Template, blocks, function};
use hindsql_selector::{Fields, ResourceType};
use serde_json::{Value, json};

use super::{config, each};
use crate::data;
use crate::error::{Error, Place, Result, refuse, suggestion};
use crate::settings::{File, Package, Settings, is_hook};
use crate::yaml::Yaml;

/// The sections whose entries describe a node that a file defines.
const DESCRIBING: [&str; 5] = ["models", "seeds", "snapshots", "analyses", "data_tests"];
const DEFINING: [&str; 3] = ["sources", "exposures", "groups"];
/// Their Jinja is another tool's, but for `config`.
const FOREIGN: [&str; 4] = ["metrics", "semantic_models", "saved_queries", "unit_tests"];
const LATE_KEYS: [&str; 5] =
    ["tests", "data_tests", "loaded_at_query", "metrics", "derived_semantics"];

/// One item of a section of a properties file.
#[derive(Debug)]
pub(super) struct Entry<'a> {
    pub package: &'a Package,
    pub file: &'a File,
    pub section: &'static str,
    pub name: String,
    /// After Jinja.
    pub yaml: Yaml,
    /// Before Jinja, if it has any.
    written: Option<Yaml>,
}

impl Entry<'_> {
    pub fn written(&self) -> &Yaml {
        self.written.as_ref().unwrap_or(&self.yaml)
    }
}

pub(super) fn files_of(
    settings: &Settings,
    is_wanted: impl Fn(&File) -> bool,
) -> Vec<(&Package, &File)> {
    let all = settings
        .packages
        .iter()
        .flat_map(|package| package.files.iter().map(move |file| (package, file)));
    all.filter(|(_, file)| is_wanted(file)).collect()
}

/// `doc()`, over the blocks of every Markdown file. The project's come first.
fn doc_function(settings: &Arc<Settings>) -> Result<hindsql_jinja::Value> {
    let docs = each(&files_of(settings, |file| file.extension() == "md"), |(package, file)| {
        let (text, globals) = (file.read()?, settings.yaml_globals(package).value());
        let blocks = blocks(&text, &file.origin())?
            .into_iter()
            .filter(|block| block.kind == BlockKind::Docs);
        blocks
            .map(|block| {
                let text = Template::compile(block.body, &block.body_origin)?.render(&globals)?;
                Ok((
                    package.name.clone(),
                    block.name.to_owned(),
                    hindsql_jinja::Value::from(text.trim()),
                ))
            })
            .collect()
    })?;
    let mut by_path = HashMap::default();
    for (package, name, text) in docs {
        by_path.insert(format!("{package}.{name}"), text.clone());
        by_path.entry(name).or_insert(text);
    }
    Ok(function(move |args| {
        let path = args.iter().map(hindsql_jinja::text).collect::<Vec<_>>().join(".");
        match by_path.get(&path) {
            Some(text) => Ok(text.clone()),
            None => refuse!(
                "there is no docs block {path}{}",
                suggestion(&path, by_path.keys().map(String::as_str))
            ),
        }
    }))
}

pub(super) fn read(settings: &Arc<Settings>) -> Result<Vec<Entry<'_>>> {
    let doc = doc_function(settings)?;
    let files = files_of(settings, |file| {
        file.kind != "docs" && ["yml", "yaml"].contains(&file.extension().as_str())
    });
    each(&files, |&(package, file)| {
        let mut document = Yaml::read(&file.path, &file.shown)?;
        let globals = settings.yaml_globals(package).with("doc", doc.clone()).value();
        let mut entries = Vec::new();
        for section in DESCRIBING.into_iter().chain(DEFINING).chain(FOREIGN) {
            let is_late = |key: &str, depth| match FOREIGN.contains(&section) {
                true => depth == 0 && key != "config",
                false => is_hook(key) || LATE_KEYS.contains(&key),
            };
            for yaml in document.take_list(section)? {
                let written = yaml.has_jinja().then(|| yaml.clone());
                let yaml =
                    if written.is_some() { yaml.rendered(&globals, &is_late)? } else { yaml };
                yaml.get("config").map_or(Ok(()), |config| config.require_mapping("config"))?;
                entries.push(Entry { package, file, section, name: yaml.name()?, yaml, written });
            }
        }
        Ok(entries)
    })
}

/// An entry, or one version of it, as it describes one node.
#[derive(Debug)]
pub(super) struct Description<'a> {
    pub entry: &'a Entry<'a>,
    /// Its place among the entry's `versions`.
    version: Option<usize>,
    pub latest_version: Value,
    is_used: AtomicBool,
}

impl<'a> Description<'a> {
    fn version_in(&self, entry: &'a Yaml) -> Option<&'a Yaml> {
        entry.get("versions")?.items().get(self.version?)
    }

    /// The version's own properties, then the entry's.
    fn layers(&self) -> impl Iterator<Item = &'a Yaml> {
        self.version_in(&self.entry.yaml).into_iter().chain([&self.entry.yaml])
    }

    pub fn version(&self) -> Value {
        self.version_in(&self.entry.yaml).map_or(Value::Null, |version| version.json("v"))
    }

    pub fn property(&self, name: &str) -> Option<&'a Yaml> {
        self.layers().find_map(|layer| layer.get(name))
    }

    pub fn tests(&self) -> Result<&'a [Yaml]> {
        let has_tests = |layer: &&Yaml| layer.get("data_tests").or(layer.get("tests")).is_some();
        self.layers().find(has_tests).map_or(Ok(&[]), tests_of)
    }

    pub fn columns(&self) -> Result<Vec<&'a Yaml>> {
        let own = self
            .version_in(&self.entry.yaml)
            .map_or(Ok(&[][..]), |version| version.list("columns"))?;
        let (rules, own): (Vec<_>, Vec<_>) =
            own.iter().partition(|column| column.get("include").is_some());
        let is_kept = |column: &&Yaml| {
            let (name, listed) = (column.text("name").unwrap_or_default(), |rule: &Yaml, key| {
                data::texts(&rule.json(key))
            });
            rules.iter().all(|rule| {
                listed(rule, "include")
                    .iter()
                    .any(|each| ["all", "*", &name].contains(&each.as_str()))
                    && !listed(rule, "exclude").contains(&name)
            })
        };
        Ok(self.entry.yaml.list("columns")?.iter().filter(is_kept).chain(own).collect())
    }

    fn config_in(&self, entry: &'a Yaml, also: &[&str]) -> Fields {
        let mut config = Fields::new();
        for layer in [entry].into_iter().chain(self.version_in(entry)) {
            let mut own = data::fields(layer.json("config"));
            own.extend(
                also.iter().filter_map(|&name| Some((name.to_owned(), layer.get(name)?.to_json()))),
            );
            deep_merge(&mut config, own);
        }
        config
    }

    /// Its config after Jinja, and as dbt keeps it for comparing.
    pub fn config(&self) -> (Fields, Fields) {
        let rendered =
            self.config_in(&self.entry.yaml, &["meta", "docs", "group", "contract", "access"]);
        let mut compared = rendered.clone();
        deep_merge(&mut compared, self.config_in(self.entry.written(), &[]));
        (rendered, compared)
    }
}

/// As dbt merges: mappings by key, and lists with the later one's items first.
fn deep_merge(into: &mut Fields, more: Fields) {
    for (name, value) in more {
        match (into.entry(name).or_insert(Value::Null), value) {
            (Value::Object(fields), Value::Object(more)) => deep_merge(fields, more),
            (Value::Array(items), Value::Array(more)) => drop(items.splice(..0, more)),
            (place, value) => *place = value,
        }
    }
}

pub(super) fn tests_of(owner: &Yaml) -> Result<&[Yaml]> {
    match (owner.list("data_tests")?, owner.list("tests")?) {
        ([_, ..], [older, ..]) => {
            Err(older.error("there are both `tests` and `data_tests`; keep one"))
        }
        (tests, []) | ([], tests) => Ok(tests),
    }
}

pub(super) fn tags_of(owner: &Yaml) -> Vec<String> {
    let places = [Some(owner), owner.get("config")].into_iter().flatten();
    places.flat_map(|place| data::texts(&place.json("tags"))).collect()
}

pub(super) fn meta_of(owner: &Yaml) -> Fields {
    let places = [Some(owner), owner.get("config")].into_iter().flatten();
    places.flat_map(|place| data::fields(place.json("meta"))).collect()
}

/// The manifest's `columns`.
pub(super) fn describe_columns<'a>(columns: impl IntoIterator<Item = &'a Yaml>) -> Result<Value> {
    let describe = |column: &Yaml| {
        let (name, meta, tags) = (column.name()?, meta_of(column), tags_of(column));
        let described = json!({
            "name": name, "description": column.text("description").unwrap_or_default(),
            "meta": meta, "data_type": column.text("data_type"), "quote": column.json("quote"),
            "constraints": data::items(&column.json("constraints")), "tags": tags,
            "config": {"meta": meta, "tags": tags},
        });
        Ok((name, described))
    };
    columns.into_iter().map(describe).collect::<Result<Fields>>().map(Value::Object)
}

pub(super) struct Descriptions<'a> {
    pub all: Vec<Description<'a>>,
    /// By section, and the name that the node has before it is described.
    by_name: HashMap<(&'static str, String), Vec<usize>>,
    defined: HashSet<(&'a str, String)>,
    settings: &'a Settings,
}

impl<'a> Descriptions<'a> {
    pub fn of(settings: &'a Settings, entries: &'a [Entry<'a>]) -> Result<Self> {
        let files =
            files_of(settings, |file| ["sql", "py", "csv"].contains(&file.extension().as_str()));
        let defined =
            files.into_iter().map(|(package, file)| (package.name.as_str(), file.stem())).collect();
        let mut found = Self { all: Vec::new(), by_name: HashMap::default(), defined, settings };
        for entry in entries.iter().filter(|entry| DESCRIBING.contains(&entry.section)) {
            let versions = entry.yaml.list("versions")?;
            let order = |v: &Value| (data::text(v).parse::<f64>().ok(), data::text(v));
            let newest = versions
                .iter()
                .map(|version| version.json("v"))
                .reduce(|a, b| if order(&b) > order(&a) { b } else { a });
            let latest =
                entry.yaml.get("latest_version").map(Yaml::to_json).or(newest).unwrap_or_default();
            if versions.is_empty() {
                found.add(entry.name.clone(), entry, None, Value::Null)?;
            }
            for (position, version) in versions.iter().enumerate() {
                let number =
                    version.text("v").ok_or_else(|| version.error("a version needs its `v`"))?;
                let mut stem = version
                    .text("defined_in")
                    .unwrap_or_else(|| format!("{}_v{number}", entry.name));
                if number == data::text(&latest) && !found.is_defined_beside(entry, &stem) {
                    stem.clone_from(&entry.name);
                }
                found.add(stem, entry, Some(position), latest.clone())?;
            }
        }
        Ok(found)
    }

    fn is_defined_beside(&self, entry: &'a Entry, stem: &str) -> bool {
        self.defined.contains(&(entry.package.name.as_str(), stem.to_owned()))
    }

    /// Whether `dbt_project.yml` turns off the file `stem` of `package`, as a project does to put
    /// its own in its place.
    fn is_disabled(&self, package: &Package, stem: &str) -> bool {
        package.files.iter().filter(|file| file.stem() == stem).any(|file| {
            let kind = if file.kind == "seeds" { ResourceType::Seed } else { ResourceType::Model };
            let mut node = super::nodes::named(package, &file.original, kind, &file.relative, stem);
            config::begin(&mut node, package);
            config::end(&mut node, self.settings);
            !config::is_enabled(&node)
        })
    }

    fn add(
        &mut self,
        name: String,
        entry: &'a Entry<'a>,
        version: Option<usize>,
        latest_version: Value,
    ) -> Result<()> {
        let places = self.by_name.entry((entry.section, name)).or_default();
        let mut others = places.iter().map(|&place| self.all[place].entry);
        if let Some(other) = others.find(|other| other.package.name == entry.package.name) {
            return Err(entry.yaml.error(format!(
                "{} is also described at {}",
                entry.name,
                Place(&other.yaml.origin)
            )));
        }
        places.push(self.all.len());
        self.all.push(Description {
            entry,
            version,
            latest_version,
            is_used: AtomicBool::new(false),
        });
        Ok(())
    }

    /// That of the node `name` of `package`: its package's own, or that of one with no such node in use.
    pub fn take(
        &self,
        section: &'static str,
        package: &Package,
        name: &str,
    ) -> Option<&Description<'a>> {
        let mut found =
            self.by_name.get(&(section, name.to_owned()))?.iter().map(|&place| &self.all[place]);
        let own = found.clone().find(|each| each.entry.package.name == package.name);
        let found = own.or_else(|| {
            found.find(|each| {
                !self.is_defined_beside(each.entry, name)
                    || self.is_disabled(each.entry.package, name)
            })
        })?;
        found.is_used.store(true, Ordering::Relaxed);
        Some(found)
    }

    pub fn unused(&self) -> impl Iterator<Item = Error> {
        self.all.iter().filter(|each| !each.is_used.load(Ordering::Relaxed)).map(
            |Description { entry, .. }| {
                let near =
                    suggestion(&entry.name, self.defined.iter().map(|(_, stem)| stem.as_str()));
                entry.yaml.error(format!(
                    "{} is described, but is not among the {}{near}",
                    entry.name, entry.section
                ))
            },
        )
    }
}
