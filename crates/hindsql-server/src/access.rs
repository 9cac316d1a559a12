//! Who may connect: SCRAM passwords, and TLS.

use std::fmt::{self, Debug};
use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::Sink;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::pgwire::api::auth::sasl::SASLAuthStartupHandler;
use crate::pgwire::api::auth::sasl::scram::{
    SCRAM_ITERATIONS, ScramAuth, gen_salted_password, random_nonce,
};
use crate::pgwire::api::auth::{
    AuthSource, DefaultServerParameterProvider, LoginInfo, Password, StartupHandler,
};
use crate::pgwire::api::{ClientInfo, ConnectionManager};
use crate::pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use crate::pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use crate::pgwire::tokio::TlsAcceptor;
use crate::{Settings, settings};

pub(crate) struct Access {
    password: Password,
    pub tls: Option<TlsAcceptor>,
    pub connections: Arc<ConnectionManager>,
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
    #[allow(
        deprecated,
        reason = "the other provider is a second C library to build, and `object_store` uses this one"
    )]
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ));
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
    let mut config = config.with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Arc::new(config).into())
}

impl Access {
    pub fn new(Settings { address, password, tls, .. }: &Settings) -> io::Result<Self> {
        if password.is_empty() {
            return Err(io::Error::other("the password cannot be empty"));
        }
        if tls.is_none() && !address.ip().is_loopback() {
            return Err(io::Error::other(format!(
                "{address} is not loopback, so it needs TLS: give a certificate and its key"
            )));
        }
        let tls = tls.as_ref().map(|(certificate, key)| {
            acceptor(certificate, key).map_err(|cause| {
                io::Error::other(format!(
                    "cannot use {} and {} for TLS: {cause}",
                    certificate.display(),
                    key.display()
                ))
            })
        });
        let salt = random_nonce().into_bytes();
        let salted = gen_salted_password(password, &salt, SCRAM_ITERATIONS);
        Ok(Self {
            password: Password::new(Some(salt), salted),
            tls: tls.transpose()?,
            connections: Arc::default(),
        })
    }

    /// For one connection.
    pub fn gate(self: &Arc<Self>) -> Gate {
        let mut announced = DefaultServerParameterProvider::default();
        announced.server_version = settings::VERSION.to_owned();
        announced.time_zone = "UTC".to_owned();
        let scram = SASLAuthStartupHandler::new(Arc::new(announced))
            .with_scram(ScramAuth::new(Arc::clone(self) as _));
        Gate {
            scram: scram.with_connection_manager(Arc::clone(&self.connections)),
            needs_tls: self.tls.is_some(),
        }
    }
}

impl Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

#[async_trait]
impl AuthSource for Access {
    async fn get_password(&self, _: &LoginInfo) -> PgWireResult<Password> {
        Ok(self.password.clone())
    }
}

pub(crate) struct Gate {
    scram: SASLAuthStartupHandler<DefaultServerParameterProvider>,
    needs_tls: bool,
}

#[async_trait]
impl StartupHandler for Gate {
    async fn on_startup<C>(
        &self,
        client: &mut C,
        message: PgWireFrontendMessage,
    ) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        if self.needs_tls && !client.is_secure() {
            let error = ErrorInfo::new(
                "FATAL".to_owned(),
                "28000".to_owned(),
                "this server takes only TLS; connect with sslmode=require".to_owned(),
            );
            return Err(PgWireError::UserError(Box::new(error)));
        }
        self.scram.on_startup(client, message).await
    }
}
