//! A running cluster.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use serde_json::json;
use tokio::runtime::{Handle, Runtime};

use crate::api::{Api, core_path};
use crate::control_plane::{ControlPlane, Endpoint, Network, Writes};
use crate::crds::Crds;
use crate::discovery::Discovery;
use crate::namespace::Namespace;
use crate::node::{self, Filesystems, Sealed};
use crate::sandbox::Sandbox;
use crate::simulator::{Simulator, snapshot_definitions};
use crate::tools::Tools;

/// How much of a cluster to run. Each level includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Components {
    /// etcd and the API server.
    ApiServer,
    /// Also the controller manager and the scheduler.
    Controllers,
    /// Also simulated nodes, the storage driver and its classes.
    Simulators,
}

/// What a cluster's namespaces share.
pub(crate) struct Shared {
    pub runtime: Handle,
    pub api: Api,
    pub discovery: Discovery,
    pub simulator: Arc<Simulator>,
    pub tools: Tools,
    pub sandbox: Sandbox,
    pub admin: Endpoint,
}

/// A control plane on loopback. It stops when dropped.
pub struct Cluster {
    shared: Arc<Shared>,
    crds: Crds,
    // Declared in this order so that the simulators stop before their server does.
    runtime: Runtime,
    plane: ControlPlane,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        Self::start_with(Components::Simulators)
    }

    pub fn start_with(components: Components) -> Result<Self> {
        Self::launch(components, Network::Loopback, Writes::Buffered, &[])
    }

    /// One whose etcd loses nothing in a [`Self::restart`].
    pub fn start_durable() -> Result<Self> {
        Self::launch(Components::Simulators, Network::Loopback, Writes::Synced, &[])
    }

    /// One with the admission plugin that OpenShift turns on.
    pub fn start_enforcing_owner_references() -> Result<Self> {
        let flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"];
        Self::launch(Components::Simulators, Network::Loopback, Writes::Buffered, &flags)
    }

    /// A cluster of one real node, which has these image archives and [`BUSYBOX_IMAGE`](crate::BUSYBOX_IMAGE).
    /// Its one class, `standard`, gives real file systems. A process can start only one.
    pub fn start_real_node(_: &Sealed, images: &[&Path]) -> Result<Self> {
        let mut cluster = Self::launch(Components::Simulators, Network::Sealed, Writes::Buffered, &[])?;
        let Self { shared, plane, runtime, .. } = &mut cluster;
        node::start(plane, &shared.tools, &shared.api, runtime, images)?;
        Ok(cluster)
    }

    fn launch(components: Components, network: Network, writes: Writes, api_flags: &[&str]) -> Result<Self> {
        let tools = Tools::install()?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let (mut plane, api) = start_api_server(&tools, &runtime, network, writes, api_flags)?;
        let filesystems = matches!(network, Network::Sealed).then(|| Filesystems::under(plane.sandbox.dir()));
        let simulator = Simulator::new(api.clone(), runtime.handle().clone(), filesystems);
        if components >= Components::Controllers {
            plane.launch_controllers(&tools)?;
            wait_for_garbage_collector(&mut plane, &api, &runtime)?;
        }
        if components >= Components::Simulators {
            runtime.block_on(simulator.start())?;
        }
        let shared = Shared {
            runtime: runtime.handle().clone(),
            api,
            discovery: Discovery::default(),
            simulator,
            tools,
            sandbox: plane.sandbox.clone(),
            admin: plane.admin.clone(),
        };
        Ok(Self { shared: Arc::new(shared), crds: Crds::default(), runtime, plane })
    }

    /// The one cluster of this process, started on first use. It has the snapshot API.
    pub fn shared() -> &'static Self {
        static CLUSTER: OnceLock<Result<Cluster>> = OnceLock::new();
        let cluster = CLUSTER.get_or_init(|| Self::start().inspect(Self::install_snapshots)).as_ref();
        cluster.unwrap_or_else(|error| panic!("the test cluster did not start: {error:#}"))
    }

    /// A new namespace whose name begins with `hint`.
    #[track_caller]
    pub fn namespace(&self, hint: &str) -> Namespace {
        Namespace::create_in(self.shared.clone(), hint)
    }

    /// Applies these definitions, once for each cluster, and waits until their kinds can be used.
    #[track_caller]
    pub fn install_crds(&self, yaml: &str) {
        self.crds.install(yaml, || self.namespace("crds"));
    }

    /// The snapshot API, with a snapshotter and its default class. There is no class of group snapshots.
    #[track_caller]
    pub fn install_snapshots(&self) {
        self.install_crds(&snapshot_definitions());
        self.block_on(self.shared.simulator.start_snapshotter()).expect("the snapshot API is served");
    }

    /// Kills `etcd` or `kube-apiserver`, starts it again, and waits until the API server is ready.
    pub fn restart(&mut self, program: &str) -> Result<()> {
        self.plane.restart(program)?;
        wait_for_api_server(&mut self.plane, &self.shared.api, &self.runtime)
    }

    /// A namespace of just this name, which the caller has to keep unique.
    #[track_caller]
    pub fn namespace_named(&self, name: &str) -> Namespace {
        Namespace::create_named(self.shared.clone(), name.to_owned())
    }

    /// Puts objects into etcd, past the API server's checks. Each entry is a key below `/registry/` and the object's JSON.
    pub fn store(&self, entries: &[(String, String)]) -> Result<()> {
        crate::etcd::store(self.plane.etcd_address(), entries)
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.plane.kubeconfig
    }

    /// An administrator's client, for use within [`Self::block_on`].
    pub fn client(&self) -> kube::Client {
        self.shared.api.client.clone()
    }

    /// The body of an administrator's GET, unparsed.
    #[track_caller]
    pub fn fetch(&self, uri: &str) -> String {
        let request = http::Request::get(uri).body(Vec::new()).expect("the URI is valid");
        match self.block_on(self.shared.api.client.request_text(request)) {
            Ok(body) => body,
            Err(error) => panic!("could not get {uri}: {error}"),
        }
    }

    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }

    pub fn tools(&self) -> &Tools {
        &self.shared.tools
    }
}

fn start_api_server(
    tools: &Tools,
    runtime: &Runtime,
    network: Network,
    writes: Writes,
    api_flags: &[&str],
) -> Result<(ControlPlane, Api)> {
    let mut plane = ControlPlane::launch(tools, network, writes, api_flags)?;
    let api = runtime.block_on(Api::connect(&plane.kubeconfig))?;
    wait_for_api_server(&mut plane, &api, runtime)?;
    Ok((plane, api))
}

fn wait_for_api_server(plane: &mut ControlPlane, api: &Api, runtime: &Runtime) -> Result<()> {
    let answers = |path| runtime.block_on(api.get(path)).is_ok();
    plane.wait_for("the API server", || answers("/readyz") && answers("/api/v1/namespaces/default"))
}

/// The collector is the last controller to become useful, and orphan deletes stall without it.
fn wait_for_garbage_collector(plane: &mut ControlPlane, api: &Api, runtime: &Runtime) -> Result<()> {
    let maps = core_path("default", "configmaps");
    let absent_owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "absent"});
    let garbage = json!({"metadata": {"name": "garbage", "ownerReferences": [absent_owner]}});
    runtime.block_on(api.create(&maps, &garbage))?;
    let path = format!("{maps}/garbage");
    plane.wait_for("the garbage collector", || runtime.block_on(api.find(&path)) == Ok(None))
}
