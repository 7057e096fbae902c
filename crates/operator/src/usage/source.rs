//! The one source of usage that the operator has rights for.

use std::collections::BTreeSet;
use std::time::Duration;

use claimkeeper_api::usage::SourceCheck;
use claimkeeper_cluster::usage::{Kubelets, Prometheus, Samples};
use claimkeeper_plan::ObservedSet;
use futures::StreamExt;

use crate::state::Operator;
use crate::{Error, UsageSource};

const NODES_AT_ONCE: usize = 20;
/// If a twentieth of 5,000 nodes hang, they take 250 such turns, which is about 6 s of a round.
const LONGEST_TURN_OF_A_NODE: Duration = Duration::from_millis(500);
pub(super) const QUERIES_AT_ONCE: usize = 4;

pub enum Source {
    Kubelets(Kubelets),
    ApiProxy,
    Prometheus(Box<Prometheus>),
}

impl Source {
    pub fn new(operator: &Operator) -> Result<Option<Self>, Error> {
        let source = match &operator.config.usage.source {
            UsageSource::None => return Ok(None),
            UsageSource::ApiProxy => Ok(Self::ApiProxy),
            UsageSource::Kubelet(trust) => Kubelets::new(&operator.cluster, trust).map(Self::Kubelets),
            UsageSource::Prometheus(access) => {
                Prometheus::new(access.clone()).map(|it| Self::Prometheus(Box::new(it)))
            }
        };
        source.map(Some).map_err(Error::UsageSource)
    }

    pub(super) fn asks_nodes(&self) -> bool {
        !matches!(self, Self::Prometheus(_))
    }

    pub(super) fn at_once(&self) -> usize {
        if self.asks_nodes() { NODES_AT_ONCE } else { QUERIES_AT_ONCE }
    }

    /// A slow Prometheus must not get more queries for that.
    pub(super) fn longest_turn(&self) -> Duration {
        if self.asks_nodes() { LONGEST_TURN_OF_A_NODE } else { Duration::MAX }
    }

    /// `place` is a node or, for Prometheus, the namespace of these claims.
    pub(super) async fn samples(
        &self,
        operator: &Operator,
        place: &str,
        claims: &[&str],
    ) -> Result<Samples, String> {
        match self {
            Self::ApiProxy => operator.cluster.proxied_samples(place).await,
            Self::Kubelets(kubelets) => {
                let address = operator.index.read().kubelets.get(place).cloned();
                kubelets.samples(place, &address.ok_or_else(|| format!("node {place} has no address"))?).await
            }
            Self::Prometheus(prometheus) => prometheus.samples(place, claims).await,
        }
    }

    /// Asks Prometheus, or the kubelet of one Ready node, which has a managed claim if any has.
    pub async fn check(&self, operator: &Operator) -> SourceCheck {
        let ready: Vec<_> = operator.index.read().nodes.ready().map(|(name, _)| name.to_owned()).collect();
        let node = ready.into_iter().min_by_key(|name| !operator.usage.lock().has_node(name));
        let (place, what) = match node {
            _ if !self.asks_nodes() => (operator.config.home_namespace.clone(), "Prometheus".to_owned()),
            Some(node) => (node.clone(), format!("the kubelet of {node}")),
            None => return SourceCheck::Fails("the operator knows of no Ready node to ask".to_owned()),
        };
        self.samples(operator, &place, &["none"])
            .await
            .map_or_else(SourceCheck::Fails, |_| SourceCheck::Answers(what))
    }

    /// The samples of one set's claims that can be read right now. `observed` must have its pods.
    pub async fn samples_of(&self, operator: &Operator, observed: &ObservedSet) -> Samples {
        let claims: Vec<_> = observed.members.iter().map(|member| member.claim.id.name.as_str()).collect();
        let nodes: BTreeSet<_> =
            observed.pods.iter().flatten().filter_map(|pod| pod.node.as_deref()).collect();
        let asks: Vec<_> = match self.asks_nodes() {
            true => nodes.into_iter().map(|node| self.samples(operator, node, &[])).collect(),
            false => claims
                .chunks(Prometheus::BATCH)
                .map(|batch| self.samples(operator, &observed.set.id.namespace, batch))
                .collect(),
        };
        let answers: Vec<_> = futures::stream::iter(asks).buffer_unordered(self.at_once()).collect().await;
        answers.into_iter().flatten().flatten().collect()
    }
}
