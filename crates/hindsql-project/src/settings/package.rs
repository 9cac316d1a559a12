//! A project or one of its packages: its `dbt_project.yml`, and where its files are.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hindsql_jinja::Origin;
use hindsql_selector::Fields;
use walkdir::WalkDir;

use super::deps::{Dependency, declared, is_plain_name};
use super::{PROJECT_FILE, Target};
use crate::context::{Basics, Plain};
use crate::error::{Result, origin};
use crate::yaml::Yaml;
use crate::{data, files};

/// Each kind of folder's key in `dbt_project.yml`, its older key, and its default.
const FOLDERS: [[&str; 3]; 7] = [
    ["model-paths", "source-paths", "models"],
    ["seed-paths", "data-paths", "seeds"],
    ["snapshot-paths", "", "snapshots"],
    ["analysis-paths", "", "analyses"],
    ["test-paths", "", "tests"],
    ["macro-paths", "", "macros"],
    ["docs-paths", "", "docs"],
];

#[derive(Debug)]
pub(crate) struct Package {
    pub name: String,
    pub folder: PathBuf,
    /// Its `dbt_project.yml`.
    pub written: Yaml,
    /// The same after Jinja, but for hooks and variables.
    pub rendered: Yaml,
    pub vars: Fields,
    pub files: Vec<File>,
}

/// A file in one of a package's folders.
#[derive(Debug)]
pub(crate) struct File {
    /// The default name of that kind of folder, such as `models`.
    pub kind: &'static str,
    pub path: PathBuf,
    /// From the package's folder, with forward slashes.
    pub original: String,
    /// From the folder of its kind.
    pub relative: String,
    /// From the project's folder, for messages.
    pub shown: Arc<str>,
}

impl File {
    pub fn read(&self) -> Result<String> {
        files::read_text(&self.path, &self.shown)
    }

    /// Its text without the blanks at either end, as dbt has it, and where that starts.
    pub fn read_code(&self) -> Result<(String, Origin)> {
        let whole = self.read()?;
        let blank_lines = whole[..whole.len() - whole.trim_start().len()].matches('\n').count();
        Ok((whole.trim().to_owned(), origin(Arc::clone(&self.shown), blank_lines + 1)))
    }

    pub fn origin(&self) -> Origin {
        origin(Arc::clone(&self.shown), 1)
    }

    pub fn extension(&self) -> String {
        self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    pub fn stem(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether it holds macros or generic tests, if it is SQL.
    pub fn holds_macros(&self) -> bool {
        self.kind == "macros" || (self.kind == "tests" && self.relative.starts_with("generic/"))
    }
}

fn slashed(path: &Path, from: &Path) -> String {
    let path = path.strip_prefix(from).unwrap_or(path).to_string_lossy();
    path.replace(std::path::MAIN_SEPARATOR, "/")
}

pub(crate) fn is_hook(key: &str) -> bool {
    ["pre-hook", "post-hook", "pre_hook", "post_hook"].contains(&key.trim_start_matches(['+', ' ']))
}

impl Package {
    fn load(folder: PathBuf, root: &Path, globals: &hindsql_jinja::Value) -> Result<Self> {
        let path = folder.join(PROJECT_FILE);
        let written = Yaml::read(&path, &slashed(&path, root))?;
        let is_late = |key: &str, depth| {
            is_hook(key)
                || depth == 0
                    && ["vars", "on-run-start", "on-run-end", "query-comment"].contains(&key)
        };
        let rendered = written.clone().rendered(globals, &is_late)?;
        let name = rendered.name()?;
        if !is_plain_name(&name) {
            return Err(rendered
                .error(format!("the name '{name}' must be letters, digits and underscores")));
        }
        rendered.get("vars").map_or(Ok(()), |vars| vars.require_mapping("vars"))?;
        let vars = data::fields(rendered.json("vars"));
        let files = list_files(&folder, root, &rendered)?;
        Ok(Self { name, folder, written, rendered, vars, files })
    }
}

/// The patterns of `.dbtignore`, which are as git's; each with whether it ignores or, after `!`, keeps.
struct Ignored(Vec<(glob::Pattern, bool)>);

impl Ignored {
    fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(".dbtignore");
        let text =
            if path.is_file() { files::read_text(&path, ".dbtignore")? } else { String::new() };
        let rule = |line: &str| {
            let pattern = line.trim_start_matches('!').trim_end_matches('/');
            let depth = if pattern.contains('/') { "" } else { "**/" };
            let top = glob::Pattern::escape(&folder.to_string_lossy());
            let pattern =
                glob::Pattern::new(&format!("{top}/{depth}{}", pattern.trim_start_matches('/')));
            Some((pattern.ok()?, !line.starts_with('!')))
        };
        let lines =
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        Ok(Self(lines.filter_map(rule).collect()))
    }

    fn covers(&self, entry: &walkdir::DirEntry) -> bool {
        let by_part =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let last =
            self.0.iter().rfind(|(pattern, _)| pattern.matches_path_with(entry.path(), by_part));
        last.is_some_and(|(_, ignores)| *ignores)
    }
}

fn list_files(folder: &Path, root: &Path, project: &Yaml) -> Result<Vec<File>> {
    let ignored = Ignored::read(folder)?;
    let mut found = Vec::new();
    for [key, older_key, kind] in FOLDERS {
        let names = project.get(key).or(project.get(older_key));
        for name in names.map_or_else(
            || Vec::from_iter((kind != "docs").then(|| kind.to_owned())),
            |names| data::texts(&names.to_json()),
        ) {
            let top: PathBuf = folder.join(name).components().collect();
            if !top.is_dir() {
                continue;
            }
            // Editors leave such files beside the real ones.
            let is_wanted = |entry: &walkdir::DirEntry| {
                entry.depth() == 0
                    || !(entry.file_name().to_string_lossy().starts_with(['.', '#', '~'])
                        || ignored.covers(entry))
            };
            let walk = WalkDir::new(&top).follow_links(true).sort_by_file_name();
            for entry in walk.into_iter().filter_entry(is_wanted) {
                let entry = entry.map_err(|cause| files::failed("list", &top, cause))?;
                if entry.file_type().is_file() {
                    let path = entry.into_path();
                    let [original, relative, shown] =
                        [folder, &top, root].map(|from| slashed(&path, from));
                    found.push(File { kind, path, original, relative, shown: shown.into() });
                }
            }
        }
    }
    Ok(found)
}

/// Where `deps` puts the packages of the project in `folder`.
pub(super) fn install_folder(folder: &Path, project: &Yaml) -> PathBuf {
    folder.join(project.text("packages-install-path").unwrap_or_else(|| "dbt_packages".to_owned()))
}

/// The project, the local packages that it names, and those that are installed.
pub(super) fn load_all(basics: &Arc<Basics>, target: &Target) -> Result<Vec<Package>> {
    let (root, globals) =
        (&basics.folder, Plain::new(basics).with("target", target.value()).value());
    let mut packages = vec![Package::load(root.clone(), root, &globals)?];
    let installed = install_folder(root, &packages[0].rendered);
    let entries = std::fs::read_dir(&installed).into_iter().flatten().flatten();
    let mut waiting: Vec<_> = entries.map(|entry| entry.path()).collect();
    waiting.retain(|folder| folder.join(PROJECT_FILE).is_file());
    waiting.sort_by(|a, b| b.cmp(a));
    let (mut remote, mut local_names, mut next) = (Vec::new(), Vec::new(), 0);
    loop {
        // A local package is read where it is, so it comes before any copy of it.
        while let Some(package) = packages.get(next) {
            for (entry, dependency) in declared(&package.folder, basics)? {
                match dependency {
                    Dependency::Local(folder) if folder.join(PROJECT_FILE).is_file() => {
                        let package = Package::load(folder, root, &globals)?;
                        local_names.push(package.name.clone());
                        add(&mut packages, package);
                    }
                    Dependency::Local(_) if !waiting.is_empty() || next > 0 => {}
                    Dependency::Local(folder) => {
                        return Err(entry
                            .error(format!("there is no {PROJECT_FILE} in {}", folder.display())));
                    }
                    _ => remote.extend((next == 0).then_some(entry)),
                }
            }
            next += 1;
        }
        let Some(folder) = waiting.pop() else { break };
        add(&mut packages, Package::load(folder, root, &globals)?);
    }
    let count = packages[1..].iter().filter(|package| !local_names.contains(&package.name)).count();
    match remote.first() {
        Some(entry) if count < remote.len() => Err(entry.error(format!(
            "{1} holds {count} of the {0} packages named here; run `hindsql deps`, or `dbt deps` for those of dbt's hub",
            remote.len(),
            slashed(&installed, root)
        ))),
        _ => Ok(packages),
    }
}

fn add(packages: &mut Vec<Package>, package: Package) {
    if packages.iter().all(|known| known.name != package.name) {
        packages.push(package);
    }
}
