//! What is settled before any node is read: the folder, the target, the packages and the macros.

mod deps;
mod macros;
mod package;
mod profile;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use deps::install_packages;
use hindsql_selector::Fields;
pub(crate) use macros::{ADAPTERS, BUILT_IN_PACKAGE, Defined, Macros};
pub(crate) use package::{File, Package, is_hook};
pub(crate) use profile::Target;
use serde_json::Value;

use crate::context::{Basics, Plain};
use crate::error::{Error, Result, refuse};
use crate::host::{Event, Host, SECRET_PREFIX, hide};
use crate::yaml::Yaml;
use crate::{Command, Flags, ProjectFlags, data, files};

pub(crate) const PROJECT_FILE: &str = "dbt_project.yml";

#[derive(Debug)]
pub(crate) struct Settings {
    pub basics: Arc<Basics>,
    pub target: Target,
    /// The project itself, then its packages.
    pub packages: Vec<Package>,
    pub macros: Macros,
    /// The secrets that have reached the project, by the profile or by `--vars`.
    pub secrets: Vec<String>,
}

/// Finds the project, and takes in its `.env` and `vars.yml`.
pub(crate) fn locate(command: Command, flags: &Flags, host: &Host) -> Result<Arc<Basics>> {
    let folder = project_folder(&flags.project, &host.directory)?;
    let mut host = host.clone();
    let dotenv = folder.join(".env");
    if dotenv.is_file() {
        for pair in dotenvy::from_read_iter(files::read_text(&dotenv, ".env")?.as_bytes()) {
            // Its own message quotes the line, which may hold a secret.
            let (name, value) =
                pair.map_err(|_| Error::new(".env has a line that is not NAME=value"))?;
            host.env.entry(name).or_insert(value);
        }
    }
    let file = Yaml::read_if_any(&folder.join("vars.yml"), "vars.yml")?;
    let file_vars = data::fields(file.map_or(Value::Null, |file| file.json("vars")));
    // So that `retry` finds it from anywhere.
    let mut flags = flags.clone();
    flags.project.profiles_dir = flags.project.profiles_dir.map(|given| host.directory.join(given));
    Ok(Arc::new(Basics::new(command, flags, host, folder, file_vars)))
}

/// `dbt_project.yml` with only `key` rendered, for a command that loads no more.
pub(crate) fn project_setting(basics: &Arc<Basics>, key: &str) -> Result<Yaml> {
    let project = Yaml::read(&basics.folder.join(PROJECT_FILE), PROJECT_FILE)?;
    project.rendered(&Plain::new(basics).value(), &|other, _| other != key)
}

/// Where the artifacts of `project` go.
pub(crate) fn target_folder(basics: &Basics, project: &Yaml) -> PathBuf {
    let configured = || project.text("target-path").map(PathBuf::from);
    let folder = basics.flags.project.target_path.clone().or_else(configured);
    basics.folder.join(folder.unwrap_or_else(|| "target".into()))
}

fn project_folder(flags: &ProjectFlags, directory: &Path) -> Result<PathBuf> {
    let has_project = |folder: &&Path| folder.join(PROJECT_FILE).is_file();
    let given = flags.project_dir.as_ref().map(|given| directory.join(given));
    let found = match &given {
        Some(given) => Some(given.as_path()).filter(has_project),
        None => directory.ancestors().find(has_project),
    };
    match (found, &given) {
        (Some(folder), _) => {
            folder.canonicalize().map_err(|cause| files::failed("open", folder, cause))
        }
        (None, Some(given)) => refuse!("there is no {PROJECT_FILE} in {}", given.display()),
        (None, None) => {
            refuse!("there is no {PROJECT_FILE} here or above; name its folder with --project-dir")
        }
    }
}

impl Settings {
    pub fn load(basics: &Arc<Basics>) -> Result<Self> {
        let target = Target::load(basics)?;
        let packages = package::load_all(basics, &target)?;
        let macros = Macros::load(&packages)?;
        let given = Value::from(vec![target.fields.clone(), basics.vars()]).to_string();
        let is_given = |secret: &String| {
            let escaped = Value::from(secret.replace("''", "'").replace("\"\"", "\"")).to_string();
            given.contains(&escaped[1..escaped.len() - 1])
        };
        let secrets = crate::host::secrets(&basics.host.env).into_iter().filter(is_given).collect();
        Ok(Self { basics: Arc::clone(basics), target, packages, macros, secrets })
    }

    pub fn root(&self) -> &Package {
        &self.packages[0]
    }

    pub fn package(&self, name: &str) -> &Package {
        self.packages.iter().find(|package| package.name == name).unwrap_or(self.root())
    }

    pub fn host(&self) -> &Host {
        &self.basics.host
    }

    pub fn flags(&self) -> &Flags {
        &self.basics.flags
    }

    pub fn target_folder(&self) -> PathBuf {
        target_folder(&self.basics, &self.root().rendered)
    }

    /// One of the `flags` of `dbt_project.yml`.
    pub fn project_flag(&self, name: &str) -> Value {
        self.root().rendered.get("flags").map_or(Value::Null, |flags| flags.json(name))
    }

    pub fn warnings_fail(&self) -> bool {
        self.flags().project.warn_error || data::is_true(&self.project_flag("warn_error")) || {
            let options = self.project_flag("warn_error_options");
            ["error", "include"].iter().any(|key| options[key] == "all" || options[key] == "*")
        }
    }

    pub fn warn(&self, warning: &Error) -> Result<()> {
        if self.warnings_fail() {
            return Err(warning.clone());
        }
        self.host().say(|text| Event::Warning(text), &warning.to_string());
        Ok(())
    }

    /// The variable `name` as the nodes of `package` see it.
    pub fn var<'a>(&'a self, package: &'a Package, name: &str) -> Option<&'a Value> {
        let of = |vars: &'a Fields| {
            vars.get(&package.name).and_then(|scoped| scoped.get(name)).or_else(|| vars.get(name))
        };
        let given = self.flags().project.vars.as_ref().and_then(|vars| vars.get(name));
        given.or_else(|| {
            [&self.basics.file_vars, &self.root().vars, &package.vars].into_iter().find_map(of)
        })
    }

    /// The names that the properties of `package` can use.
    pub fn yaml_globals(self: &Arc<Self>, package: &Package) -> Plain {
        let (settings, name) = (Arc::clone(self), package.name.clone());
        Plain::new(&self.basics)
            .with("target", self.target.value())
            .with_vars(move |var| settings.var(settings.package(&name), var).cloned())
    }

    /// Refuses text that is about to be stored, if it holds a secret.
    pub fn check_storable(&self, text: &str) -> Result<()> {
        if hide(text, &self.secrets) != text {
            refuse!(
                "its name or its SQL would be stored, and holds the value of a {SECRET_PREFIX} variable"
            );
        }
        Ok(())
    }
}
