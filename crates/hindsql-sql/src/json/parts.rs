//! Cutting a list or an object into its parts. The text has been found to be JSON, so only quotes
//! and brackets need be minded; checking it again at every level took most of a file's reading.

use wide::u8x16;

/// Where the string that starts at `text[0]` ends.
pub(super) fn string_end(text: &[u8]) -> usize {
    let mut at = 1;
    while at < text.len() {
        // Most strings are too short to repay a call of `memchr`.
        if let Some(&next) = text[at..].first_chunk::<16>() {
            let is = |byte| u8x16::from(next).simd_eq(u8x16::splat(byte));
            let plain = (is(b'"') | is(b'\\')).to_bitmask().trailing_zeros() as usize;
            at += plain.min(16);
            if plain >= 16 {
                continue;
            }
        }
        match text[at] {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    text.len()
}

/// Where the value that starts at `text[0]` ends.
#[inline]
fn value_end(text: &[u8]) -> usize {
    match text[0] {
        b'"' => string_end(text),
        b'[' | b'{' => {
            let (mut at, mut depth) = (1, 1);
            while depth > 0 && at < text.len() {
                depth += match text[at] {
                    b'[' | b'{' => 1,
                    b']' | b'}' => -1,
                    _ => 0_i64,
                };
                at += if text[at] == b'"' { string_end(&text[at..]) } else { 1 };
            }
            at
        }
        _ => {
            let ends = |&byte: &u8| byte == b',' || byte.is_ascii_whitespace();
            text.iter().position(ends).unwrap_or(text.len())
        }
    }
}

/// A list's items, or an object's keys and values in turn.
pub(super) fn parts(brackets: &str) -> impl Iterator<Item = &str> {
    let mut rest = brackets.get(1..brackets.len().saturating_sub(1)).unwrap_or_default();
    std::iter::from_fn(move || {
        let starts = |byte: u8| !(byte == b',' || byte == b':' || byte.is_ascii_whitespace());
        let start = rest.bytes().position(starts)?;
        let (part, after) = rest[start..].split_at_checked(value_end(&rest.as_bytes()[start..]))?;
        rest = after;
        Some(part)
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;

    fn value(random: &mut Rng, depth: usize) -> Value {
        let text = |random: &mut Rng| -> String {
            let letters = ['a', 'a', 'a', 'é', '"', '\\', '[', '}', ',', ':', ' ', '\n', '😀'];
            (0..random.usize(..40)).filter_map(|_| random.choice(letters)).collect()
        };
        match random.usize(..if depth < 3 { 6 } else { 4 }) {
            0 => json!(random.i32(..)),
            1 => json!(random.choice([None, Some(true)])),
            2 | 3 => json!(text(random)),
            4 => (0..random.usize(..4)).map(|_| value(random, depth + 1)).collect(),
            _ => (0..random.usize(..4)).map(|_| (text(random), value(random, depth + 1))).collect(),
        }
    }

    #[test]
    fn the_parts_are_those_that_were_written() -> serde_json::Result<()> {
        for seed in 0..2000 {
            let whole = value(&mut Rng::with_seed(seed), 0);
            let expected: Vec<Value> = match &whole {
                Value::Array(items) => items.clone(),
                Value::Object(all) => all.iter().flat_map(|(k, v)| [json!(k), v.clone()]).collect(),
                _ => continue,
            };
            for text in [format!("{whole}"), format!("{whole:#}")] {
                let found: Vec<Value> =
                    parts(&text).map(serde_json::from_str).collect::<Result<_, _>>()?;
                assert_eq!(found, expected, "seed {seed}");
            }
        }
        Ok(())
    }
}
