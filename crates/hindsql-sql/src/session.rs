//! A DataFusion session with our defaults, and the settings that `SET` changes.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::common::{extensions_options, plan_err};
use datafusion::config::ConfigExtension;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

use crate::functions;
use crate::plan::{Operators, Subqueries, optimizer_rules};
use crate::settings::{FINAL, check_hint, flag};

extensions_options! {
    pub(crate) struct DialectSettings {
        /// Whether `/` on two integers drops the remainder.
        pub integer_division: bool, default = false
        /// Whether a replacing table is read without its superseded rows and tombstones.
        pub is_final: bool, default = true
    }
}

impl ConfigExtension for DialectSettings {
    const PREFIX: &'static str = "hindsql";
}

/// A session on the database of this name, which runs each query on `threads` tasks.
pub fn new_session(database: &str, runtime: Arc<RuntimeEnv>, threads: usize) -> SessionState {
    let mut config = SessionConfig::new()
        .with_target_partitions(threads)
        .with_create_default_catalog_and_schema(false)
        .with_option_extension(DialectSettings::default());
    let options = config.options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.collect_spans = true;
    options.sql_parser.enable_ident_normalization = false;
    "nulls_last".clone_into(&mut options.sql_parser.default_null_ordering);
    // The order of a subquery decides which row of a key a replacing table keeps.
    options.sql_parser.enable_subquery_sort_elimination = false;
    // It skips rows that `min(a), max(b + 1)` needs.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    if let MemoryLimit::Finite(limit) = runtime.memory_pool.memory_limit() {
        // Each task of a sort sets this much aside.
        let reserved = &mut options.execution.sort_spill_reservation_bytes;
        *reserved = (*reserved).min(limit / 8 / threads);
    }
    options.execution.time_zone = Some("UTC".to_owned());

    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_optimizer_rules(optimizer_rules())
        .with_physical_optimizer_rules(hindsql_exec::physical_rules())
        .with_default_features();
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(Operators));
    builder.analyzer_rules().get_or_insert_default().push(Arc::new(Subqueries));
    functions::register(&mut builder, database);
    builder.build()
}

pub(crate) fn dialect(session: &SessionState) -> DialectSettings {
    session.config_options().extensions.get::<DialectSettings>().cloned().unwrap_or_default()
}

/// The session's `final` setting.
pub fn is_final(session: &SessionState) -> bool {
    dialect(session).is_final
}

/// The settings that can change a query's answer and are not at their defaults, as text.
pub fn answer_settings(session: &SessionState) -> String {
    let DialectSettings { integer_division, is_final } = dialect(session);
    let null_order = &session.config_options().sql_parser.default_null_ordering;
    let settings = [
        integer_division.then_some("integer_division"),
        (!is_final).then_some("final = 0"),
        (null_order != "nulls_last").then_some(null_order.as_str()),
    ];
    settings.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// `session` without the settings that change what an expression means, as a stored key needs.
pub fn with_default_meanings(session: &SessionState) -> Result<Cow<'_, SessionState>> {
    let mut session = Cow::Borrowed(session);
    if dialect(&session).integer_division {
        set(session.to_mut(), "integer_division", None)?;
    }
    Ok(session)
}

/// Carries out `SET name = value` or, with no value, `RESET name`.
pub fn set(session: &mut SessionState, name: &str, value: Option<&str>) -> Result<()> {
    const SETTINGS: [&str; 5] =
        [FINAL, "default_null_order", "integer_division", "threads", "timezone"];
    let options = session.config_mut().options_mut();
    let flag =
        |default| value.map_or(Ok(default), |value| flag(name, value)).map(|flag| flag.to_string());
    match (name.to_lowercase().as_str(), value.map(str::to_lowercase).as_deref()) {
        (FINAL, _) => options.set("hindsql.is_final", &flag(true)?),
        ("integer_division", _) => options.set("hindsql.integer_division", &flag(false)?),
        ("default_null_order", order) => {
            let order = match order.unwrap_or("nulls_last").replace(' ', "_").as_str() {
                "nulls_first" => "nulls_first",
                "nulls_last" => "nulls_last",
                "nulls_first_on_asc_last_on_desc" => "nulls_min",
                "nulls_last_on_asc_first_on_desc" => "nulls_max",
                other => {
                    return plan_err!(
                        "{name} takes nulls_first, nulls_last, nulls_first_on_asc_last_on_desc or nulls_last_on_asc_first_on_desc, not {other}"
                    );
                }
            };
            options.set("datafusion.sql_parser.default_null_ordering", order)
        }
        ("threads", Some(count))
            if !count.parse().is_ok_and(|count: u16| (1..=1024).contains(&count)) =>
        {
            plan_err!("threads takes a number from 1 to 1024, not {count}")
        }
        // To DataFusion, none means one a core.
        ("threads", count) => {
            options.set("datafusion.execution.target_partitions", count.unwrap_or("0"))
        }
        ("memory_limit" | "max_memory", _) => plan_err!(
            "the memory limit is fixed when the database is opened; the command takes --memory-limit"
        ),
        ("timezone", None | Some("utc" | "etc/utc" | "gmt")) => Ok(()),
        ("timezone", _) => {
            plan_err!("the session's time zone is always UTC; convert a time with AT TIME ZONE")
        }
        _ => check_hint(name, value.unwrap_or("true"), &SETTINGS),
    }
}
