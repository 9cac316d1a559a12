//! The simple and the extended query protocols, in terms of a [`Session`].

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures::Sink;
use hindsql::Statement;

use crate::access::Access;
use crate::pgwire::api::auth::StartupHandler;
use crate::pgwire::api::cancel::{CancelHandler, DefaultCancelHandler};
use crate::pgwire::api::portal::{Format, Portal};
use crate::pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler};
use crate::pgwire::api::results::{DescribePortalResponse, DescribeStatementResponse, Response};
use crate::pgwire::api::stmt::{NoopQueryParser, StoredStatement};
use crate::pgwire::api::store::PortalStore;
use crate::pgwire::api::{ClientInfo, ClientPortalStore, PgWireServerHandlers, Type};
use crate::pgwire::error::{PgWireError, PgWireResult};
use crate::pgwire::messages::PgWireBackendMessage;
use crate::session::Session;
use crate::{from_engine, parameters, refusal};

pub(crate) struct Handlers {
    pub access: Arc<Access>,
    pub session: Arc<Session>,
}

impl PgWireServerHandlers for Handlers {
    fn simple_query_handler(&self) -> Arc<impl SimpleQueryHandler> {
        Arc::clone(&self.session)
    }

    fn extended_query_handler(&self) -> Arc<impl ExtendedQueryHandler> {
        Arc::clone(&self.session)
    }

    fn startup_handler(&self) -> Arc<impl StartupHandler> {
        Arc::new(self.access.gate())
    }

    fn cancel_handler(&self) -> Arc<impl CancelHandler> {
        Arc::new(DefaultCancelHandler::new(Arc::clone(&self.access.connections)))
    }
}

#[async_trait]
impl SimpleQueryHandler for Session {
    async fn do_query<C>(&self, _: &mut C, sql: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        let mut responses = Vec::new();
        for statement in Statement::split(sql).map_err(from_engine)? {
            match self.run(statement, &Format::UnifiedText).await {
                Ok(response) => responses.push(response),
                // What came before it has taken effect, and is reported first.
                Err(PgWireError::UserError(error)) => {
                    return Ok(responses.into_iter().chain([Response::Error(error)]).collect());
                }
                Err(error) => return Err(error),
            }
        }
        responses.extend(responses.is_empty().then_some(Response::EmptyQuery));
        Ok(responses)
    }
}

#[async_trait]
impl ExtendedQueryHandler for Session {
    type Statement = String;
    type QueryParser = NoopQueryParser;

    fn query_parser(&self) -> Arc<NoopQueryParser> {
        Arc::new(NoopQueryParser)
    }

    async fn do_describe_statement<C>(
        &self,
        _: &mut C,
        target: &StoredStatement<String>,
    ) -> PgWireResult<DescribeStatementResponse>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let count = Statement::parameter_count(&target.statement).map_err(from_engine)?;
        let types: Vec<_> = (0..count).map(|at| parameters::type_of(target, at)).collect();
        let examples: Vec<_> = types.iter().map(parameters::example).collect();
        let sql = Statement::bound(&target.statement, &examples).map_err(from_engine)?;
        let types =
            types.into_iter().map(|own| if own == Type::UNKNOWN { Type::TEXT } else { own });
        Ok(DescribeStatementResponse::new(
            types.collect(),
            self.columns(&sql, &Format::UnifiedText).await?,
        ))
    }

    async fn do_describe_portal<C>(
        &self,
        _: &mut C,
        portal: &Portal<String>,
    ) -> PgWireResult<DescribePortalResponse>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        Ok(DescribePortalResponse::new(
            self.columns(&parameters::bound(portal)?, &portal.result_column_format).await?,
        ))
    }

    async fn do_query<C>(
        &self,
        _: &mut C,
        portal: &Portal<String>,
        _: usize,
    ) -> PgWireResult<Response>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        match Statement::split(&parameters::bound(portal)?).map_err(from_engine)?[..] {
            [] => Ok(Response::EmptyQuery),
            [only] => self.run(only, &portal.result_column_format).await,
            _ => Err(refusal("42601", "a prepared statement can hold only one statement")),
        }
    }
}
