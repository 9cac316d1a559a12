//! Paths into a document: `$.a[0].*`, the pointer `/a/0`, or a key alone.

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::Json;

const MAX_STEPS: usize = 1000;

#[derive(Debug, PartialEq)]
enum Step {
    Key(String),
    /// Negative from the end.
    Item(i64),
    /// A pointer's step, which is a key of an object or an item of a list.
    Either(String),
    Every,
}

#[derive(Debug)]
pub(crate) struct Path(Vec<Step>);

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let steps = match (text.strip_prefix('$'), text.strip_prefix('/')) {
            (Some(rest), _) => steps(rest).ok_or_else(|| {
                exec_datafusion_err!("'{text}' is not a JSON path, such as '$.a[0].b'")
            })?,
            (_, Some(rest)) => rest
                .split('/')
                .map(|step| Step::Either(step.replace("~1", "/").replace("~0", "~")))
                .collect(),
            _ => vec![Step::Key(text.to_owned())],
        };
        if steps.len() > MAX_STEPS {
            return exec_err!("a JSON path has at most {MAX_STEPS} steps");
        }
        Ok(Self(steps))
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.contains(&Step::Every)
    }

    pub fn find<'a>(&self, document: Json<'a>, found: &mut dyn FnMut(Json<'a>)) {
        follow(&self.0, document, found);
    }
}

fn steps(mut rest: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').map(|(key, after)| (Step::Key(key.to_owned()), after))?
        } else if let Some(bare) = rest.strip_prefix('.') {
            match bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len())) {
                ("" | "**", _) => return None,
                ("*", after) => (Step::Every, after),
                (key, after) => (Step::Key(key.to_owned()), after),
            }
        } else {
            match rest.strip_prefix('[')?.split_once(']')? {
                ("*", after) => (Step::Every, after),
                (index, after) => (Step::Item(index.trim_start_matches('#').parse().ok()?), after),
            }
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn follow<'a>(steps: &[Step], json: Json<'a>, found: &mut dyn FnMut(Json<'a>)) {
    let Some((step, rest)) = steps.split_first() else { return found(json) };
    let member = |wanted: &str| {
        let mut first = None;
        json.for_each_member(|key, value| first = first.or((key == wanted).then_some(value)));
        first
    };
    let item = |index: i64| {
        let items = json.items();
        items
            .get(usize::try_from(if index < 0 { items.len() as i64 + index } else { index }).ok()?)
            .copied()
    };
    let next = match step {
        Step::Key(key) => member(key),
        Step::Item(index) => item(*index),
        Step::Either(step) => member(step).or_else(|| item(step.parse::<u32>().ok()?.into())),
        Step::Every => {
            json.items().into_iter().for_each(|item| follow(rest, item, found));
            return json.for_each_member(|_, value| follow(rest, value, found));
        }
    };
    next.into_iter().for_each(|next| follow(rest, next, found));
}
