//! Kubelets with TLS as real ones have it: each has an address and a certificate of its own, and gives one session
//! ticket on each connection. Only Linux has more than one loopback address.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use axum_server::tls_rustls::RustlsConfig;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::ProducesTickets;
use tokio::runtime::{Builder, Runtime};

use super::{Namespace, Server};

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

pub struct KubeletCa {
    /// The file by which to trust its kubelets.
    pub file: PathBuf,
    ns: Namespace,
    issuer: Issuer<'static, KeyPair>,
    tickets: Arc<CountedTickets>,
    served: AtomicU32,
    provider: Arc<CryptoProvider>,
    own_runtime: Option<Runtime>,
}

#[derive(Debug)]
struct CountedTickets {
    inner: Arc<dyn ProducesTickets>,
    accepted: AtomicUsize,
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).expect("generating a key")
}

impl KubeletCa {
    #[expect(deprecated, reason = "the Kubernetes client uses ring too")]
    pub fn new(ns: &Namespace) -> Self {
        let (key, mut params) = (new_key(), CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let file = ns.ca_file().with_file_name(format!("{}-kubelets.crt", ns.name()));
        std::fs::write(&file, params.self_signed(&key).expect("signing the CA").pem())
            .expect("writing the CA");
        let inner = ring::Ticketer::new().expect("generating a ticket key");
        // A server in Go accepts the X25519 key that a client sends first. Given a choice, rustls would ask for P-384 instead.
        let provider = CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..ring::default_provider() };
        let tickets = Arc::new(CountedTickets { inner, accepted: 0.into() });
        Self {
            file,
            ns: ns.clone(),
            issuer: Issuer::new(params, key),
            tickets,
            served: 0.into(),
            provider: provider.into(),
            own_runtime: None,
        }
    }

    /// Runs its kubelets in threads of their own, with the lowest priority. Real kubelets are on other machines, and take
    /// no processor time from the API server, the operator or a client.
    pub fn at_lowest_priority(self) -> Self {
        let lower = || _ = rustix::process::nice(19).expect("any thread may lower its priority");
        let runtime = Builder::new_multi_thread().enable_all().on_thread_start(lower).build();
        Self { own_runtime: Some(runtime.expect("starting threads")), ..self }
    }

    /// Gives the node a kubelet that answers with this summary, or else hangs.
    #[track_caller]
    pub fn serve(&self, node: &str, summary: impl Fn() -> Option<String> + Send + Sync + 'static) -> Server {
        let host = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.served.fetch_add(1, Ordering::Relaxed));
        let mut params =
            CertificateParams::new([node.to_owned(), host.to_string()]).expect("the names are valid");
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
        let key = new_key();
        let certificate = params.signed_by(&key, &self.issuer).expect("signing a certificate");
        let mut tls = rustls::ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .expect("ring has TLS 1.3")
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())
            .expect("the key is the certificate's");
        (tls.ticketer, tls.send_tls13_tickets) = (self.tickets.clone(), 1);
        tls.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        let runtime = self.own_runtime.as_ref().map_or(&self.ns.cluster().runtime, Runtime::handle);
        let server =
            Namespace::serve_at(runtime, host, RustlsConfig::from_config(tls.into()), move |_, _| summary());
        self.ns.set_kubelet(node, &server);
        server
    }

    /// How many connections to its kubelets have resumed a session.
    pub fn resumed(&self) -> usize {
        self.tickets.accepted.load(Ordering::Relaxed)
    }
}

impl ProducesTickets for CountedTickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.inner.lifetime()
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.inner.encrypt(session)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.inner.decrypt(ticket).inspect(|_| _ = self.accepted.fetch_add(1, Ordering::Relaxed))
    }
}
