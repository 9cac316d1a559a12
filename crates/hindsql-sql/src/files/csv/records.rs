//! Splitting CSV text into records and fields.
//!
//! The special bytes are found 64 at a time, and a field is only a pair of offsets until its column
//! is read. A quote opens a field only at its start, so `5" pipe` is plain text. `\r` and `\n` each
//! end a record, which makes an empty one of the middle of `\r\n`.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2, memrchr2};
use wide::u8x16;

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// By default a quote is escaped by another.
    pub escape: Option<u8>,
    /// Whether a space follows every delimiter.
    pub is_padded: bool,
}

/// Some text, and where its fields end.
pub(super) struct Records<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Field `n` lies between `bounds[n]` and one before `bounds[n + 1]`.
    bounds: Vec<u32>,
    /// Each record's fields, but for empty records.
    pub records: Vec<Range<u32>>,
    /// Where a quote opens that nothing closes.
    pub unclosed: Option<usize>,
}

impl Dialect {
    fn opens(self, text: &[u8], quote: usize) -> bool {
        match text[..quote] {
            [] | [.., b'\n' | b'\r'] => true,
            [.., last] if last == self.delimiter => true,
            [.., before, b' '] => self.is_padded && before == self.delimiter,
            _ => false,
        }
    }

    /// Where the quote that opens at `open` is closed.
    fn closing(self, text: &[u8], open: usize) -> Option<usize> {
        let (quote, mut at) = (text[open], open + 1);
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), text.get(at..)?)?;
            if text[at] == quote && text.get(at + 1) != Some(&quote) {
                return Some(at);
            }
            at += 2;
        }
    }

    /// The end of the last whole record in `text`.
    pub fn last_end(self, text: &[u8]) -> Option<usize> {
        let (mut quoted, mut at) = (Vec::new(), 0);
        while let Some(found) = self.quote.and_then(|quote| memchr(quote, text.get(at..)?)) {
            let open = at + found;
            at = open + 1;
            if self.opens(text, open) {
                at = self.closing(text, open).map_or(text.len(), |close| close + 1);
                quoted.push(open..at);
            }
        }
        let mut end = text.len();
        for span in quoted.into_iter().rev().chain(std::iter::once(0..0)) {
            if let Some(found) = memrchr2(b'\n', b'\r', &text[span.end..end]) {
                return Some(span.end + found + 1);
            }
            end = span.start;
        }
        None
    }

    /// A bit for each of up to 64 bytes that could end a field or open a quote.
    fn special(self, bytes: &[u8]) -> u64 {
        let mut padded = [0; 64];
        let whole = bytes.as_array().unwrap_or_else(|| {
            padded[..bytes.len()].copy_from_slice(bytes);
            &padded
        });
        let wanted = [self.delimiter, b'\n', b'\r', self.quote.unwrap_or(b'\n')].map(u8x16::splat);
        let bits = whole.as_chunks::<16>().0.iter().enumerate().fold(0, |bits, (lane, &chunk)| {
            let [a, b, c, d] = wanted.map(|byte| u8x16::from(chunk).simd_eq(byte));
            bits | u64::from((a | b | c | d).to_bitmask()) << (16 * lane)
        });
        bits & u64::MAX >> (64 - bytes.len())
    }

    pub fn split(self, text: &str) -> Records<'_> {
        let bytes = text.as_bytes();
        let (mut bounds, mut records, mut unclosed) =
            (Vec::with_capacity(bytes.len() / 6), Vec::new(), None);
        bounds.push(0);
        let (mut first_field, mut base) = (0, 0);
        let mut end_record = |bounds: &Vec<u32>| {
            let fields = std::mem::replace(&mut first_field, bounds.len() - 1)..bounds.len() - 1;
            if bounds[fields.end] - bounds[fields.start] > 1 {
                records.push(fields.start as u32..fields.end as u32);
            }
        };
        'chunks: while base < bytes.len() {
            let mut bits = self.special(&bytes[base..bytes.len().min(base + 64)]);
            while bits != 0 {
                let at = base + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if bytes[at] == self.delimiter {
                    bounds.push(at as u32 + 1);
                } else if Some(bytes[at]) != self.quote {
                    bounds.push(at as u32 + 1);
                    end_record(&bounds);
                } else if self.opens(bytes, at) {
                    let close = self.closing(bytes, at);
                    unclosed = close.is_none().then_some(at);
                    match close.map_or(bytes.len(), |close| close + 1) {
                        after if after < base + 64 => bits &= u64::MAX << (after - base),
                        after => {
                            base = after;
                            continue 'chunks;
                        }
                    }
                }
            }
            base += 64;
        }
        bounds.push(bytes.len() as u32 + 1);
        end_record(&bounds);
        Records { text, dialect: self, bounds, records, unclosed }
    }
}

impl<'a> Records<'a> {
    /// Where the field of this number starts.
    pub fn offset(&self, field: u32) -> usize {
        (self.bounds[field as usize] as usize).min(self.text.len())
    }

    /// A field's text, without its quotes.
    #[inline]
    pub fn field(&self, field: u32) -> Cow<'a, str> {
        let mut text = &self.text
            [self.bounds[field as usize] as usize..self.bounds[field as usize + 1] as usize - 1];
        if self.dialect.is_padded {
            text = text.strip_prefix(' ').unwrap_or(text);
        }
        match self.dialect.quote.filter(|quote| text.as_bytes().first() == Some(quote)) {
            None => text.into(),
            Some(quote) => self.unquoted(text, quote),
        }
    }

    fn unquoted(&self, text: &'a str, quote: u8) -> Cow<'a, str> {
        let close = self.dialect.closing(text.as_bytes(), 0).unwrap_or(text.len());
        let (inside, after) = (&text[1..close], text.get(close + 1..).unwrap_or_default());
        let escapes = [quote, self.dialect.escape.unwrap_or(quote)];
        if after.is_empty() && memchr2(escapes[0], escapes[1], inside.as_bytes()).is_none() {
            return inside.into();
        }
        let (mut characters, mut plain) = (inside.chars().peekable(), String::new());
        let is_escape =
            |character: &char| escapes.iter().any(|&byte| char::from(byte) == *character);
        while let Some(character) = characters.next() {
            plain.push(
                characters
                    .next_if(|next| is_escape(&character) && is_escape(next))
                    .unwrap_or(character),
            );
        }
        (plain + after).into()
    }

    /// Whether some field goes on after its closing quote, as one does if the escape is wrong.
    pub fn has_text_after_quote(&self) -> bool {
        self.bounds.windows(2).any(|ends| {
            let field = self.text[ends[0] as usize..ends[1] as usize - 1].trim_end().as_bytes();
            field.first().is_some_and(|&first| Some(first) == self.dialect.quote)
                && self.dialect.closing(field, 0).is_some_and(|close| close + 1 < field.len())
        })
    }

    pub fn is_blank(&self, fields: Range<u32>) -> bool {
        fields.into_iter().all(|field| crate::files::values::trimmed(&self.field(field)).is_empty())
    }
}
