//! `packages.yml`, and `deps`, which installs what it names.

use std::collections::{HashSet, VecDeque};
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use super::package::install_folder;
use super::{PROJECT_FILE, locate, project_setting};
use crate::context::{Basics, Plain};
use crate::error::{Error, Result, refuse};
use crate::files::failed;
use crate::host::{Event, Host};
use crate::yaml::Yaml;
use crate::{Command, Flags};

pub(super) enum Dependency {
    Local(PathBuf),
    Git,
    /// From dbt's hub or an archive, which only dbt can fetch.
    Other(String),
}

/// What the package in `folder` depends on, each with its entry.
pub(super) fn declared(folder: &Path, basics: &Arc<Basics>) -> Result<Vec<(Yaml, Dependency)>> {
    let mut found = Vec::new();
    for name in ["packages.yml", "dependencies.yml"] {
        let path = folder.join(name);
        let shown = path.strip_prefix(&basics.folder).unwrap_or(&path).to_string_lossy();
        let Some(file) = Yaml::read_if_any(&path, &shown)? else { continue };
        let globals = Plain::new(basics).with_secrets().value();
        for entry in file.list("packages")? {
            // Only `deps` needs the token in an address, so a build must not ask for it.
            let entry = entry.clone().rendered(&globals, &|key, _| key != "local")?;
            let other =
                ["package", "tarball", "private"].into_iter().find_map(|key| entry.text(key));
            let dependency = match (entry.text("local"), entry.text("git"), other) {
                (Some(path), ..) => Dependency::Local(folder.join(path)),
                (_, Some(_), _) => Dependency::Git,
                (.., Some(name)) => Dependency::Other(name),
                _ => return Err(entry.error("a package needs `local`, `git` or `package`")),
            };
            found.push((entry, dependency));
        }
    }
    Ok(found)
}

/// Clones the project's git packages into `dbt_packages`, with those that they name.
pub fn install_packages(flags: &Flags, host: &Host) -> Result<()> {
    let basics = locate(Command::Parse, flags, host)?;
    basics.host.discreetly(|| install_all(&basics))
}

fn install_all(basics: &Arc<Basics>) -> Result<()> {
    let globals = Plain::new(basics).with_secrets().value();
    let installed =
        install_folder(&basics.folder, &project_setting(basics, "packages-install-path")?);
    let mut waiting = VecDeque::from(declared(&basics.folder, basics)?);
    let (mut seen, mut names, mut missing) = (HashSet::new(), HashSet::new(), None);
    while let Some((entry, dependency)) = waiting.pop_front() {
        let (folder, news) = match &dependency {
            Dependency::Local(folder) => {
                let found = folder.canonicalize().map_err(|cause| failed("open", folder, cause));
                let folder = found.map_err(|cause| cause.or_at(&entry.origin))?;
                let news = format!("{} is read where it is", name_in(&folder)?);
                (folder, news)
            }
            Dependency::Git => {
                let entry = entry.rendered(&globals, &|_, _| false)?;
                let cloned = clone(&entry, &installed, &mut names, &basics.folder);
                let Some(cloned) = cloned.map_err(|cause| cause.or_at(&entry.origin))? else {
                    continue;
                };
                cloned
            }
            Dependency::Other(name) => {
                let folder =
                    installed.join(name.rsplit('/').next().unwrap_or(name).replace('-', "_"));
                if !folder.join(PROJECT_FILE).is_file() {
                    missing = missing.or(Some(entry.error(format!(
                        "only dbt can fetch {name}; run `dbt deps`, or name its repository with `git:` and `revision:`"
                    ))));
                    continue;
                }
                (folder, format!("{name} is installed already"))
            }
        };
        if seen.insert(folder.clone()) {
            basics.host.say(|text| Event::Note(text), &news);
            waiting.extend(declared(&folder, basics)?);
        }
    }
    missing.map_or(Ok(()), Err)
}

fn name_in(folder: &Path) -> Result<String> {
    let path = folder.join(PROJECT_FILE);
    let name = Yaml::read(&path, &path.to_string_lossy())?.name()?;
    if !is_plain_name(&name) {
        refuse!("the package's name '{name}' must be letters, digits and underscores");
    }
    Ok(name)
}

pub(super) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|each| each.is_alphanumeric() || each == '_')
}

/// Installs a git package, unless one of its name is among `names`. Gives its folder and the news.
fn clone(
    entry: &Yaml,
    installed: &Path,
    names: &mut HashSet<String>,
    project: &Path,
) -> Result<Option<(PathBuf, String)>> {
    let revision = entry.text("revision").unwrap_or_else(|| "HEAD".to_owned());
    let inner = PathBuf::from(entry.text("subdirectory").unwrap_or_default());
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if revision.starts_with('-') || !inner.components().all(stays_inside) {
        refuse!(
            "`revision` must be a branch, tag or commit, and `subdirectory` inside the repository"
        );
    }
    let unwritable = |cause| failed("write", installed, cause);
    std::fs::create_dir_all(installed).map_err(unwritable)?;
    let scratch = tempfile::tempdir_in(installed).map_err(unwritable)?;
    let copy = scratch.path().join("clone");
    git(
        project,
        &[
            "clone",
            "--quiet",
            "--",
            &entry.text("git").unwrap_or_default(),
            &copy.to_string_lossy(),
        ],
    )?;
    git(&copy, &["checkout", "--quiet", &revision, "--"])?;
    let commit = git(&copy, &["rev-parse", "--short", "HEAD"])?;
    // Its config holds the address, and so any token.
    std::fs::remove_dir_all(copy.join(".git")).map_err(unwritable)?;
    let name = name_in(&copy.join(&inner))?;
    if !names.insert(name.clone()) {
        return Ok(None);
    }
    let folder = installed.join(&name);
    if folder.symlink_metadata().is_ok() {
        std::fs::rename(&folder, scratch.path().join("old")).map_err(unwritable)?;
    }
    std::fs::rename(copy.join(inner).components().collect::<PathBuf>(), &folder)
        .map_err(unwritable)?;
    Ok(Some((folder, format!("installed {name} at {revision} ({commit})"))))
}

fn git(folder: &Path, words: &[&str]) -> Result<String> {
    let mut git = std::process::Command::new("git");
    let output = git.args(words).current_dir(folder).stdin(Stdio::null()).output();
    let output = output.map_err(|cause| Error::new(format!("cannot run git: {cause}")))?;
    if !output.status.success() {
        refuse!("git {} failed: {}", words[0], String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
