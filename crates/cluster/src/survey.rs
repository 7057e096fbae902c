//! Live reads of whole namespaces, for commands that have no cache.

use std::collections::BTreeMap;
use std::sync::Arc;

use claimkeeper_api::Pairs;
use claimkeeper_api::migration::Migration;
use claimkeeper_api::model::{
    Claim, LimitRange, ObjectId, PackedClaim, Pod, Quota, ResizeStage, Set, StorageClass, WithMeta,
    claim_of_lock, template_in,
};
use claimkeeper_api::policy::Policy;
use claimkeeper_plan::autoscale::OtherTools;
use claimkeeper_plan::{Classes, DriverEvent, EffectivePolicy, Inventory, ObservedSet};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Tolerate;
use crate::{Cluster, Error, Kind, Query, clock};

#[derive(Debug, Default)]
pub struct Survey {
    pub namespaces: BTreeMap<String, Inventory>,
    pub classes: Option<Classes>,
    /// False when the caller may read only the set that was named.
    pub saw_every_set: bool,
}

impl Survey {
    pub fn sets(&self) -> impl Iterator<Item = &Arc<Set>> {
        self.namespaces.values().flat_map(|inventory| inventory.sets.values())
    }

    /// Also for the name that a standalone claim's journal has.
    pub fn observed_set(&self, id: &ObjectId) -> Option<ObservedSet> {
        let inventory = self.namespaces.get(&id.namespace)?;
        if let Some(name) = claim_of_lock(&id.name) {
            return self.observed_claim(
                &*inventory.claims.get(name).filter(|claim| inventory.is_standalone(claim))?,
            );
        }
        let observed = inventory.observed_set(inventory.sets.get(&id.name)?, self.classes.clone());
        Some(ObservedSet { now: clock::now(), ..observed })
    }

    /// `None` for a set that has not opted in, as far as [`Cluster::add_policies`] has shown.
    pub fn effective_policy(&self, set: &Set) -> Option<EffectivePolicy> {
        self.namespaces.get(&set.id.namespace)?.effective_policy(set)
    }

    /// Adds a policy in place of any of its name. `namespaces` has the labels of those that a ClusterVolumePolicy may select.
    pub fn add_policy(&mut self, policy: Policy, namespaces: &BTreeMap<String, Pairs>) {
        let (key, policy) = (policy.key(), Arc::new(policy));
        if !policy.is_cluster_wide() {
            self.inventory(&policy.id).policies.insert(key, policy.clone());
            return;
        }
        self.namespaces.values_mut().for_each(|inventory| drop(inventory.policies.remove(&key)));
        for (namespace, _) in namespaces.iter().filter(|(_, labels)| policy.covers(labels)) {
            self.namespaces
                .entry(namespace.clone())
                .or_default()
                .policies
                .insert(key.clone(), policy.clone());
        }
    }

    pub fn read_annotations(&mut self, tools: OtherTools) {
        self.namespaces.values_mut().for_each(|inventory| inventory.other_tools = tools);
    }

    /// `open` are the sets that have a journal, and so may only be absent for a moment.
    pub fn standalone_claims<'a, T>(
        &'a self,
        open: &'a BTreeMap<ObjectId, T>,
    ) -> impl Iterator<Item = Arc<Claim>> {
        self.namespaces.iter().flat_map(move |(namespace, inventory)| {
            let open = open
                .range(ObjectId::new(namespace, "")..)
                .take_while(move |(set, _)| set.namespace == *namespace);
            inventory.claims.values().filter(move |claim| {
                inventory.is_standalone(claim)
                    && open.clone().all(|(set, _)| template_in(&claim.id.name, &set.name).is_none())
            })
        })
    }

    /// The claim by itself, whether or not it is a set's.
    pub fn observed_claim(&self, claim: &Claim) -> Option<ObservedSet> {
        let inventory = self.namespaces.get(&claim.id.namespace)?;
        Some(ObservedSet {
            now: clock::now(),
            ..inventory.observed_set(&Arc::new(Set::of_claim(claim)), self.classes.clone())
        })
    }

    pub fn claim(&self, id: &ObjectId) -> Option<Arc<Claim>> {
        self.namespaces.get(&id.namespace)?.claims.get(&id.name)
    }

    pub fn set_with(&self, claim: &ObjectId) -> Option<&Arc<Set>> {
        let inventory = self.namespaces.get(&claim.namespace)?;
        let claim = inventory.claims.packed(&claim.name)?;
        inventory.sets_naming(claim.name()).find(|set| set.has_claim(&claim.unpack()))
    }

    /// What the operator follows for a set or a standalone claim, be that only the annotations of another autoscaler.
    pub fn followed(&self, set: &Set) -> Option<EffectivePolicy> {
        let inventory = self.namespaces.get(&set.id.namespace)?;
        match set.standalone {
            true => {
                Some(inventory.managed_alone(&*inventory.claims.get(&set.id.name)?, self.classes.as_ref())?.1)
            }
            false => inventory.effective_policy(set).or_else(|| inventory.by_annotations(set)),
        }
    }

    pub(crate) fn inventory(&mut self, id: &ObjectId) -> &mut Inventory {
        self.namespaces.entry(id.namespace.clone()).or_default()
    }
}

impl Cluster {
    /// An empty namespace means all of them. `named` is the set to fall back on if sets cannot be listed.
    pub async fn survey(&self, namespace: &str, named: Option<&str>) -> Result<Survey, Error> {
        let (query, everywhere) = (Query::namespace(namespace), Query::default());
        let ((sets, saw_every_set), claims, classes, quotas, ranges) = futures::try_join!(
            self.sets(&query, named),
            self.list::<Claim>(Kind::CLAIMS, &query),
            self.list_if_allowed::<StorageClass>(Kind::CLASSES, &everywhere),
            self.list_if_allowed::<Quota>(Kind::QUOTAS, &query),
            self.list_if_allowed::<LimitRange>(Kind::LIMIT_RANGES, &query),
        )?;
        let classes =
            classes.map(|classes| Arc::new(classes.into_iter().map(|c| (c.name.clone(), c)).collect()));
        let mut survey = Survey { classes, saw_every_set, ..Survey::default() };
        for set in sets {
            survey.inventory(&set.id).sets.insert(set.id.name.clone(), Arc::new(set));
        }
        for claim in claims {
            survey.inventory(&claim.id).claims.insert(PackedClaim::whole(Arc::new(claim)));
        }
        for inventory in survey.namespaces.values_mut() {
            inventory.quotas = quotas.as_ref().map(|_| Vec::new());
            inventory.limit_ranges = ranges.as_ref().map(|_| Vec::new());
        }
        for quota in quotas.into_iter().flatten() {
            survey.inventory(&quota.id).quotas.get_or_insert_default().push(quota);
        }
        for range in ranges.into_iter().flatten() {
            survey.inventory(&range.id).limit_ranges.get_or_insert_default().push(range);
        }
        Ok(survey)
    }

    /// Adds the policies and migrations to a survey. With no CRD there are none. Returns a resource that may not be
    /// read, if some policies are left out for that.
    pub async fn add_policies(
        &self,
        namespace: &str,
        survey: &mut Survey,
    ) -> Result<Option<&'static str>, Error> {
        let (query, everywhere) = (Query::namespace(namespace), Query::default());
        let (own, cluster_wide, migrations) = futures::join!(
            self.list_if_allowed::<Policy>(Kind::POLICIES, &query),
            self.list_if_allowed::<Policy>(Kind::CLUSTER_POLICIES, &everywhere),
            self.list_if_allowed::<Migration>(Kind::MIGRATIONS, &query)
        );
        for migration in migrations.unless(404)?.flatten().into_iter().flatten() {
            survey.inventory(&migration.id).migrations.insert(migration.id.name.clone(), Arc::new(migration));
        }
        let own = own.unless(404)?.unwrap_or(Some(Vec::new()));
        let cluster_wide = cluster_wide.unless(404)?.unwrap_or(Some(Vec::new()));
        let labels = match cluster_wide.as_deref() {
            Some([_, ..]) => self.namespace_labels(namespace).await.unless(403)?,
            _ => Some(BTreeMap::new()),
        };
        let unseen = [
            (own.is_none(), Kind::POLICIES),
            (cluster_wide.is_none(), Kind::CLUSTER_POLICIES),
            (labels.is_none(), Kind::NAMESPACES),
        ];
        let labels = labels.unwrap_or_default();
        own.into_iter().chain(cluster_wide).flatten().for_each(|policy| survey.add_policy(policy, &labels));
        Ok(unseen.into_iter().find(|(is_unseen, _)| *is_unseen).map(|(_, kind)| kind.plural))
    }

    /// By name. An empty namespace means all of them.
    pub async fn namespace_labels(&self, namespace: &str) -> Result<BTreeMap<String, Pairs>, Error> {
        let found: Vec<WithMeta> = match namespace {
            "" => self.list(Kind::NAMESPACES, &Query::default()).await?,
            name => Vec::from_iter(self.get(Kind::NAMESPACES, &ObjectId::new("", name)).await?),
        };
        Ok(found.into_iter().map(|it| (it.metadata.name, it.metadata.labels)).collect())
    }

    async fn sets(&self, query: &Query, named: Option<&str>) -> Result<(Vec<Set>, bool), Error> {
        match (self.list(Kind::SETS, query).await, named) {
            (Err(error), Some(name)) if error.code() == Some(403) => {
                let set = self.get(Kind::SETS, &ObjectId::new(&query.namespace, name)).await?;
                Ok((set.into_iter().collect(), false))
            }
            (listed, _) => Ok((listed?, true)),
        }
    }

    async fn list_if_allowed<T: DeserializeOwned>(
        &self,
        kind: Kind,
        query: &Query,
    ) -> Result<Option<Vec<T>>, Error> {
        self.list(kind, query).await.unless(403)
    }

    /// Only for a set with a claim that has an attributes class.
    pub async fn add_attributes_drivers(&self, observed: &mut ObservedSet) -> Result<(), Error> {
        if observed.members.iter().any(|member| member.claim.attributes.is_some()) {
            observed.attributes_drivers = self.attributes_drivers().await?;
        }
        Ok(())
    }

    pub async fn pods_of(&self, set: &Set) -> Result<Vec<Pod>, Error> {
        let query = Query::namespace(&set.id.namespace).labels(&set.selector);
        let is_its_own =
            |pod: &Pod| !set.standalone || (pod.needs_volumes() && pod.claims.contains(&set.id.name));
        self.list_where(Kind::PODS, &query, is_its_own).await
    }

    /// Gives each standalone claim its pods, from one list. An empty namespace means all of them.
    pub async fn add_pods_of_claims(
        &self,
        namespace: &str,
        observed_sets: &mut [ObservedSet],
    ) -> Result<(), Error> {
        let alone = observed_sets.iter_mut().filter(|observed| observed.set.standalone);
        let mut alone: BTreeMap<_, _> = alone.map(|observed| (observed.set.id.clone(), observed)).collect();
        if alone.is_empty() {
            return Ok(());
        }
        let has_claims = |pod: &Pod| pod.needs_volumes() && !pod.claims.is_empty();
        let Some(pods) =
            self.list_where(Kind::PODS, &Query::namespace(namespace), has_claims).await.unless(403)?
        else {
            return Ok(());
        };
        alone.values_mut().for_each(|observed| observed.pods = Some(Vec::new()));
        for (pod, claim) in pods.iter().flat_map(|pod| pod.claims.iter().map(move |claim| (pod, claim))) {
            let observed = alone.get_mut(&ObjectId::new(&pod.namespace, claim));
            observed
                .into_iter()
                .flat_map(|observed| &mut observed.pods)
                .for_each(|pods| pods.push(pod.clone()));
        }
        Ok(())
    }

    /// Reads pods and events for the sets whose state depends on them, once for each namespace.
    pub async fn complete(&self, observed_sets: &mut [ObservedSet]) -> Result<(), Error> {
        for (namespace, mut observed_sets) in by_namespace(observed_sets) {
            self.add_events(&namespace, &mut observed_sets).await?;
            observed_sets.retain(|observed| {
                observed.depends_on_mounts()
                    || observed.set.pending().is_some()
                    || observed.lost().next().is_some()
            });
            self.add_pods(&namespace, &mut observed_sets).await?;
        }
        Ok(())
    }

    /// Reads the pods of the sets that lack a Ready replica or wait for a node to resize, and those pods' events.
    pub async fn add_pod_troubles(&self, observed_sets: &mut [ObservedSet]) -> Result<(), Error> {
        let waits_for_node = |observed: &ObservedSet| {
            observed.members.iter().any(|it| it.claim.stage() == Some(ResizeStage::FileSystem))
        };
        for (namespace, mut observed_sets) in by_namespace(observed_sets) {
            observed_sets.retain(|observed| !observed.set.steady || waits_for_node(observed));
            self.add_pods(&namespace, &mut observed_sets).await?;
            observed_sets.retain(|it| {
                waits_for_node(it) || it.pods.iter().flatten().any(|pod| pod.placed && !pod.has_started)
            });
            if observed_sets.is_empty() {
                continue;
            }
            let mut by_pod: BTreeMap<String, Vec<DriverEvent>> = BTreeMap::new();
            for (uid, event) in self.driver_events(&namespace, "Pod").await? {
                by_pod.entry(uid).or_default().push(event);
            }
            for observed in observed_sets {
                let own =
                    observed.pods.iter().flatten().filter_map(|pod| by_pod.get_key_value(&pod.version.uid));
                observed.pod_events = own.map(|(uid, events)| (uid.clone(), events.clone())).collect();
            }
        }
        Ok(())
    }

    /// Oldest first, each with the UID of its object.
    pub(crate) async fn driver_events(
        &self,
        namespace: &str,
        kind: &str,
    ) -> Result<Vec<(String, DriverEvent)>, Error> {
        let listed = self.list_if_allowed::<Value>(Kind::EVENTS, &Query::warnings(namespace, kind)).await?;
        let mut events: Vec<_> = listed.iter().flatten().filter_map(DriverEvent::from_json).collect();
        events.sort_by_key(|(_, event)| event.at);
        Ok(events)
    }

    async fn add_pods(&self, namespace: &str, observed_sets: &mut [&mut ObservedSet]) -> Result<(), Error> {
        let observed_sets: Vec<_> =
            observed_sets.iter_mut().filter(|observed| !observed.set.standalone).collect();
        let selector = match &observed_sets[..] {
            [] => return Ok(()),
            [only] => only.set.selector.to_string(),
            _ => "statefulset.kubernetes.io/pod-name".to_owned(),
        };
        let query = Query::namespace(namespace).labels(selector);
        let Some(pods) = self.list_if_allowed::<Pod>(Kind::PODS, &query).await? else { return Ok(()) };
        let mut by_set: BTreeMap<String, Vec<Pod>> = BTreeMap::new();
        for pod in pods {
            let set = pod.name.rsplit_once('-').map_or("", |(set, _ordinal)| set);
            by_set.entry(set.to_owned()).or_default().push(pod);
        }
        for observed in observed_sets {
            observed.pods = Some(by_set.remove(&observed.set.id.name).unwrap_or_default());
        }
        Ok(())
    }

    async fn add_events(&self, namespace: &str, observed_sets: &mut [&mut ObservedSet]) -> Result<(), Error> {
        if !observed_sets.iter().any(|observed| observed.depends_on_events()) {
            return Ok(());
        }
        let latest: BTreeMap<_, _> =
            self.driver_events(namespace, "PersistentVolumeClaim").await?.into_iter().collect();
        for observed in observed_sets {
            let own =
                observed.members.iter().filter_map(|member| latest.get_key_value(&member.claim.version.uid));
            observed.driver_events = own.map(|(uid, event)| (uid.clone(), event.clone())).collect();
        }
        Ok(())
    }
}

fn by_namespace(observed_sets: &mut [ObservedSet]) -> BTreeMap<String, Vec<&mut ObservedSet>> {
    let mut groups: BTreeMap<String, Vec<&mut ObservedSet>> = BTreeMap::new();
    for observed in observed_sets {
        groups.entry(observed.set.id.namespace.clone()).or_default().push(observed);
    }
    groups
}
