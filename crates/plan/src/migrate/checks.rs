//! The dry runs of a migration. They are made for every replica before the template changes, and again for one replica
//! before its pod stops and before its claim is deleted, since a copy can take a day.

use std::sync::Arc;

use claimkeeper_api::json::{put, remove};
use claimkeeper_api::migration::Migration;
use claimkeeper_api::model::{ObjectId, SavedClaim, Set, Shape, Template, Volume};
use claimkeeper_api::{Finding, Reason};
use serde_json::json;

use super::{ClaimsToMove, MOVER_PORT, ObservedTransfer, Purpose, Stage, Transfer};
use crate::dry_run::{Binding, DryRun, Freed};
use crate::operation::{Observed, Read, Swap};
use crate::{EffectivePolicy, ObservedSet};

/// What has to pass before a migration, or its rollback, changes anything.
#[derive(Debug)]
pub struct Checks {
    pub set: Arc<Set>,
    /// Not stored. They only say what each replica's journal would be.
    pub transfers: Vec<Transfer>,
    /// The set's claim templates, if they are to change, and the dry run of a claim made from the new one.
    pub templates: Option<(Vec<Template>, DryRun)>,
}

impl ClaimsToMove<'_> {
    pub fn checks(
        &self,
        observed: &ObservedSet,
        effective: Option<&EffectivePolicy>,
        migration: Option<&Migration>,
    ) -> Checks {
        let (set, template) = (&observed.set, &self.template);
        let transfer = |ordinal| self.transfer(ordinal, observed, effective, migration);

        let templates = self.changes_template(set).then(|| {
            let id = ObjectId::new(
                &set.id.namespace,
                format!("{}{}", set.claim_prefix(&template.name), set.ordinals.end),
            );
            let mut claim = set.new_claim(&id, template, template.size);
            // A source that has gone already is not the migration's doing.
            for field in ["dataSource", "dataSourceRef"] {
                remove(&mut claim, &["spec", field]);
            }
            let binding = Binding { count: claim["spec"]["selector"].is_object().into(), node: None };
            let run = DryRun::create_claim(
                "create a claim from the new template".to_owned(),
                &id.namespace,
                vec![claim],
            );
            (self.templates_of(set), run.after(Freed::Enough).by_another().binding(binding))
        });
        Checks {
            set: set.clone(),
            transfers: self.ordinals().into_iter().filter_map(transfer).collect(),
            templates,
        }
    }
}

impl Transfer {
    pub fn hook_dry_runs(&self, observed: &Observed) -> Result<Result<Vec<DryRun>, Finding>, Read> {
        ObservedTransfer::new(self, observed)?.turn()?.dry_runs()
    }

    /// The dry runs that must pass before its journal is opened. `unbegun` is how many replicas still need a new
    /// volume, if that is to be checked with this one.
    pub fn dry_runs(
        &self,
        observed: &Observed,
        unbegun: usize,
    ) -> Result<Result<Vec<DryRun>, Finding>, Read> {
        let transfer = ObservedTransfer::new(self, observed)?;
        let turn = transfer.turn()?;
        // A window that will open is waited for.
        if let Some(never) = turn.closed().filter(|closed| closed.until.is_none()) {
            let next = never
                .next
                .clone()
                .unwrap_or("make a window longer, or migrate with --ignore-window".to_owned());
            return Ok(Err(match never.reason {
                Reason::OutsideWindow => Finding::new(Reason::CannotMigrate, never.message).next(next),
                _ => never,
            }));
        }
        let hooks = turn.dry_runs()?;
        Ok(transfer.dry_runs(unbegun).and_then(|runs| Ok([runs, hooks?].concat())))
    }
}

impl ObservedTransfer<'_> {
    /// The dry runs of every write that is still to come and of the way back, or what refuses them without one.
    pub(super) fn dry_runs(&self, unbegun: usize) -> Result<Vec<DryRun>, Finding> {
        let (journal, mut runs) = (self.journal, Vec::new());
        let (name, namespace) = (journal.claim().name, journal.header.set.namespace.as_str());
        let deleted = || Finding::new(Reason::ClaimTerminating, format!("someone else deleted {name}"));
        let (claim, (_, raw)) = self.original().zip(self.claim).ok_or_else(deleted)?;
        claim.obstacle().map_or(Ok(()), Err)?;
        if journal.header.stored.is_none() {
            runs.push(DryRun::create_journal(&(*journal).clone().into()));
        }
        if !journal.stage.holds() {
            if let Some((live, pod)) = self.set.zip(self.pod()).filter(|_| self.is_needed()) {
                runs.extend(DryRun::restart(&live.set, &live.raw, pod));
            }
            if self.options.image.is_some() {
                let probe =
                    DryRun::create_mover("test the hold".to_owned(), namespace, vec![self.hold_probe()]);
                runs.push(probe.after(Freed::Enough));
            }
        }
        if journal.purpose == Purpose::Expand {
            return Ok(runs);
        }

        self.held_by_finalizer().map_or(Ok(()), Err)?;
        let (saved, freed) = (SavedClaim::of(raw), Freed::claims(self.temporary.into_iter().chain([claim])));
        let (from, to) = (
            self.usable_volume(&journal.from)?,
            journal.to.as_ref().map(|to| self.usable_volume(to)).transpose()?,
        );
        let (target, shape) = match to {
            Some(to) => (to.name.clone(), to.shape.clone()),
            None => {
                let claims = self.temporary_claims()?;
                let shape = claims.first().map_or_else(|| from.shape.clone(), Shape::of_claim);
                let run = DryRun::create_temporary_claim(
                    format!("create a claim for the copy of {name}"),
                    namespace,
                    claims,
                );
                runs.insert(
                    0,
                    run.binding(Binding { count: unbegun, node: self.target_node().map(str::to_owned) }),
                );
                (format!("pvc-{}", journal.id), shape)
            }
        };
        runs.extend(self.mover_runs());
        runs.extend([Some(from), to].into_iter().flatten().map(|volume| self.volume_run(volume, &saved)));
        runs.extend(self.temporary.into_iter().chain([claim]).map(DryRun::delete_claim));
        runs.push(DryRun::annotate_claim(claim));
        for (purpose, claims) in [
            (
                format!("create claim {name} on its other volume"),
                self.claims_on_target(&saved, &target, &shape, to),
            ),
            (
                format!("create claim {name} again on volume {}, which is the way back", from.name),
                self.claims_on_source(&saved, from),
            ),
        ] {
            runs.push(DryRun::create_claim(purpose, namespace, claims).after(freed.clone()));
        }
        Ok(runs)
    }

    /// The finalizer on either claim that a swap has to delete.
    pub(super) fn held_by_finalizer(&self) -> Option<Finding> {
        let claims = self
            .original()
            .into_iter()
            .chain(self.temporary)
            .filter(|_| self.journal.purpose != Purpose::Expand);
        claims.into_iter().find_map(|claim| claim.held_by_finalizer())
    }

    fn usable_volume(&self, name: &str) -> Result<&Volume, Finding> {
        let gone = || Finding::new(Reason::NotSetAside, format!("volume {name} does not exist"));
        self.volumes.get(name).ok_or_else(gone).and_then(|volume| volume.obstacle().map_or(Ok(volume), Err))
    }

    fn mover_runs(&self) -> Vec<DryRun> {
        let journal = self.journal;
        // The last mover takes the place of the first, and of the pod.
        let passes = match (&journal.purpose, journal.stage) {
            (Purpose::Copy { .. }, Stage::Placing) => {
                vec![
                    (Stage::Placing, Freed::Nothing),
                    (Stage::Copying, Freed::Nothing),
                    (Stage::LastPass, Freed::Enough),
                ]
            }
            (Purpose::Copy { .. }, Stage::Copying) => {
                vec![(Stage::Copying, Freed::Nothing), (Stage::LastPass, Freed::Enough)]
            }
            (Purpose::Copy { .. }, Stage::Waiting) => vec![(Stage::LastPass, Freed::Enough)],
            _ => Vec::new(),
        };
        let runs = |(stage, freed): (Stage, Freed)| {
            let then = Transfer { stage, ..journal.clone() };
            let pods = match stage {
                Stage::Placing => vec![self.placing_pod(&then).map(|pod| vec![pod])],
                _ if then.is_over_the_network() => {
                    vec![self.receivers(&then), self.senders(&then, ([0; 4], MOVER_PORT).into(), "0")]
                }
                _ => vec![self.movers_for(&then)],
            };
            let (purpose, namespace) =
                (format!("create the mover for {}", journal.claim().name), &journal.header.set.namespace);
            pods.into_iter()
                .flatten()
                .map(move |pods| DryRun::create_mover(purpose.clone(), namespace, pods).after(freed.clone()))
        };
        passes.into_iter().flat_map(runs).collect()
    }

    /// One patch with each change that a swap or its way back makes to a volume.
    fn volume_run(&self, volume: &Volume, saved: &SavedClaim) -> DryRun {
        let mut patch = crate::recover::saving(self.retaining(volume), Some(saved));
        put(
            &mut patch,
            &["spec", "claimRef"],
            json!({"name": self.journal.claim().name, "uid": null, "resourceVersion": null}),
        );
        DryRun::patch_volume(format!("make volume {} Retain and reserve it", volume.name), volume, patch)
    }
}
