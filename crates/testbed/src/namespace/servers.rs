//! Stand-ins for HTTPS servers, such as those that report usage. They listen on loopback, with the API server's certificate.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use http::request::Parts;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::Namespace;

/// It stops when dropped.
pub struct Server {
    pub address: SocketAddr,
    task: AbortHandle,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Namespace {
    /// The file by which to trust these servers.
    pub fn ca_file(&self) -> PathBuf {
        self.cluster().sandbox.dir().join("server.crt")
    }

    /// `answer` gets the head and body of each request. With no answer, the request hangs.
    #[track_caller]
    pub fn serve(&self, answer: impl Fn(&Parts, &str) -> Option<String> + Send + Sync + 'static) -> Server {
        let files = RustlsConfig::from_pem_file(self.ca_file(), self.ca_file().with_extension("key"));
        let tls = self.block_on(files).expect("reading the certificate");
        Self::serve_at(&self.cluster().runtime, Ipv4Addr::LOCALHOST, tls, answer)
    }

    #[track_caller]
    pub(super) fn serve_at(
        runtime: &Handle,
        host: Ipv4Addr,
        tls: RustlsConfig,
        answer: impl Fn(&Parts, &str) -> Option<String> + Send + Sync + 'static,
    ) -> Server {
        let listener = TcpListener::bind((host, 0)).expect("a loopback port is free");
        listener.set_nonblocking(true).expect("the socket is open");
        let address = listener.local_addr().expect("the socket is bound");
        let answer = Arc::new(answer);
        let routes =
            axum::Router::new().fallback(async move |head: Parts, body: String| match answer(&head, &body) {
                Some(text) => ([(http::header::CONTENT_TYPE, "application/json")], text),
                None => std::future::pending().await,
            });
        let task = runtime.spawn(async move {
            // As in Go, where it is the default.
            let acceptor = RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new());
            axum_server::from_tcp(listener)?.acceptor(acceptor).serve(routes.into_make_service()).await
        });
        Server { address, task: task.abort_handle() }
    }

    /// Gives the node a kubelet whose `/stats/summary` has these entries of volumes, or else hangs.
    #[track_caller]
    pub fn serve_kubelet(
        &self,
        node: &str,
        volumes: impl Fn() -> Option<Vec<Value>> + Send + Sync + 'static,
    ) -> Server {
        let server = self.serve(move |head, _| {
            let pods: Vec<_> = volumes()?.into_iter().map(|volume| json!({"volume": [volume]})).collect();
            (head.uri == "/stats/summary").then(|| json!({"node": {}, "pods": pods}).to_string())
        });
        self.set_kubelet(node, &server);
        server
    }

    #[track_caller]
    pub fn set_kubelet(&self, node: &str, server: &Server) {
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": server.address.ip()}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.address.port()}},
        });
        self.patch("nodes", &format!("{node}/status"), json!({"status": status}));
    }
}

/// A kubelet's entry for a claim's filesystem, sampled now, with a tenth of its inodes used.
pub fn volume_stats(namespace: &str, claim: &str, capacity: u64, used: u64) -> Value {
    json!({
        "time": crate::object::now(),
        "name": "data",
        "pvcRef": {"namespace": namespace, "name": claim},
        "capacityBytes": capacity,
        "usedBytes": used,
        "availableBytes": capacity - used,
        "inodes": 1000,
        "inodesUsed": 100,
        "inodesFree": 900,
    })
}
