//! The nodes that have code of their own: models, seeds, snapshots, singular tests, analyses and
//! the project's hooks.

use std::sync::{Arc, LazyLock};

use hindsql_jinja::{BlockKind, Origin, Template, blocks, written_keywords};
use hindsql_selector::{Checksum, Fields, Node, ResourceType};
use regex::Regex;
use serde_json::{Value, json};

use super::properties::{Description, Descriptions, Entry, describe_columns, files_of};
use super::settling::finish;
use super::{Body, Code, Parsed, config, each};
use crate::context::Scope;
use crate::error::{Error, Result};
use crate::settings::{File, Package, Settings};
use crate::{data, files};

/// dbt digests only the path of a larger seed.
const DIGESTED_SEED_BYTES: u64 = 1 << 20;

/// So that a node's map is made once.
const USUAL_DETAILS: usize = 24;

/// A node with only its names. `path` is from the folder of its kind.
pub(super) fn named(
    package: &Package,
    file: &str,
    kind: ResourceType,
    path: &str,
    name: &str,
) -> Node {
    let folders = path.rsplit_once('/').into_iter().flat_map(|(folders, _)| folders.split('/'));
    Node {
        unique_id: format!("{}.{}.{name}", kind.name(), package.name),
        name: name.to_owned(),
        resource_type: kind,
        package_name: package.name.clone(),
        path: path.to_owned(),
        original_file_path: file.to_owned(),
        fqn: [package.name.as_str()]
            .into_iter()
            .chain(folders)
            .chain([name])
            .map(str::to_owned)
            .collect(),
        details: Fields::with_capacity(USUAL_DETAILS),
        ..Node::default()
    }
}

pub(super) fn set(node: &mut Node, details: Value) {
    node.details.extend(data::fields(details));
}

pub(super) fn checksum(name: &str, checksum: String) -> Option<Checksum> {
    Some(Checksum { name: name.to_owned(), checksum })
}

fn text_checksum(text: &str) -> Option<Checksum> {
    checksum("sha256", data::sha256(text.split_whitespace().collect::<Vec<_>>().join(" ")))
}

fn seed_checksum(file: &File) -> Result<Option<Checksum>> {
    let unreadable = |cause| files::failed("read", &file.path, cause);
    if file.path.metadata().map_err(unreadable)?.len() > DIGESTED_SEED_BYTES {
        return Ok(checksum("path", file.original.clone()));
    }
    let bytes = std::fs::read(&file.path).map_err(unreadable)?;
    Ok(checksum(
        "sha256",
        data::sha256(String::from_utf8_lossy(&bytes).replace("\r\n", "\n").trim()),
    ))
}

/// A node whose code has not been rendered.
struct Draft {
    node: Node,
    code: Code,
}

impl Draft {
    fn new(mut node: Node, text: &str, origin: Origin) -> Result<Self> {
        set(&mut node, json!({"raw_code": text, "language": "sql"}));
        Ok(Self { node, code: Code::new(Body::Sql(Template::compile(text, &origin)?), origin) })
    }
}

fn drafts(package: &Package, file: &File) -> Result<Vec<Draft>> {
    let named = |kind, path: &str, name: &str| named(package, &file.original, kind, path, name);
    let (kind, path) = match (file.kind, file.extension().as_str()) {
        ("seeds", "csv") => {
            let node = Node {
                checksum: seed_checksum(file)?,
                ..named(ResourceType::Seed, &file.relative, &file.stem())
            };
            let origin = Origin { line: 0, ..file.origin() };
            return Ok(vec![Draft {
                node,
                code: Code::new(Body::Seed(file.path.clone()), origin),
            }]);
        }
        ("models", "sql" | "py") => (ResourceType::Model, file.relative.clone()),
        ("snapshots", "sql") => (ResourceType::Snapshot, file.relative.clone()),
        ("analyses", "sql") => (ResourceType::Analysis, format!("analysis/{}", file.relative)),
        ("tests", "sql") if !file.holds_macros() && !file.relative.starts_with("fixtures/") => {
            (ResourceType::Test, file.relative.clone())
        }
        _ => return Ok(Vec::new()),
    };
    let (text, origin) = file.read_code()?;
    let text = text.as_str();
    let mut node = Node { checksum: text_checksum(text), ..named(kind, &path, &file.stem()) };
    if file.extension() == "py" {
        set(&mut node, json!({"raw_code": text, "language": "python"}));
        return Ok(vec![Draft { node, code: Code::new(Body::Python, origin) }]);
    } else if kind != ResourceType::Snapshot {
        return Ok(vec![Draft::new(node, text, origin)?]);
    }
    let snapshots =
        blocks(text, &origin)?.into_iter().filter(|block| block.kind == BlockKind::Snapshot);
    snapshots
        .map(|block| {
            let fqn = node.fqn.iter().cloned().chain([block.name.to_owned()]).collect();
            let node =
                Node { fqn, checksum: node.checksum.clone(), ..named(kind, &path, block.name) };
            Draft::new(node, block.body, block.body_origin)
        })
        .collect()
}

fn yaml_snapshot(entry: &Entry) -> Result<Option<Draft>> {
    let relation = entry.yaml.get("relation").filter(|_| entry.section == "snapshots");
    let Some(relation) = relation else { return Ok(None) };
    let (file, name) = (entry.file, &entry.name);
    let node = named(entry.package, &file.original, ResourceType::Snapshot, &file.relative, name);
    let node = Node { path: format!("{name}.sql"), checksum: text_checksum(&file.read()?), ..node };
    let text = format!("select * from {{{{ {} }}}}", data::text(&relation.to_json()));
    Draft::new(node, &text, relation.origin.clone()).map(Some)
}

fn project_hooks(settings: &Arc<Settings>, package: &Package) -> Result<Vec<Parsed>> {
    let mut found = Vec::new();
    for when in ["on-run-start", "on-run-end"] {
        for (index, hook) in
            package.rendered.get(when).into_iter().flat_map(|hooks| hooks.items()).enumerate()
        {
            let (name, text) =
                (format!("{}-{when}-{index}", package.name), data::text(&hook.to_json()));
            let mut node = named(
                package,
                "./dbt_project.yml",
                ResourceType::Operation,
                &format!("hooks/{name}.sql"),
                &name,
            );
            (node.tags, node.checksum) = (vec![when.to_owned()], text_checksum(&text));
            set(&mut node, json!({"index": index}));
            found.push(parse(settings, Draft::new(node, &text, hook.origin.clone())?, None)?);
        }
    }
    Ok(found)
}

pub(super) fn parse_all(
    settings: &Arc<Settings>,
    entries: &[Entry],
    descriptions: &Descriptions,
) -> Result<Vec<Parsed>> {
    let described = |package: &Package, draft: Draft| {
        let section = match draft.node.resource_type {
            ResourceType::Seed => "seeds",
            ResourceType::Snapshot => "snapshots",
            ResourceType::Analysis => "analyses",
            ResourceType::Test => "data_tests",
            _ => "models",
        };
        let description = descriptions.take(section, package, &draft.node.name);
        parse(settings, draft, description)
    };
    let mut parsed = each(&files_of(settings, |_| true), |(package, file)| {
        drafts(package, file)?.into_iter().map(|draft| described(package, draft)).collect()
    })?;
    parsed.extend(each(entries, |entry| {
        yaml_snapshot(entry)?.into_iter().map(|draft| described(entry.package, draft)).collect()
    })?);
    parsed.extend(each(&settings.packages, |package| project_hooks(settings, package))?);
    Ok(parsed)
}

fn describe(node: &mut Node, description: &Description) -> Result<()> {
    let (entry, version) = (description.entry, description.version());
    if !version.is_null() {
        let label = format!("v{}", data::text(&version));
        node.unique_id = format!("model.{}.{}.{label}", node.package_name, entry.name);
        node.name.clone_from(&entry.name);
        node.fqn.pop();
        node.fqn.extend([entry.name.clone(), label]);
    }
    let property = |name| description.property(name).map_or(Value::Null, |value| value.to_json());
    let text = description.property("description").map(|text| data::text(&text.to_json()));
    set(
        node,
        json!({
            "patch_path": format!("{}://{}", entry.package.name, entry.file.original),
            "description": text.unwrap_or_default(),
        }),
    );
    node.details.insert("columns".into(), describe_columns(description.columns()?)?);
    if node.resource_type == ResourceType::Model {
        set(
            node,
            json!({
                "version": version, "latest_version": description.latest_version,
                "deprecation_date": property("deprecation_date"), "time_spine": property("time_spine"),
                "constraints": data::items(&property("constraints")),
            }),
        );
    }
    Ok(())
}

fn parse(
    settings: &Arc<Settings>,
    Draft { mut node, code }: Draft,
    description: Option<&Description>,
) -> Result<Parsed> {
    set(&mut node, json!({"description": "", "columns": {}, "patch_path": null}));
    description.map_or(Ok(()), |description| describe(&mut node, description))?;
    let package = settings.package(&node.package_name);
    config::begin(&mut node, package);
    if matches!(code.body, Body::Python) {
        node.config.insert("materialized".into(), "table".into());
    }
    if let Some((rendered, written)) = description.map(Description::config) {
        config::add(&mut node, rendered, written);
    }
    let written = node.text("raw_code").and_then(|text| written_keywords(text, "config"));
    let mut doubt = None;
    let render = |scope: &Arc<Scope>| match &code.body {
        Body::Sql(template) => render_first(scope, template).map(|found| doubt = found),
        Body::Python => python_calls(scope, &code.origin),
        _ => Ok(()),
    };
    let (node, references) = finish(settings, node, written, render, &code.origin)
        .map_err(|cause| cause.or_at(&code.origin))?;
    Ok(Parsed { node, code: Code { doubt, ..code }, references })
}

/// dbt's first pass forgives undefined values, since some are set only when `execute` is. Gives the
/// error to come if one is a name that nothing sets, such as a misspelt macro's.
fn render_first(scope: &Arc<Scope>, template: &Template) -> Result<Option<Error>> {
    let Err(failure) = template.render(&scope.globals()) else { return Ok(None) };
    if failure.message.ends_with("is undefined") {
        scope.take_found();
        template.render_leniently(&scope.globals())?;
    } else {
        return Err(failure.into());
    }
    let name = failure
        .message
        .split(|each: char| !each.is_alphanumeric() && each != '_')
        .find(|word| !word.is_empty());
    let tags = scope.node.text("raw_code").unwrap_or_default().split("{%").skip(1);
    let mut heads = tags.filter_map(|tag| tag.split(['=', '%']).next()?.split(" in ").next());
    let is_set = name.is_some_and(|name| heads.any(|head| head.contains(name)));
    Ok((failure.trace.len() == 1 && !is_set).then(|| failure.into()))
}

/// A Python model is never run, but its calls of `dbt.ref` place it in the graph.
fn python_calls(scope: &Arc<Scope>, origin: &Origin) -> Result<()> {
    static CALL: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?m)^[^#\n]*?\bdbt\.((?:ref|source|config)\([^()]*\))").ok());
    for call in CALL
        .iter()
        .flat_map(|call| call.captures_iter(scope.node.text("raw_code").unwrap_or_default()))
    {
        // Python that is not also Jinja is beyond us, and no mistake.
        drop(scope.render(&format!("{{{{ {} }}}}", &call[1]), origin));
    }
    Ok(())
}

/// `path` without its first folder, which is how dbt names a generic test's place.
pub(super) fn below_top(path: &str) -> &str {
    path.split_once('/').map_or(path, |(_, rest)| rest)
}
