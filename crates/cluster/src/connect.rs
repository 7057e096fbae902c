//! Finds the cluster and the credentials the way kubectl does.

use std::path::PathBuf;
use std::time::Duration;

use http::header::{HeaderValue, USER_AGENT};
use kube::Config;
use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustls::crypto::{CryptoProvider, ring};

use crate::Cluster;
use crate::error::chain;

#[derive(Clone, Debug)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
    pub request_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no kubeconfig was found; set KUBECONFIG or pass --kubeconfig")]
    NoConfig,
    #[error("kubeconfig {}: {cause}", .path.display())]
    File { path: PathBuf, cause: String },
    #[error("the kubeconfig is not usable: {0}; see kubectl config get-contexts")]
    Context(String),
    #[error("could not set up the connection: {0}")]
    Client(String),
}

fn cause(error: &kube::Error, config: &Config) -> String {
    let plugin = config.auth_info.exec.as_ref();
    match (error, plugin.and_then(|plugin| plugin.command.as_ref())) {
        (kube::Error::Auth(AuthError::AuthExecStart(cause)), Some(command)) => {
            let hint = plugin
                .and_then(|plugin| plugin.install_hint.as_deref())
                .unwrap_or("install it, or correct the kubeconfig");
            format!("the credential plugin {command} did not start: {cause}; {}", hint.trim())
        }
        // Its standard output could hold a token.
        (kube::Error::Auth(AuthError::AuthExecRun { out, .. }), Some(command)) => {
            let words = String::from_utf8_lossy(&out.stderr);
            format!("the credential plugin {command} failed ({}) {words}", out.status).trim_end().to_owned()
        }
        _ => chain(error),
    }
}

/// Every connection to a kubelet exchanges keys, even a resumed one. By default rustls prefers P-384 for that, which
/// takes more processor time than the rest of a sample.
#[expect(
    deprecated,
    reason = "the Kubernetes client uses ring too, and a second provider would double that code"
)]
fn prefer_x25519() {
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
    // This fails only if the process has chosen already.
    let _ = CryptoProvider { kx_groups, ..ring::default_provider() }.install_default();
}

impl Connection {
    pub async fn connect(&self) -> Result<Cluster, ConnectError> {
        prefer_x25519();
        let mut config = match self.kubeconfig()? {
            Some(kubeconfig) => {
                let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
                let loaded = Config::from_custom_kubeconfig(kubeconfig, &options).await;
                loaded.map_err(|error| ConnectError::Context(chain(&error)))?
            }
            // A context that was asked for must never turn into whichever cluster we run in.
            None if self.context.is_some() => return Err(ConnectError::NoConfig),
            None => Config::incluster().map_err(|_| ConnectError::NoConfig)?,
        };
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_groups.clone());
        }
        // kube would repeat a write for minutes, long after the read that justified it.
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("claimkeeper/", env!("CARGO_PKG_VERSION")))));
        let client = kube::Client::try_from(config.clone())
            .map_err(|error| ConnectError::Client(cause(&error, &config)))?;
        Ok(Cluster::new(client, config, self.request_timeout))
    }

    fn kubeconfig(&self) -> Result<Option<Kubeconfig>, ConnectError> {
        let paths: Vec<PathBuf> = match (&self.kubeconfig, std::env::var_os("KUBECONFIG")) {
            (Some(path), _) => vec![path.clone()],
            // kubectl passes over the files of this list that do not exist.
            (None, Some(list)) if !list.is_empty() => {
                std::env::split_paths(&list).filter(|path| path.exists()).collect()
            }
            (None, _) => std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .filter(|p| p.exists())
                .into_iter()
                .collect(),
        };
        paths.into_iter().try_fold(None, |merged: Option<Kubeconfig>, path| {
            let read = Kubeconfig::read_from(&path).and_then(|next| merged.unwrap_or_default().merge(next));
            // A parser's excerpt of the file could hold a token, so only the first line is kept.
            let cause = |error| chain(&error).lines().next().unwrap_or_default().to_owned();
            read.map(Some).map_err(|error| ConnectError::File { path, cause: cause(error) })
        })
    }
}
