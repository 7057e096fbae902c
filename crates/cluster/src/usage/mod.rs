//! Reading how full volumes are: from kubelets, directly or through the API server, from Prometheus, or from the operator.

mod fetch;
mod kubelet;
mod operator;
mod prometheus;
mod sessions;

use std::collections::HashMap;

use claimkeeper_api::model::ObjectId;
use claimkeeper_api::usage::{Gauge, Sample};
use jiff::Timestamp;

pub use self::kubelet::{KubeletTrust, Kubelets};
pub use self::operator::OperatorAddress;
pub use self::prometheus::{Matcher, Prometheus, PrometheusAccess};

/// The sample of each claim. An error is worded so that it can follow "because".
pub type Samples = HashMap<ObjectId, Result<Sample, String>>;

/// A sample's numbers, each with its name in a kubelet's summary and in its metrics.
const NUMBERS: [(&str, &str); 5] = [
    ("capacityBytes", "kubelet_volume_stats_capacity_bytes"),
    ("usedBytes", "kubelet_volume_stats_used_bytes"),
    ("availableBytes", "kubelet_volume_stats_available_bytes"),
    ("inodesUsed", "kubelet_volume_stats_inodes_used"),
    ("inodesFree", "kubelet_volume_stats_inodes_free"),
];

/// Takes [`NUMBERS`] in their order. One that is missing is never read as zero.
fn sample(at: Timestamp, numbers: [Result<u64, String>; 5]) -> Result<Sample, String> {
    let [capacity, used, available, inodes_used, inodes_free] = numbers;
    let capacity = Some(capacity?).filter(|bytes| *bytes > 0).ok_or("its capacity is reported as zero")?;
    let (bytes, inodes) =
        (Gauge { used: used?, free: available? }, Gauge { used: inodes_used?, free: inodes_free? });
    Ok(Sample { at, capacity, bytes, inodes })
}
