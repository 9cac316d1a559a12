//! MySQL and MariaDB.

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, SslOpts, Value};

use crate::columns::{Column, Texts, decimal, timestamp};
use crate::server::failed;
use crate::{Connection, Listed, Server};

/// The server drops a reader that pauses for a minute, as one that spills may.
const BEGIN: [&str; 4] = [
    "SET NAMES utf8mb4",
    "SET time_zone = '+00:00', sql_mode = '', net_write_timeout = 86400, sql_select_limit = 18446744073709551615",
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
];

const COLUMNS: &str = "SELECT table_schema, table_name, column_name, column_type FROM information_schema.columns
    WHERE table_schema = coalesce(?, database()) AND lower(table_name) = lower(?) ORDER BY ordinal_position";

pub(crate) async fn connect(server: &Server, password: Option<&str>) -> Result<Conn> {
    let tls = server.uses_tls.then(|| {
        let roots = rustls_native_certs::load_native_certs()
            .certs
            .into_iter()
            .map(|root| root.to_vec().into());
        SslOpts::default().with_root_certs(roots.collect())
    });
    let options = OptsBuilder::default()
        .ip_or_hostname(&server.host)
        .tcp_port(server.port)
        .prefer_socket(false);
    let options = options
        .user(Some(&server.user))
        .pass(password)
        .db_name(Some(&server.database))
        .ssl_opts(tls);
    let mut connection =
        Conn::new(options.max_allowed_packet(Some(1 << 30))).await.map_err(failed)?;
    for sql in BEGIN {
        connection.query_drop(sql).await.map_err(failed)?;
    }
    Ok(connection)
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn column(name: String, declared: &str) -> Column {
    use DataType::*;
    let own = quoted(&name);
    let whole = |signed, unsigned| if declared.contains("unsigned") { unsigned } else { signed };
    let (data_type, sql) = match declared.split(['(', ' ']).next().unwrap_or_default() {
        "tinyint" => (whole(Int8, UInt8), own),
        "smallint" => (whole(Int16, UInt16), own),
        // Compared as it is, 26 would mean 2026.
        "year" => (Int16, format!("({own} + 0)")),
        "mediumint" | "int" => (whole(Int32, UInt32), own),
        "bigint" => (whole(Int64, UInt64), own),
        "bit" => (UInt64, format!("({own} + 0)")),
        // Its own text has only six digits.
        "float" => (Float32, format!("CAST({own} AS DOUBLE)")),
        "double" => (Float64, own),
        "decimal" if let Some(exact) = decimal(declared) => (exact, own),
        "date" => (Date32, own),
        "datetime" => (timestamp(false), own),
        "timestamp" => (timestamp(true), own),
        text if text.ends_with("char") || text.ends_with("text") => (Utf8View, own),
        "decimal" | "time" | "json" | "enum" | "set" | "uuid" | "inet4" | "inet6" => {
            (Utf8View, format!("CAST({own} AS CHAR)"))
        }
        _ => (BinaryView, format!("HEX({own})")),
    };
    Column { name, data_type, sql }
}

#[async_trait]
impl Connection for Conn {
    async fn columns(&mut self, schema: Option<&str>, table: &str) -> Result<Vec<Listed>> {
        let listed = |(schema, table, name, declared): (String, String, String, String)| Listed {
            table_sql: format!("{}.{}", quoted(&schema), quoted(&table)),
            table,
            column: column(name, &declared),
        };
        self.exec_map(COLUMNS, (schema, table), listed).await.map_err(failed)
    }

    async fn read(&mut self, sql: &str, rows: &mut Texts) -> Result<()> {
        let mut result = self.query_iter(sql).await.map_err(failed)?;
        while let Some(row) = result.next().await.map_err(failed)? {
            let text = |at| match row.as_ref(at) {
                Some(Value::Bytes(bytes)) => std::str::from_utf8(bytes).map(Some).map_err(failed),
                _ => Ok(None),
            };
            if rows.push(text)? {
                rows.flush().await?;
            }
        }
        Ok(())
    }
}
