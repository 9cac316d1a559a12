//! What a caller asks for, and what it gets back.

use std::str::FromStr;

use crate::error::look_up;
use crate::{Error, Freshness, Manifest, Node, ResourceType, RunResults, Selectors};

/// Which tests come along with the nodes that a term selects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IndirectSelection {
    /// Those with any parent selected.
    #[default]
    Eager,
    /// Those with every parent selected.
    Cautious,
    /// Those whose other parents are sources, or upstream of what is selected.
    Buildable,
    /// None.
    Empty,
}

impl FromStr for IndirectSelection {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        let modes = [
            ("eager", Self::Eager),
            ("cautious", Self::Cautious),
            ("buildable", Self::Buildable),
            ("empty", Self::Empty),
        ];
        look_up("indirect selection", &word.to_lowercase(), &modes)
    }
}

/// The selection flags of a command. With none set it selects the default selector, or everything.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// `--select`. Each item may hold several terms with spaces between them.
    pub select: Vec<String>,
    /// `--exclude`, in the same form.
    pub exclude: Vec<String>,
    /// `--selector`: a name from `selectors.yml`. It overrides `select` and `exclude`.
    pub selector: Option<String>,
    /// `--indirect-selection`.
    pub indirect: IndirectSelection,
    /// The kinds that the command acts on. Empty means all.
    pub resource_types: Vec<ResourceType>,
}

/// What some methods read besides the project. A term that needs a missing one is an error.
#[derive(Debug, Clone, Copy, Default)]
pub struct Context<'c> {
    /// `selectors.yml`.
    pub selectors: Option<&'c Selectors>,
    /// The state's manifest, for `state:`.
    pub state: Option<&'c Manifest>,
    /// The state's run results, for `result:`.
    pub results: Option<&'c RunResults>,
    /// The state's freshness results, for `source_status:`.
    pub earlier_freshness: Option<&'c Freshness>,
    /// The current freshness results, for `source_status:`.
    pub freshness: Option<&'c Freshness>,
}

/// The answer to a [`Request`].
#[derive(Debug, Clone, Default)]
pub struct Selection<'a> {
    /// In order of unique id.
    pub nodes: Vec<Selected<'a>>,
    /// Terms that matched nothing, sources of unknown freshness, and broken contracts.
    pub warnings: Vec<String>,
}

/// A node that was selected.
#[derive(Debug, Clone)]
pub struct Selected<'a> {
    /// The node.
    pub node: &'a Node,
    /// Why, for people: `tag:daily`, `downstream of orders (orders+)` or `tests orders`.
    pub reason: String,
}
