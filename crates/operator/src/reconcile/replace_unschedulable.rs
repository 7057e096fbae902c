//! Gives a pod that cannot be scheduled on a pooled volume a fresh one.

use claimkeeper_api::model::{Claim, DeletedBy, ObjectId, Pod};
use claimkeeper_api::policy::{Action, Scope};
use claimkeeper_api::{Finding, Reason};
use claimkeeper_cluster::{Error, Kind, Tolerate, clock};
use claimkeeper_plan::operation::{Peers, may_disrupt};
use claimkeeper_plan::pool::{Enrolment, UnschedulableAction, unschedulable_action};
use claimkeeper_plan::unused::{ClaimDeletion, Disposal};

use super::cleanup::CleanupPass;
use crate::queue::Key;

impl CleanupPass<'_> {
    pub(super) async fn replace_unschedulable(&mut self) -> Result<(), Error> {
        let (operator, namespace) = (self.operator, &self.id.namespace);
        let effective = {
            let index = operator.index.read();
            let inventory = index.inventory(namespace);
            let set = inventory
                .sets
                .get(&self.id.name)
                .filter(|set| !set.steady && !set.terminating && !self.is_open);
            set.and_then(|set| Some((set.clone(), operator.effective_policy(inventory, set)?)))
        };
        let Some((set, effective)) = effective.filter(|(set, effective)| {
            may_disrupt(set, Some(effective), "a fresh volume", &Peers::Ignored).is_ok()
        }) else {
            return Ok(());
        };
        let Some((policy, spec)) = effective.policies.first().zip(effective.spec()).filter(|(_, spec)| {
            spec.unused.action == Action::Pool && spec.unused.pool.scope == Scope::Namespace
        }) else {
            return Ok(());
        };
        let cluster = &operator.cluster;
        for pod in cluster.pods_of(&set).await? {
            for name in pod
                .claims
                .iter()
                .filter(|name| set.needs(name) && pod.controller_uid.as_ref() == Some(&set.version.uid))
            {
                let Some((template, enrolment)) =
                    set.place_of(name).and_then(|(it, _)| Some((it, Enrolment::under(policy, &it.name)?)))
                else {
                    continue;
                };
                let judge = |pod: &Pod, claim: Option<&Claim>| {
                    let volume = claim.and_then(|claim| self.cached_volume(claim));
                    unschedulable_action(
                        pod,
                        claim,
                        volume.as_deref(),
                        spec.unused.pool.schedule_timeout,
                        clock::now(),
                    )
                };
                let (id, cached) = (
                    ObjectId::new(namespace, name),
                    operator.index.read().inventory(namespace).claims.get(name),
                );
                let claim = match judge(&pod, cached.as_deref()) {
                    None => continue,
                    Some(UnschedulableAction::NotBefore(_)) => cached,
                    Some(_) => cluster.get::<Claim>(Kind::CLAIMS, &id).await?.map(Into::into),
                };
                match (judge(&pod, claim.as_deref()), claim) {
                    (Some(UnschedulableAction::NotBefore(at)), _) => {
                        operator.queue.add_at(Key::Set(set.id.clone()), at)
                    }
                    (Some(UnschedulableAction::CreateClaim), _) => drop(
                        cluster
                            .create_claim(&id, vec![set.new_claim(&id, template, template.size)])
                            .await
                            .unless(409)?,
                    ),
                    (Some(UnschedulableAction::Evict), _) => cluster.evict(&pod).await?,
                    (Some(UnschedulableAction::DeleteClaim), Some(claim)) => {
                        // The cache may not have it yet.
                        if cluster.journal(&set.id).await?.is_some() {
                            self.retry = true;
                            return Ok(());
                        }
                        let deletion = ClaimDeletion {
                            claim,
                            set: set.id.clone(),
                            disposal: Disposal::Pool(enrolment),
                            by: DeletedBy::Policy,
                            namespace_uid: self.namespace_uid.clone(),
                        };
                        if let Err(obstacle) = cluster.secure(&deletion).await? {
                            self.retry = true;
                            self.say(&deletion.claim, obstacle);
                            continue;
                        }
                        cluster.delete_claim(&deletion.claim).await?;
                        let message = format!(
                            "pod {} stayed unschedulable on a reused volume, which goes back to its pool; the pod gets a fresh one",
                            pod.name
                        );
                        self.tell(&deletion.claim, Finding::new(Reason::ClaimPooled, message));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
