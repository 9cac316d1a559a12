//! `printf('%5.2f', x)` and `format('{:5.2f}', x)`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use regex::Regex;

use super::casts::to_text;
use super::kernels::kernel;
use super::overloads::{Call, Definition, MANY};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("format", 1..=MANY, |call| formatted(call, &BRACES)),
    ("printf", 1..=MANY, |call| formatted(call, &PERCENTS)),
];

type Syntax = LazyLock<Option<Regex>>;

static BRACES: Syntax = LazyLock::new(|| {
    Regex::new(r"\{\{|\}\}|\{(?<index>[0-9]{0,4})(?::(?:(?<fill>[^{}])?(?<align>[<>^]))?(?<flags>\+?0?)(?<width>[0-9]{0,4})(?<commas>,)?(?:\.(?<places>[0-9]{1,3}))?(?<kind>[dfsxX]?))?\}|[{}]").ok()
});
static PERCENTS: Syntax = LazyLock::new(|| {
    Regex::new(r"%%|%(?<flags>[-+0]*)(?<commas>,)?(?<width>[0-9]{0,4})(?:\.(?<places>[0-9]{1,3}))?l{0,2}(?<kind>[difsxX])|%").ok()
});

/// Some text, and then perhaps an argument.
struct Piece(String, Option<Slot>);

struct Slot {
    argument: usize,
    fill: char,
    align: char,
    has_plus: bool,
    has_commas: bool,
    width: usize,
    places: Option<usize>,
    kind: char,
}

fn pieces(call: &Call, syntax: &Regex) -> Result<Vec<Piece>> {
    let (format, mut pieces, mut end, mut next) = (call.constant(0)?, Vec::new(), 0, 0..);
    for found in syntax.captures_iter(format) {
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        let (whole, first) = (found.get_match(), |name| part(name).chars().next());
        let before = format[std::mem::replace(&mut end, whole.end())..whole.start()].to_owned();
        if let doubled @ ("%%" | "{{" | "}}") = whole.as_str() {
            pieces.push(Piece(before + &doubled[1..], None));
            continue;
        }
        let argument = 1 + part("index").parse().ok().or_else(|| next.next()).unwrap_or(0);
        if whole.len() == 1 || !call.has(argument) {
            return plan_err!("'{format}' has a place that {} cannot fill", call.name);
        }
        let has = |flag| part("flags").contains(flag);
        let is_right = call.name == "printf" || call.types[argument].is_numeric();
        let (fill, align) = match first("align") {
            Some(align) => (first("fill").unwrap_or(' '), align),
            None if has('-') || !is_right => (' ', '<'),
            None if has('0') => ('0', '='),
            None => (' ', '>'),
        };
        let slot = Slot {
            argument,
            fill,
            align,
            has_plus: has('+'),
            has_commas: !part("commas").is_empty(),
            width: part("width").parse().unwrap_or(0),
            places: part("places").parse().ok(),
            kind: first("kind").unwrap_or('s'),
        };
        pieces.push(Piece(before, Some(slot)));
    }
    pieces.push(Piece(format[end..].to_owned(), None));
    Ok(pieces)
}

impl Slot {
    fn write(&self, value: &str, out: &mut String) -> Result<()> {
        let mut text = match (self.kind, value.parse::<f64>(), value.parse::<i128>()) {
            ('s', ..) => value.chars().take(self.places.unwrap_or(usize::MAX)).collect(),
            ('f', Ok(number), _) => format!("{number:.*}", self.places.unwrap_or(6)),
            ('d' | 'i', _, Ok(whole)) => whole.to_string(),
            ('x', _, Ok(whole @ 0..)) => format!("{whole:x}"),
            ('X', _, Ok(whole @ 0..)) => format!("{whole:X}"),
            _ => return exec_err!("{value} cannot be formatted as '{}'", self.kind),
        };
        if self.has_plus && !text.starts_with('-') {
            text.insert(0, '+');
        }
        let sign = usize::from(text.starts_with(['-', '+']));
        let digits = text[sign..].bytes().take_while(u8::is_ascii_digit).count();
        for before in (1..digits).rev().filter(|at| self.has_commas && (digits - at) % 3 == 0) {
            text.insert(sign + before, ',');
        }
        let spare = self.width.saturating_sub(text.chars().count());
        let (split, left) = match self.align {
            '<' => (0, 0),
            '^' => (0, spare / 2),
            '=' => (sign, spare),
            _ => (0, spare),
        };
        let padding = |count| self.fill.to_string().repeat(count);
        out.extend([&text[..split], &padding(left), &text[split..], &padding(spare - left)]);
        Ok(())
    }
}

fn formatted(call: &Call, syntax: &Syntax) -> Result<Expr> {
    let pieces = syntax.as_ref().map_or(Ok(Vec::new()), |syntax| pieces(call, syntax))?;
    Ok(kernel(
        call.name,
        call.arguments.to_vec(),
        DataType::Utf8View,
        move |values: &[ArrayRef]| {
            let values = values.iter().map(to_text).collect::<Result<Vec<_>>>()?;
            let (mut texts, mut text) = (StringViewBuilder::new(), String::new());
            for row in 0..values[0].len() {
                let is_known = values.iter().all(|each| each.is_valid(row));
                text.clear();
                for Piece(before, slot) in pieces.iter().filter(|_| is_known) {
                    text.push_str(before);
                    if let Some(slot) = slot {
                        slot.write(values[slot.argument].as_string_view().value(row), &mut text)?;
                    }
                }
                texts.append_option(is_known.then_some(&text));
            }
            Ok(Arc::new(texts.finish()))
        },
    ))
}
