//! One pass over the claims that a set has or had: their records, their pools, and which are due to go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use claimkeeper_api::model::{
    Claim, DeletedBy, Membership, ObjectId, Phase, Role, Set, Subject, Volume, template_in,
};
use claimkeeper_api::policy::Policy;
use claimkeeper_api::{Finding, Reason, State};
use claimkeeper_cluster::{Error, Note, ObservedNamespace, clock};
use claimkeeper_plan::Classes;
use claimkeeper_plan::operation::journal_id;
use claimkeeper_plan::pool::{self, Enrolment};
use claimkeeper_plan::unused::{
    ClaimContext, ClaimDeletion, UnusedStatus, Users, Verdict, judge, membership, record_patch, take_back,
};

use super::report::tell;
use crate::queue::{Key, Retry};
use crate::state::Operator;
use crate::{Cleanup, pod_deletion_watch};

pub(super) struct CleanupPass<'a> {
    pub operator: &'a Arc<Operator>,
    pub config: &'a Cleanup,
    pub id: &'a ObjectId,
    /// As cached, or as it was when it was deleted.
    set: Option<Arc<Set>>,
    /// A set that is deleted during a pass needs another.
    began_after_deletion: bool,
    pub namespace_uid: String,
    pub classes: Classes,
    pub is_open: bool,
    /// Read once, and only if some claim needs it.
    observed: Option<ObservedNamespace>,
    pub due: Vec<ClaimDeletion>,
    said: BTreeMap<String, Finding>,
    pub retry: bool,
}

pub async fn cleanup(operator: &Arc<Operator>, id: &ObjectId) -> Retry {
    let Some((mut pass, claims)) = CleanupPass::begin(operator, id) else {
        operator.leftovers.lock().remove(id);
        return Retry::No;
    };
    for claim in claims {
        if let Err(error) = pass.next_repair(claim.clone()).await {
            pass.fail(&claim, &error);
        }
    }
    pass.retire().await;
    if let Err(error) = pass.replace_unschedulable().await {
        if !error.is_stale() {
            tracing::warn!(set = %id, %error, "a pod that waits on a pooled volume could not be helped");
        }
        pass.retry = true;
    }
    if !pass.retry && pass.began_after_deletion {
        let mut index = operator.index.write();
        index.departed.retain(|other, departed| other != id || Some(&departed.set) != pass.set.as_ref());
    }
    let mut leftovers = operator.leftovers.lock();
    leftovers.remove(id);
    leftovers.extend((!pass.said.is_empty()).then(|| (id.clone(), pass.said)));
    if pass.retry { Retry::Patiently } else { Retry::No }
}

impl<'a> CleanupPass<'a> {
    fn begin(operator: &'a Arc<Operator>, id: &'a ObjectId) -> Option<(Self, Vec<Arc<Claim>>)> {
        let config = operator.config.cleanup.as_ref().filter(|_| !operator.phase().stopping)?;
        let index = operator.index.read();
        let inventory = index.inventory(&id.namespace);
        let departed = index.departed.get(id);
        let set = inventory.sets.get(&id.name).or(departed.map(|departed| &departed.set)).cloned();
        let is_managed = set.as_ref().is_some_and(|set| inventory.effective_policy(set).is_some());
        let is_ours = |claim: &Arc<Claim>| match &claim.membership {
            Some(record) => *record.set == id.name,
            None => {
                is_managed && departed.is_none_or(|departed| departed.claim_uids.contains(&claim.version.uid))
            }
        };
        let claims = index.claims_of(id).into_iter().filter(is_ours).collect();
        let (observed, due, said, retry) = Default::default();
        let namespace_uid = index.owned.get(&id.namespace)?.clone();
        let is_open = index.journals.contains_key(&journal_id(id));
        Some((
            Self {
                operator,
                config,
                id,
                set,
                began_after_deletion: departed.is_some(),
                namespace_uid,
                classes: index.classes.clone(),
                is_open,
                observed,
                due,
                said,
                retry,
            },
            claims,
        ))
    }

    async fn next_repair(&mut self, mut claim: Arc<Claim>) -> Result<(), Error> {
        if let Some(unreadable) = claim.obstacle().or_else(|| self.set.as_ref()?.obstacle()) {
            // For a claim that the set needs, the set's own pass says so.
            if !self.set.as_ref().is_some_and(|set| set.needs(&claim.id.name)) {
                self.say(&claim, unreadable);
            }
            return Ok(());
        }
        let name = claim.id.name.clone();
        let is_needed = self.set.as_ref().is_some_and(|set| set.needs(&name));
        let (mut record, policy) = self.record(&claim);
        // The judgement of a deleted set's claim rests on the record, so that comes first.
        let as_recorded = Claim { membership: record.clone().map(Box::new), ..(*claim).clone() };
        let unused = self.judge(&as_recorded).await?;
        let spec = policy.as_ref().and_then(|policy| policy.spec.as_ref().ok());
        let lacks = spec
            .filter(|spec| self.operator.config.lacks_pooling(spec))
            .and_then(|spec| self.operator.config.lacks(spec));
        let is_due = unused.as_ref().is_some_and(|unused| unused.due().is_some())
            && lacks.is_none()
            && record.is_some();
        // A claim that goes at once needs no time on it, unless that time names its snapshot. A rewrite is no reason
        // to start its time again.
        if (!is_due || unused.as_ref().is_some_and(|it| it.snapshots.is_some())) && !self.is_open {
            record
                .iter_mut()
                .for_each(|record: &mut Membership| record.unused = unused.as_ref().and_then(|it| it.idle));
        }
        if self.operator.config.dry_run {
            unused.into_iter().for_each(|unused| self.say(&claim, unused.finding));
            return Ok(());
        }
        let template = template_in(&name, &self.id.name).unwrap_or_default();
        let enrolment = policy
            .as_ref()
            .filter(|_| record.is_some() && lacks.is_none())
            .and_then(|policy| Enrolment::under(policy, template));
        let enrolment = enrolment.filter(|_| {
            spec.is_some_and(|spec| {
                pool::refusal(self.set.as_deref(), spec, &claim, Some(&self.classes)).is_none()
            })
        });
        let is_held = spec.is_some_and(|spec| spec.paused || spec.dry_run);

        // Before the record goes, since that is what brings a pass here.
        if !self.is_open {
            claim = self.take_back(claim, unused.as_ref(), enrolment.is_some()).await?;
        }
        if let Some(patch) = record_patch(&claim, record.as_ref(), is_needed) {
            claim = self.mark(&claim, patch).await?;
        }
        if let Some(enrolment) = enrolment.filter(|_| !is_held && !is_due && !self.is_open) {
            self.enrol(&claim, &enrolment).await?;
        }
        let Some(unused) = unused else { return Ok(()) };
        match unused.due().filter(|_| is_due).cloned() {
            Some(_) if !self.has_its_snapshot(&claim, &unused).await? => self.retry = true,
            Some(disposal) => {
                let deletion = ClaimDeletion {
                    claim,
                    set: self.id.clone(),
                    disposal,
                    by: DeletedBy::Policy,
                    namespace_uid: self.namespace_uid.clone(),
                };
                self.due.push(deletion);
            }
            None => {
                self.await_change(&unused);
                self.say(&claim, lacks.filter(|_| unused.verdict == Verdict::Pool).unwrap_or(unused.finding));
            }
        }
        Ok(())
    }

    /// What the claim's record should say, and the policy that governs it.
    fn record(&self, claim: &Claim) -> (Option<Membership>, Option<Arc<Policy>>) {
        let index = self.operator.index.read();
        let inventory = index.inventory(&self.id.namespace);
        let is_shared = inventory.sets_naming(&claim.id.name).any(|other| other.id != *self.id);
        match self.set.as_ref().filter(|set| set.place_of(&claim.id.name).is_some()) {
            _ if is_shared => (None, None),
            Some(set) if !set.has_claim(claim) => (None, None),
            Some(set) => {
                let effective = inventory.effective_policy(set);
                let mut record = membership(claim, set, effective.as_ref());
                let is_deleted = !inventory.sets.contains_key(&self.id.name);
                record.iter_mut().filter(|_| is_deleted).for_each(|record| record.unused = claim.idle());
                (record, effective.and_then(|effective| effective.policies.first().cloned()))
            }
            None => {
                let record = claim.membership.as_deref().cloned();
                let policy =
                    record.as_ref().and_then(|record| inventory.policies.get(&*record.policy).cloned());
                (record, policy)
            }
        }
    }

    /// The cache knows no pods, so it settles only the cases in which they cannot matter.
    async fn judge(&mut self, claim: &Claim) -> Result<Option<UnusedStatus>, Error> {
        let cached = {
            let open = BTreeSet::from_iter(self.is_open.then(|| self.id.name.clone()));
            let index = self.operator.index.read();
            let inventory = index.inventory(&self.id.namespace);
            judge(
                claim,
                ClaimContext {
                    inventory,
                    open: &open,
                    users: &Users::default(),
                    classes: Some(&self.classes),
                    now: clock::now(),
                },
            )
        };
        if claim.membership.is_none()
            || cached.as_ref().is_none_or(|cached| {
                cached.due().is_none() && (cached.idle.is_none() || cached.idle == claim.idle())
            })
        {
            return Ok(cached);
        }
        let observed = match self.observed.take() {
            Some(observed) => observed,
            None => self.operator.cluster.observe_namespace(&self.id.namespace).await?,
        };
        Ok(self.observed.insert(observed).judge(claim, Some(&self.classes)))
    }

    fn await_change(&mut self, unused: &UnusedStatus) {
        let pod = unused.awaited_pod.as_ref().map(|pod| ObjectId::new(&self.id.namespace, pod));
        let is_watched =
            self.is_open || pod.is_some_and(|pod| pod_deletion_watch::start(self.operator, pod, self.id));
        self.retry |= unused.verdict == Verdict::InUse && !is_watched;
        if let Some((_, at)) =
            unused.disposal.as_ref().filter(|(_, at)| *at > clock::now() || unused.due().is_none())
        {
            self.operator.queue.add_at(Key::Set(self.id.clone()), *at);
        }
    }

    pub fn cached_volume(&self, claim: &Claim) -> Option<Arc<Volume>> {
        self.operator.index.read().volumes.get(claim.volume.as_ref()?).cloned()
    }

    async fn mark(&self, claim: &Claim, patch: serde_json::Value) -> Result<Arc<Claim>, Error> {
        let marked = Arc::new(self.operator.cluster.mark_claim(claim, patch).await?);
        self.operator.index.write().advance_claim(&claim.version.resource_version, &marked);
        Ok(marked)
    }

    async fn take_back(
        &self,
        claim: Arc<Claim>,
        unused: Option<&UnusedStatus>,
        is_pooled: bool,
    ) -> Result<Arc<Claim>, Error> {
        let Some(volume) = self.cached_volume(&claim) else { return Ok(claim) };
        let Some((claim_patch, release)) = take_back(&volume, &claim, unused, is_pooled) else {
            return Ok(claim);
        };
        let claim = self.mark(&claim, claim_patch).await?;
        let released = self.operator.cluster.patch_volume(&volume, release).await?;
        self.operator.index.write().advance_volume(&volume, released);
        Ok(claim)
    }

    async fn enrol(&self, claim: &Claim, enrolment: &Enrolment) -> Result<(), Error> {
        if claim.phase != Phase::Bound
            || self.cached_volume(claim).is_some_and(|volume| enrolment.shows_in(&volume))
        {
            return Ok(());
        }
        let cluster = &self.operator.cluster;
        let is_free = |volume: &Volume| {
            volume.obstacle().is_none()
                && !matches!(
                    volume.role(),
                    Some(Role::InUse | Role::Rebinding | Role::SetAside | Role::Migrating)
                )
        };
        let volume = cluster.volumes_of(&[claim]).await?.into_values().next();
        if let Some(volume) =
            volume.filter(|it| it.is_bound_to(&claim.version.uid) && is_free(it) && !enrolment.shows_in(it))
        {
            let enrolled = cluster
                .patch_volume(
                    &volume,
                    pool::enrol(&volume, claim, self.id, enrolment, &self.namespace_uid, None),
                )
                .await?;
            self.operator.metrics.count_enrolment(Some(&volume), &enrolled);
            self.operator.index.write().advance_volume(&volume, enrolled);
        }
        Ok(())
    }

    pub fn fail(&mut self, claim: &Claim, error: &Error) {
        self.retry = true;
        if !error.is_stale() {
            let message = error.to_string();
            self.say(
                claim,
                if error.is_passing() {
                    Finding::new(Reason::RequestFailed, message)
                } else {
                    Finding::denied(message)
                },
            );
        }
    }

    pub fn say(&mut self, claim: &Claim, finding: Finding) {
        let is_news = self.operator.leftovers.lock().get(self.id).and_then(|said| said.get(&claim.id.name))
            != Some(&finding);
        let is_routine = finding.state() != State::Blocked
            && !matches!(
                finding.reason,
                Reason::UnusedWaiting
                    | Reason::SnapshotReady
                    | Reason::CleanupDue
                    | Reason::StillNamed
                    | Reason::DryRun
                    | Reason::RequestFailed
            );
        if is_news && !is_routine && !claim.terminating {
            self.tell(claim, finding.clone());
        }
        self.said.insert(claim.id.name.clone(), finding);
    }

    pub fn tell(&self, claim: &Claim, finding: Finding) {
        tell(
            self.operator,
            Note { subject: Subject::Claim(claim.id.clone()), uid: claim.version.uid.clone(), finding },
        );
    }
}
