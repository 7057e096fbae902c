//! Finding out how full claims are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use claimkeeper_api::model::{Claim, ObjectId, Pod, Subject};
use claimkeeper_api::usage::Readings;
use claimkeeper_cluster::usage::{OperatorAddress, Prometheus, Samples};
use claimkeeper_cluster::{Kind, Query, clock};

use claimkeeper_plan::ObservedSet;
use clap::Args;
use futures::StreamExt;
use tokio::time::Instant;

use crate::args::{ArgExt, http_url};
use crate::install::Install;
use crate::session::Session;

/// For `status --watch`, which looks far more often than numbers change.
const KEPT_FOR: Duration = Duration::from_secs(5);
const NODES_AT_ONCE: usize = 32;
/// With more nodes than this to ask, only the operator's samples are shown.
const MAX_NODES: usize = 256;

#[derive(Args, Default)]
pub struct Meter {
    /// Where the operator's --http-addr is reached, for usage and its trend [default: through the API server]
    #[arg(long, env_var = "CLAIMKEEPER_OPERATOR_URL", value_name = "URL", value_parser = http_url)]
    operator_url: Option<http::Uri>,
    /// Usage is what the person has asked for, so that of unmanaged claims is read and missed too.
    #[arg(skip)]
    pub covers_unmanaged: bool,
    #[arg(skip)]
    readings: Readings,
    #[arg(skip)]
    read_at: Option<Instant>,
    /// Why some usage could not be read.
    #[arg(skip)]
    pub trouble: Option<String>,
}

impl Meter {
    /// The operator's readings for [`Self::read`], or `None` while the last ones are new enough.
    pub async fn ask_ahead(
        &mut self,
        session: &Session,
        namespace: &str,
        managed: &BTreeSet<Subject>,
    ) -> Option<Readings> {
        if self.read_at.is_some_and(|at| at.elapsed() < KEPT_FOR) {
            return None;
        }
        self.trouble = None;
        Some(if managed.is_empty() { Readings::new() } else { self.ask_operator(session, namespace).await })
    }

    /// Fills in the readings that can be had: the operator's, and those of the kubelets for the rest. Across
    /// namespaces, kubelets are asked only about the `managed` sets.
    /// A failure here says nothing of what the operator sees, so it never becomes a reading.
    pub async fn read(
        &mut self,
        session: &Session,
        namespace: &str,
        observed_sets: &mut [ObservedSet],
        managed: &BTreeSet<Subject>,
        operators: Option<Readings>,
    ) {
        if let Some(operators) = operators {
            let is_asked = |it: &&ObservedSet| {
                !namespace.is_empty() || self.covers_unmanaged || managed.contains(&it.set.subject())
            };
            let asked: Vec<_> = observed_sets.iter().filter(is_asked).collect();
            self.ask_about_sets(session, namespace, &asked, &operators).await;
            self.add(operators);
            self.read_at = Some(Instant::now());
        }
        for observed in observed_sets {
            let uids = observed.members.iter().map(|member| &member.claim.version.uid);
            observed.readings =
                uids.filter_map(|uid| Some((uid.clone(), self.readings.get(uid)?.clone()))).collect();
            observed.now = clock::now();
        }
    }

    /// The same once, without the operator.
    pub async fn read_kubelets(session: &Session, namespace: &str, observed_sets: &mut [ObservedSet]) {
        Self::default()
            .read(session, namespace, observed_sets, &BTreeSet::new(), Some(Readings::new()))
            .await;
    }

    /// The same for any claims, given the pods of the namespace. It asks as many kubelets as that takes.
    pub async fn read_claims(
        &mut self,
        session: &Session,
        namespace: &str,
        claims: &[&Claim],
        pods: &[Pod],
    ) -> &Readings {
        let operators = self.ask_operator(session, namespace).await;
        self.ask_kubelets(session, &unsampled(claims.iter().copied(), &operators), pods.iter(), usize::MAX)
            .await;
        self.add(operators);
        &self.readings
    }

    /// In place of [`Self::read`]. `observed_sets` are in the order of their namespaces.
    pub async fn read_prometheus(&mut self, prometheus: &Prometheus, observed_sets: &mut [ObservedSet]) {
        self.trouble = Some("Prometheus has no current series for them".to_owned());
        for here in observed_sets.chunk_by_mut(|a, b| a.set.id.namespace == b.set.id.namespace) {
            let claims: Vec<_> =
                here.iter().flat_map(|it| &it.members).map(|member| member.claim.id.clone()).collect();
            let mut samples = Samples::new();
            for batch in claims.chunks(Prometheus::BATCH) {
                let names: Vec<_> = batch.iter().map(|id| id.name.as_str()).collect();
                match prometheus.samples(batch.first().map_or("", |id| &id.namespace), &names).await {
                    Ok(found) => samples.extend(found),
                    Err(cause) => return self.trouble = Some(cause),
                }
            }
            for observed in here {
                for claim in observed.members.iter().map(|member| &member.claim) {
                    let sample = samples.remove(&claim.id).filter(Result::is_ok);
                    sample.into_iter().for_each(|it| {
                        observed.readings.entry(claim.version.uid.clone()).or_default().take(it)
                    });
                }
                observed.now = clock::now();
            }
        }
    }

    fn add(&mut self, operators: Readings) {
        for (uid, mut reading) in operators {
            // The operator's failure still decides whether the claim is autoscaled.
            reading.latest = reading.latest.or_else(|| self.readings.get(&uid)?.latest);
            self.readings.insert(uid, reading);
        }
    }

    pub fn address<'a>(&'a self, install: &'a Install) -> OperatorAddress<'a> {
        self.operator_url.as_ref().map_or(OperatorAddress::Leader(&install.name), OperatorAddress::Url)
    }

    async fn ask_operator(&mut self, session: &Session, namespace: &str) -> Readings {
        let install = Install::in_namespace(session, namespace, None).await;
        let answer = session.cluster.readings(self.address(&install), namespace).await;
        answer.unwrap_or_else(|cause| {
            self.trouble = Some(format!("the operator could not be asked (see --operator-url): {cause}"));
            Readings::new()
        })
    }

    async fn ask_about_sets(
        &mut self,
        session: &Session,
        namespace: &str,
        observed_sets: &[&ObservedSet],
        known: &Readings,
    ) {
        let uids =
            unsampled(observed_sets.iter().flat_map(|it| &it.members).map(|member| &*member.claim), known);
        let lacks_one =
            |it: &&&ObservedSet| it.members.iter().any(|member| uids.contains_key(&member.claim.id));
        // A standalone claim has been given its pods.
        let (alone, sets): (Vec<&&ObservedSet>, Vec<_>) =
            observed_sets.iter().filter(lacks_one).partition(|it| it.set.standalone);
        let of_sets = Query::namespace(namespace).labels("statefulset.kubernetes.io/pod-name");
        let pods = match &sets[..] {
            [] => Ok(Vec::new()),
            [only] => session.cluster.pods_of(&only.set).await,
            _ => session.cluster.list(Kind::PODS, &of_sets).await,
        };
        let pods = pods.map_err(|error| self.trouble.get_or_insert(error.to_string())).unwrap_or_default();
        let pods = pods.iter().chain(alone.iter().flat_map(|it| it.pods.iter().flatten()));
        self.ask_kubelets(session, &uids, pods, if namespace.is_empty() { MAX_NODES } else { usize::MAX })
            .await;
    }

    async fn ask_kubelets<'a>(
        &mut self,
        session: &Session,
        uids: &BTreeMap<&ObjectId, &String>,
        pods: impl Iterator<Item = &'a Pod>,
        most_nodes: usize,
    ) {
        let cluster = &session.cluster;
        let mounts_one = |pod: &&Pod| {
            pod.claims.iter().any(|name| uids.contains_key(&ObjectId::new(&pod.namespace, name)))
        };
        let nodes: BTreeSet<_> =
            pods.filter(|pod| pod.placed).filter(mounts_one).filter_map(|pod| pod.node.as_deref()).collect();
        if nodes.len() > most_nodes {
            self.trouble.get_or_insert(format!(
                "the operator has no sample, and over {most_nodes} kubelets are too many to ask"
            ));
            return;
        }
        let mut answers = futures::stream::iter(nodes)
            .map(|node| cluster.proxied_samples(node))
            .buffer_unordered(NODES_AT_ONCE);
        let mut failure = None;
        while let Some(answer) = answers.next().await {
            failure = failure.or_else(|| answer.as_ref().err().cloned());
            for (id, sample) in answer.into_iter().flatten().filter(|(_, sample)| sample.is_ok()) {
                uids.get(&id).inspect(|uid| self.readings.entry(uid.to_string()).or_default().take(sample));
            }
        }
        self.trouble = failure.into_iter().chain(self.trouble.take()).reduce(|a, b| format!("{a}; and {b}"));
    }
}

/// The UID of each claim that has a filesystem and no sample yet.
fn unsampled<'a>(
    claims: impl Iterator<Item = &'a Claim>,
    known: &Readings,
) -> BTreeMap<&'a ObjectId, &'a String> {
    let lacks = |claim: &&Claim| {
        !claim.is_block && known.get(&claim.version.uid).is_none_or(|it| it.latest.is_none())
    };
    claims.filter(lacks).map(|claim| (&claim.id, &claim.version.uid)).collect()
}
