//! A real Kubernetes control plane on loopback, with simulated nodes and storage, a fault-injecting proxy
//! and a safety checker. It shares no code with the product, so that one mistake cannot hide in both.
//!
//! [`Cluster::start_real_node`] has a real kubelet in place of the simulated ones.
//!
//! The API blocks, and helpers panic with a message: tests are plain `#[test]` functions that share
//! [`Cluster::shared`] and take a [`Namespace`] each.

mod api;
pub mod chaos;
pub mod checker;
mod cluster;
mod control_plane;
mod crds;
mod discovery;
mod etcd;
mod fault;
mod fixtures;
mod gitops;
mod namespace;
pub mod network;
mod node;
mod object;
mod operator;
mod output;
mod port;
pub mod quantity;
mod sandbox;
mod simulator;
pub mod snapshotter;
mod tools;
mod wait;

pub use api::ApiError;
pub use cluster::{Cluster, Components};
pub use fault::{Fault, Finished, Request, Run, Running, Signal};
pub use fixtures::{SetBuilder, chart_dir};
pub use gitops::GitOps;
pub use namespace::{
    Action, Admission, AdmissionRequest, Backup, Change, KubeletCa, Namespace, Server, Watch, Webhook,
    volume_stats,
};
pub use node::{BUSYBOX_IMAGE, Prometheus, Sealed, SecondNode, install_node_packages, is_root};
pub use object::Object;
pub use operator::{Operator, OperatorRun};
pub use output::Output;
pub use simulator::{DRIVER, Hold, Stage, USED_BYTES};
pub use tools::{Helm, Tools};
