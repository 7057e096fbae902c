//! Picks the sets and standalone claims that a command is about, and reads what their plans rest on.

use std::collections::BTreeMap;

use claimkeeper_api::model::{ObjectId, Set};
use claimkeeper_cluster::{Error, Survey};
use claimkeeper_plan::ObservedSet;
use claimkeeper_plan::operation::StoredJournal;
use futures::FutureExt;

use crate::args::Choice;
use crate::session::Session;
use crate::usage::Meter;

/// By namespace, the sets and then the standalone claims that the choice picks.
pub fn chosen(
    survey: &Survey,
    choice: &Choice,
    journals: &BTreeMap<ObjectId, StoredJournal>,
) -> Vec<ObservedSet> {
    let is_shown = |set: &Set| match choice.claim() {
        Some(claim) => {
            survey.set_with(&ObjectId::new(&set.id.namespace, claim)).is_some_and(|own| own.id == set.id)
        }
        None => {
            choice.picks_set(set)
                && (choice.set().is_some() || !set.templates.is_empty() || set.pending().is_some())
        }
    };
    let sets = survey.sets().filter(|set| is_shown(set)).filter_map(|set| survey.observed_set(&set.id));
    let claims = (survey.standalone_claims(journals))
        .filter(|claim| choice.set().is_none() && choice.claim().is_none_or(|name| name == claim.id.name))
        .filter_map(|claim| survey.observed_claim(&claim))
        .filter(|observed| choice.picks_set(&observed.set));
    let mut all: Vec<_> = sets.chain(claims).collect();
    all.sort_by(|a, b| a.set.id.namespace.cmp(&b.set.id.namespace));
    all
}

/// Reads what else their plans rest on and, with a `meter`, their usage and the troubles of their pods.
pub async fn complete(
    session: &Session,
    namespace: &str,
    survey: &Survey,
    observed_sets: &mut [ObservedSet],
    meter: Option<&mut Meter>,
) -> Result<(), Error> {
    let (cluster, is_metered) = (&session.cluster, meter.is_some());
    let managed = observed_sets.iter().filter(|it| is_metered && survey.followed(&it.set).is_some());
    let managed = managed.map(|it| it.set.subject()).collect();
    let objects = async {
        cluster.examine(observed_sets, &session.node_keys).await?;
        if is_metered || observed_sets.iter().any(ObservedSet::depends_on_mounts) {
            cluster.add_pods_of_claims(namespace, observed_sets).await?;
        }
        cluster.complete(observed_sets).await
    };
    let Some(meter) = meter else { return objects.await };
    let ((), operators) = futures::try_join!(objects, meter.ask_ahead(session, namespace, &managed).map(Ok))?;
    cluster.add_pod_troubles(observed_sets).await?;
    meter.read(session, namespace, observed_sets, &managed, operators).await;
    Ok(())
}
