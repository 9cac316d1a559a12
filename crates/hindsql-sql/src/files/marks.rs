//! Numbers as a spreadsheet writes them: `1,234.5`, `1.234,5` or `1 234,5`.

use std::borrow::Cow;

/// How a number is punctuated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// Whether a comma stands for the point.
    pub comma: bool,
    /// A space stands for one of any kind.
    pub thousands: Option<u8>,
}

impl Marks {
    /// The number with a point and no other mark, if its marks are where they belong.
    pub fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        let is_mark = |each: char| match self.thousands {
            Some(b' ') => [' ', '\u{a0}', '\u{202f}'].contains(&each),
            mark => mark.map(char::from) == Some(each),
        };
        let (point, is_grouped) = (if self.comma { ',' } else { '.' }, text.contains(is_mark));
        if !is_grouped {
            let has_own_point = self.comma && text.contains('.');
            return (!has_own_point)
                .then(|| if self.comma { text.replace(',', ".").into() } else { text.into() });
        }
        let (whole, fraction) = text.split_once(point).unwrap_or((text, ""));
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let mut groups = whole.strip_prefix('-').unwrap_or(whole).split(is_mark);
        let first = groups.next().filter(|first| is_digits(first) && !first.starts_with('0'))?;
        let fits = (1..=3).contains(&first.len())
            && groups.all(|group| group.len() == 3 && is_digits(group))
            && is_digits(fraction);
        fits.then(|| text.replace(is_mark, "").replace(point, ".").into())
    }
}
