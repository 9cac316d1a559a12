//! From a command's flags to its nodes. `hindsql-selector` has the language.

use foldhash::HashSet;
use hindsql_selector::{
    Context, Graph, IndirectSelection, Node, Request, ResourceType, Selected, Selection,
};

use crate::{Command, Error, Project, Result};

impl Project {
    pub(crate) fn graph(&self) -> Result<Graph<'_>> {
        Graph::new(self.manifest()).map_err(|cause| {
            let cycle: Vec<_> =
                cause.cycle().iter().filter_map(|id| self.manifest().get(id)).collect();
            let mention = |node: &&Node| {
                let parent =
                    cycle.iter().find(|other| node.depends_on.nodes.contains(&other.unique_id));
                self.contents.mention(node, &parent.unwrap_or(node).name)
            };
            cycle
                .iter()
                .take(10)
                .map(mention)
                .fold(Error::new(cause.to_string()), |error, place| error.or_at(&place))
        })
    }

    /// The kinds of node that the command and `--resource-type` agree on.
    fn kinds(&self) -> Result<Vec<ResourceType>> {
        let (flags, own) = (&self.settings.flags().selection, self.command().kinds());
        let allowed =
            [own, if self.command() == Command::List { &[ResourceType::Analysis] } else { &[] }]
                .concat();
        let named = |names: &[String]| -> Result<Vec<ResourceType>> {
            let kinds =
                names.iter().flat_map(|names| names.split_whitespace()).map(|name| match name {
                    "default" => Ok(own.to_vec()),
                    "all" => Ok(allowed.clone()),
                    name => Ok(vec![name.parse()?]),
                });
            Ok(kinds.collect::<Result<Vec<_>>>()?.concat())
        };
        let mut kinds = if flags.resource_types.is_empty() {
            own.to_vec()
        } else {
            named(&flags.resource_types)?
        };
        let unwanted = named(&flags.exclude_resource_types)?;
        kinds.retain(|kind| allowed.contains(kind) && !unwanted.contains(kind));
        Ok(kinds)
    }

    pub(crate) fn select<'a>(&'a self, graph: &Graph<'a>) -> Result<Selection<'a>> {
        if let Some(ids) = &self.retried {
            let nodes = ids.iter().filter_map(|id| self.manifest().get(id));
            let nodes = nodes.filter(|node| node.resource_type != ResourceType::Operation);
            let nodes = nodes
                .map(|node| Selected { node, reason: "it did not succeed last time".to_owned() });
            return Ok(Selection { nodes: nodes.collect(), warnings: Vec::new() });
        }
        let (flags, earlier, kinds) =
            (&self.settings.flags().selection, &self.earlier, self.kinds()?);
        let configured = self.settings.project_flag("indirect_selection");
        let indirect = match flags.indirect_selection.as_deref().or(configured.as_str()) {
            _ if self.command() == Command::Show => IndirectSelection::Empty,
            Some(mode) => mode.parse()?,
            None => IndirectSelection::default(),
        };
        let request = Request {
            select: flags.select.clone(),
            exclude: flags.exclude.clone(),
            selector: flags.selector.clone(),
            indirect,
            resource_types: kinds.clone(),
        };
        let context = Context {
            selectors: Some(&self.contents.selectors),
            state: earlier.manifest.as_ref(),
            results: earlier.results.as_ref(),
            earlier_freshness: earlier.freshness.as_ref(),
            freshness: earlier.current_freshness.as_ref(),
        };
        let mut selection = match self.command() {
            Command::List | Command::Parse => graph.list(&request, &context)?,
            _ => graph.select(&request, &context)?,
        };
        selection.nodes.retain(|selected| kinds.contains(&selected.node.resource_type));
        selection
            .warnings
            .iter()
            .try_for_each(|warning| self.settings.warn(&Error::new(warning)))?;
        if selection.nodes.is_empty() {
            self.settings.warn(&Error::new("nothing is selected"))?;
        }
        Ok(selection)
    }

    /// Whether `selection` has every modified node that has a relation.
    pub(crate) fn covers_modified(&self, graph: &Graph, selection: &Selection) -> Result<bool> {
        let Some(state) = &self.earlier.manifest else { return Ok(true) };
        let resource_types = Command::Clone.kinds().to_vec();
        let request = Request {
            select: vec!["state:modified".to_owned()],
            resource_types,
            ..Request::default()
        };
        let modified =
            graph.select(&request, &Context { state: Some(state), ..Context::default() })?;
        let selected: HashSet<_> =
            selection.nodes.iter().map(|each| &each.node.unique_id).collect();
        Ok(modified
            .nodes
            .iter()
            .all(|each| each.node.is_ephemeral() || selected.contains(&each.node.unique_id)))
    }
}
