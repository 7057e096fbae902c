//! A kubelet for each node of the fleet, on a loopback address of its own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use claimkeeper_testbed::{KubeletCa, Server};
use serde_json::{Value, json};

use super::objects::REPLICAS;
use super::population::{Fleet, WRITERS};
use crate::parallel::in_parallel;

const GIB: usize = 1 << 30;
const ONE_HANGS_IN: usize = 20;
/// They bring a summary to about 50 KB.
const OTHER_PODS: usize = 28;

pub struct Kubelets {
    ca: KubeletCa,
    hanging: Arc<AtomicBool>,
    asked: Arc<[AtomicUsize]>,
    _servers: Mutex<Vec<Server>>,
}

impl Kubelets {
    pub fn start(fleet: &Fleet) -> Self {
        let mut claims = BTreeMap::<String, Vec<String>>::new();
        for (ns, release) in fleet.releases() {
            for ordinal in 0..REPLICAS {
                let reference = json!({"namespace": ns.name(), "name": release.claim_name(ordinal)});
                claims.entry(release.node(ordinal)).or_default().push(reference.to_string());
            }
        }
        let nodes = Vec::from_iter(claims);
        let ca = KubeletCa::new(&fleet.namespaces[0]).at_lowest_priority();
        let hanging = Arc::new(AtomicBool::new(false));
        let asked: Arc<[_]> = nodes.iter().map(|_| AtomicUsize::new(0)).collect();
        let others: Arc<str> = vec![other_pod().to_string(); OTHER_PODS].join(",").into();
        let servers = Mutex::new(Vec::new());
        in_parallel(WRITERS, nodes.len(), |number| {
            let (node, claims) = nodes[number].clone();
            let (hanging, asked, others) = (hanging.clone(), asked.clone(), others.clone());
            let server = ca.serve(&node, move || {
                // Slowly filling, so that each claim has a whole history.
                let used = GIB + asked[number].fetch_add(1, Ordering::Relaxed);
                let hangs = number % ONE_HANGS_IN == 0 && hanging.load(Ordering::Relaxed);
                (!hangs).then(|| summary(&claims, used, &others))
            });
            servers.lock().unwrap().push(server);
        });
        Self { ca, hanging, asked, _servers: servers }
    }

    pub fn ca_file(&self) -> &Path {
        &self.ca.file
    }

    pub fn let_some_hang(&self, hanging: bool) {
        self.hanging.store(hanging, Ordering::Relaxed);
    }

    /// How often the node that was asked least has been.
    pub fn rounds(&self) -> usize {
        self.asked.iter().map(|count| count.load(Ordering::Relaxed)).min().unwrap_or(0)
    }

    pub fn requests(&self) -> usize {
        self.asked.iter().map(|count| count.load(Ordering::Relaxed)).sum()
    }

    /// How many requests have needed a full TLS handshake.
    pub fn full_handshakes(&self) -> usize {
        self.requests().saturating_sub(self.ca.resumed())
    }
}

/// Written as text, because the kubelets share the processor with what is measured.
fn summary(claims: &[String], used: usize, other_pods: &str) -> String {
    let (now, capacity) = (format!("{:.0}", jiff::Timestamp::now()), 10 * GIB);
    let figures = format!(
        r#""time":"{now}","availableBytes":{},"capacityBytes":{capacity},"usedBytes":{used},"inodesFree":654000,"inodes":655360,"inodesUsed":1360"#,
        capacity - used
    );
    let own: String = claims
        .iter()
        .map(|claim| format!(r#"{{"volume":[{{{figures},"name":"data","pvcRef":{claim}}}]}},"#))
        .collect();
    format!(r#"{{"node":{{}},"pods":[{own}{other_pods}]}}"#)
}

/// The fields that a kubelet reports for a pod with one container and no claim.
fn other_pod() -> Value {
    let time = "2027-01-01T08:00:00Z";
    let cpu = json!({"time": time, "usageNanoCores": 1_274_183, "usageCoreNanoSeconds": 391_250_163_000_u64});
    let memory = json!({
        "time": time, "availableBytes": 498_688_000, "usageBytes": 41_197_568, "workingSetBytes": 38_182_912,
        "rssBytes": 30_765_056, "pageFaults": 48_114, "majorPageFaults": 12,
    });
    let disk = json!({
        "time": time, "availableBytes": 84_213_661_696_u64, "capacityBytes": 107_294_470_144_u64, "usedBytes": 49_152,
        "inodesFree": 52_214_833, "inodes": 52_423_616, "inodesUsed": 14,
    });
    let interface =
        json!({"name": "eth0", "rxBytes": 918_273_645, "rxErrors": 0, "txBytes": 546_372_819, "txErrors": 0});
    let (mut token, mut network) = (disk.clone(), interface.clone());
    (token["name"], network["interfaces"]) = ("kube-api-access-7x2kq".into(), json!([interface]));
    json!({
        "podRef": {"name": "web-5f7b9c8d64-x7k2p", "namespace": "web", "uid": "0b6c1f0e-5d1c-4e7a-9b3f-3c1e9a7d2f40"},
        "startTime": time,
        "containers": [{"name": "web", "startTime": time, "cpu": cpu, "memory": memory, "rootfs": disk, "logs": disk}],
        "cpu": cpu,
        "memory": memory,
        "network": network,
        "volume": [token],
        "ephemeral-storage": disk,
        "process_stats": {"process_count": 3},
    })
}
