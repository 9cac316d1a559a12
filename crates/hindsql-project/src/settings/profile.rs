//! `profiles.yml`: which database a target is, and its default schema.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hindsql::{Database, Options};
use hindsql_selector::Fields;
use serde_json::Value;

use super::project_setting;
use crate::connection::Connection;
use crate::context::{Basics, Plain};
use crate::error::{Result, refuse, suggestion};
use crate::host::Event;
use crate::yaml::Yaml;
use crate::{data, sql};

const FILE: &str = "profiles.yml";
const IN_MEMORY: &str = ":memory:";
/// Settings that start so tune DuckDB or reach remote files, and cannot change an answer here.
const HINTS: [&str; 8] = [
    "s3_",
    "azure_",
    "http_",
    "enable_progress_bar",
    "max_temp_directory_size",
    "preserve_insertion_order",
    "temp_directory",
    "enable_object_cache",
];
const MEMORY_LIMITS: [&str; 2] = ["memory_limit", "max_memory"];

#[derive(Debug)]
pub(crate) struct Target {
    /// `hindsql` or `duckdb`.
    pub adapter: String,
    pub database: String,
    pub schema: String,
    pub threads: Option<usize>,
    /// `None` for a database in memory.
    pub folder: Option<PathBuf>,
    /// Whether that is a URL.
    pub is_remote: bool,
    /// Jinja's `target`.
    pub fields: Fields,
    output: Yaml,
}

fn find_file(basics: &Basics) -> Result<PathBuf> {
    let host = &basics.host;
    let home = host.env.get("HOME").or(host.env.get("USERPROFILE"));
    let folders = match &basics.flags.project.profiles_dir {
        Some(given) => vec![given.clone()],
        None => [basics.folder.clone(), host.directory.clone()]
            .into_iter()
            .chain(home.map(|home| Path::new(home).join(".dbt")))
            .collect(),
    };
    match folders.iter().map(|folder| folder.join(FILE)).find(|file| file.is_file()) {
        Some(file) => Ok(file),
        None => refuse!(
            "there is no {FILE} in {}; name its folder with --profiles-dir",
            sql::joined(&folders, |folder| folder.display().to_string())
        ),
    }
}

fn choose<'a>(among: &'a Yaml, what: &str, name: &str) -> Result<&'a Yaml> {
    among.get(name).ok_or_else(|| {
        let known = || among.entries().map(|(name, _)| name.as_str());
        let (all, near) = (sql::joined(known(), str::to_owned), suggestion(name, known()));
        among.error(format!("there is no {what} {name} (there are: {all}){near}"))
    })
}

impl Target {
    pub fn load(basics: &Arc<Basics>) -> Result<Self> {
        let (flags, globals) = (&basics.flags.project, Plain::new(basics).with_secrets().value());
        let render = |value: &Yaml| value.clone().rendered(&globals, &|_, _| false);
        let text_of = |map: &Yaml, key| -> Result<Option<String>> {
            Ok(map.get(key).map(render).transpose()?.map(|value| data::text(&value.to_json())))
        };
        let project = project_setting(basics, "profile")?;
        let profile_name = flags.profile.clone().or(project.text("profile"));
        let profile_name =
            profile_name.ok_or_else(|| project.error("the project needs a `profile`"))?;
        let file = find_file(basics)?;
        let profiles = Yaml::read(
            &file,
            &file.strip_prefix(&basics.folder).unwrap_or(&file).to_string_lossy(),
        )?;
        let profile = choose(&profiles, "profile", &profile_name)?;
        let name = match &flags.target {
            Some(name) => name.clone(),
            None => text_of(profile, "target")?.unwrap_or_else(|| "default".to_owned()),
        };
        let outputs =
            profile.get("outputs").ok_or_else(|| profile.error("the profile needs `outputs`"))?;
        let output = render(choose(outputs, "target", &name)?)?;

        let adapter = output.text("type").unwrap_or_default();
        if !["hindsql", "duckdb"].contains(&adapter.as_str()) {
            return Err(output.error(format!(
                "the target {name} has the type '{adapter}'; add one with `type: hindsql` and a `path`"
            )));
        }
        let path = output.text("path").unwrap_or_else(|| IN_MEMORY.to_owned());
        if path.starts_with("md:") || path.starts_with("motherduck:") {
            return Err(output.error("`path` must be a folder, or s3://bucket/prefix"));
        }
        let is_remote = Database::is_remote(&path);
        let place = if is_remote { PathBuf::from(&path) } else { basics.folder.join(&path) };
        let folder = (path != IN_MEMORY).then(|| folder_for(&place, &adapter));
        let stem = folder.as_deref().and_then(Path::file_stem).map(|stem| stem.to_string_lossy());
        let database =
            output.text("database").unwrap_or(stem.unwrap_or("memory".into()).into_owned());
        let schema = output.text("schema").unwrap_or_else(|| "main".to_owned());
        let threads = output.text("threads").map(|count| {
            let count = count.parse().ok().filter(|count| (1..=1024).contains(count));
            count.ok_or_else(|| output.error("threads must be a number from 1 to 1024"))
        });
        let threads = basics.flags.run.threads.map(usize::from).or(threads.transpose()?);
        let fields = data::fields(serde_json::json!({
            "name": name, "target_name": name, "profile_name": profile_name, "type": adapter,
            "database": database, "schema": schema, "path": path, "threads": threads.unwrap_or(1),
            "external_root": output.text("external_root").unwrap_or_else(|| ".".to_owned()),
        }));
        Ok(Self { adapter, database, schema, threads, folder, is_remote, fields, output })
    }

    pub fn value(&self) -> hindsql_jinja::Value {
        hindsql_jinja::from_json(&Value::Object(self.fields.clone()))
    }

    /// Opens the database, creating it if it is missing, with the target's `settings`.
    pub fn connect(&self, basics: &Basics) -> Result<Connection> {
        let groups = ["config_options", "settings"].map(|group| self.output.get(group));
        let settings = groups.into_iter().flatten().flat_map(Yaml::entries);
        let (limits, settings): (Vec<_>, Vec<_>) = settings
            .filter(|(name, _)| !HINTS.iter().any(|hint| name.starts_with(hint)))
            .partition(|(name, _)| MEMORY_LIMITS.contains(&name.as_str()));
        if let Some(attached) = self.output.get("attach") {
            let warning = attached.error(
                "attach is not read: another database is the folder of its name beside this one",
            );
            basics.host.say(|text| Event::Warning(text), &warning.to_string());
        }
        let mut options = Options::default();
        for (_, limit) in limits {
            let size: bytesize::ByteSize =
                data::text(&limit.to_json()).parse().map_err(|cause: String| limit.error(cause))?;
            options.memory_limit = usize::try_from(size.as_u64()).ok();
        }
        let database = match &self.folder {
            Some(folder) => Database::open(folder, options)?,
            None => Database::in_memory(options)?,
        };
        for (name, value) in settings {
            let set = database.set(name, &data::text(&value.to_json()));
            set.map_err(|cause| value.error(cause.to_string()))?;
        }
        Ok(Connection::new(
            database.in_directory(basics.folder.clone()),
            basics.host.runtime.clone(),
        ))
    }
}

/// A DuckDB file is never touched: a folder beside it stands for it.
fn folder_for(path: &Path, adapter: &str) -> PathBuf {
    if adapter == "duckdb" || path.extension().is_some_and(|ending| ending == "duckdb") {
        path.with_extension("hindsql")
    } else {
        path.to_owned()
    }
}
