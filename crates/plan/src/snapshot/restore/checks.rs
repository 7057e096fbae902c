//! What has to hold before a restore is opened, before its pods stop, and before its first claim is deleted.

use claimkeeper_api::json::put;
use claimkeeper_api::model::{Claim, Quota, Shape, Volume};
use claimkeeper_api::{Finding, Reason};
use serde_json::json;

use super::observed::ObservedClaim;
use super::{NewVolume, ObservedRestore, Restore, Scope};
use crate::dry_run::{Binding, DryRun, Freed};
use crate::migrate::pod_refusal;
use crate::operation::{Observed, Read, Swap};

const AGAIN: &str = "run the command again, for a plan that has this change";

impl Restore {
    /// The dry runs that must pass before its journal is opened, or what refuses it without one.
    pub fn dry_runs(&self, observed: &Observed) -> Result<Result<Vec<DryRun>, Finding>, Read> {
        let restore = ObservedRestore::new(self, observed)?;
        let shapes: Vec<_> =
            restore.parts().filter_map(|part| part.temporary_claims().first().map(Shape::of_claim)).collect();
        let added: Vec<_> = shapes.iter().map(|shape| (shape.class.as_deref(), shape.size)).collect();
        let shortfall = Quota::shortfall(observed.reads.quotas.as_ref().ok_or(Read::Quotas)?, &added);
        if let Some(refusal) = restore.window()?.or_else(|| restore.stranger()).or(shortfall) {
            return Ok(Err(refusal));
        }
        let first = restore.ordinals().into_iter().find(|ordinal| restore.is_needed(*ordinal));
        let hooks =
            first.map(|ordinal| restore.turn(ordinal)?.dry_runs()).transpose()?.unwrap_or(Ok(Vec::new()));
        let journal = vec![DryRun::create_journal(&self.clone().into())];
        Ok(restore.dry_runs()?.and_then(|runs| Ok([journal, runs, hooks?].concat())))
    }
}

impl ObservedRestore<'_> {
    /// A pod that keeps a claim from going, and that the restore may not stop.
    pub(super) fn stranger(&self) -> Option<Finding> {
        self.users().into_iter().find_map(|pod| {
            let claim = self.journal.claims.iter().find(|part| pod.claims.contains(&part.name))?;
            match self.journal.scope {
                Scope::Standalone => pod_refusal(pod, &claim.name),
                _ if pod.terminating
                    || self.set.is_some_and(|set| set.pod_ordinal(&pod.name) == Some(claim.ordinal)) =>
                {
                    None
                }
                _ => {
                    let message = format!(
                        "pod {} also names {}, and keeps it even when finished",
                        pod.name, claim.name
                    );
                    let next =
                        format!("once that pod can go: kubectl delete pod {} -n {}", pod.name, pod.namespace);
                    Some(Finding::new(Reason::ClaimInUse, message).next(next))
                }
            }
        })
    }

    /// A claim that the set has got since the plan was made. Its replica would stay on new data.
    pub(super) fn unplanned_claim(&self) -> Result<Option<Finding>, Read> {
        let Some(set) = self.set.filter(|_| self.journal.scope == Scope::Set) else { return Ok(None) };
        let is_unplanned = |claim: &&Claim| {
            set.has_claim(claim)
                && !claim.has_opted_out()
                && self.journal.claims.iter().all(|part| part.name != claim.id.name)
        };
        Ok(self.observed.claims()?.iter().find(is_unplanned).map(|claim| {
            Finding::new(
                Reason::CannotRestore,
                format!("the set has got the claim {} meanwhile", claim.id.name),
            )
            .next(AGAIN)
        }))
    }

    /// The dry runs of every write that is still to come and of the way back.
    pub(super) fn dry_runs(&self) -> Result<Result<Vec<DryRun>, Finding>, Read> {
        let mut runs = Vec::new();
        if !self.journal.stage.holds() {
            for pod in self.users() {
                runs.push(DryRun::accepted(format!("stop pod {}", pod.name), self.stop_request(pod)));
                let of_set =
                    self.observed.set.iter().flat_map(|live| DryRun::restart(&live.set, &live.raw, pod));
                // The first is its eviction.
                runs.extend(of_set.skip(1));
            }
            if self.observed.options.image.is_some() {
                let probe = DryRun::create_mover(
                    "test the hold".to_owned(),
                    &self.journal.header.set.namespace,
                    vec![self.hold_probe()?],
                );
                runs.push(probe.after(Freed::Enough));
            }
        }
        let of_claims: Result<Vec<_>, _> = self.parts().map(|claim| claim.dry_runs()).collect();
        Ok(of_claims.map(|of_claims| [of_claims.concat(), runs].concat()))
    }
}

impl ObservedClaim<'_> {
    /// How the claim differs from the one that the plan was about.
    pub(super) fn change(&self) -> Option<Finding> {
        let is_same = if self.part.uid.is_some() { self.original().is_some() } else { self.claim.is_none() };
        let message = format!("someone else has deleted or created claim {} meanwhile", self.part.name);
        (!is_same).then(|| Finding::new(Reason::CannotRestore, message).next(AGAIN))
    }

    fn dry_runs(&self) -> Result<Vec<DryRun>, Finding> {
        let (name, namespace, mut runs) = (&self.part.name, &self.journal.header.set.namespace, Vec::new());
        let going = || self.original().into_iter().chain(self.temporary);
        let from = self.original().and_then(|claim| self.volume_of(claim));
        let obstacle = going().find_map(|claim| claim.obstacle().or_else(|| claim.held_by_finalizer()));
        self.change().or(obstacle).or_else(|| from?.obstacle()).map_or(Ok(()), Err)?;
        let to = self.part.to.as_ref().map(|_| self.new_volume()).transpose()?;
        let claims = match (&self.part.new, to) {
            (NewVolume::Empty, _) => Vec::new(),
            (_, Some(to)) => self.new_claims(&to.name, &to.shape),
            (new, None) => {
                let (temporary, purpose) =
                    (self.temporary_claims(), format!("create a claim for the new volume of {name}"));
                let shape = temporary.first().map(Shape::of_claim);
                let node = if let NewVolume::FromSnapshot { node, .. } = new { node.clone() } else { None };
                runs.push(
                    DryRun::create_temporary_claim(purpose, namespace, temporary)
                        .binding(Binding { count: 1, node }),
                );
                shape
                    .map(|shape| self.new_claims(&format!("pvc-{}", self.journal.id), &shape))
                    .unwrap_or_default()
            }
        };
        runs.extend([from, to].into_iter().flatten().map(|volume| self.volume_run(volume)));
        runs.extend(going().map(DryRun::delete_claim).chain(self.original().map(DryRun::annotate_claim)));
        let way_back = from.map(|from| {
            (
                format!("create claim {name} again on volume {}, which is the way back", from.name),
                self.former_claims(from),
            )
        });
        let creates =
            [(format!("create claim {name} on its new volume"), claims)].into_iter().chain(way_back);
        let create = |(purpose, claims)| {
            DryRun::create_claim(purpose, namespace, claims).after(Freed::claims(going()))
        };
        runs.extend(creates.filter(|(_, claims)| !claims.is_empty()).map(create));
        Ok(runs)
    }

    /// One patch with each change that a swap or its way back makes to a volume.
    fn volume_run(&self, volume: &Volume) -> DryRun {
        let mut patch = self.retaining(volume);
        put(
            &mut patch,
            &["spec", "claimRef"],
            json!({"name": self.part.name, "uid": null, "resourceVersion": null}),
        );
        DryRun::patch_volume(format!("make volume {} Retain and reserve it", volume.name), volume, patch)
    }
}
