//! Makes the reads that an operation asks for.

use std::collections::BTreeMap;

use claimkeeper_api::keys;
use claimkeeper_api::model::{Claim, ObjectId, Set, Volume, WithMeta, claim_of_lock};
use claimkeeper_plan::dry_run::Resource;
use claimkeeper_plan::operation::{Dependent, Journal, LiveSet, Observed, Read};
use claimkeeper_plan::{Call, Inventory, shares_storage};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use crate::{Cluster, Error, Kind, Query, Tolerate};

const READS_AT_ONCE: usize = 8;

pub(crate) fn by_name(claims: impl IntoIterator<Item = Value>) -> BTreeMap<String, (Claim, Value)> {
    let claims = claims.into_iter().map(|raw| (Claim::deserialize(&raw).unwrap_or_default(), raw));
    claims.map(|it| (it.0.id.name.clone(), it)).collect()
}

impl Cluster {
    pub async fn live_set(&self, id: &ObjectId) -> Result<Option<LiveSet>, Error> {
        let live = self.get(Kind::SETS, id).await?.map(LiveSet::from_json).transpose();
        live.map_err(|error| Error::Decode { action: "read the set".to_owned(), cause: error.to_string() })
    }

    pub(crate) async fn observe(
        &self,
        read: &Read,
        journal: &Journal,
        observed: &mut Observed,
    ) -> Result<(), Error> {
        let set = observed.set().cloned().or_else(|| journal.as_rewrite()?.copied_set()).unwrap_or_default();
        let (Observed { reads, options, .. }, namespace) = (observed, &journal.set().namespace);
        let (here, id) = (Query::namespace(namespace), |name: &String| ObjectId::new(namespace, name));
        let selected = here.clone().labels(&set.selector);
        match read {
            Read::Pod(name) => reads.pod = Some(self.get(Kind::PODS, &id(name)).await?),
            Read::SetPods => reads.set_pods = Some(self.pods_of(&set).await?),
            Read::NamespacePods => reads.namespace_pods = Some(self.list(Kind::PODS, &here).await?),
            Read::Movers { transfer } => {
                reads.movers =
                    Some(self.list(Kind::PODS, &here.labels(format!("{}={transfer}", keys::TRANSFER))).await?)
            }
            Read::MountFailure { pod_uid } => {
                let mut events = self.driver_events(namespace, "Pod").await?.into_iter();
                let latest = events
                    .rfind(|(uid, event)| uid == pod_uid && matches!(event.call, Call::Attach | Call::Mount));
                reads.mount_failure = Some(latest.map(|(_, event)| event.message));
            }
            Read::Claims => reads.claims = Some(self.list(Kind::CLAIMS, &here).await?),
            Read::NamedClaims(names) => {
                reads.named_claims = Some(self.whole_claims(namespace, names).await?);
            }
            Read::LostClaims => {
                let claims = reads.claims.iter().flatten().map(|it| it.clone().into()).collect();
                let mut observed =
                    [Inventory { claims, ..Inventory::default() }.observed_set(&set.into(), None)];
                self.examine(&mut observed, &options.node_keys).await?;
                reads.lost_claims =
                    Some(observed[0].lost().map(|it| (it.ordinal, it.claim.id.name.clone())).collect());
            }
            Read::Volumes(names) => {
                let get =
                    async |name: String| self.get::<Volume>(Kind::VOLUMES, &ObjectId::new("", name)).await;
                let volumes: Vec<_> =
                    stream::iter(names.clone()).map(get).buffered(READS_AT_ONCE).try_collect().await?;
                reads.volumes = Some(volumes.into_iter().flatten().map(|it| (it.name.clone(), it)).collect());
            }
            Read::ClaimVolumes { claim_uids } => {
                let claims: Vec<_> =
                    reads.claims.iter().flatten().filter(|it| claim_uids.contains(&it.version.uid)).collect();
                reads.claim_volumes = Some(self.volumes_of(&claims).await?);
            }
            Read::SharedStorage { volume } => {
                let own = reads.volumes.as_ref().and_then(|volumes| volumes.get(volume));
                let overlaps = |other: &Volume| {
                    own.is_some_and(|own| shares_storage(own, other) || shares_storage(other, own))
                };
                reads.shared_storage =
                    Some(self.list_where(Kind::VOLUMES, &Query::default(), overlaps).await?);
            }
            Read::Nodes => reads.nodes = Some(self.nodes(&options.node_keys).await?),
            Read::NodeIsGone(name) => {
                let node = self.get::<WithMeta>(Kind::NODES, &ObjectId::new("", name)).await.unless(403)?;
                reads.node_is_gone = Some(matches!(node, Some(None)));
            }
            Read::Dependents => {
                // A claim that was created ahead of its pod may have no labels, so claims are not narrowed by the selector.
                let queries =
                    [(Resource::Pod, &selected), (Resource::Revision, &selected), (Resource::Claim, &here)];
                let all =
                    try_join_all(queries.map(|(resource, query)| self.metadata(resource, query))).await?;
                reads.dependents = Some(all.concat());
            }
            Read::Revisions => {
                let revisions = self.metadata(Resource::Revision, &selected).await?;
                reads.revisions = Some(revisions.into_iter().map(|revision| revision.meta).collect());
            }
            Read::ReplicaSets(names) => {
                let get = async |name| self.get::<WithMeta>(Kind::REPLICA_SETS, &id(name)).await.unless(403);
                let found = try_join_all(names.iter().map(get)).await?;
                reads.replica_sets =
                    Some(found.into_iter().flatten().flatten().map(|it| it.metadata).collect());
            }
            Read::Quotas => {
                reads.quotas = Some(self.list(Kind::QUOTAS, &here).await.unless(403)?.unwrap_or_default())
            }
            Read::Rules => {
                let claim = claim_of_lock(&journal.set().name)
                    .and_then(|name| reads.named_claims.as_ref()?.get(name));
                reads.rules =
                    Some(self.stop_rules(&claim.map_or(set, |(claim, _)| Set::of_claim(claim))).await?)
            }
            Read::CronJob(name) => {
                let read = match self.get(Kind::CRON_JOBS, &id(name)).await {
                    Err(Error::Status { code: 403, message, .. }) => Err(message),
                    read => Ok(read?),
                };
                reads.cron_jobs.insert(name.clone(), read);
            }
            Read::Job(name) => drop(reads.jobs.insert(name.clone(), self.get(Kind::JOBS, &id(name)).await?)),
            Read::JobLog(name) => reads.job_log = Some(self.job_log(&id(name)).await?),
            Read::Snapshots(labels) => {
                reads.snapshots = Some(self.list(Kind::VOLUME_SNAPSHOTS, &here.labels(labels)).await?)
            }
            Read::Group(api, name) => {
                reads.group = Some(self.get(Resource::GroupSnapshot(*api).into(), &id(name)).await?)
            }
            Read::LimitRanges => {
                reads.limit_ranges =
                    Some(self.list(Kind::LIMIT_RANGES, &here).await.unless(403)?.unwrap_or_default())
            }
        }
        Ok(())
    }

    /// By name, each with its whole object. Those that do not exist are left out.
    pub async fn whole_claims(
        &self,
        namespace: &str,
        names: &[String],
    ) -> Result<BTreeMap<String, (Claim, Value)>, Error> {
        let get = async |name: String| self.get::<Value>(Kind::CLAIMS, &ObjectId::new(namespace, name)).await;
        let whole: Vec<_> =
            stream::iter(names.to_vec()).map(get).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(by_name(whole.into_iter().flatten()))
    }

    async fn metadata(&self, resource: Resource, query: &Query) -> Result<Vec<Dependent>, Error> {
        let objects = self.list::<WithMeta>(resource.into(), &query.clone().metadata_only()).await?;
        Ok(objects.into_iter().map(|object| Dependent { resource, meta: object.metadata }).collect())
    }
}
