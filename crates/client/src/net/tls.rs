//! TLS set-up, with raw public keys (RFC 7250).

use std::io;
use std::sync::Arc;

use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ConnectionCommon, DigitallySignedStruct, Error, ServerConfig, SignatureScheme,
};

pub type Binding = [u8; 32];

/// Accepts any key: who holds it is settled afterwards, by proofs that are bound to the session.
#[derive(Debug)]
struct AnyKey(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("TLS 1.2 is not spoken".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (key, algorithms) =
            (SubjectPublicKeyInfoDer::from(&**key), &self.0.signature_verification_algorithms);
        verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, and nothing sent stays secret for years"
)]
fn provider() -> Arc<CryptoProvider> {
    // The default, P-384, would take most of the time in which thousands of agents reconnect.
    let kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
}

pub fn client() -> io::Result<rustls::ClientConnection> {
    let provider = provider();
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[&TLS13]);
    let builder = builder.map_err(io::Error::other)?.dangerous();
    let mut config =
        builder.with_custom_certificate_verifier(Arc::new(AnyKey(provider))).with_no_client_auth();
    (config.resumption, config.enable_sni) = (rustls::client::Resumption::disabled(), false);
    let name = ServerName::try_from("ebbtide").expect("it is a valid name");
    rustls::ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)
}

pub fn server() -> io::Result<Arc<ServerConfig>> {
    let provider = provider();
    let secret = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
    let secret = secret.map_err(|_| io::Error::other("there is no source of randomness"))?;
    let secret = PrivatePkcs8KeyDer::from(secret.as_ref().to_vec()).into();
    let key = provider.key_provider.load_private_key(secret).map_err(io::Error::other)?;
    let public = CertificateDer::from(key.public_key().expect("it is an Ed25519 key").to_vec());
    let keys =
        AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(vec![public], key)));
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13]);
    let mut config =
        builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(Arc::new(keys));
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

/// The `tls-exporter` channel binding of RFC 9266.
pub fn binding<Data>(session: &ConnectionCommon<Data>) -> io::Result<Binding> {
    session
        .export_keying_material([0; 32], b"EXPORTER-Channel-Binding", Some(&[]))
        .map_err(io::Error::other)
}
