//! A snapshot at one version: what is stored about it, and how it is read.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Statistics, TableReference, plan_datafusion_err, plan_err};
use datafusion::dataframe::DataFrame;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType, ident, lit,
};
use datafusion::physical_plan::ExecutionPlan;
use hindsql_store::{
    Kind, Planner, StoredQuery, Table, TableScan, TableState, plan_write, retry_conflicts,
};
use serde::{Deserialize, Serialize};

use crate::binding::{bind_comparable, open_end};
use crate::columns::{Meta, time_literal};
use crate::options::{HardDeletes, Options, Settings};
use crate::refresh::{self, Feed, Refresh, Target};
use crate::{Counts, RunOptions, Setting};

/// A snapshot to create.
#[derive(Debug, Clone)]
pub struct Definition {
    /// Its name.
    pub name: String,
    /// dbt's options, by name.
    pub settings: Vec<(String, Setting)>,
    /// The query to keep for later runs.
    pub query: Option<StoredQuery>,
}

/// The settings, and what they came to when they were made.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Config {
    pub settings: Settings,
    pub marks_deletes: bool,
    pub open_end: Option<i64>,
    /// If so, some ids were made from another key, or by another program.
    #[serde(rename = "keyHasChanged")]
    pub has_foreign_ids: bool,
}

impl Config {
    pub const PROPERTY: &str = "hindsql.snapshot";

    pub fn new(planner: &dyn Planner, settings: Settings) -> Result<Self> {
        let options = settings.options()?;
        let open_end = options.valid_to_current.map(|text| open_end(planner, &text)).transpose()?;
        Ok(Self {
            settings,
            marks_deletes: options.hard_deletes == HardDeletes::NewRecord,
            open_end,
            has_foreign_ids: false,
        })
    }

    pub fn meta(&self, options: &Options) -> Meta {
        Meta {
            names: options.meta.clone(),
            marks_deletes: self.marks_deletes,
            open_end: self.open_end,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LastRun {
    pub at: i64,
}

impl LastRun {
    pub const PROPERTY: &str = hindsql_store::LAST_RUN;
}

/// One version of a snapshot. As a provider it gives every version of every key.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub(crate) rows: TableScan,
    pub(crate) config: Config,
    pub(crate) options: Options,
}

impl Snapshot {
    /// The snapshot in `table` as it is now. Open it again to see later runs.
    pub async fn open(table: &Table) -> Result<Self> {
        let state = table
            .latest()
            .await?
            .ok_or_else(|| plan_datafusion_err!("{} holds no snapshot", table.folder()))?;
        Self::new(table, state)
    }

    /// The snapshot in `table` at `state`.
    pub fn new(table: &Table, state: Arc<TableState>) -> Result<Self> {
        let Some(config) = state.property::<Config>(Config::PROPERTY)? else {
            return plan_err!("{} is not a snapshot", state.name);
        };
        Ok(Self {
            rows: TableScan::new(table.clone(), state),
            options: config.settings.options()?,
            config,
        })
    }

    /// Creates a snapshot in `table` and takes its first run, in one commit.
    pub async fn create(
        table: &Table,
        definition: Definition,
        source: DataFrame,
    ) -> Result<Counts> {
        let (session, source) = source.into_parts();
        retry_conflicts(|| async {
            let base = table.latest().await?;
            let plan = Self::plan_create(
                &session,
                (table, base),
                definition.clone(),
                source.clone(),
                true,
            )?;
            refresh::execute(&session, &plan).await
        })
        .await
    }

    /// Takes a run of the snapshot in `table`.
    pub async fn refresh(table: &Table, source: DataFrame, run: RunOptions) -> Result<Counts> {
        let (session, source) = source.into_parts();
        retry_conflicts(|| async {
            let plan = Self::open(table).await?.plan_refresh(&session, source.clone(), &run)?;
            refresh::execute(&session, &plan).await
        })
        .await
    }

    /// The plan behind [`Self::create`], given the folder's last state. Without `with_data` the
    /// source only gives the columns.
    pub fn plan_create(
        planner: &dyn Planner,
        (table, base): (&Table, Option<Arc<TableState>>),
        definition: Definition,
        source: LogicalPlan,
        with_data: bool,
    ) -> Result<LogicalPlan> {
        check_vacant(base.as_deref())?;
        let config = Config::new(planner, Settings::default().with(&definition.settings)?)?;
        let target = Target::New { base, name: definition.name, query: definition.query };
        let columns = source.schema().as_arrow();
        let mut first =
            Refresh::new(planner, (table, target), config, &RunOptions::default(), columns)?;
        if with_data {
            return plan_write(first, source);
        }
        first.feed = Feed::Nothing;
        plan_write(first, LogicalPlanBuilder::new(source).limit(0, Some(0))?.build()?)
    }

    /// The plan behind [`Self::refresh`]. If it loses a commit race, open the snapshot and plan again.
    pub fn plan_refresh(
        &self,
        planner: &dyn Planner,
        source: LogicalPlan,
        run: &RunOptions,
    ) -> Result<LogicalPlan> {
        let target = (self.rows.table(), Target::Existing(Arc::clone(self.rows.state())));
        let columns = source.schema().as_arrow();
        plan_write(Refresh::new(planner, target, self.config.clone(), run, columns)?, source)
    }

    /// The rows as they stood at `time`: the versions valid then, without tombstones.
    pub fn as_of(&self, time: i64) -> Result<LogicalPlan> {
        self.plan_scan()?.filter(self.is_live_at(time))?.build()
    }

    pub(crate) fn is_live_at(&self, time: i64) -> Expr {
        let names = &self.options.meta;
        let at = time_literal;
        let not_ended = match self.config.open_end {
            None => ident(&names.valid_to).is_null().or(ident(&names.valid_to).gt(at(time))),
            // An open version lasts beyond the time that stands for "never".
            Some(never) => ident(&names.valid_to).gt(at(time.min(never.saturating_sub(1)))),
        };
        let mut valid = ident(&names.valid_from).lt_eq(at(time)).and(not_ended);
        if self.config.marks_deletes {
            valid = valid.and(ident(&names.is_deleted).eq(lit("False")));
        }
        valid
    }

    pub(crate) fn has_ended_by(&self, time: i64) -> Expr {
        let last = self.config.open_end.map_or(time, |never| time.min(never.saturating_sub(1)));
        ident(&self.options.meta.valid_to).lt_eq(time_literal(last))
    }

    pub(crate) fn meta(&self) -> Meta {
        self.config.meta(&self.options)
    }

    /// The table's columns other than the meta columns.
    pub(crate) fn data_columns(&self) -> Result<SchemaRef> {
        self.meta().others_of(&self.rows.state().schema)
    }

    /// The parts of the key, over the table's columns.
    pub(crate) fn key(&self, planner: &dyn Planner) -> Result<Vec<Expr>> {
        let columns = DFSchema::try_from(self.data_columns()?)?;
        bind_comparable(planner, "unique_key", &self.options.unique_key, &columns)
    }

    pub(crate) fn plan_scan(&self) -> Result<LogicalPlanBuilder> {
        let name = TableReference::bare(self.rows.state().name.as_str());
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(self.rows.clone())), None)
    }
}

pub(crate) fn check_vacant(folder: Option<&TableState>) -> Result<()> {
    match folder.filter(|state| state.kind != Kind::Dropped) {
        Some(state) => plan_err!("the {} {} already exists", state.kind.noun(), state.name),
        None => Ok(()),
    }
}

#[async_trait]
impl TableProvider for Snapshot {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        self.rows.statistics()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.rows.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(session, projection, filters, limit).await
    }
}
