//! What every step of a restore is decided on.

use std::collections::{BTreeMap, BTreeSet};

use claimkeeper_api::model::{Claim, ObjectId, Pod, Role, Set, Volume};
use serde_json::Value;

use super::{Restore, RestoredClaim};
use crate::operation::{Action, Observed, OrAction, Read, Write};

/// Names the second try of a create whose first choice admission has refused.
const CREATE_OTHERWISE: &str = "create the claim in a shape that admission accepts";

pub(super) struct ObservedRestore<'a> {
    pub journal: &'a Restore,
    pub observed: &'a Observed,
    pub set: Option<&'a Set>,
    /// Those that the journal names, and those of its new volumes, each with its whole object.
    claims: &'a BTreeMap<String, (Claim, Value)>,
    /// Those that the journal and these claims name.
    volumes: &'a BTreeMap<String, Volume>,
    /// The namespace's.
    pub pods: &'a [Pod],
}

/// One of its claims.
#[derive(Clone, Copy)]
pub(super) struct ObservedClaim<'a> {
    pub journal: &'a Restore,
    pub observed: &'a Observed,
    pub part: &'a RestoredClaim,
    pub number: usize,
    /// Whatever has the claim's name now, and the whole object.
    pub claim: Option<&'a (Claim, Value)>,
    pub temporary: Option<&'a Claim>,
    volumes: &'a BTreeMap<String, Volume>,
}

impl<'a> ObservedRestore<'a> {
    pub fn new(journal: &'a Restore, observed: &'a Observed) -> Result<Self, Read> {
        let claims = observed.reads.named_claims.as_ref().ok_or_else(|| {
            let names = |(number, part): (usize, &RestoredClaim)| {
                [part.name.clone(), journal.temporary_claim(number).name]
            };
            Read::NamedClaims(journal.claims.iter().enumerate().flat_map(names).collect())
        })?;
        let volumes = observed.reads.volumes.as_ref().ok_or_else(|| {
            let named = journal.claims.iter().flat_map(|part| part.from.iter().chain(&part.to));
            let all: BTreeSet<_> =
                claims.values().filter_map(|(claim, _)| claim.volume.as_ref()).chain(named).collect();
            Read::Volumes(all.into_iter().cloned().collect())
        })?;
        Ok(Self { journal, observed, set: observed.set(), claims, volumes, pods: observed.namespace_pods()? })
    }

    pub fn parts(&self) -> impl Iterator<Item = ObservedClaim<'a>> + use<'a> {
        let Self { journal, observed, claims, volumes, .. } = *self;
        journal.claims.iter().enumerate().map(move |(number, part)| ObservedClaim {
            journal,
            observed,
            part,
            number,
            claim: claims.get(&part.name),
            temporary: claims.get(&journal.temporary_claim(number).name).map(|(claim, _)| claim),
            volumes,
        })
    }

    /// The pods that name one of its claims.
    pub fn users(&self) -> Vec<&'a Pod> {
        let names: BTreeSet<_> = self.journal.claims.iter().map(|part| &part.name).collect();
        self.pods.iter().filter(|pod| pod.claims.iter().any(|name| names.contains(name))).collect()
    }

    pub fn wait(&self, message: impl std::fmt::Display) -> Action {
        Action::wait(self.journal.says(message))
    }

    /// Passes once the step has for every claim. Writes for the same end are sent together, so that the time for which
    /// the pods are down grows no faster than the number of claims.
    pub fn for_each(&self, step: impl Fn(ObservedClaim<'a>) -> OrAction) -> OrAction {
        let (mut batch, mut wait) = (None::<Write>, None);
        for action in self.parts().filter_map(|part| step(part).err()) {
            match action {
                Action::Write(write)
                    if write.are_alternatives && self.observed.refusals.contains_key(write.why) =>
                {
                    return Err(Write { why: CREATE_OTHERWISE, ..write }.into());
                }
                Action::Write(Write { why, requests, are_alternatives, .. }) => {
                    let batch = batch.get_or_insert_with(|| Write::all(why, []));
                    let count = if are_alternatives { 1 } else { requests.len() };
                    let is_alike = batch.why == why;
                    batch.requests.extend(requests.into_iter().take(count).filter(|_| is_alike));
                }
                Action::Wait { .. } => wait = wait.or(Some(action)),
                other => return Err(other),
            }
        }
        batch.map(Action::from).or(wait).map_or(Ok(()), Err)
    }
}

impl<'a> ObservedClaim<'a> {
    pub fn id(&self) -> ObjectId {
        ObjectId::new(&self.journal.header.set.namespace, &self.part.name)
    }

    pub fn named(&self) -> Option<&'a Claim> {
        self.claim.map(|(claim, _)| claim)
    }

    /// The claim that the restore began with, unless it is terminating or gone.
    pub fn original(&self) -> Option<&'a Claim> {
        self.named().filter(|claim| Some(&claim.version.uid) == self.part.uid.as_ref() && !claim.terminating)
    }

    /// A journal is input, and must not reach a volume that is not this claim's.
    pub fn volume(&self, name: Option<&String>) -> Option<&'a Volume> {
        self.volumes.get(name?).filter(|volume| {
            let is_named = [self.id(), self.journal.temporary_claim(self.number)]
                .iter()
                .any(|id| volume.claim.as_ref() == Some(id));
            let is_marked = volume.mark.as_ref().is_some_and(|mark| {
                mark.set_id() == self.journal.header.set
                    && matches!(mark.role, Role::Migrating | Role::SetAside)
            });
            let is_bound = self
                .named()
                .into_iter()
                .chain(self.temporary)
                .any(|claim| volume.is_bound_to(&claim.version.uid));
            is_named && (is_marked || is_bound)
        })
    }
}
