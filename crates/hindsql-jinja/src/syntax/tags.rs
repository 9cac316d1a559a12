//! Finds a text's tags without parsing them, so that one broken macro does not hide the others.

/// One `{% ... %}` or `{{ ... }}`.
pub(super) struct Tag<'a> {
    /// The offset of the opening brace.
    pub start: usize,
    /// The offset after the closing brace.
    pub end: usize,
    /// The code, without the delimiters and their whitespace marks.
    pub code: &'a str,
    /// The offset of `code`.
    pub code_start: usize,
    pub is_statement: bool,
    pub trims_before: bool,
    pub trims_after: bool,
}

impl<'a> Tag<'a> {
    /// A statement's first word and the code after it.
    pub fn keyword(&self) -> (&'a str, &'a str) {
        if self.is_statement { word(self.code) } else { ("", self.code) }
    }
}

/// The identifier that `code` starts with, and the rest.
pub(super) fn word(code: &str) -> (&str, &str) {
    let code = code.trim_start();
    code.split_at(code.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(code.len()))
}

/// Something that is opened and never closed.
pub(super) struct Unclosed {
    pub start: usize,
    pub expected: &'static str,
}

/// The tags of a text, apart from those in comments and raw blocks.
pub(super) struct Tags<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Tags<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub fn next(&mut self) -> Result<Option<Tag<'a>>, Unclosed> {
        while let Some(found) = self.text[self.at..].find('{') {
            let start = self.at + found;
            self.at = start + 1;
            match self.text.as_bytes().get(self.at) {
                Some(b'#') => {
                    let length = self.text[start + 2..].find("#}");
                    self.at = start + 4 + length.ok_or(Unclosed { start, expected: "#}" })?;
                }
                Some(b'{') => return self.tag(start, "}}").map(Some),
                Some(b'%') => match self.tag(start, "%}")? {
                    tag if tag.keyword().0 == "raw" => self.skip_raw(start)?,
                    tag => return Ok(Some(tag)),
                },
                _ => {}
            }
        }
        Ok(None)
    }

    fn tag(&mut self, start: usize, expected: &'static str) -> Result<Tag<'a>, Unclosed> {
        let bytes = self.text.as_bytes();
        let is_statement = expected == "%}";
        let mark = bytes.get(start + 2).filter(|byte| matches!(byte, b'-' | b'+'));
        let code_start = start + 2 + usize::from(mark.is_some());
        let (mut at, mut braces) = (code_start, 0usize);
        loop {
            match bytes.get(at).ok_or(Unclosed { start, expected })? {
                b'\'' | b'"' => {
                    at = string_end(bytes, at).ok_or(Unclosed { start, expected: "a quote" })?;
                    continue;
                }
                b'{' => braces += 1,
                b'}' if braces > 0 => braces -= 1,
                _ if bytes[at..].starts_with(expected.as_bytes()) => break,
                _ => {}
            }
            at += 1;
        }
        self.at = at + 2;
        let code = &self.text[code_start..at];
        Ok(Tag {
            start,
            end: self.at,
            code: code.strip_suffix(['-', '+']).unwrap_or(code),
            code_start,
            is_statement,
            trims_before: mark == Some(&b'-'),
            trims_after: code.ends_with('-'),
        })
    }

    fn skip_raw(&mut self, start: usize) -> Result<(), Unclosed> {
        while let Some(found) = self.text[self.at..].find("{%") {
            self.at += found + 2;
            let (keyword, rest) = word(self.text[self.at..].trim_start_matches(['-', '+']));
            if keyword == "endraw"
                && let Some(rest) =
                    rest.trim_start().trim_start_matches(['-', '+']).strip_prefix("%}")
            {
                self.at = self.text.len() - rest.len();
                return Ok(());
            }
        }
        Err(Unclosed { start, expected: "{% endraw %}" })
    }
}

/// The offset after the string whose opening quote is at `start`.
pub(super) fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    while *bytes.get(at)? != bytes[start] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}
