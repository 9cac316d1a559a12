//! A snapshot's options, under dbt's names.

use std::collections::BTreeMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use hindsql_store::keys::key_text;
use hindsql_store::{same_name, suggest};
use serde::{Deserialize, Serialize};

/// The value of one option, as written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Setting {
    /// Unsets the option.
    Null,
    /// `true` or `false`.
    Flag(bool),
    /// A word, a number, a column's name or the text of an expression.
    Text(String),
    /// Several columns or expressions.
    List(Vec<String>),
    /// Names to names.
    Map(BTreeMap<String, String>),
}

/// The name of every option that a snapshot keeps.
pub const OPTIONS: [&str; 13] = [
    "unique_key",
    "strategy",
    "updated_at",
    "check_cols",
    "hard_deletes",
    "invalidate_hard_deletes",
    "dbt_valid_to_current",
    "snapshot_meta_column_names",
    "backdated",
    "exclude_cols",
    "overwrite_cols",
    DELETE_SCOPE,
    MAX_DELETED_FRACTION,
];
const DELETE_SCOPE: &str = "delete_scope";
const MAX_DELETED_FRACTION: &str = "max_deleted_fraction";
/// Given beside the options when a history is adopted, and not kept.
pub(crate) const REPAIR: &str = "repair";

/// The options as written: what is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings(BTreeMap<String, Setting>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Strategy {
    Timestamp,
    /// Every column but these.
    CheckAll(Vec<String>),
    Check(Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HardDeletes {
    Ignore,
    Invalidate,
    NewRecord,
}

/// The names of the columns that a snapshot adds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct MetaNames {
    pub id: String,
    pub updated_at: String,
    pub valid_from: String,
    pub valid_to: String,
    pub is_deleted: String,
}

/// The options, checked against each other.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub unique_key: Vec<String>,
    pub strategy: Strategy,
    pub updated_at: Option<String>,
    pub hard_deletes: HardDeletes,
    pub valid_to_current: Option<String>,
    pub meta: MetaNames,
    pub keep_backdated: bool,
    pub overwrite_cols: Vec<String>,
    pub delete_scope: Option<String>,
    pub max_deleted_fraction: Option<f64>,
}

impl Options {
    pub fn key_name(&self) -> String {
        self.unique_key.join(", ")
    }

    /// Such as `id 4, 7`, for a message.
    pub fn some_keys(&self, keys: &[ArrayRef], rows: impl Iterator<Item = usize>) -> String {
        const SHOWN: usize = 5;
        let mut texts: Vec<String> = Vec::new();
        for text in rows.map(|row| key_text(keys, row)) {
            if texts.len() == SHOWN && !texts.contains(&text) {
                texts.push("...".to_owned());
                break;
            }
            texts.extend((!texts.contains(&text)).then_some(text));
        }
        match (keys, self.key_name()) {
            ([_], name) => format!("{name} {}", texts.join(", ")),
            (_, name) => format!("({name}) {}", texts.join(", ")),
        }
    }
}

impl Settings {
    /// These settings with `changes` applied.
    pub fn with(&self, changes: &[(String, Setting)]) -> Result<Self> {
        let mut settings = self.0.clone();
        for (position, (name, value)) in changes.iter().enumerate() {
            let Some(known) = OPTIONS.into_iter().find(|known| same_name(known, name)) else {
                if same_name(name, REPAIR) {
                    return plan_err!(
                        "{REPAIR} mends the history that HISTORY FROM adopts, and there is none here"
                    );
                }
                return plan_err!("unknown snapshot option {name}; {}", suggest(name, OPTIONS));
            };
            if changes[..position].iter().any(|(earlier, _)| same_name(earlier, name)) {
                return plan_err!("the option {known} is given twice; keep one");
            }
            match value {
                Setting::Null => settings.remove(known),
                value => settings.insert(known.to_owned(), value.clone()),
            };
        }
        Ok(Self(settings))
    }

    /// These settings with the `changes` that one run makes for itself.
    pub fn for_run(&self, changes: &[(String, Setting)]) -> Result<Self> {
        let settings = self.with(changes)?;
        let is_of_a_run = |name: &str| {
            [DELETE_SCOPE, MAX_DELETED_FRACTION].iter().any(|own| same_name(own, name))
        };
        match changes.iter().find(|(name, _)| !is_of_a_run(name)) {
            Some((name, _)) => plan_err!(
                "one run can set only {DELETE_SCOPE} and {MAX_DELETED_FRACTION}; change {name} with ALTER SNAPSHOT"
            ),
            None => Ok(settings),
        }
    }

    pub fn options(&self) -> Result<Options> {
        let Some(unique_key) = self.list("unique_key")? else {
            return plan_err!(
                "a snapshot needs unique_key: the column or columns that identify a row"
            );
        };
        let updated_at = self.text("updated_at")?.map(str::to_owned);
        let (hard_deletes, delete_scope) = (self.hard_deletes()?, self.text(DELETE_SCOPE)?);
        if hard_deletes == HardDeletes::Ignore && delete_scope.is_some() {
            return plan_err!(
                "{DELETE_SCOPE} does nothing while missing keys are ignored; set hard_deletes to 'invalidate' or 'new_record'"
            );
        }
        Ok(Options {
            unique_key,
            strategy: self.strategy(updated_at.is_some())?,
            updated_at,
            hard_deletes,
            overwrite_cols: self.list("overwrite_cols")?.unwrap_or_default(),
            delete_scope: delete_scope.map(str::to_owned),
            max_deleted_fraction: self.fraction(MAX_DELETED_FRACTION)?,
            valid_to_current: self.text("dbt_valid_to_current")?.map(str::to_owned),
            meta: self.meta_names()?,
            keep_backdated: self
                .choice("backdated", &[("keep", true), ("adjust", false)])?
                .unwrap_or(false),
        })
    }

    fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.0.get(name) {
            None => Ok(None),
            Some(Setting::Text(text)) if !text.trim().is_empty() => Ok(Some(text)),
            Some(_) => plan_err!("{name} takes one piece of text in quotes, not empty"),
        }
    }

    fn list(&self, name: &str) -> Result<Option<Vec<String>>> {
        match self.0.get(name) {
            None => Ok(None),
            Some(Setting::Text(one)) if !one.trim().is_empty() => Ok(Some(vec![one.clone()])),
            Some(Setting::List(several)) if !several.is_empty() => Ok(Some(several.clone())),
            Some(_) => plan_err!("{name} takes a column in quotes, or a list such as ['a', 'b']"),
        }
    }

    fn fraction(&self, name: &str) -> Result<Option<f64>> {
        let number = match self.0.get(name) {
            None => return Ok(None),
            Some(Setting::Text(number)) => number.trim().parse().ok(),
            Some(_) => None,
        };
        match number.filter(|number| (0.0..=1.0).contains(number)) {
            None => plan_err!("{name} takes a number from 0 to 1, such as 0.1 for a tenth"),
            fraction => Ok(fraction),
        }
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.text(name)? else { return Ok(None) };
        let chosen = choices.iter().find(|(choice, _)| same_name(choice, word));
        let hint = || suggest(word, choices.iter().map(|(choice, _)| *choice));
        chosen
            .map(|(_, value)| Some(*value))
            .ok_or_else(|| plan_datafusion_err!("{name} cannot be '{word}'; {}", hint()))
    }

    fn strategy(&self, has_updated_at: bool) -> Result<Strategy> {
        let by_timestamp = self.choice("strategy", &[("timestamp", true), ("check", false)])?;
        let checks_all =
            matches!(self.0.get("check_cols"), Some(Setting::Text(all)) if same_name(all, "all"));
        let excluded = self.list("exclude_cols")?;
        if excluded.is_some() && !checks_all {
            return plan_err!(
                "exclude_cols needs strategy 'check' with check_cols = 'all'; otherwise leave it out (in ALTER, set it to NULL)"
            );
        }
        match (by_timestamp, self.list("check_cols")?) {
            (None, _) => plan_err!("a snapshot needs a strategy: 'timestamp' or 'check'"),
            (Some(true), Some(_)) => plan_err!(
                "check_cols does nothing under strategy 'timestamp'; leave it out (in ALTER, set it to NULL) or use strategy 'check'"
            ),
            (Some(true), None) if has_updated_at => Ok(Strategy::Timestamp),
            (Some(true), None) => {
                plan_err!("strategy 'timestamp' needs updated_at: the column that dates each row")
            }
            (Some(false), None) => {
                plan_err!("strategy 'check' needs check_cols: a list of columns, or 'all'")
            }
            (Some(false), Some(_)) if checks_all => {
                Ok(Strategy::CheckAll(excluded.unwrap_or_default()))
            }
            (Some(false), Some(columns)) => Ok(Strategy::Check(columns)),
        }
    }

    fn hard_deletes(&self) -> Result<HardDeletes> {
        use HardDeletes::*;
        let modes = [("ignore", Ignore), ("invalidate", Invalidate), ("new_record", NewRecord)];
        match (self.choice("hard_deletes", &modes)?, self.0.get("invalidate_hard_deletes")) {
            (mode, None) => Ok(mode.unwrap_or(Ignore)),
            (None, Some(Setting::Flag(invalidate))) => {
                Ok(if *invalidate { Invalidate } else { Ignore })
            }
            (None, Some(_)) => plan_err!("invalidate_hard_deletes takes true or false"),
            (Some(_), Some(_)) => plan_err!(
                "hard_deletes and invalidate_hard_deletes cannot both be set; leave out invalidate_hard_deletes (in ALTER, set it to NULL)"
            ),
        }
    }

    fn meta_names(&self) -> Result<MetaNames> {
        const DEFAULTS: [&str; 5] =
            ["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted"];
        let mut names = DEFAULTS.map(str::to_owned);
        match self.0.get("snapshot_meta_column_names") {
            None => {}
            Some(Setting::Map(renamed)) => {
                for (old, new) in renamed {
                    let Some(position) =
                        DEFAULTS.iter().position(|default| same_name(default, old))
                    else {
                        return plan_err!(
                            "{old} in snapshot_meta_column_names is no meta column; {}",
                            suggest(old, DEFAULTS)
                        );
                    };
                    names[position].clone_from(new);
                }
            }
            Some(_) => {
                return plan_err!(
                    "snapshot_meta_column_names takes a map such as {{'dbt_valid_from': 'starts'}}"
                );
            }
        }
        for (position, name) in names.iter().enumerate() {
            if name.is_empty() || names[..position].iter().any(|earlier| same_name(earlier, name)) {
                return plan_err!(
                    "each meta column needs a name of its own, but {} is named '{name}'",
                    DEFAULTS[position]
                );
            }
        }
        let [id, updated_at, valid_from, valid_to, is_deleted] = names;
        Ok(MetaNames { id, updated_at, valid_from, valid_to, is_deleted })
    }
}
