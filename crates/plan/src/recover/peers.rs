//! What a person must know of the other replicas before one loses its volume.

use claimkeeper_api::model::Pod;
use claimkeeper_api::{Finding, Reason};
use serde::Serialize;

use crate::ObservedSet;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Peers {
    /// The set's other replicas.
    pub all: usize,
    /// Those that are Ready on volumes with no trouble.
    pub ready: usize,
}

/// `observed` must have its pods and troubles.
fn ready_pod(observed: &ObservedSet, ordinal: u32) -> Option<&Pod> {
    let is_troubled = observed
        .members
        .iter()
        .any(|it| it.ordinal == ordinal && observed.troubles.contains_key(&it.claim.id.name));
    let pod = observed.pods.iter().flatten().find(|pod| observed.set.pod_ordinal(&pod.name) == Some(ordinal));
    pod.filter(|pod| pod.is_serving() && !is_troubled)
}

impl Peers {
    pub fn of(observed: &ObservedSet, ordinal: u32) -> Self {
        let pods = observed.pods.iter().flatten().filter_map(|pod| observed.set.pod_ordinal(&pod.name));
        let ordinals = &observed.set.ordinals;
        let ready = pods.filter(|peer| {
            *peer != ordinal && ordinals.contains(peer) && ready_pod(observed, *peer).is_some()
        });
        Self { all: ordinals.len() - usize::from(ordinals.contains(&ordinal)), ready: ready.count() }
    }

    pub fn sentence(self) -> String {
        match self {
            Self { all: 0, .. } => {
                "This is the only replica: NO peer holds the data, so nothing fills the new volume."
                    .to_owned()
            }
            Self { all, ready: 0 } => format!(
                "0 of {all} other replicas are Ready on their own volumes, so NO peer is known to hold the data."
            ),
            Self { all, ready } => format!(
                "{ready} of {all} other replicas are Ready on their own volumes. They hold the data if the application replicates it."
            ),
        }
    }
}

/// Under OrderedReady the set creates a pod only once every lower ordinal is Ready. So the replica could not come back
/// while a lower one is lost, and a pod that is Ready is not stopped while a lower one is down.
pub fn lower_ordinal_first(observed: &ObservedSet, ordinal: u32) -> Option<Finding> {
    let set = Some(&observed.set).filter(|set| set.ordered && set.ordinals.contains(&ordinal))?;
    let (lower, name) = (set.ordinals.start..ordinal, &set.id.name);
    if let Some(lost) =
        observed.lost().filter(|member| lower.contains(&member.ordinal)).min_by_key(|it| it.ordinal)
    {
        let message = format!(
            "under OrderedReady, {name}-{ordinal} cannot start until {} is recovered, which has lost its volume too",
            lost.claim.id.name
        );
        let next = observed.trouble_finding(lost).and_then(|loss| loss.next).unwrap_or_default();
        return Some(Finding::new(Reason::AwaitingTurn, message).next(format!("recover that first; {next}")));
    }
    ready_pod(observed, ordinal)?;
    let down = lower.into_iter().find(|peer| ready_pod(observed, *peer).is_none())?;
    let message =
        format!("{name}-{down} is not Ready, so under OrderedReady {name}-{ordinal} would not start again");
    Some(
        Finding::new(Reason::PeersSettling, message)
            .next(format!("claimkeeper explain pod/{name}-{down} -n {}", set.id.namespace)),
    )
}
