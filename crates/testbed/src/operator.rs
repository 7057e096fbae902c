//! Running the operator. Each test's namespace is a shard of its own, so that tests share a cluster.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::ops::Deref;

use serde_json::Value;

use crate::api::Api;
use crate::fault::{Finished, Run, Running, Signal};
use crate::namespace::Namespace;
use crate::port::Port;
use crate::wait;

impl Namespace {
    /// Prepares an operator for this namespace alone, and labels the namespace as its shard.
    #[track_caller]
    pub fn operator(&self, program: impl AsRef<OsStr>) -> OperatorRun {
        self.become_shard();
        let mut run = self.cluster_wide_operator(program);
        run.defaults.extend(["--shard", "--namespaces"].map(|flag| (flag, self.name().to_owned())));
        run
    }

    /// Prepares an operator with no shard and its Lease here. It needs a cluster of its own.
    pub fn cluster_wide_operator(&self, program: impl AsRef<OsStr>) -> OperatorRun {
        OperatorRun {
            run: self.program(program).args(["operator"]).needs_opt_in(),
            defaults: vec![("--leader-elect", "false".to_owned())],
            given_flags: Vec::new(),
            serves_webhook: true,
        }
    }
}

#[must_use = "nothing runs until `start` or `spawn`"]
pub struct OperatorRun {
    run: Run,
    defaults: Vec<(&'static str, String)>,
    given_flags: Vec<String>,
    serves_webhook: bool,
}

impl OperatorRun {
    pub fn without_webhook(mut self) -> Self {
        self.serves_webhook = false;
        self
    }

    pub fn leader_elect(mut self) -> Self {
        self.defaults.retain(|(flag, _)| *flag != "--leader-elect");
        self
    }

    /// A flag given here replaces the testbed's own of that name.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        for arg in args {
            self.given_flags.extend(arg.as_ref().to_string_lossy().split('=').next().map(str::to_owned));
            self.run = self.run.args([arg]);
        }
        self
    }

    /// For faults, hooks and variables.
    pub fn with(mut self, edit: impl FnOnce(Run) -> Run) -> Self {
        self.run = edit(self.run);
        self
    }

    /// Starts the operator without waiting for it.
    #[track_caller]
    pub fn spawn(self) -> Operator {
        let Self { run, mut defaults, given_flags, serves_webhook } = self;
        let (http, webhook) = (Port::reserve(), serves_webhook.then(Port::reserve));
        defaults.push(("--http-addr", http.address.to_string()));
        if let Some(Port { address, .. }) = &webhook {
            defaults.push(("--webhook-addr", address.to_string()));
            defaults.push(("--webhook-url", format!("https://{address}")));
        }
        defaults.retain(|(flag, _)| !given_flags.iter().any(|given| given == flag));
        let running = run.args(defaults.iter().map(|(flag, value)| format!("{flag}={value}"))).spawn();
        Operator { running, http, webhook }
    }

    /// Starts the operator and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Operator {
        let operator = self.spawn();
        let in_time = wait::until(|| operator.has_exited() || operator.is_ready());
        if operator.has_exited() {
            panic!("the operator ended before it was ready, with {}", operator.wait());
        }
        assert!(in_time, "the operator did not become ready:\n{}", operator.log());
        operator
    }
}

/// The operator is killed when this is dropped.
pub struct Operator {
    // Declared first, so that it ends before its ports are given up.
    running: Running,
    http: Port,
    webhook: Option<Port>,
}

impl Operator {
    pub fn is_ready(&self) -> bool {
        self.http.get("/readyz").is_ok()
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        match self.http.get("/metrics") {
            Ok(metrics) => metrics,
            Err(error) => panic!("could not read the operator's metrics: {error}\n{}", self.log()),
        }
    }

    /// What it has sampled of every claim, as JSON.
    #[track_caller]
    pub fn readings(&self) -> String {
        self.http.get("/usage").expect("the operator leads")
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.http.address)
    }

    #[track_caller]
    pub fn webhook_address(&self) -> SocketAddr {
        self.webhook.as_ref().expect("this operator has no webhook").address
    }

    /// Sends SIGTERM, and waits.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal(Signal::Term);
        self.wait()
    }

    /// Waits for the operator to exit. Panics if it broke a safety rule.
    #[track_caller]
    pub fn wait(self) -> Finished {
        self.running.wait()
    }

    fn log(&self) -> String {
        self.stdout_so_far() + &self.stderr_so_far()
    }
}

impl Deref for Operator {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

/// The API server would otherwise hold every later request against the objects of all past tests.
pub(crate) async fn remove_admission(api: &Api, shard: &str) {
    for plural in
        ["mutatingwebhookconfigurations", "validatingadmissionpolicybindings", "validatingadmissionpolicies"]
    {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{plural}/claimkeeper-{shard}");
        for path in [format!("{path}.hold"), path] {
            // The operator may never have made it.
            let _ = api.delete(&path, &Value::Null).await;
        }
    }
}
