//! Requests to kubelets and Prometheus, with limits on time and on the size of the answer.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ConfigExt};
use rustls::client::Resumption;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::sessions::Sessions;
use crate::error::chain;

/// How long an answer may take, and how many MiB it may have.
#[derive(Clone, Copy)]
pub(super) struct Limits(Duration, usize);

/// The size is several times the summary of a node with 250 pods.
pub(super) const FOR_A_SAMPLE: Limits = Limits(Duration::from_secs(5), 4);
pub(super) const FOR_A_REPORT: Limits = Limits(Duration::from_secs(120), 64);
/// The operator's readings take about 500 bytes for each claim.
pub(super) const FOR_READINGS: Limits = Limits(Duration::from_secs(20), 256);
const MAX_EXCERPT: usize = 200;

/// Settings for a server other than the API server. Without a file of CAs, the public ones that are built into the
/// program are trusted, since the image has none, and those of the system.
pub(super) fn settings(url: &http::Uri, ca_file: Option<&Path>) -> kube::Config {
    let mut config = kube::Config::new(url.clone());
    let public = || {
        let built_in = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned();
        built_in
            .chain(rustls_native_certs::load_native_certs().certs)
            .map(|certificate| certificate.to_vec())
            .collect()
    };
    config.root_cert =
        Some(if ca_file.is_none() && url.scheme_str() != Some("http") { public() } else { Vec::new() });
    config.root_cert_file = ca_file.map(Path::to_owned);
    config
}

/// A client for absolute URLs. It keeps no connection open, since a thousand idle ones would take more memory than
/// the rest of the operator.
pub(super) fn client(config: &kube::Config) -> Result<kube::Client, String> {
    let explain = |error| chain(&error);
    let mut tls = config.rustls_client_config().map_err(explain)?;
    tls.resumption = Resumption::store(Arc::new(Sessions::new()));
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Otherwise the request would wait for the server's delayed acknowledgement of the handshake's last message.
    tcp.set_nodelay(true);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_max_idle_per_host(0)
        .build::<_, Body>(HttpsConnector::from((tcp, tls)));
    let service = tower::ServiceBuilder::new()
        .option_layer(config.auth_layer().map_err(explain)?)
        .map_err(tower::BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, ""))
}

pub(super) async fn get<T: DeserializeOwned>(
    client: &kube::Client,
    url: &str,
    limits: Limits,
) -> Result<T, String> {
    send(client, Request::get(url).body(Body::empty()), limits).await
}

pub(super) async fn send<T: DeserializeOwned>(
    client: &kube::Client,
    request: http::Result<Request<Body>>,
    Limits(deadline, mebibytes): Limits,
) -> Result<T, String> {
    let exchange = async {
        let response =
            client.send(request.map_err(|error| chain(&error))?).await.map_err(|error| root_cause(&error))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), mebibytes << 20).collect().await;
        let body = body.map_err(|error| match error.is::<LengthLimitError>() {
            true => format!("its answer is over {mebibytes}Mi"),
            false => root_cause(&*error),
        })?;
        match body.to_bytes() {
            body if status.is_success() => {
                serde_json::from_slice(&body).map_err(|_| "its answer is not understood".to_owned())
            }
            body => Err(format!("{status}: {}", excerpt(&body))),
        }
    };
    tokio::time::timeout(deadline, exchange)
        .await
        .unwrap_or_else(|_| Err(format!("no answer in {deadline:?}")))
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

fn excerpt(body: &[u8]) -> String {
    let (json, plain) =
        (serde_json::from_slice::<Value>(body).unwrap_or_default(), String::from_utf8_lossy(body));
    let words = json["message"].as_str().or(json["error"].as_str()).unwrap_or(&plain);
    words.trim().chars().take(MAX_EXCERPT).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_public_cas_are_trusted_unless_a_file_names_others() {
        let url = http::Uri::from_static("https://prometheus.example");
        let has_lets_encrypt = |config: kube::Config| {
            config.root_cert.iter().flatten().any(|der| der.windows(12).any(|name| name == b"ISRG Root X1"))
        };
        assert!(has_lets_encrypt(settings(&url, None)));
        assert!(!has_lets_encrypt(settings(&url, Some(Path::new("ca.crt")))));
    }
}
