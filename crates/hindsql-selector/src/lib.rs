//! dbt's node selection, and the plan of a build. No I/O and no clock.
//!
//! A [`Manifest`] holds the nodes, whether read from dbt's `manifest.json` or built in code. A
//! [`Graph`] links them, answers a [`Request`] with the nodes that dbt-core 1.12 would select, and
//! orders those into a [`Plan`]. Each node comes with the reason that it is there.
//!
//! ```
//! use hindsql_selector::{Context, Graph, Manifest, Node, Request};
//!
//! let mut manifest = Manifest::default();
//! for (name, tag, parent) in [
//!     ("orders", "daily", None),
//!     ("revenue", "weekly", Some("orders")),
//!     ("forecast", "finance", Some("revenue")),
//! ] {
//!     let mut node = Node {
//!         unique_id: format!("model.shop.{name}"),
//!         name: name.into(),
//!         fqn: vec!["shop".into(), name.into()],
//!         tags: vec![tag.into()],
//!         ..Node::default()
//!     };
//!     node.depends_on.nodes.extend(parent.map(|parent| format!("model.shop.{parent}")));
//!     manifest.nodes.insert(node.unique_id.clone(), node);
//! }
//!
//! let graph = Graph::new(&manifest)?;
//! let request = Request {
//!     select: vec!["tag:daily+".into()],
//!     exclude: vec!["tag:weekly".into()],
//!     ..Request::default()
//! };
//! let plan = graph.plan(&graph.select(&request, &Context::default())?, true);
//!
//! let [orders, forecast] = &plan.steps[..] else { unreachable!() };
//! assert_eq!(orders.reason, "tag:daily+");
//! assert_eq!(forecast.reason, "downstream of orders (tag:daily+)");
//! // It waits for `orders`, though the model between them is left out.
//! assert_eq!(forecast.after, [0]);
//! # Ok::<(), hindsql_selector::Error>(())
//! ```

mod artifacts;
mod edges;
mod error;
mod grammar;
mod graph;
mod lenient;
mod manifest;
mod methods;
mod naming;
mod outcome;
mod pattern;
mod plan;
mod reason;
mod request;
mod select;
mod selectors;
mod set;
mod state;
mod suggest;
mod values;

pub use artifacts::{Freshness, FreshnessResult, RunResult, RunResults};
pub use error::{Error, Result};
pub use graph::Graph;
pub use manifest::{Checksum, DependsOn, Fields, Macro, Manifest, Node, ResourceType};
pub use plan::{Plan, Step};
pub use request::{Context, IndirectSelection, Request, Selected, Selection};
pub use selectors::Selectors;
pub use suggest::nearest;
