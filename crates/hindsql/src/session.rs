//! What the statements of one session share, apart from its settings.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use parking_lot::{Mutex, RwLock};

use crate::Inputs;
use crate::catalog::Catalog;
use crate::error::ReadOnly;
use crate::inputs::Patience;
use crate::statements::ViewPlans;

#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub catalog: Catalog,
    /// Shared by all the sessions of the database.
    pub views: Arc<ViewPlans>,
    /// What its statements have read.
    pub inputs: Arc<Mutex<Inputs>>,
    /// Where relative paths start, if not at the working directory.
    pub directory: Option<PathBuf>,
    pub registered: Arc<RwLock<HashMap<String, Arc<dyn TableProvider>>>>,
    pub is_read_only: bool,
    pub patience: Patience,
}

impl Session {
    pub fn first(catalog: Catalog) -> Self {
        let (views, inputs, patience) = (Arc::default(), Arc::default(), Patience::None);
        let (registered, directory, is_read_only) = Default::default();
        Self { catalog, views, inputs, directory, registered, is_read_only, patience }
    }

    /// Another, with no temporary or registered tables and nothing read.
    pub fn another(&self) -> Self {
        let (catalog, inputs) = (self.catalog.for_new_session(), Arc::default());
        Self {
            catalog,
            inputs,
            registered: Arc::default(),
            patience: Patience::Wait,
            ..self.clone()
        }
    }

    pub fn directory(&self) -> Result<PathBuf> {
        Ok(self.directory.clone().map_or_else(std::env::current_dir, Ok)?)
    }

    /// Refuses to write `target` if the session may only read.
    pub fn check_writable(&self, target: &dyn std::fmt::Display) -> Result<()> {
        if self.is_read_only { Err(ReadOnly(target.to_string()).into()) } else { Ok(()) }
    }
}
