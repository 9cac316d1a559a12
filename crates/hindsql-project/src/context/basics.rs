//! The names that need no node: all that `profiles.yml` and `dbt_project.yml` can use.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use hindsql_jinja::{
    Error, Object, State, Value, arguments, dict, error, from_json, function, split_keywords, text,
    to_json,
};
use hindsql_selector::Fields;

use super::{Finder, namespace, required};
use crate::error::refuse;
use crate::host::{Event, Host, SECRET_PREFIX, ambient, now_micros};
use crate::yaml::Yaml;
use crate::{Command, DBT_VERSION, Flags, data};

/// One run of one command.
#[derive(Debug)]
pub(crate) struct Basics {
    pub command: Command,
    pub flags: Flags,
    pub host: Host,
    /// The project's.
    pub folder: PathBuf,
    /// Those of `vars.yml`.
    pub file_vars: Fields,
    pub id: String,
    /// In microseconds since 1970.
    pub started: i64,
}

impl Basics {
    pub fn new(
        command: Command,
        flags: Flags,
        host: Host,
        folder: PathBuf,
        file_vars: Fields,
    ) -> Self {
        let (id, started) = (ambient().ids.next_id().to_string(), now_micros());
        Self { command, flags, host, folder, file_vars, id, started }
    }

    /// Those given outside `dbt_project.yml`.
    pub fn vars(&self) -> Fields {
        self.file_vars
            .clone()
            .into_iter()
            .chain(self.flags.project.vars.clone().unwrap_or_default())
            .collect()
    }

    /// The flags and the command, as `run_results.json` has them.
    pub fn arguments(&self) -> Fields {
        let mut arguments = data::fields(serde_json::to_value(&self.flags).unwrap_or_default());
        arguments.retain(|_, value| !value.is_null());
        arguments.insert("which".into(), serde_json::json!(self.command));
        arguments
    }

    pub(super) fn member(self: &Arc<Self>, name: &str, allows_secrets: bool) -> Option<Value> {
        let basics = Arc::clone(self);
        Some(match name {
            "env_var" => function(move |args| basics.env_var(args, allows_secrets)),
            "log" => function(move |args| {
                let [message, is_shown] = arguments("log", args, ["msg", "info"])?;
                if is_shown.is_some_and(|is_shown| is_shown.is_true()) {
                    basics.host.say(
                        |text| Event::Logged(text),
                        &text(&message.unwrap_or(Value::from(()))),
                    );
                }
                Ok("".into())
            }),
            "print" => function(move |args| {
                let [message] = arguments("print", args, ["msg"])?;
                basics
                    .host
                    .say(|text| Event::Printed(text), &text(&message.unwrap_or(Value::from(()))));
                Ok("".into())
            }),
            "exceptions" => namespace(name, move |name| basics.exception(name)),
            "modules" => hindsql_jinja::modules(Arc::new(now_micros)),
            "flags" => {
                let flags = self.arguments().into_iter();
                dict(flags.map(|(name, value)| (name.to_uppercase(), from_json(&value))))
            }
            "invocation_args_dict" => from_json(&self.arguments().into()),
            "invocation_id" => self.id.as_str().into(),
            "run_started_at" => {
                let started = chrono::DateTime::from_timestamp_micros(self.started)?;
                hindsql_jinja::datetime(started.naive_utc(), true)
            }
            "thread_id" => std::thread::current().name().unwrap_or("MainThread").into(),
            "dbt_version" => DBT_VERSION.into(),
            "local_md5" => function(|args| {
                required("local_md5", args, ["value"])
                    .map(|[value]| data::md5(&text(&value)).into())
            }),
            "fromyaml" => function(|args| {
                let [yaml, default] = arguments("fromyaml", args, ["value", "default"])?;
                let read = Yaml::parse(&text(&yaml.unwrap_or_default()), "fromyaml()");
                Ok(read
                    .map_or(default.unwrap_or(Value::from(())), |yaml| from_json(&yaml.to_json())))
            }),
            "toyaml" => function(|args| {
                let [value, _, is_sorted] =
                    arguments("toyaml", args, ["value", "default", "sort_keys"])?;
                let mut value = to_json(&value.unwrap_or_default());
                if is_sorted.is_some_and(|is_sorted| is_sorted.is_true()) {
                    value.sort_all_objects();
                }
                serde_saphyr::to_string(&value)
                    .map(Value::from)
                    .map_err(|cause| error(cause.to_string()))
            }),
            _ => return None,
        })
    }

    fn env_var(&self, args: &[Value], allows_secrets: bool) -> Result<Value, Error> {
        let [name, default] = arguments("env_var", args, ["var", "default"])?;
        let name = text(&name.unwrap_or_default());
        if name.starts_with(SECRET_PREFIX) && !allows_secrets {
            refuse!("{name} is a secret, which only profiles.yml and packages.yml may read");
        }
        match self.host.env.get(&name).map(Value::from).or(default) {
            Some(value) => Ok(value),
            None => refuse!(
                "the environment variable {name} is not set, and env_var() gives no default"
            ),
        }
    }

    fn exception(self: &Arc<Self>, name: &str) -> Option<Value> {
        let message = |args: &[Value]| {
            let (positional, keywords) = split_keywords(args);
            positional
                .first()
                .or(keywords.first().map(|(_, value)| value))
                .map(text)
                .unwrap_or_default()
        };
        let (basics, kind) = (Arc::clone(self), name.replace('_', " "));
        Some(match name {
            "warn" if !self.flags.project.warn_error => function(move |args| {
                basics.host.say(|text| Event::Warning(text), &message(args));
                Ok("".into())
            }),
            _ if name == "warn" || name.starts_with("raise_") => {
                function(move |args| Err(error(message(args))))
            }
            _ => function(move |args| refuse!("{kind}: {}", message(args))),
        })
    }
}

pub(super) fn missing_var(name: &str) -> Error {
    error(format!(
        "the variable {name} is not set; give it under `vars` in dbt_project.yml, or with --vars"
    ))
}

type Reader = dyn Fn(&str, Option<serde_json::Value>) -> Result<Value, Error> + Send + Sync;

/// `var`. `read` makes a value of what `find` gives, unless that is nothing and there is a default.
pub(super) fn var(
    find: Arc<Finder<serde_json::Value>>,
    read: impl Fn(&str, Option<serde_json::Value>) -> Result<Value, Error> + Send + Sync + 'static,
) -> Value {
    Value::from_object(Var(find, Box::new(read)))
}

struct Var(Arc<Finder<serde_json::Value>>, Box<Reader>);

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("var")
    }
}

impl Object for Var {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let find = Arc::clone(&self.0);
        let has_var = move |args: &[Value]| {
            required("has_var", args, ["name"]).map(|[name]| find(&text(&name)).is_some().into())
        };
        (key.as_str()? == "has_var").then(|| function(has_var))
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
        let [name, default] = arguments("var", args, ["var_name", "default"])?;
        let (name, (positional, keywords)) =
            (text(&name.unwrap_or_default()), split_keywords(args));
        match self.0(&name) {
            // `none` is a default too.
            None if positional.len() + keywords.len() > 1 => Ok(default.unwrap_or(Value::from(()))),
            found => self.1(&name, found),
        }
    }
}

/// The names that a YAML file can use.
pub(crate) struct Plain {
    basics: Arc<Basics>,
    allows_secrets: bool,
    vars: Arc<Finder<serde_json::Value>>,
    given: Vec<(&'static str, Value)>,
}

impl Plain {
    pub fn new(basics: &Arc<Basics>) -> Self {
        let vars = basics.vars();
        let vars = Arc::new(move |name: &str| vars.get(name).cloned());
        Self { basics: Arc::clone(basics), allows_secrets: false, vars, given: Vec::new() }
    }

    pub fn with_secrets(self) -> Self {
        Self { allows_secrets: true, ..self }
    }

    pub fn with_vars(
        self,
        find: impl Fn(&str) -> Option<serde_json::Value> + Send + Sync + 'static,
    ) -> Self {
        Self { vars: Arc::new(find), ..self }
    }

    pub fn with(mut self, name: &'static str, value: Value) -> Self {
        self.given.push((name, value));
        self
    }

    pub fn value(self) -> Value {
        let read = |name: &str, value: Option<_>| {
            value.as_ref().map(from_json).ok_or_else(|| missing_var(name))
        };
        let var = var(Arc::clone(&self.vars), read);
        let Self { basics, allows_secrets, given, .. } = self.with("var", var);
        namespace("globals", move |name| {
            let given = given.iter().find(|(given, _)| *given == name);
            given.map(|(_, value)| value.clone()).or_else(|| basics.member(name, allows_secrets))
        })
    }
}
