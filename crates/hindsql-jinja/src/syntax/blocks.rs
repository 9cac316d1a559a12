//! Splits a file into its macros, tests, snapshots and docs.
//!
//! A statement with a `-` mark owns the whitespace it trims. So `a {%- docs d -%} b {% enddocs %} c`
//! has the text ` {%- docs d -%} b {% enddocs %}` and the body `b `.

use super::tags::{Tag, Tags, word};
use crate::failure::{Failure, Origin};

/// What a block defines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    /// `{% macro name(...) %}`
    Macro,
    /// `{% test name(...) %}`
    Test,
    /// `{% snapshot name %}`
    Snapshot,
    /// `{% docs name %}`
    Docs,
    /// `{% materialization name, default %}`
    Materialization,
}

impl BlockKind {
    fn of(keyword: &str) -> Option<Self> {
        match keyword {
            "macro" => Some(Self::Macro),
            "test" | "data_test" => Some(Self::Test),
            "snapshot" => Some(Self::Snapshot),
            "docs" => Some(Self::Docs),
            "materialization" => Some(Self::Materialization),
            _ => None,
        }
    }

    fn is_callable(self) -> bool {
        !matches!(self, Self::Snapshot | Self::Docs)
    }
}

/// One top-level block of a file.
#[derive(Debug, Clone)]
pub struct Block<'a> {
    /// What it defines.
    pub kind: BlockKind,
    /// The name as written.
    pub name: &'a str,
    /// The block with its tags: dbt's `macro_sql`.
    pub text: &'a str,
    /// The text between the tags.
    pub body: &'a str,
    /// Where the opening tag is.
    pub origin: Origin,
    /// Where the body starts.
    pub body_origin: Origin,
}

/// A block whose end is still to come.
struct Open<'a> {
    kind: BlockKind,
    tag: Tag<'a>,
    start: usize,
}

/// The top-level blocks of a file. Other text is ignored, and the blocks' code is not parsed.
pub fn blocks<'a>(text: &'a str, origin: &Origin) -> Result<Vec<Block<'a>>, Failure> {
    let mut lines = Lines { text, at: 0, origin: origin.clone() };
    let fail = |at: usize, message: String| {
        Failure::new(message, Lines { text, at: 0, origin: origin.clone() }.advance(at))
    };
    let mut tags = Tags::new(text);
    let (mut found, mut open, mut conditions, mut taken) = (Vec::new(), None::<Open>, 0usize, 0);
    while let Some(tag) = tags.next().map_err(|unclosed| {
        fail(unclosed.start, format!("the file ends where {} is expected", unclosed.expected))
    })? {
        let (keyword, rest) = tag.keyword();
        let start = match tag.trims_before {
            true => text[..tag.start].trim_end().len().max(taken),
            false => tag.start,
        };
        taken = end_of(&tag, text);
        let closes = |open: &mut Open| keyword.strip_prefix("end") == Some(open.tag.keyword().0);
        if let Some(block) = open.take_if(closes) {
            let body_start = end_of(&block.tag, text);
            found.push(Block {
                kind: block.kind,
                name: word(block.tag.keyword().1).0,
                text: &text[block.start..taken],
                body: &text[body_start..start],
                origin: lines.advance(block.tag.start),
                body_origin: lines.advance(body_start),
            });
            continue;
        }
        match (BlockKind::of(keyword), &open) {
            (Some(kind), Some(outer))
                if kind == outer.kind || kind.is_callable() && outer.kind.is_callable() =>
            {
                let outer = outer.tag.keyword().0;
                let message = format!("a {keyword} starts before the {{% end{outer} %}} above it");
                return Err(fail(tag.start, message));
            }
            (_, Some(_)) => {}
            (Some(_), None) if conditions > 0 => {
                return Err(fail(
                    tag.start,
                    format!("a {keyword} cannot be inside an if or a for"),
                ));
            }
            (Some(_), None) if word(rest).0.is_empty() => {
                return Err(fail(tag.start, format!("this {keyword} has no name")));
            }
            (Some(kind), None) => open = Some(Open { kind, tag, start }),
            (None, None) if matches!(keyword, "if" | "for") => conditions += 1,
            (None, None) if matches!(keyword, "endif" | "endfor") => {
                let stray = || fail(tag.start, format!("this {keyword} closes nothing"));
                conditions = conditions.checked_sub(1).ok_or_else(stray)?;
            }
            (None, None) => {}
        }
    }
    match open {
        Some(Open { tag, .. }) => {
            let keyword = tag.keyword().0;
            Err(fail(tag.start, format!("this {keyword} has no {{% end{keyword} %}}")))
        }
        None => Ok(found),
    }
}

fn end_of(tag: &Tag, text: &str) -> usize {
    if tag.trims_after && tag.is_statement {
        text.len() - text[tag.end..].trim_start().len()
    } else {
        tag.end
    }
}

/// Counts lines up to offsets that only grow.
struct Lines<'a> {
    text: &'a str,
    at: usize,
    origin: Origin,
}

impl Lines<'_> {
    fn advance(&mut self, to: usize) -> Origin {
        self.origin.line += self.text[self.at..to].bytes().filter(|&byte| byte == b'\n').count();
        self.at = to;
        self.origin.clone()
    }
}
