//! The controller and its admission webhook, on the same planner and engine as the command line.
//!
//! ```text
//! watches -> feed -> index -> queue -> workers -> reconcile -> engine
//!                      `----> admission
//! ```
//! Every replica watches and serves admission. Only the leader works the queue.

mod admission;
mod config;
mod feed;
mod http;
mod index;
mod leader;
mod metrics;
mod pod_deletion_watch;
mod queue;
mod reconcile;
mod reports;
mod state;
mod usage;
mod workers;

use std::sync::Arc;

use claimkeeper_cluster::{Cluster, Note};
use futures::future::{BoxFuture, LocalBoxFuture};
use serde_json::Value;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;

pub use admission::{Answer, Probe, admission_policies, hold_name};
pub use config::{Cleanup, Config, Recovery, Route, Usage, UsageSource, Webhook, operator_name};

use crate::state::Operator;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not serve on {address}: {cause}")]
    Serve { address: std::net::SocketAddr, cause: std::io::Error },
    #[error("no certificate for the webhook: {0}")]
    Certificate(String),
    #[error("the source of usage cannot be set up: {0}")]
    UsageSource(String),
    #[error("a vital task ended: {0}")]
    TaskEnded(String),
}

#[derive(Clone)]
pub struct Handle(Arc<Operator>);

impl Handle {
    /// The future runs the operator until `stop` has ended and the work at hand is safe to leave, or until a vital task
    /// dies. It is boxed because the compiler otherwise generates the whole operator again in the caller's crate.
    pub fn new(
        cluster: Cluster,
        config: Config,
        stop: LocalBoxFuture<'static, ()>,
    ) -> (Self, LocalBoxFuture<'static, Result<(), Error>>) {
        let (operator, notes) = Operator::new(cluster, config);
        let operator = Arc::new(operator);
        (Self(operator.clone()), Box::pin(run(operator, notes, stop)))
    }

    /// Answers the `request` of an AdmissionReview as the webhook does. `None` until the caches are full.
    pub fn review(&self, request: Value) -> BoxFuture<'_, Option<Value>> {
        Box::pin(admission::respond(&self.0, request))
    }
}

async fn run(
    operator: Arc<Operator>,
    notes: Receiver<Note>,
    stop: LocalBoxFuture<'static, ()>,
) -> Result<(), Error> {
    let mut vital = JoinSet::new();
    if let Some(source) = usage::Source::new(&operator)? {
        let source = operator.source.get_or_init(|| Arc::new(source));
        vital.spawn(usage::Sampler::new(&operator, source.clone()).run());
    }
    if let Some(address) = operator.config.http_address {
        vital.spawn(http::serve(operator.clone(), address));
    }
    vital.spawn(admission::serve(operator.clone()));
    vital.spawn(workers::send_notes(operator.clone(), notes));
    feed::start(&operator, &mut vital);

    let work = workers::lead_until(&operator, stop);
    tokio::select! {
        biased;
        result = work => result,
        Some(ended) = vital.join_next() => match ended {
            Ok(result) => result.and(Err(Error::TaskEnded("it returned".to_owned()))),
            Err(panic) => Err(Error::TaskEnded(panic.to_string())),
        },
    }
}
