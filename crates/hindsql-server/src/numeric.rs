//! PostgreSQL's binary form of a decimal: a count of digits in base 10,000, the power of the first, a
//! sign, the scale, and the digits; each 16 bits. The libraries at hand keep only 28 decimal digits.

use bytes::{BufMut, BytesMut};

const NEGATIVE: i16 = 0x4000;

/// `text` is digits, with perhaps a sign and a point.
pub(crate) fn encode(text: &str, out: &mut BytesMut) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let [before, after] = [whole, fraction].map(|part| part.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let sign = if text.starts_with('-') { NEGATIVE } else { 0 };
    [(padded.len() / 4) as i16, (before / 4) as i16 - 1, sign, fraction.len() as i16]
        .into_iter()
        .for_each(|word| out.put_i16(word));
    for digits in padded.as_bytes().chunks(4) {
        out.put_i16(digits.iter().fold(0, |all, digit| all * 10 + i16::from(digit & 15)));
    }
}

/// `None` for NaN and the infinities.
pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let &[_, weight, sign @ (0 | NEGATIVE), scale @ 0..=i16::MAX, ref digits @ ..] = &words[..]
    else {
        return None;
    };
    let digit = |power: i32| {
        let at = usize::try_from(i32::from(weight) - power).ok();
        format!("{:04}", at.and_then(|at| digits.get(at)).unwrap_or(&0))
    };
    let whole: String = (0..=i32::from(weight.max(0))).rev().map(digit).collect();
    let fraction: String = (1..=i32::from(scale) / 4 + 1).map(|power| digit(-power)).collect();
    let zeros = whole.len() - whole.trim_start_matches('0').len().max(1);
    let (sign, point) = (if sign == NEGATIVE { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Some(format!("{sign}{}{point}{}", &whole[zeros..], &fraction[..scale as usize]))
}
