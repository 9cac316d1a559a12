//! Putting values in the places of `?` and `$1`.
//!
//! It is done to the text, between its tokens, so a value can stand wherever a literal can, and a
//! stored query keeps it.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::Script;

impl Script<'_> {
    /// Each placeholder, with the position of its value.
    fn placeholders(&mut self) -> Result<Vec<(Span, usize)>> {
        let (mut found, mut unnumbered) = (Vec::new(), 0);
        loop {
            let next = self.parser.next_token();
            let position = match &next.token {
                Token::EOF => break,
                Token::Placeholder(mark) if mark == "?" => {
                    unnumbered += 1;
                    unnumbered - 1
                }
                Token::Placeholder(mark) => match mark[1..].parse::<u16>() {
                    Ok(number @ 1..) => usize::from(number) - 1,
                    _ => return plan_err!("write a parameter as ? or $1, not {mark}"),
                },
                _ => continue,
            };
            found.push((next.span, position));
        }
        if unnumbered > 0 && unnumbered < found.len() {
            return plan_err!("write every parameter as ?, or every one with its number");
        }
        Ok(found)
    }
}

/// How many values `sql` takes.
pub fn parameter_count(sql: &str) -> Result<usize> {
    Ok(Script::new(sql)?.placeholders()?.iter().map(|(_, at)| at + 1).max().unwrap_or(0))
}

/// `sql` with these `literals`, each of which must be one whole expression.
pub fn with_parameters(sql: &str, literals: &[String]) -> Result<String> {
    let mut script = Script::new(sql)?;
    let places = script.placeholders()?;
    let wanted = places.iter().map(|(_, at)| at + 1).max().unwrap_or(0);
    if wanted != literals.len() {
        let plural = if wanted == 1 { "" } else { "s" };
        return plan_err!(
            "the SQL takes {wanted} parameter{plural}, and was given {}",
            literals.len()
        );
    }
    let (mut bound, mut copied) = (String::with_capacity(sql.len()), 0);
    for (span, at) in places {
        // The spaces keep it from joining a neighbour, as in `E'...'`.
        bound.extend([&sql[copied..script.offset(span.start)], " ", &literals[at], " "]);
        copied = script.offset(span.end);
    }
    Ok(bound + &sql[copied..])
}
