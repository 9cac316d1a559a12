//! Regular expressions as DuckDB has them: RE2's syntax, `\1` in a replacement, and empty text
//! where nothing matches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, ListBuilder, StringViewBuilder};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};
use regex::{Regex, RegexBuilder};

use super::kernels::kernel;
use super::overloads::{Call, Definition};
use super::texts::list_of_text;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("regexp_extract", 2..=4, extract),
    ("regexp_extract_all", 2..=4, extract_all),
    ("regexp_full_match", 2..=3, |call| matches(call, true)),
    ("regexp_matches", 2..=3, |call| matches(call, false)),
    ("regexp_replace", 3..=4, replace),
    ("regexp_split_to_array", 2..=3, split),
    ("regexp_escape", 1..=1, |call| {
        Ok(kernel("regexp_escape", vec![call.text(0)?], DataType::Utf8View, |values| {
            let mut texts = StringViewBuilder::new();
            texts.extend(values[0].as_string_view().iter().map(|text| text.map(regex::escape)));
            Ok(Arc::new(texts.finish()))
        }))
    }),
];

const KEPT_PATTERNS: usize = 256;

/// The patterns of one call, each compiled once.
struct Patterns {
    options: String,
    is_whole: bool,
    compiled: Mutex<HashMap<String, Regex>>,
}

impl Patterns {
    /// The call's options are its argument `at`, if it has so many.
    fn new(call: &Call, at: usize) -> Result<Self> {
        let options = call.constant_or(at, "")?.to_owned();
        match options.chars().find(|option| !"cgilmnps".contains(*option)) {
            Some(unknown) => plan_err!("{} has no option '{unknown}'", call.name),
            None => Ok(Self { options, is_whole: false, compiled: Mutex::default() }),
        }
    }

    fn compile(&self, pattern: &str) -> Result<Regex> {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = compiled.get(pattern) {
            return Ok(known.clone());
        }
        let has = |option| self.options.contains(option);
        let mut text = if has('l') { regex::escape(pattern) } else { from_re2(pattern) };
        if self.is_whole {
            text = format!("^(?:{text})$");
        }
        let regex = RegexBuilder::new(&text)
            .case_insensitive(has('i'))
            .dot_matches_new_line(has('s'))
            .build();
        let regex = regex.map_err(|cause| {
            let cause = cause.to_string();
            let reason = cause.rsplit("error: ").next().unwrap_or_default();
            exec_datafusion_err!("'{pattern}' is not a regular expression: {reason}")
        })?;
        if compiled.len() < KEPT_PATTERNS {
            compiled.insert(pattern.to_owned(), regex.clone());
        }
        Ok(regex)
    }

    /// Gives `visit` each row's number, and its text and pattern unless an argument is NULL.
    fn for_each(
        &self,
        values: &[ArrayRef],
        mut visit: impl FnMut(usize, Option<(&str, &Regex)>) -> Result<()>,
    ) -> Result<()> {
        let mut last: Option<(&str, Regex)> = None;
        let rows = values[0].as_string_view().iter().zip(values[1].as_string_view());
        for (row, (text, pattern)) in rows.enumerate() {
            let given = text.zip(pattern).filter(|_| values[2..].iter().all(|v| v.is_valid(row)));
            if let Some((_, pattern)) = given
                && last.as_ref().is_none_or(|(known, _)| *known != pattern)
            {
                last = Some((pattern, self.compile(pattern)?));
            }
            visit(row, given.zip(last.as_ref()).map(|((text, _), (_, regex))| (text, regex)))?;
        }
        Ok(())
    }

    fn call(
        self,
        (call, more): (&Call, Option<Expr>),
        returns: DataType,
        run: fn(&Self, &[ArrayRef]) -> Result<ArrayRef>,
    ) -> Result<Expr> {
        let arguments = [call.text(0)?, call.text(1)?].into_iter().chain(more).collect();
        let name = format!("{}_{}", call.name, self.options);
        Ok(kernel(name, arguments, returns, move |values| run(&self, values)))
    }
}

/// In RE2 the Perl classes are ASCII, and a `[` inside a class is itself.
fn from_re2(pattern: &str) -> String {
    let (mut characters, mut translated) = (pattern.chars().peekable(), String::new());
    let mut class_depth = 0_u8;
    while let Some(character) = characters.next() {
        match (character, characters.next_if(|_| character == '\\')) {
            (_, Some(code)) => match code {
                'd' => translated.push_str("[0-9]"),
                'D' => translated.push_str("[^0-9]"),
                'w' => translated.push_str("[0-9A-Za-z_]"),
                'W' => translated.push_str("[^0-9A-Za-z_]"),
                's' => translated.push_str(r"[\t\n\f\r ]"),
                'S' => translated.push_str(r"[^\t\n\f\r ]"),
                'b' | 'B' => translated.extend(["(?-u:\\", code.encode_utf8(&mut [0; 4]), ")"]),
                '<' | '>' => translated.push(code),
                _ => translated.extend(['\\', code]),
            },
            ('[', _) if class_depth == 0 || characters.peek() == Some(&':') => {
                class_depth = class_depth.saturating_add(1);
                translated.push('[');
                translated.extend(characters.next_if_eq(&'^'));
                translated.extend(characters.next_if_eq(&']').map(|_| r"\]"));
            }
            ('[' | '&' | '~', _) if class_depth > 0 => translated.extend(['\\', character]),
            ('{', _)
                if !characters.peek().is_some_and(char::is_ascii_digit)
                    && !translated.ends_with(['p', 'P', 'x']) =>
            {
                translated.push_str(r"\{");
            }
            _ => {
                class_depth = class_depth.saturating_sub((character == ']').into());
                translated.push(character);
            }
        }
    }
    translated
}

fn matches(call: &Call, is_whole: bool) -> Result<Expr> {
    let patterns = Patterns { is_whole, ..Patterns::new(call, 2)? };
    patterns.call((call, None), DataType::Boolean, |patterns, values| {
        let mut found = BooleanArray::builder(values[0].len());
        patterns.for_each(values, |_, given| {
            found.append_option(given.map(|(text, regex)| regex.is_match(text)));
            Ok(())
        })?;
        Ok(Arc::new(found.finish()))
    })
}

fn group_argument(call: &Call) -> Result<Option<Expr>> {
    Ok(Some(if call.has(2) { call.integer(2)? } else { lit(0_i64) }))
}

fn group(groups: &ArrayRef, row: usize, regex: &Regex) -> Result<usize> {
    let wanted = groups.as_primitive::<Int64Type>().value(row);
    match usize::try_from(wanted).ok().filter(|&group| group < regex.captures_len()) {
        Some(group) => Ok(group),
        None => exec_err!("the pattern has no group {wanted}"),
    }
}

fn extract(call: &Call) -> Result<Expr> {
    Patterns::new(call, 3)?.call(
        (call, group_argument(call)?),
        DataType::Utf8View,
        |patterns, values| {
            let mut texts = StringViewBuilder::new();
            patterns.for_each(values, |row, given| {
                let find = |(text, regex): (_, &Regex)| {
                    let found = match group(&values[2], row, regex)? {
                        0 => regex.find(text),
                        group => regex.captures(text).and_then(|groups| groups.get(group)),
                    };
                    Result::<_>::Ok(found.map_or("", |found| found.as_str()))
                };
                texts.append_option(given.map(find).transpose()?);
                Ok(())
            })?;
            Ok(Arc::new(texts.finish()))
        },
    )
}

fn extract_all(call: &Call) -> Result<Expr> {
    Patterns::new(call, 3)?.call(
        (call, group_argument(call)?),
        list_of_text(),
        |patterns, values| {
            let mut lists = ListBuilder::new(StringViewBuilder::new());
            patterns.for_each(values, |row, given| {
                if let Some((text, regex)) = given {
                    let group = group(&values[2], row, regex)?;
                    let found = regex.captures_iter(text).map(|groups| groups.get(group));
                    lists.values().extend(found.map(|found| found.map(|found| found.as_str())));
                }
                lists.append(given.is_some());
                Ok(())
            })?;
            Ok(Arc::new(lists.finish()))
        },
    )
}

fn split(call: &Call) -> Result<Expr> {
    Patterns::new(call, 2)?.call((call, None), list_of_text(), |patterns, values| {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        patterns.for_each(values, |_, given| {
            lists.append_option(given.map(|(text, regex)| match regex.as_str() {
                "" => text.split_inclusive(|_| true).map(Some).collect::<Vec<_>>(),
                _ => regex.split(text).map(Some).collect(),
            }));
            Ok(())
        })?;
        Ok(Arc::new(lists.finish()))
    })
}

fn replace(call: &Call) -> Result<Expr> {
    Patterns::new(call, 3)?.call(
        (call, Some(call.text(2)?)),
        DataType::Utf8View,
        |patterns, values| {
            let (mut texts, most) =
                (StringViewBuilder::new(), usize::from(!patterns.options.contains('g')));
            let mut last = ("", String::new());
            patterns.for_each(values, |row, given| {
                let replacement = values[2].as_string_view().value(row);
                if given.is_some() && replacement != last.0 {
                    last = (replacement, with_dollars(replacement));
                }
                texts.append_option(given.map(|(text, regex)| regex.replacen(text, most, &last.1)));
                Ok(())
            })?;
            Ok(Arc::new(texts.finish()))
        },
    )
}

/// `\1` as `${1}`.
fn with_dollars(replacement: &str) -> String {
    let (mut characters, mut translated) = (replacement.chars().peekable(), String::new());
    while let Some(character) = characters.next() {
        let escaped =
            characters.next_if(|next| character == '\\' && matches!(next, '0'..='9' | '\\'));
        match (character, escaped) {
            (_, Some(group @ '0'..='9')) => translated.extend(['$', '{', group, '}']),
            ('$', _) => translated.push_str("$$"),
            _ => translated.push(character),
        }
    }
    translated
}
