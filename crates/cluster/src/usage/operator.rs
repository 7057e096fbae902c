//! What the leading operator has sampled. Only it has a history, and so a trend.

use claimkeeper_api::model::ObjectId;
use claimkeeper_api::usage::{Readings, SourceCheck};
use http::Uri;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fetch::{self, FOR_A_SAMPLE, FOR_READINGS, Limits};
use crate::kind::query_string;
use crate::{Cluster, Kind, Query};

/// How the operator's HTTP port is reached.
pub enum OperatorAddress<'a> {
    Url(&'a Uri),
    /// Through the API server, by the name of its Lease. Requires the right to get `pods/proxy` in its namespace.
    Leader(&'a str),
}

impl Cluster {
    /// An empty namespace means all of them.
    pub async fn readings(&self, operator: OperatorAddress<'_>, namespace: &str) -> Result<Readings, String> {
        let path = format!("/usage{}", query_string(&[("namespace", namespace)]));
        self.ask_operator(operator, &path, FOR_READINGS).await
    }

    /// Has the operator try its source of usage now.
    pub async fn check_usage_source(&self, operator: OperatorAddress<'_>) -> Result<SourceCheck, String> {
        self.ask_operator(operator, "/usage/source", FOR_A_SAMPLE).await
    }

    async fn ask_operator<T: DeserializeOwned>(
        &self,
        operator: OperatorAddress<'_>,
        path: &str,
        limits: Limits,
    ) -> Result<T, String> {
        match operator {
            OperatorAddress::Url(url) => {
                let client = fetch::client(&fetch::settings(url, None))?;
                fetch::get(&client, &format!("{}{path}", url.to_string().trim_end_matches('/')), limits).await
            }
            // With no port named, the API server takes the pod's first, which the chart makes the HTTP port.
            OperatorAddress::Leader(lease) => {
                fetch::get(&self.client, &format!("{}/proxy{path}", self.leader_url(lease).await?), limits)
                    .await
            }
        }
    }

    async fn leader_url(&self, lease: &str) -> Result<String, String> {
        let named = Query::default().fields(format!("metadata.name={lease}"));
        let lease = match self.list::<Value>(Kind::LEASES, &named).await {
            Ok(mut leases) => leases.pop(),
            Err(_) => self
                .get(Kind::LEASES, &ObjectId::new("claimkeeper", lease))
                .await
                .map_err(|error| error.to_string())?,
        };
        let lease = lease.unwrap_or_default();
        let holder = lease["spec"]["holderIdentity"].as_str().and_then(|holder| holder.rsplit_once('_'));
        let (home, (pod, _)) =
            lease["metadata"]["namespace"].as_str().zip(holder).ok_or("no operator leads")?;
        Ok(Kind::PODS.url(home, pod))
    }
}
