//! Keeps a policy's status current.

use std::sync::Arc;

use claimkeeper_api::model::ObjectId;
use claimkeeper_api::policy::{Policy, Status};
use claimkeeper_cluster::clock;
use claimkeeper_plan::{Governed, cluster_policy_status, policy_status};

use crate::queue::Retry;
use crate::state::Operator;

pub async fn policy(operator: &Operator, id: &ObjectId) -> Retry {
    let Some((policy, status)) = new_status(operator, id).await.filter(|_| !operator.config.dry_run) else {
        return Retry::No;
    };
    let Err(error) = operator.cluster.set_policy_status(&policy, &status).await else { return Retry::No };
    if !error.is_stale() {
        tracing::warn!(%error, "a policy's status was not stored");
    }
    Retry::Patiently
}

async fn new_status(operator: &Operator, id: &ObjectId) -> Option<(Arc<Policy>, Status)> {
    let (policy, namespaces) = {
        let index = operator.index.read();
        let policies = if id.namespace.is_empty() {
            &index.cluster_policies
        } else {
            &index.inventory(&id.namespace).policies
        };
        let policy = policies.get(&id.name)?.clone();
        let namespaces: Vec<_> = match policy.is_cluster_wide() {
            true => index
                .namespace_labels
                .iter()
                .filter(|(_, it)| policy.covers(it))
                .map(|(name, _)| name.clone())
                .collect(),
            false => vec![index.owned.get_key_value(&id.namespace)?.0.clone()],
        };
        (policy, namespaces)
    };
    let mut governed = Governed::default();
    for namespace in &namespaces {
        add_governed(operator, namespace, &policy, &mut governed)?;
        // A large cluster would otherwise keep one of the two threads from admission for a long time.
        tokio::task::yield_now().await;
    }
    let status = if policy.is_cluster_wide() {
        // One operator speaks for a policy that selects no namespace.
        let has_a_part = !namespaces.is_empty() || operator.config.shard.is_none();
        cluster_policy_status(&policy, &operator.config.name(), has_a_part.then_some(&governed), clock::now())
    } else {
        policy_status(&policy, &governed, clock::now())
    };
    (status != policy.status).then_some((policy, status))
}

/// `None` until each set and claim has been looked at under this generation; the last of them wakes the policy.
fn add_governed(
    operator: &Operator,
    namespace: &str,
    policy: &Policy,
    governed: &mut Governed,
) -> Option<()> {
    let index = operator.index.read();
    let (inventory, spec) = (index.inventory(namespace), policy.spec.as_ref().ok());
    let sets = inventory.sets.values().filter(|set| spec.is_some_and(|spec| spec.selects(set)));
    let sets = sets.filter_map(|set| Some((set.subject(), inventory.effective_policy(set)?)));
    let selects_claims = spec.is_some_and(|spec| spec.claim_selector.is_some());
    let claims = index.maybe_alone(namespace).filter(|_| selects_claims);
    let claims = claims
        .filter_map(|claim| index.managed_alone(&claim.unpack()))
        .map(|(alone, it)| (alone.subject(), it));
    let (reports, edition) = (operator.reports.lock(), (policy.key(), policy.generation));
    sets.chain(claims).filter(|(_, effective)| effective.is_led_by(policy)).try_for_each(|(subject, _)| {
        let report = reports.get(&subject).filter(|report| report.policies.contains(&edition))?;
        governed.add(&subject, &report.summary);
        Some(())
    })
}
