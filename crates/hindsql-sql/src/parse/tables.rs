//! `CREATE TABLE`, with ClickHouse's clauses.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::tokenizer::Token;
use hindsql_store::{Index, IndexKind, suggest};

use super::{
    ColumnDefinition, Engine, Existing, Hindsql, Script, Statement, TableDefinition, TableName,
};

const CONSTRAINTS: [K; 3] = [K::FOREIGN, K::REFERENCES, K::CHECK];
const NO_TTL: &str = "TTL is not supported, so rows would never expire; leave it out, and run a DELETE on a schedule";

impl Script<'_> {
    pub(super) fn create_table(
        &mut self,
        name: TableName,
        existing: Existing,
    ) -> Result<Statement> {
        self.on_cluster()?;
        if self.word("CLONE") || self.words(&["SHALLOW", "CLONE"]) {
            let _ = self.word("AS");
            let origin = self.table_name()?;
            return Ok(Statement::CloneTable { name, existing, origin, version: self.version()? });
        }
        let (mut table, mut keys) = (TableDefinition::default(), Vec::new());
        if self.parser.peek_token() == Token::LParen {
            table.columns =
                self.list(|script| script.element(&mut keys))?.into_iter().flatten().collect();
        }
        if table.columns.is_empty() && self.word("AS") {
            if self.starts_query() {
                self.parser.prev_token();
            } else {
                table.like = Some(self.table_name()?);
            }
        }
        if self.word("ENGINE") {
            if keys.iter().any(|key| !key.is_primary()) {
                return plan_err!("a table with an ENGINE cannot have a UNIQUE constraint");
            }
            table.engine = Some(self.engine(keys.drain(..).flat_map(|key| key.columns).collect())?);
        } else if [K::ORDER, K::PARTITION, K::PRIMARY]
            .iter()
            .any(|&word| self.parser.peek_keyword(word))
        {
            return self.expected("ENGINE = ReplacingMergeTree or ENGINE = MergeTree first");
        }
        if keys.iter().filter(|key| key.is_primary()).count() > 1 {
            return plan_err!(
                "a table has one PRIMARY KEY; for several columns, write PRIMARY KEY (a, b)"
            );
        }
        for part in keys.iter_mut().flat_map(|key| &mut key.columns) {
            let Expr::Identifier(column) = super::parse_expression(part)? else {
                return plan_err!("a key takes columns, not {part}");
            };
            *part = column.value;
        }
        table.keys = keys;
        let is_empty = self.word("EMPTY");
        if table.like.is_none() && self.word("AS") {
            table.query = Some((self.parser.parse_query()?, self.with_data()? && !is_empty));
        } else if table.columns.is_empty() && table.like.is_none() {
            return self.expected("a list of columns, or AS and a query");
        }
        Ok(Statement::CreateTable { name, existing, table })
    }

    /// There is one copy of a table, so every replica is up to date.
    pub(super) fn on_cluster(&mut self) -> Result<()> {
        if self.words(&["ON", "CLUSTER"]) { self.name().map(drop) } else { Ok(()) }
    }

    /// `[CONSTRAINT name] PRIMARY KEY` or `UNIQUE`, so far with no columns.
    fn key_constraint(&mut self) -> Result<Option<Index>> {
        let name = self.word("CONSTRAINT").then(|| self.name()).transpose()?;
        self.refuse_constraint()?;
        let kind = match () {
            () if self.words(&["PRIMARY", "KEY"]) => IndexKind::Primary,
            () if self.word("UNIQUE") => IndexKind::Unique,
            () if name.is_some() => return self.expected("PRIMARY KEY or UNIQUE"),
            () => return Ok(None),
        };
        Ok(Some(Index { name, columns: Vec::new(), kind }))
    }

    /// A column, or `None` for an index or a key. A key's parts are kept as SQL.
    fn element(&mut self, keys: &mut Vec<Index>) -> Result<Option<ColumnDefinition>> {
        if let Some(key) = self.key_constraint()? {
            keys.push(Index { columns: self.key()?, ..key });
            return Ok(None);
        }
        if self.parser.peek_keyword(K::PROJECTION)
            && self.parser.peek_nth_token_ref(3).token == Token::make_keyword("SELECT")
        {
            return not_impl_err!("projections are not supported; leave it out");
        }
        if self.index()? {
            return Ok(None);
        }
        self.column(keys).map(Some)
    }

    /// Skips an index, which cannot change an answer. False if it is a column named `index`.
    pub(super) fn index(&mut self) -> Result<bool> {
        let is_index = self.parser.maybe_parse(|parser| {
            parser.expect_keyword_is(K::INDEX)?;
            let _ = parser.parse_keywords(&[K::IF, K::NOT, K::EXISTS]);
            parser.parse_identifier()?;
            parser.parse_expr()?;
            parser.expect_keyword_is(K::TYPE)?;
            parser.parse_expr()
        })?;
        if is_index.is_some() && self.word("GRANULARITY") {
            self.parser.parse_literal_uint()?;
        }
        Ok(is_index.is_some())
    }

    pub(super) fn column(&mut self, keys: &mut Vec<Index>) -> Result<ColumnDefinition> {
        self.refuse_constraint()?;
        let (name, typed_name) = self.text_of(Self::name)?;
        let data_type = self.type_text()?;
        let mut column =
            ColumnDefinition { name, data_type, nullable: None, default: None, comment: None };
        loop {
            self.refuse_constraint()?;
            if self.words(&["NOT", "NULL"]) {
                column.nullable = Some(false);
            } else if self.word("NULL") {
                column.nullable = Some(true);
            } else if self.word("DEFAULT") {
                // Above `IS` and `NOT NULL`, which would otherwise be read as part of the value.
                let above = Hindsql.prec_value(Precedence::Is);
                column.default =
                    Some(self.text_of(|script| Ok(script.parser.parse_subexpr(above)?))?.1);
            } else if self.word("COMMENT") {
                column.comment = Some(self.parser.parse_literal_string()?);
            } else if self.word("CODEC") {
                self.skip_parentheses()?;
            } else if let Some(key) = self.key_constraint()? {
                keys.push(Index { columns: vec![typed_name.clone()], ..key });
            } else if self.word("TTL") {
                return not_impl_err!("{NO_TTL}");
            } else if let Some(kind) =
                ["MATERIALIZED", "ALIAS", "EPHEMERAL"].iter().find(|word| self.word(word))
            {
                return not_impl_err!(
                    "{kind} columns are not supported; give {} a DEFAULT, or compute it in a view",
                    column.name
                );
            } else {
                return Ok(column);
            }
        }
    }

    fn refuse_constraint(&self) -> Result<()> {
        match CONSTRAINTS.into_iter().find(|&keyword| self.parser.peek_keyword(keyword)) {
            Some(keyword) => not_impl_err!(
                "{keyword} constraints are not enforced, so they are refused; NOT NULL, PRIMARY KEY and UNIQUE are"
            ),
            None => Ok(()),
        }
    }

    fn engine(&mut self, primary_key: Vec<String>) -> Result<Engine> {
        let _ = self.parser.consume_token(&Token::Eq);
        let name = self.name()?;
        let lower = name.to_lowercase();
        let replicated = lower.strip_prefix("replicated").or(lower.strip_prefix("shared"));
        let replaces = match replicated.unwrap_or(&lower) {
            "mergetree" => false,
            "replacingmergetree" => true,
            _ => {
                return not_impl_err!(
                    "the engine {name} is not supported; {}",
                    suggest(&name, ["ReplacingMergeTree", "MergeTree"])
                );
            }
        };
        let has_arguments = !self.empty_parentheses() && self.parser.peek_token() == Token::LParen;
        let arguments = if has_arguments {
            self.list(|script| Ok(script.parser.parse_expr()?))?
        } else {
            Vec::new()
        };
        // A replicated engine starts with where its replicas meet.
        let is_address =
            |argument: &Expr| replicated.is_some() && matches!(argument, Expr::Value(_));
        let column = |argument| match argument {
            Expr::Identifier(column) => Ok(column.value),
            other => plan_err!("{name} takes the names of columns, not {other}"),
        };
        let columns =
            arguments.into_iter().skip_while(is_address).map(column).collect::<Result<Vec<_>>>()?;
        if columns.len() > if replaces { 2 } else { 0 } {
            let most =
                if replaces { "at most a version and a delete marker" } else { "no columns" };
            return plan_err!("{name} takes {most}");
        }
        let (version, marker) = (columns.first().cloned(), columns.get(1).cloned());
        let mut engine = Engine { replaces, version, marker, primary_key, ..Engine::default() };
        self.engine_clauses(&mut engine)?;
        Ok(engine)
    }

    fn engine_clauses(&mut self, engine: &mut Engine) -> Result<()> {
        let mut seen = if engine.primary_key.is_empty() { Vec::new() } else { vec!["PRIMARY KEY"] };
        let clauses =
            ["ORDER BY", "PARTITION BY", "PRIMARY KEY", "SAMPLE BY", "SETTINGS", "COMMENT", "TTL"];
        while let Some(clause) =
            clauses.into_iter().find(|clause| self.words(&clause.split(' ').collect::<Vec<_>>()))
        {
            if seen.contains(&clause) {
                return plan_err!("{clause} is given twice");
            }
            seen.push(clause);
            match clause {
                "ORDER BY" => engine.order_by = self.key()?,
                "PARTITION BY" => engine.partition_by = self.key()?,
                "PRIMARY KEY" => engine.primary_key = self.key()?,
                "SAMPLE BY" => drop(self.key()?),
                "SETTINGS" => engine.settings = self.assigned_settings()?.into_iter().collect(),
                "COMMENT" => engine.comment = Some(self.parser.parse_literal_string()?),
                _ => return not_impl_err!("{NO_TTL}"),
            }
        }
        if !seen.contains(&"ORDER BY") {
            engine.order_by.clone_from(&engine.primary_key);
        }
        Ok(())
    }

    /// The text of each part of `a`, `(a, b)` or `tuple(a, b)`.
    fn key(&mut self) -> Result<Vec<String>> {
        if self.empty_parentheses() {
            return Ok(Vec::new());
        }
        let (key, text) = self.text_of(|script| Ok(script.parser.parse_expr()?))?;
        let mut parts = Script::new(&text)?;
        let is_list = match key {
            Expr::Function(_) => parts.word("TUPLE"),
            other => matches!(other, Expr::Tuple(_) | Expr::Nested(_)),
        };
        if !is_list {
            return Ok(vec![text]);
        }
        if parts.empty_parentheses() {
            return Ok(Vec::new());
        }
        parts.list(|script| Ok(script.text_of(|script| Ok(script.parser.parse_expr()?))?.1))
    }

    fn empty_parentheses(&mut self) -> bool {
        self.parser.consume_tokens(&[Token::LParen, Token::RParen])
    }
}
