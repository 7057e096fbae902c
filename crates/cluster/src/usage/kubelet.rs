//! A kubelet's `/stats/summary`.

use std::path::PathBuf;

use claimkeeper_api::model::ObjectId;
use claimkeeper_api::usage::Sample;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::fetch::FOR_A_SAMPLE;
use super::{NUMBERS, Samples, fetch, sample};
use crate::{Cluster, Kind};

/// Whose signature a kubelet's certificate must have.
#[derive(Clone, Debug)]
pub enum KubeletTrust {
    ClusterCa,
    CaFile(PathBuf),
    Anyone,
}

/// Asks kubelets directly, with the credentials that the API server takes.
pub struct Kubelets(kube::Client);

#[derive(Deserialize)]
struct Summary {
    pods: Option<Vec<PodStats>>,
}

#[derive(Deserialize)]
struct PodStats {
    /// Left as text, so that one bad entry does not make the others unreadable, and only those of claims are parsed.
    volume: Option<Vec<Box<RawValue>>>,
}

impl Kubelets {
    pub fn new(cluster: &Cluster, trust: &KubeletTrust) -> Result<Self, String> {
        let own = &*cluster.config;
        let mut config = fetch::settings(&own.cluster_url, own.root_cert_file.as_deref());
        config.root_cert = Some(own.root_cert.clone().unwrap_or_default());
        match trust {
            KubeletTrust::ClusterCa => {}
            KubeletTrust::CaFile(path) => config.root_cert_file = Some(path.clone()),
            KubeletTrust::Anyone => config.accept_invalid_certs = true,
        }
        config.auth_info = own.auth_info.clone();
        fetch::client(&config).map(Self)
    }

    /// `address` is a host and a port.
    pub async fn samples(&self, node: &str, address: &str) -> Result<Samples, String> {
        let summary = fetch::get(&self.0, &format!("https://{address}/stats/summary"), FOR_A_SAMPLE).await;
        summary.map(read).map_err(|cause| {
            let hint = if cause.contains("certificate") {
                " (see --kubelet-ca-file and --kubelet-insecure-tls)"
            } else {
                ""
            };
            format!("the kubelet of {node} could not be read: {cause}{hint}")
        })
    }
}

impl Cluster {
    /// Reads through the API server, which requires the right to get `nodes/proxy`.
    pub async fn proxied_samples(&self, node: &str) -> Result<Samples, String> {
        let summary =
            fetch::get(&self.client, &(Kind::NODES.url("", node) + "/proxy/stats/summary"), FOR_A_SAMPLE)
                .await;
        summary.map(read).map_err(|cause| format!("the kubelet of {node} could not be read: {cause}"))
    }
}

fn read(summary: Summary) -> Samples {
    let mut samples = Samples::new();
    let volumes = summary.pods.into_iter().flatten().flat_map(|pod| pod.volume).flatten();
    let of_claims = volumes.filter(|volume| volume.get().contains("pvcRef"));
    for volume in of_claims.filter_map(|volume| serde_json::from_str::<Value>(volume.get()).ok()) {
        let claim = &volume["pvcRef"];
        let Some((namespace, name)) = claim["namespace"].as_str().zip(claim["name"].as_str()) else {
            continue;
        };
        let (id, new) = (ObjectId::new(namespace, name), read_volume(&volume));
        // Each pod that mounts a claim has a sample of its own.
        let time = |sample: &Result<Sample, String>| sample.as_ref().ok().map(|sample| sample.at);
        if samples.get(&id).is_none_or(|held| time(held) < time(&new)) {
            samples.insert(id, new);
        }
    }
    samples
}

fn read_volume(volume: &Value) -> Result<Sample, String> {
    let missing = |field: &str| format!("its kubelet reports no {field} for it");
    let at = Timestamp::deserialize(&volume["time"]).map_err(|_| missing("time"))?;
    sample(at, NUMBERS.map(|(field, _)| volume[field].as_u64().ok_or_else(|| missing(field))))
}
