//! Generic tests: each use of one in YAML is a node, named and identified as dbt does it, so that
//! dbt's artifacts and ours speak of the same tests.

use std::sync::Arc;

use hindsql_jinja::{Origin, Template, dict, from_json, keywords, list};
use hindsql_selector::{Fields, ResourceType};
use serde_json::{Value, json};

use super::nodes::{below_top, checksum, named, set};
use super::properties::{Description, Entry, tags_of, tests_of};
use super::settling::finish;
use super::{Body, Code, Parsed, config};
use crate::context::Scope;
use crate::error::{Error, Result, refuse, suggestion};
use crate::settings::{BUILT_IN_PACKAGE, Settings};
use crate::yaml::Yaml;
use crate::{data, sql};

/// They are config even outside `config`.
const CONFIG_KEYS: [&str; 15] = [
    "severity",
    "tags",
    "enabled",
    "where",
    "limit",
    "warn_if",
    "error_if",
    "fail_calc",
    "store_failures",
    "store_failures_as",
    "sql_header",
    "meta",
    "database",
    "schema",
    "alias",
];
/// A name this long gets a shorter alias.
const LONG_NAME: usize = 64;

/// What some tests are tests of.
pub(super) struct Subject<'a> {
    pub entry: &'a Entry<'a>,
    /// As it stands in their names.
    pub name: String,
    /// The call that reaches it.
    pub reference: String,
    pub tags: Vec<String>,
    pub quotes_columns: bool,
}

pub(super) fn of_node(settings: &Arc<Settings>, description: &Description) -> Result<Vec<Parsed>> {
    let (entry, version) = (description.entry, description.version());
    let (name, quoted) = (&entry.name, entry.name.replace('\\', "\\\\").replace('\'', "\\'"));
    let (name, reference) = match data::text(&version) {
        _ if version.is_null() => (name.clone(), format!("ref('{quoted}')")),
        version => (format!("{name}_v{version}"), format!("ref('{quoted}', version='{version}')")),
    };
    let quotes_columns = data::is_true(&entry.yaml.json("quote_columns"));
    let subject = Subject { entry, name, reference, tags: Vec::new(), quotes_columns };
    subject.parse_all(settings, description.columns()?, description.tests()?)
}

/// A test's name, and everything written under it.
fn read(test: &Yaml) -> Result<(String, Fields)> {
    let (name, mut written) = match test.to_json() {
        Value::String(name) => (name, Fields::new()),
        Value::Object(mut fields) if fields.contains_key("test_name") => {
            (data::text(&fields.shift_remove("test_name").unwrap_or_default()), fields)
        }
        Value::Object(fields)
            if fields.len() == 1
                && fields.values().all(|value| value.is_object() || value.is_null()) =>
        {
            fields
                .into_iter()
                .map(|(name, value)| (name, data::fields(value)))
                .next()
                .unwrap_or_default()
        }
        _ => refuse!("a test is a name, or a name with its arguments indented beneath it"),
    };
    if let Some(arguments) = written.shift_remove("arguments") {
        written.extend(data::fields(arguments));
    }
    if written.contains_key("model") {
        refuse!("a test cannot be given the argument `model`");
    }
    Ok((name, written))
}

/// The arguments' values, as they stand in a test's name.
fn flattened(arguments: &Fields) -> String {
    let mut sorted: Vec<_> = arguments.iter().collect();
    sorted.sort_by_key(|(name, _)| *name);
    let parts = sorted.into_iter().flat_map(|(_, value)| match value {
        Value::Object(fields) => fields.values().collect(),
        Value::Array(items) => items.iter().collect(),
        lone => vec![lone],
    });
    let clean = |part| {
        let is_kept = |each: &char| each.is_ascii_alphanumeric() || *each == '_';
        let characters: Vec<_> = data::text(part).chars().collect();
        let runs = characters.chunk_by(|a, b| !is_kept(a) && !is_kept(b));
        runs.map(|run| if is_kept(&run[0]) { run[0] } else { '_' }).collect::<String>()
    };
    parts.map(clean).collect::<Vec<_>>().join("__")
}

/// With every scalar as text.
fn stringified(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), stringified(value))).collect()
        }
        Value::Array(items) => items.iter().map(stringified).collect(),
        scalar => data::text(scalar).into(),
    }
}

fn raw_code(test: &str, config: &Fields) -> String {
    let setting = |(name, value): (&String, &Value)| match value {
        Value::String(text) => format!("{name}=\"{}\"", text.replace('"', "\\\"")),
        other => format!("{name}={}", data::text(other)),
    };
    let settings = config.iter().map(setting).collect::<Vec<_>>().join(",");
    let config =
        if config.is_empty() { String::new() } else { format!("{{{{ config({settings}) }}}}") };
    format!("{{{{ {test}(**_dbt_generic_test_kwargs) }}}}{config}")
}

impl Subject<'_> {
    pub fn parse_all(
        &self,
        settings: &Arc<Settings>,
        columns: Vec<&Yaml>,
        own: &[Yaml],
    ) -> Result<Vec<Parsed>> {
        let mut tests = Vec::new();
        for column in columns {
            tests.extend(tests_of(column)?.iter().map(|test| (test, Some(column))));
        }
        let all = tests.into_iter().chain(own.iter().map(|test| (test, None)));
        all.map(|(test, column)| {
            self.parse(settings, test, column).map_err(|cause| cause.or_at(&test.origin))
        })
        .collect()
    }

    /// Takes a test's config out of what is `written` for it.
    fn config(
        &self,
        settings: &Arc<Settings>,
        written: &mut Fields,
        origin: &Origin,
    ) -> Result<Fields> {
        let mut nested = data::fields(written.shift_remove("config").unwrap_or_default());
        let mut known = Fields::new();
        for key in CONFIG_KEYS {
            let values = [written.shift_remove(key), nested.shift_remove(key)];
            known.extend(values.into_iter().flatten().map(|value| (key.to_owned(), value)));
        }
        let render = |(name, value): (String, Value)| match value.as_str() {
            Some(text) if hindsql_jinja::has_jinja(text) => {
                let globals = settings.yaml_globals(self.entry.package).value();
                Ok((
                    name,
                    hindsql_jinja::to_json(
                        &Template::compile(text, origin)?.render_native(&globals)?,
                    ),
                ))
            }
            _ => Ok((name, value)),
        };
        known.into_iter().chain(nested).filter(|(_, value)| !value.is_null()).map(render).collect()
    }

    fn parse(
        &self,
        settings: &Arc<Settings>,
        test: &Yaml,
        column: Option<&Yaml>,
    ) -> Result<Parsed> {
        let (entry, origin) = (self.entry, &test.origin);
        let (called, mut arguments) = read(test)?;
        let (namespace, test_name) = called
            .split_once('.')
            .map_or((None, &*called), |(package, name)| (Some(package), name));
        let column_name = column.map(|column| {
            let is_quoted = column
                .get("quote")
                .map_or(self.quotes_columns, |quote| data::is_true(&quote.to_json()));
            column.name().map(|name| if is_quoted { sql::quoted(&name) } else { name })
        });
        let column_name = column_name.transpose()?;
        arguments.extend(column_name.clone().map(|name| ("column_name".to_owned(), name.into())));
        let mut own_config = self.config(settings, &mut arguments, origin)?;
        let description = arguments.shift_remove("description").unwrap_or("".into());

        let of_source = (entry.section == "sources").then_some("source");
        let stem = [namespace, of_source, Some(test_name), Some(&self.name)]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("_");
        let given = arguments.shift_remove("name").map(|name| data::text(&name));
        let name = given.clone().unwrap_or_else(|| format!("{stem}_{}", flattened(&arguments)));
        let mut short_name = name.clone();
        if given.is_none() && name.chars().count() >= LONG_NAME {
            short_name =
                format!("{}_{}", String::from_iter(stem.chars().take(30)), data::md5(&name));
            own_config.entry("alias").or_insert(short_name.as_str().into());
        }
        arguments.insert(
            "model".into(),
            format!("{{{{ get_where_subquery({}) }}}}", self.reference).into(),
        );
        let metadata = json!({"name": test_name, "kwargs": arguments, "namespace": namespace});
        let mut hashed = stringified(&metadata);
        hashed.sort_all_objects();
        let hash = data::md5(&format!("{name}{}", data::text(&hashed)));

        let file = &entry.file.original;
        let mut node = named(entry.package, file, ResourceType::Test, below_top(file), &name);
        node.unique_id = format!("{}.{}", node.unique_id, &hash[hash.len() - 10..]);
        (node.path, node.checksum) = (format!("{short_name}.sql"), checksum("none", String::new()));
        let own_tags = own_config.get("tags").map(data::texts).unwrap_or_default();
        node.tags = [self.tags.clone(), column.map(tags_of).unwrap_or_default(), own_tags].concat();
        node.tags.sort();
        node.tags.dedup();
        let prefix = namespace.map(|package| format!("{package}.")).unwrap_or_default();
        set(
            &mut node,
            json!({
                "raw_code": raw_code(&format!("{prefix}test_{test_name}"), &own_config), "language": "sql",
                "description": description, "column_name": column_name, "attached_node": null,
                "file_key_name": format!("{}.{}", entry.section, entry.name),
            }),
        );
        node.details.insert("test_metadata".into(), metadata);
        config::begin(&mut node, entry.package);
        let written = Some(own_config.clone()).filter(|own| !own.is_empty());
        let render = |scope: &Arc<Scope>| {
            render_test(scope, origin)?;
            // The use's config wins over any in the test's macro.
            scope.found.lock().configs.push(own_config);
            Ok(())
        };
        let (node, references) = finish(settings, node, written, render, origin)?;
        Ok(Parsed { node, code: Code::new(Body::GenericTest, origin.clone()), references })
    }
}

/// The SQL of the generic test whose scope this is.
pub(crate) fn render_test(scope: &Arc<Scope>, origin: &Origin) -> Result<String> {
    let (metadata, macros) = (scope.node.detail("test_metadata"), &scope.settings.macros);
    let (name, package) = (data::text(&metadata["name"]), &scope.node.package_name);
    let (macro_name, namespace) = (format!("test_{name}"), metadata["namespace"].as_str());
    let found = match namespace {
        Some(namespace) => macros.qualified(namespace, &macro_name),
        None => macros.anywhere(package, &macro_name),
    };
    let found = found.ok_or_else(|| {
        match namespace.filter(|namespace| !macros.has_package(namespace)) {
            Some(namespace) => Error::new(format!(
                "the test {namespace}.{name} needs the package {namespace}, which is not installed"
            )),
            None => {
                let known = [namespace.unwrap_or(package), BUILT_IN_PACKAGE]
                    .into_iter()
                    .flat_map(|package| macros.names_in(package));
                let known = known
                    .filter_map(|name| name.trim_start_matches("default__").strip_prefix("test_"));
                Error::new(format!("there is no generic test {name}{}", suggestion(&name, known)))
            }
        }
    })?;
    let arguments = metadata["kwargs"].as_object().into_iter().flatten().map(|(name, value)| {
        let value =
            if name == "column_name" { from_json(value) } else { argument(scope, value, origin)? };
        Ok((name.clone(), value))
    });
    let arguments = keywords(arguments.collect::<Result<Vec<_>>>()?);
    Ok(hindsql_jinja::text(&scope.call(found, &[arguments])?))
}

/// Text in an argument is Jinja, and a bare `ref(...)` or its like needs no braces.
fn argument(scope: &Arc<Scope>, value: &Value, origin: &Origin) -> Result<hindsql_jinja::Value> {
    let is_call = |text: &str| {
        let function = text.split_once('(').filter(|_| text.trim_end().ends_with(')'));
        function.is_some_and(|(name, _)| {
            ["ref", "source", "var", "env_var", "doc"].contains(&name.trim())
        })
    };
    let render = |text: &str| Ok(Template::compile(text, origin)?.render_native(&scope.globals())?);
    match value {
        Value::String(text) if is_call(text) => render(&format!("{{{{ {text} }}}}")),
        Value::String(text) if hindsql_jinja::has_jinja(text) => render(text),
        Value::Array(items) => {
            Ok(list(items.iter().map(|item| argument(scope, item, origin)).collect::<Result<_>>()?))
        }
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(name, value)| Ok((name.as_str(), argument(scope, value, origin)?)));
            Ok(dict(fields.collect::<Result<Vec<_>>>()?))
        }
        other => Ok(from_json(other)),
    }
}
