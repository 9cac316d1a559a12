//! A plan as a Mermaid flowchart.

use super::Plan;
use super::bridge::bridge;
use crate::ResourceType;
use crate::edges::Edges;
use crate::set::Set;

impl Plan<'_> {
    /// Draws the plan as a Mermaid flowchart.
    ///
    /// `describe` gives a step's note, which may be empty, and whether it will run; one that will not
    /// is greyed. A step for which it gives None is left out, and the arrows go round it.
    pub fn to_mermaid(&self, describe: impl Fn(usize) -> Option<(String, bool)>) -> String {
        let mut lines = vec!["flowchart LR".to_owned()];
        let mut drawn = Set::new(self.steps.len());
        for (at, step) in self.steps.iter().enumerate() {
            let Some((note, will_run)) = describe(at) else { continue };
            drawn.insert(at);
            let mut label = escape(&step.node.search_name());
            if !note.is_empty() {
                label.extend(["<br/>", &escape(&note)]);
            }
            let (open, close) = match step.node.resource_type {
                ResourceType::Test | ResourceType::UnitTest => ("{{", "}}"),
                ResourceType::Source | ResourceType::Seed => ("[(", ")]"),
                _ => ("[", "]"),
            };
            let class = if will_run { "run" } else { "skip" };
            lines.push(format!("    n{at}{open}\"{label}\"{close}:::{class}"));
        }

        let steps = self.steps.iter().enumerate();
        let up = Edges::new(steps.map(|(at, s)| s.after.iter().copied().filter(move |a| *a < at)));
        let arrows = bridge(&up, &drawn);
        for to in drawn.iter() {
            lines.extend(arrows.of(to).iter().map(|from| format!("    n{from} --> n{to}")));
        }
        lines.push("    classDef run fill:#d4edda,stroke:#28a745,color:#000".into());
        lines.push("    classDef skip fill:#f4f4f4,stroke:#999,color:#666".into());
        lines.join("\n") + "\n"
    }
}

/// Writes as an entity whatever Mermaid could read as syntax, Markdown, HTML or an icon.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let is_plain = match c {
            // Markdown's emphasis cannot open inside a word.
            '_' => before.trim_end_matches('_').ends_with(char::is_alphanumeric),
            // Nor can a list, unless a space follows.
            '-' | '+' | '.' | ')' => at > 0 && !after.starts_with(' '),
            ':' => !after.starts_with("fa-"),
            ' ' => at > 0,
            _ => c.is_alphanumeric() || "(,/'@".contains(c),
        };
        if is_plain {
            escaped.push(c);
        } else {
            escaped += &format!("#{};", u32::from(if c.is_control() { ' ' } else { c }));
        }
    }
    escaped
}
