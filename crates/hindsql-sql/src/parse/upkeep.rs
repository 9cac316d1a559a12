//! The statements on a table as a whole: `ALTER`, `RENAME`, `OPTIMIZE`, `RESTORE`, `VACUUM`, `CHECK` and `ANALYZE`.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Alteration, ColumnDefinition, Placement, Script, Statement, Target};

impl Script<'_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        if self.word("SNAPSHOT") {
            return self.alter_snapshot();
        }
        if !self.word("TABLE") && !self.word("VIEW") {
            return self.expected("TABLE, VIEW or SNAPSHOT");
        }
        let if_exists = self.words(&["IF", "EXISTS"]);
        let name = self.table_name()?;
        self.on_cluster()?;
        let target = || Target { table: name.clone(), alias: None, with: None };
        let statement = if self.words(&["RENAME", "TO"]) {
            let mut new_name = self.table_name()?;
            new_name.schema = new_name.schema.or_else(|| name.schema.clone());
            Statement::RenameTable { name: name.clone(), new_name }
        } else if self.word("UPDATE") {
            let assignments = self.assignments(&target())?;
            Statement::Update {
                target: target(),
                assignments,
                from: Vec::new(),
                filter: self.required_filter()?,
            }
        } else if self.word("DELETE") {
            Statement::Delete {
                target: target(),
                using: Vec::new(),
                filter: self.required_filter()?,
            }
        } else {
            Statement::AlterTable {
                name: name.clone(),
                alterations: self.separated(Self::alteration)?,
            }
        };
        self.trailing_hints()?;
        Ok(if if_exists { Statement::IfExists(name, Box::new(statement)) } else { statement })
    }

    fn alteration(&mut self) -> Result<Alteration> {
        if self.words(&["MODIFY", "SETTING"]) {
            let settings = self.assigned_settings()?.into_iter();
            return Ok(Alteration::Settings(
                settings.map(|(name, value)| (name, Some(value))).collect(),
            ));
        }
        if self.words(&["RESET", "SETTING"]) {
            return Ok(Alteration::Settings(
                self.separated(|script| Ok((script.name()?.to_lowercase(), None)))?,
            ));
        }
        if self.words(&["MODIFY", "COLUMN"]) {
            return self.changed_column().map(Alteration::Modify);
        }
        if self.word("ALTER") {
            self.word("COLUMN");
            let name = self.name()?;
            self.words(&["SET", "DATA"]);
            self.expect_word("TYPE")?;
            let data_type = self.type_text()?;
            return Ok(Alteration::Modify(ColumnDefinition {
                name,
                data_type,
                nullable: None,
                default: None,
                comment: None,
            }));
        }
        if self.words(&["DROP", "INDEX"]) || self.words(&["MATERIALIZE", "INDEX"]) {
            self.words(&["IF", "EXISTS"]);
            return self.name().map(|_| Alteration::Nothing);
        }
        let Some(action) = ["ADD", "DROP", "RENAME"].into_iter().find(|word| self.word(word))
        else {
            return self.expected("ADD, DROP, RENAME or MODIFY a column, RENAME TO, UPDATE, DELETE, or MODIFY or RESET SETTING");
        };
        if action == "ADD" && self.index()? {
            return Ok(Alteration::Nothing);
        }
        let constraints: [&[&str]; 5] =
            [&["PRIMARY", "KEY"], &["FOREIGN", "KEY"], &["UNIQUE"], &["CONSTRAINT"], &["CHECK"]];
        if constraints.iter().any(|words| self.words(words)) {
            return not_impl_err!(
                "ALTER TABLE cannot change constraints; CREATE UNIQUE INDEX adds a key, and DROP INDEX removes one"
            );
        }
        if !self.word("COLUMN") && self.word("PARTITION") {
            return not_impl_err!(
                "rows are not stored by partition; DELETE those that it would hold"
            );
        }
        if action == "ADD" {
            let if_missing = self.words(&["IF", "NOT", "EXISTS"]);
            let column = self.changed_column()?;
            let placement = if self.word("FIRST") {
                Placement::First
            } else if self.word("AFTER") {
                Placement::After(self.name()?)
            } else {
                Placement::Last
            };
            return Ok(Alteration::Add { column, if_missing, placement });
        }
        let (if_exists, name) = (self.words(&["IF", "EXISTS"]), self.name()?);
        if action == "DROP" {
            return Ok(Alteration::Drop { name, if_exists });
        }
        self.expect_word("TO")?;
        Ok(Alteration::Rename { name, new_name: self.name()?, if_exists })
    }

    fn changed_column(&mut self) -> Result<ColumnDefinition> {
        let mut primary_key = Vec::new();
        let column = self.column(&mut primary_key)?;
        if primary_key.is_empty() {
            Ok(column)
        } else {
            plan_err!("a key cannot be declared here; add the column, and then CREATE UNIQUE INDEX")
        }
    }

    pub(super) fn rename(&mut self) -> Result<Statement> {
        self.expect_word("TABLE")?;
        let name = self.table_name()?;
        self.expect_word("TO")?;
        let new_name = self.table_name()?;
        if self.parser.peek_token() == Token::Comma {
            return not_impl_err!(
                "several tables cannot be renamed as one; write a statement for each"
            );
        }
        self.on_cluster().map(|()| Statement::RenameTable { name, new_name })
    }

    pub(super) fn optimize(&mut self) -> Result<Statement> {
        self.word("TABLE");
        let name = self.table_name()?;
        self.on_cluster()?;
        // Merging more than was asked changes no answer, but dropping more tombstones would.
        let is_partition = self.word("PARTITION");
        if is_partition {
            self.word("ID");
            self.parser.parse_expr()?;
        }
        let is_final = self.word("FINAL");
        let cleanup = is_final && self.word("CLEANUP");
        if cleanup && is_partition {
            return not_impl_err!(
                "CLEANUP applies to the whole table, which is not stored by partition"
            );
        }
        self.trailing_hints().map(|()| Statement::Optimize { name, is_final, cleanup })
    }

    pub(super) fn check(&mut self) -> Result<Statement> {
        self.expect_word("TABLE")?;
        Ok(Statement::Check { name: self.table_name()?, version: self.version()? })
    }

    pub(super) fn restore(&mut self) -> Result<Statement> {
        self.word("TABLE");
        let name = self.table_name()?;
        self.word("TO");
        match self.version()? {
            Some(version) => Ok(Statement::Restore { name, version }),
            None => self.expected("TO VERSION AS OF and a number"),
        }
    }

    /// Every write keeps its own statistics.
    pub(super) fn analyze(&mut self) -> Result<Statement> {
        let table = (!self.at_end()).then(|| self.table_name()).transpose()?;
        if table.is_some() && self.parser.consume_token(&Token::LParen) {
            self.separated(Self::name)?;
            self.parser.expect_token(&Token::RParen)?;
        }
        Ok(Statement::Hint(table))
    }

    /// Every statement is on disk once it has ended.
    pub(super) fn checkpoint(&mut self) -> Result<Statement> {
        (!self.at_end()).then(|| self.name()).transpose()?;
        Ok(Statement::Hint(None))
    }

    pub(super) fn vacuum(&mut self) -> Result<Statement> {
        if self.word("ANALYZE") {
            return self.analyze();
        }
        let is_clause = |token: Token| {
            ["RETAIN", "PURGE"].iter().any(|word| token.to_string().eq_ignore_ascii_case(word))
        };
        let is_named =
            self.word("TABLE") || !(self.at_end() || is_clause(self.parser.peek_token().token));
        let name = is_named.then(|| self.table_name()).transpose()?;
        let hours = self.word("RETAIN").then(|| self.hours()).transpose()?;
        Ok(Statement::Vacuum { name, hours, purges: self.word("PURGE") })
    }

    fn hours(&mut self) -> Result<f64> {
        let hours = self.plain_value()?;
        let Some(hours) = hours.parse::<f64>().ok().filter(|hours| (0.0..1e9).contains(hours))
        else {
            return plan_err!("RETAIN takes a number of hours, not {hours}");
        };
        if !self.word("HOUR") {
            self.expect_word("HOURS")?;
        }
        Ok(hours)
    }

    /// The number after `VERSION AS OF`, if that comes next.
    pub(super) fn version(&mut self) -> Result<Option<u64>> {
        Ok(self
            .words(&["VERSION", "AS", "OF"])
            .then(|| self.parser.parse_literal_uint())
            .transpose()?)
    }
}
