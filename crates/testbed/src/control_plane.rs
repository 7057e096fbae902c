//! Starting etcd, the API server, the controller manager and the scheduler.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::port::Port;
use crate::sandbox::{Sandbox, Watchdog};
use crate::tools::Tools;
use crate::{node, wait};

/// Flags shared by the controller manager and the scheduler. The default rate limits would make
/// parallel tests queue behind each other.
const CLIENT_FLAGS: [&str; 5] = [
    "--kubeconfig=kubeconfig",
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=5000",
    "--kube-api-burst=5000",
];

/// Where the API server listens.
#[derive(Clone, Copy)]
pub(crate) enum Network {
    Loopback,
    /// At the address of the `kubernetes` Service, in the real node's network namespace.
    Sealed,
}

/// When etcd writes to its disk.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writes {
    /// Faster, but a kill loses writes that it has acknowledged.
    Buffered,
    Synced,
}

/// An address and the credentials for it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    cluster: Value,
    user: Value,
}

impl Endpoint {
    pub fn anonymous(url: &str) -> Self {
        Self { cluster: json!({"server": url}), user: json!({}) }
    }

    pub fn token(&self) -> &Value {
        &self.user["token"]
    }

    pub fn write_kubeconfig(&self, path: &Path, namespace: &str) -> std::io::Result<()> {
        let context = json!({"cluster": "testbed", "user": "testbed", "namespace": namespace});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "testbed", "cluster": self.cluster}],
            "users": [{"name": "testbed", "user": self.user}],
            "contexts": [{"name": "testbed", "context": context}],
            "current-context": "testbed",
        });
        fs::write(path, format!("{config:#}\n"))?;
        // Helm warns about a kubeconfig that others can read.
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
    }
}

struct Process {
    name: &'static str,
    command: Command,
    child: Child,
}

impl Process {
    fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct ControlPlane {
    pub sandbox: Sandbox,
    pub admin: Endpoint,
    pub kubeconfig: PathBuf,
    processes: Vec<Process>,
    _watchdog: Watchdog,
    /// The first is etcd's.
    ports: [Port; 3],
}

impl ControlPlane {
    /// Starts etcd and the API server, without waiting for them. `more_flags` are for the API server.
    pub fn launch(tools: &Tools, network: Network, writes: Writes, more_flags: &[&str]) -> Result<Self> {
        let (sandbox, watchdog) = Sandbox::create()?;
        let ports = [(); 3].map(|()| Port::reserve());
        let [client_port, peer_port, free_port] = ports.each_ref().map(|port| port.address.port());
        let (address, api_port, routing_flags): (_, _, &[&str]) = match network {
            Network::Loopback => ("127.0.0.1", free_port, &["--endpoint-reconciler-type=none"]),
            // With no kube-proxy and no DNS, webhooks and the kubelet are called at their own addresses.
            Network::Sealed => (
                node::ADDRESS,
                443,
                &[
                    "--enable-aggregator-routing",
                    "--kubelet-preferred-address-types=InternalIP",
                    "--kubelet-client-certificate=server.crt",
                    "--kubelet-client-key=server.key",
                ],
            ),
        };
        let admin = write_credentials(sandbox.dir(), address, api_port)?;
        let kubeconfig = sandbox.dir().join("kubeconfig");
        admin.write_kubeconfig(&kubeconfig, "default")?;
        let mut plane =
            Self { sandbox, admin, kubeconfig, processes: Vec::new(), _watchdog: watchdog, ports };

        let (etcd, peer) =
            (format!("http://127.0.0.1:{client_port}"), format!("http://127.0.0.1:{peer_port}"));
        let etcd_flags = [
            "--data-dir=etcd",
            &format!("--unsafe-no-fsync={}", writes == Writes::Buffered) as &str,
            // The default of 2 GiB is too little for the largest benchmark.
            "--quota-backend-bytes=8589934592",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            &format!("--listen-client-urls={etcd}"),
            &format!("--advertise-client-urls={etcd}"),
            &format!("--listen-peer-urls={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
            &format!("--initial-cluster=default={peer}"),
        ];
        plane.spawn("etcd", &tools.etcd, &etcd_flags)?;
        let api_flags = [
            &format!("--etcd-servers={etcd}"),
            &format!("--secure-port={api_port}"),
            &format!("--bind-address={address}"),
            &format!("--advertise-address={address}"),
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            // Every client here is exempt or alone, so it would only cost processor time.
            "--enable-priority-and-fairness=false",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            // No controller would lift the taint from a simulated node.
            "--disable-admission-plugins=TaintNodesByCondition",
        ];
        plane.spawn(
            "kube-apiserver",
            &tools.api_server,
            &[&api_flags, routing_flags, more_flags].concat(),
        )?;
        Ok(plane)
    }

    pub fn launch_controllers(&mut self, tools: &Tools) -> Result<()> {
        let flags = [
            // Simulated nodes send no heartbeats.
            // The other only checks the types in admission policies, at a cost for each test.
            "--controllers=*,-node-lifecycle-controller,-validatingadmissionpolicy-status-controller",
            "--service-account-private-key-file=accounts.key",
            "--root-ca-file=server.crt",
            "--flex-volume-plugin-dir=flex",
            // The binder retries a conflict only when it resyncs, by default after 15 s.
            "--pvclaimbinder-sync-period=2s",
        ];
        self.spawn("kube-controller-manager", &tools.controller_manager, &[CLIENT_FLAGS, flags].concat())?;
        self.spawn("kube-scheduler", &tools.scheduler, &CLIENT_FLAGS)
    }

    /// Waits for `ready`, but fails at once, with its log, if a process exits.
    pub fn wait_for(&mut self, what: &str, mut ready: impl FnMut() -> bool) -> Result<()> {
        let mut exited = None;
        let in_time = wait::until(|| {
            exited = self.exited();
            exited.is_some() || ready()
        });
        if let Some(name) = exited {
            bail!("{name} exited:\n{}", self.log_tail(name));
        }
        if !in_time {
            let logs: Vec<_> = self.processes.iter().map(|process| self.log_tail(process.name)).collect();
            bail!("timed out waiting for {what}:\n{}", logs.join("\n\n"));
        }
        Ok(())
    }

    fn exited(&mut self) -> Option<&'static str> {
        self.processes
            .iter_mut()
            .find_map(|process| process.child.try_wait().ok().flatten().map(|_| process.name))
    }

    pub fn spawn(&mut self, name: &'static str, program: &Path, flags: &[&str]) -> Result<()> {
        let log = File::create(self.log_path(name))?;
        let mut command = self.sandbox.command(program);
        let child = command
            .args(flags)
            .current_dir(self.sandbox.dir())
            // Trades memory for processor time, which tests are shorter of.
            .env("GOGC", "400")
            .env("GOMEMLIMIT", "12GiB")
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("starting {}", program.display()))?;
        self.processes.push(Process { name, command, child });
        Ok(())
    }

    /// Kills a process and starts it again, without waiting for it.
    pub fn restart(&mut self, name: &str) -> Result<()> {
        if name != "etcd" {
            return self.kill_and_start(name);
        }
        // A single etcd 3.4 reports a write before it has logged it. If a kill lost that write, every cache would keep it.
        self.signal("kube-apiserver", Signal::STOP)?;
        let restarted = self.flush_etcd().and_then(|()| self.kill_and_start(name));
        self.signal("kube-apiserver", Signal::CONT).and(restarted)
    }

    /// A health check goes through etcd's log, after the writes that came before it. The second covers those on their way.
    fn flush_etcd(&self) -> Result<()> {
        for _ in 0..2 {
            let mut stream = TcpStream::connect(self.ports[0].address)?;
            stream.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
            stream.read_to_end(&mut Vec::new())?;
        }
        Ok(())
    }

    pub fn etcd_address(&self) -> SocketAddr {
        self.ports[0].address
    }

    fn signal(&self, name: &str, signal: Signal) -> Result<()> {
        let process = self.processes.iter().find(|process| process.name == name);
        let process = process.with_context(|| format!("the control plane has no {name}"))?;
        Ok(kill_process(Pid::from_child(&process.child), signal)?)
    }

    fn kill_and_start(&mut self, name: &str) -> Result<()> {
        let process = self.processes.iter_mut().find(|process| process.name == name);
        let process = process.with_context(|| format!("the control plane has no {name}"))?;
        process.kill();
        process.child = process.command.spawn().with_context(|| format!("starting {name} again"))?;
        Ok(())
    }

    fn log_path(&self, name: &str) -> PathBuf {
        self.sandbox.dir().join(format!("{name}.log"))
    }

    fn log_tail(&self, name: &str) -> String {
        let log = fs::read_to_string(self.log_path(name)).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.processes.iter_mut().rev().for_each(Process::kill);
    }
}

fn write_credentials(dir: &Path, address: &str, port: u16) -> Result<Endpoint> {
    // The curve of a real kubelet's key. The library's default, P-384, costs far more at each handshake.
    let new_key = || rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let (key, mut server) = (new_key()?, rcgen::CertificateParams::new([address.to_owned()])?);
    // The API server also shows it to the kubelet, as a client.
    server.distinguished_name.push(rcgen::DnType::OrganizationName, "system:masters");
    fs::write(dir.join("server.crt"), server.self_signed(&key)?.pem())?;
    let accounts = new_key()?;
    fs::write(dir.join("accounts.pub"), accounts.public_key_pem())?;
    let token = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect::<String>();
    fs::write(dir.join("server.key"), key.serialize_pem())?;
    fs::write(dir.join("accounts.key"), accounts.serialize_pem())?;
    fs::write(dir.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
    Ok(Endpoint {
        cluster: json!({
            "server": format!("https://{address}:{port}"),
            "certificate-authority": dir.join("server.crt"),
        }),
        user: json!({"token": token}),
    })
}
