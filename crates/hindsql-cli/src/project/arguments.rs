//! Command lines and environments that were written for dbt, respelt for our parser.

use std::collections::HashMap;
use std::ffi::OsString;

/// The flags that `DBT_NAME` or `DBT_ENGINE_NAME` can give.
const FROM_ENV: [&str; 19] = [
    "project-dir",
    "profiles-dir",
    "profile",
    "target",
    "target-path",
    "quiet",
    "warn-error",
    "resource-types",
    "exclude-resource-types",
    "indirect-selection",
    "state",
    "full-refresh",
    "fail-fast",
    "defer",
    "defer-state",
    "favor-state",
    "empty",
    "sample",
    "store-failures",
];

/// They tune dbt's own logging, parsing and caching, and cannot change what is built. Each also
/// with `no-`.
const HINTS: [&str; 12] = [
    "debug",
    "use-colors",
    "use-colors-file",
    "partial-parse",
    "static-parser",
    "version-check",
    "populate-cache",
    "cache-selected-only",
    "send-anonymous-usage-stats",
    "introspect",
    "upgrade",
    "log-cache-events",
];
const HINTS_WITH_VALUES: [&str; 6] =
    ["log-format", "log-format-file", "log-level", "log-level-file", "log-path", "printer-width"];

/// dbt takes them before the command too.
const LEADING: [&str; 5] = ["-q", "--quiet", "--warn-error", "-x", "--fail-fast"];

fn without_hints(words: &[OsString]) -> Vec<OsString> {
    let (mut kept, mut words) = (Vec::new(), words.iter());
    while let Some(word) = words.next() {
        let flag = word.to_str().and_then(|word| word.strip_prefix("--")).unwrap_or_default();
        if HINTS_WITH_VALUES.contains(&flag) {
            words.next();
        } else if !HINTS.contains(&flag.trim_start_matches("no-"))
            && !flag.split_once('=').is_some_and(|(flag, _)| HINTS_WITH_VALUES.contains(&flag))
        {
            kept.push(word.clone());
        }
    }
    kept
}

/// `words`, after the program's name; unchanged unless they hold one of `commands`.
pub(crate) fn respelt(
    words: Vec<OsString>,
    commands: &clap::Command,
    env: &HashMap<String, String>,
) -> Vec<OsString> {
    let mut rest = without_hints(&words);
    let leading: Vec<_> = rest
        .drain(..rest.iter().take_while(|word| LEADING.iter().any(|flag| word == flag)).count())
        .collect();
    let (mut command, mut line) = (commands, Vec::new());
    while let Some(inner) = rest.first().and_then(|name| command.find_subcommand(name)) {
        command = inner;
        line.push(rest.remove(0));
    }
    if line.is_empty() {
        return words;
    }
    rest.splice(..0, leading);
    for name in FROM_ENV {
        let is_named = |flag: &&clap::Arg| {
            flag.get_long() == Some(name)
                || flag.get_aliases().is_some_and(|aliases| aliases.contains(&name))
        };
        let Some(flag) = command.get_arguments().find(is_named) else { continue };
        let long = format!("--{}", flag.get_long().unwrap_or(name));
        let is_off = rest.extract_if(.., |word| *word == *format!("--no-{name}")).count() > 0;
        let is_given = rest.iter().filter_map(|word| word.to_str()).any(|word| {
            [&long, &format!("--{name}")].iter().any(|flag| word.split('=').next() == Some(flag))
                || flag.get_short().is_some_and(|short| word.starts_with(&format!("-{short}")))
        });
        let variable = name.to_uppercase().replace('-', "_");
        let value = ["DBT_ENGINE_", "DBT_"].iter().find_map(|prefix| {
            env.get(&format!("{prefix}{variable}")).filter(|value| !value.is_empty())
        });
        match value.filter(|_| !is_off && !is_given) {
            Some(value) if flag.get_action().takes_values() => {
                line.push(format!("{long}={value}").into())
            }
            Some(value)
                if !["0", "false", "f", "no", "n", "off"]
                    .contains(&value.to_lowercase().as_str()) =>
            {
                line.push(long.into())
            }
            _ => {}
        }
    }
    if command.get_name() == "ls" && rest.iter().any(|word| word == "-m" || word == "--models") {
        line.push("--resource-type=model".into());
    }
    line.into_iter().chain(rest).collect()
}
