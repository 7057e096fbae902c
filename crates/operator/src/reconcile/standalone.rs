//! One pass over a claim that is looked after by itself. Nothing here replaces or deletes anything.

use claimkeeper_api::State;
use claimkeeper_api::model::{ObjectId, Subject, lock_of_claim};

use claimkeeper_cluster::{Error, Kind, Query};
use claimkeeper_plan::{EffectivePolicy, ObservedSet, Plan};
use tokio::time::Instant;

use super::{Pass, report};
use crate::queue::{Cause, Key, Retry};
use crate::state::Operator;

/// Every new pod takes a while to start. Its events are read only once this many rounds of sampling have found it so.
const ROUNDS_TO_START: u8 = 4;

pub async fn claim(operator: &Operator, id: &ObjectId, cause: Cause) -> Retry {
    let (started, subject) = (Instant::now(), Subject::Claim(id.clone()));
    let memory = operator.memories.lock().remove(&subject).unwrap_or_default();
    let (found, is_unsure) = {
        let index = operator.index.read();
        let inventory = index.inventory(&id.namespace);
        let found = inventory.claims.get(&id.name).and_then(|ref claim| {
            let (alone, effective) = index.managed_alone(claim)?;
            let mut observed = index.observed_set(&alone);
            observed.troubles.extend(index.diagnose_cached(claim).map(|trouble| (id.name.clone(), trouble)));
            Some((observed, effective, inventory.is_standalone(claim)))
        });
        (found, index.is_under_a_journal(id) && inventory.sets_naming(&id.name).next().is_none())
    };
    let Some((observed, mut effective, is_standalone)) = found.filter(|_| !operator.phase().stopping) else {
        report::forget(operator, &subject);
        let lock = ObjectId::new(&id.namespace, lock_of_claim(&id.name));
        operator.snapshots.lock().contains_key(&lock).then(|| operator.queue.add(Key::Set(lock)));
        // The end of a journal wakes only its set.
        return if is_unsure { Retry::Patiently } else { Retry::No };
    };
    effective.dry_run |= operator.config.dry_run;
    let lock = observed.set.lock();
    let has_snapshots = effective.spec().is_some_and(|spec| spec.snapshots.takes_any())
        || operator.snapshots.lock().contains_key(&lock)
        || operator.reports.lock().get(&subject).is_some_and(|report| report.freshness.is_some());
    let mut pass = Pass::new(operator, observed.set.clone(), Some(effective.clone()), memory);
    let retry = match pass.run_alone(observed, &effective, is_standalone).await {
        Ok(Some(plan)) => pass.end(Some(plan), started),
        Ok(None) => {
            report::forget(operator, &subject);
            Retry::Patiently
        }
        Err(error) => {
            pass.fail(&error);
            pass.end(None, started)
        }
    };
    // After the claim's own pass, whose report is to hold the freshness. A sample changes nothing about snapshots.
    if has_snapshots && cause == Cause::Change {
        operator.queue.add(Key::Set(lock));
    }
    retry
}

impl Pass<'_> {
    /// `None` if the claim turns out to be that of a set which the cache does not show.
    async fn run_alone(
        &mut self,
        mut observed: ObservedSet,
        effective: &EffectivePolicy,
        is_standalone: bool,
    ) -> Result<Option<Plan>, Error> {
        let (operator, intent) = (self.operator, effective.intent(&self.set));
        let (readings, waiting_pod) = operator.usage.lock().of_claim(&self.set.id);
        let waiting_pod = waiting_pod.filter(|_| readings.values().any(|it| it.failures >= ROUNDS_TO_START));
        observed.readings = readings;
        if waiting_pod.is_some() || observed.depends_on_mounts() {
            observed.pods = Some(match waiting_pod {
                Some(name) => {
                    let named =
                        Query::namespace(&self.set.id.namespace).fields(format!("metadata.name={name}"));
                    operator.cluster.list(Kind::PODS, &named).await?
                }
                None => operator.cluster.pods_of(&self.set).await?,
            });
            operator.cluster.add_pod_troubles(std::slice::from_mut(&mut observed)).await?;
        }
        // A set's claims can reach the cache before the set does, and stay in it while the set is rewritten.
        if is_standalone
            && self.has_news(&mut observed, effective, &intent)
            && operator.cluster.is_of_a_set(&self.set.id).await?
        {
            return Ok(None);
        }
        let mut plan = self.converge_claims(&mut observed, effective, &intent).await;
        self.add_fullness(&observed, effective, &mut plan);
        let lacks = effective.spec().and_then(|spec| operator.config.lacks_autoscaling(spec));
        let no_snapshots = operator
            .config
            .lacks_snapshots()
            .filter(|_| effective.spec().is_some_and(|it| it.snapshots.takes_any()));
        if let Some(claim) = plan.claims.iter_mut().find(|it| it.finding.state() == State::Ready)
            && let Some(lacks) = lacks.filter(|_| claim.autoscale.is_some()).or(no_snapshots)
        {
            claim.finding = lacks;
        }
        self.wake_when_due(&plan, observed.now);
        Ok(Some(plan))
    }
}
