//! PostgreSQL.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::TryStreamExt;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::columns::{Column, Texts, decimal, timestamp};
use crate::server::failed;
use crate::{Connection, Listed, Server};

/// Whatever the server's settings, these make its text exact and the same.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'postgres';
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'";

const COLUMNS: &str = "
    SELECT c.relname::text, format('%I.%I', n.nspname, c.relname), a.attname::text, quote_ident(a.attname),
        CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) ELSE format_type(t.oid, a.atttypmod) END
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
    WHERE lower(c.relname) = lower($2::text) AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND a.attnum > 0 AND NOT a.attisdropped
        AND coalesce(lower(n.nspname) = lower($1::text), pg_table_is_visible(c.oid))
    ORDER BY a.attnum";

pub(crate) struct Postgres {
    client: Client,
    /// Dropping it closes the connection, even in the middle of a result.
    _socket: SpawnedTask<Result<(), tokio_postgres::Error>>,
}

pub(crate) async fn connect(server: &Server, password: Option<&str>) -> Result<Postgres> {
    let mut config = Config::new();
    config
        .host(&server.host)
        .port(server.port)
        .user(&server.user)
        .dbname(&server.database)
        .application_name("hindsql");
    config.ssl_mode(if server.uses_tls { SslMode::Require } else { SslMode::Disable });
    config.keepalives_idle(std::time::Duration::from_mins(1));
    password.map(|password| config.password(password));
    let mut roots = rustls::RootCertStore::empty();
    if server.uses_tls {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    #[allow(
        deprecated,
        reason = "the other provider is a second C library to build, and `object_store` uses this one"
    )]
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ));
    let tls =
        tls.with_safe_default_protocol_versions().map_err(failed)?.with_root_certificates(roots);
    let (client, socket) =
        config.connect(MakeRustlsConnect::new(tls.with_no_client_auth())).await.map_err(failed)?;
    let connection = Postgres { client, _socket: SpawnedTask::spawn(socket) };
    connection.client.batch_execute(BEGIN).await.map_err(failed)?;
    Ok(connection)
}

fn column(name: String, sql: String, declared: &str) -> Column {
    let is_zoned = declared.ends_with("with time zone");
    let data_type = match declared.split(['(', ' ']).next().filter(|_| !declared.ends_with(']')) {
        Some("boolean") => Some(DataType::Boolean),
        Some("smallint") => Some(DataType::Int16),
        Some("integer") => Some(DataType::Int32),
        Some("bigint") => Some(DataType::Int64),
        Some("real") => Some(DataType::Float32),
        Some("double") => Some(DataType::Float64),
        Some("numeric") => decimal(declared),
        Some("date") => Some(DataType::Date32),
        Some("timestamp") => Some(timestamp(is_zoned)),
        Some("time") if !is_zoned => Some(DataType::Time64(TimeUnit::Microsecond)),
        Some("bytea") => {
            return Column {
                name,
                data_type: DataType::BinaryView,
                sql: format!("encode({sql}, 'hex')"),
            };
        }
        // Its cast to text would add a mask.
        Some("inet") => {
            return Column { name, data_type: DataType::Utf8View, sql: format!("abbrev({sql})") };
        }
        _ => None,
    };
    match data_type {
        Some(data_type) => Column { name, data_type, sql },
        None => Column { name, data_type: DataType::Utf8View, sql: format!("{sql}::text") },
    }
}

#[async_trait]
impl Connection for Postgres {
    async fn columns(&mut self, schema: Option<&str>, table: &str) -> Result<Vec<Listed>> {
        let listed = |row: &tokio_postgres::Row| {
            let column = column(row.try_get(2)?, row.try_get(3)?, row.try_get(4)?);
            Ok(Listed { table: row.try_get(0)?, table_sql: row.try_get(1)?, column })
        };
        let rows = self.client.query(COLUMNS, &[&schema, &table]).await.map_err(failed)?;
        rows.iter().map(listed).collect::<Result<_, tokio_postgres::Error>>().map_err(failed)
    }

    async fn read(&mut self, sql: &str, rows: &mut Texts) -> Result<()> {
        let mut messages = std::pin::pin!(self.client.simple_query_raw(sql).await.map_err(failed)?);
        while let Some(message) = messages.try_next().await.map_err(failed)? {
            if let SimpleQueryMessage::Row(row) = message
                && rows.push(|at| row.try_get(at).map_err(failed))?
            {
                rows.flush().await?;
            }
        }
        Ok(())
    }
}
