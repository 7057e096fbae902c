//! What a rewrite proves and puts in place before the set gets templates of other names.

use claimkeeper_api::json::put;
use claimkeeper_api::model::{Claim, ObjectId, Phase, Pod, Quota, Role, SavedClaim, Set, Template, Volume};
use claimkeeper_api::{Finding, Reason, Span, keys};
use serde_json::Value;

use super::journal::Move;
use super::steps::hooks_of;
use super::{Remount, Renames, closed, undoes};
use crate::dry_run::{Binding, DryRun, Freed, Request, Resource};
use crate::migrate::HELD_BY_CLAIMKEEPER;
use crate::operation::{Action, LiveSet, Observed, OrAction, Read, steps};
use crate::recover::{retain_as, saving};
use crate::rewrite::Rewrite;

const TAKE_NAME: &str = "keep the set's controller from making an empty claim of this name";
/// A change to an admission policy's parameter applies within a second.
const HOLD_TIME: Span = Span::seconds(30);

pub(crate) struct Preparation<'a> {
    journal: &'a Rewrite,
    observed: &'a Observed,
    live: &'a LiveSet,
    claims: &'a [Claim],
    /// The namespace's.
    pods: &'a [Pod],
    /// Each claim that has a volume and is to be renamed.
    sources: Vec<(Move, &'a Claim)>,
}

/// The claims of the new name, in the order to try. The label lets them past the hold.
pub(super) fn renamed_claims(saved: &SavedClaim, id: &ObjectId, volume: &Volume) -> Vec<Value> {
    let mut claims = saved.claims_for(id, &volume.name, &volume.shape, None);
    claims
        .iter_mut()
        .for_each(|claim| put(claim, &["metadata", "labels", keys::TRANSFER], keys::RENAME.into()));
    claims
}

/// A pod other than the replica's own that would keep the claim from being deleted.
pub(super) fn other_user(pods: &[Pod], claim: &str, own: &str) -> Option<Finding> {
    let Pod { name, namespace, .. } =
        pods.iter().find(|pod| pod.name != own && pod.claims.iter().any(|it| it == claim))?;
    let message = format!("pod {name} also names {claim}, and would keep it from being renamed");
    Some(
        Finding::new(Reason::ClaimInUse, message)
            .next(format!("if that pod can go: kubectl delete pod {name} -n {namespace}")),
    )
}

impl<'a> Preparation<'a> {
    pub fn new(journal: &'a Rewrite, observed: &'a Observed, live: &'a LiveSet) -> Result<Self, Read> {
        let (set, claims) = (&live.set, observed.claims()?);
        let source = |claim: &'a Claim| {
            let (template, ordinal) = set
                .place_of(&claim.id.name)
                .filter(|_| set.has_claim(claim) && claim.phase == Phase::Bound)?;
            let to =
                format!("{}{ordinal}", set.claim_prefix(journal.intent.names.rename.get(&template.name)?));
            Some((Move { ordinal, volume: claim.volume.clone()?, from: claim.id.name.clone(), to }, claim))
        };
        let sources = claims.iter().filter_map(source).collect();
        Ok(Self { journal, observed, live, claims, pods: observed.namespace_pods()?, sources })
    }

    fn claim(&self, name: &str) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.id.name == name)
    }

    fn own_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| self.live.set.pod_ordinal(&pod.name).is_some())
    }

    /// The volume and what is kept of the claim. The rewrite reads volumes by name for its own ends.
    fn details(&self, claim: &Claim) -> Result<Option<(&Volume, SavedClaim)>, Read> {
        let reads = &self.observed.reads;
        let all = || self.sources.iter().map(|(_, claim)| claim);
        let volumes = (reads.claim_volumes.as_ref()).ok_or_else(|| Read::ClaimVolumes {
            claim_uids: all().map(|it| it.version.uid.clone()).collect(),
        })?;
        let whole = reads
            .named_claims
            .as_ref()
            .ok_or_else(|| Read::NamedClaims(all().map(|it| it.id.name.clone()).collect()))?;
        Ok(volumes.get(&claim.version.uid).zip(whole.get(&claim.id.name).map(|(_, raw)| SavedClaim::of(raw))))
    }

    /// The claims of added templates that do not exist yet.
    fn additions(&self) -> Vec<(&'a Template, ObjectId)> {
        let (set, intent) = (&self.live.set, &self.journal.intent);
        let added = intent.templates.iter().filter(|template| intent.names.add.contains(&template.name));
        let named = added.flat_map(|template| {
            set.ordinals.clone().map(move |ordinal| {
                (
                    template,
                    ObjectId::new(
                        &set.id.namespace,
                        format!("{}{ordinal}", set.claim_prefix(&template.name)),
                    ),
                )
            })
        });
        named.filter(|(_, id)| self.claim(&id.name).is_none()).collect()
    }

    /// Dry runs do not add up, so quotas are counted here. `renamed` also counts each new name beside its old one.
    fn shortfall(&self, renamed: bool) -> Result<Option<Finding>, Read> {
        let added =
            self.additions().into_iter().map(|(template, _)| (template.class.as_deref(), template.size));
        let ahead = self.sources.iter().filter(|(it, _)| renamed && self.claim(&it.to).is_none());
        let claims: Vec<_> =
            added.chain(ahead.map(|(_, claim)| (claim.class.as_deref(), claim.request))).collect();
        Ok(Quota::shortfall(self.observed.reads.quotas.as_ref().ok_or(Read::Quotas)?, &claims))
    }

    /// Whether some replicas have the set's templates and others not yet, so that going back must not wait.
    fn is_midway(&self) -> bool {
        let set = &self.live.set;
        undoes(set, &self.journal.intent)
            && (!set.is_rolled_out
                || self.own_pods().any(|pod| !set.has_its_claims(pod))
                || self.journal.is_handed_back)
    }

    fn rename_obstacle(&self) -> Option<Finding> {
        let (set, renames) = (&self.live.set, &self.journal.intent.names.rename);
        for ((old, new), ordinal) in
            renames.iter().flat_map(|pair| set.ordinals.clone().map(move |ordinal| (pair, ordinal)))
        {
            let [from, to] = [old, new].map(|template| format!("{}{ordinal}", set.claim_prefix(template)));
            let is_bound = |name| self.claim(name).is_some_and(|claim| claim.phase == Phase::Bound);
            let has_started = self.own_pods().any(|pod| pod.has_started && pod.claims.contains(&from));
            // Only that claim leads to its volume, if the journal went after the claim of the old name did.
            let is_only_link =
                self.claim(&from).is_some_and(|claim| claim.awaits_rename() && claim.phase != Phase::Bound)
                    && !is_bound(&to)
                    && self.journal.renames.iter().flat_map(|it| &it.moves).all(|it| it.to != from);
            if is_only_link {
                let message = format!("claim {from} has yet to get its volume from an earlier rename");
                let next = format!(
                    "claimkeeper resume {}; if that volume is gone, to start on an EMPTY one: kubectl delete pvc {from} -n {}",
                    set.argument(),
                    set.id.namespace
                );
                return Some(Finding::new(Reason::ClaimNotBound, message).next(next));
            }
            // Its pod might otherwise start and write to it, after the list of volumes was made.
            if !is_bound(&from) && !(self.is_midway() && (is_bound(&to) || !has_started)) {
                let message = format!("claim {from} has no volume at present, so it cannot be renamed yet");
                return Some(
                    Finding::new(Reason::ClaimNotBound, message)
                        .next(format!("claimkeeper status {}", set.argument())),
                );
            }
        }
        self.sources.iter().find_map(|(it, claim)| {
            let is_ours = |other: &&Claim| other.awaits_rename() && other.volume == claim.volume;
            if self.claim(&it.to).is_some_and(|other| !is_ours(&other)) {
                let message = format!("claim {} exists already, so {} cannot get that name", it.to, it.from);
                let next = format!(
                    "if that claim has the data, take the rename out of the consent, and add and remove the templates instead; to see it: claimkeeper explain pvc/{} -n {}",
                    it.to, set.id.namespace
                );
                return Some(Finding::new(Reason::NameTaken, message).next(next));
            }
            if self.claim(&it.to).is_some_and(|other| other.terminating) {
                let message = format!("claim {} is being deleted, and {} gets its name afterwards", it.to, it.from);
                let next = format!("kubectl describe pvc {} -n {}", it.to, set.id.namespace);
                return Some(Finding::new(Reason::ClaimTerminating, message).next(next));
            }
            let busy = |reason, what| {
                Finding::new(reason, format!("claim {} {what}, so it cannot be renamed yet", it.from))
            };
            (claim.obstacle().or_else(|| claim.held_by_finalizer()))
                .or_else(|| claim.terminating.then(|| busy(Reason::ClaimTerminating, "is being deleted")))
                .or_else(|| claim.is_resizing().then(|| busy(Reason::Resizing, "is being resized")))
                .or_else(|| other_user(self.pods, &it.from, &format!("{}-{}", set.id.name, it.ordinal)))
        })
    }

    /// The dry runs of all that follows the re-creation from `manifest`, or what refuses it without one.
    pub fn dry_runs(&self, manifest: &Value) -> Result<Result<Vec<DryRun>, Finding>, Read> {
        let (LiveSet { set, raw }, intent, mut runs) = (self.live, &self.journal.intent, Vec::new());
        let window =
            closed(set, intent, self.observed.rules()?, self.observed.now).filter(|_| !self.is_midway());
        if let Some(obstacle) = window.or(self.rename_obstacle()).or(self.shortfall(false)?) {
            return Ok(Err(obstacle));
        }
        let additions = self.additions();
        for (at, (template, id)) in additions.iter().enumerate() {
            let run = DryRun::create_claim(
                format!("create claim {}", id.name),
                &id.namespace,
                vec![set.new_claim(id, template, template.size)],
            );
            let count = additions[at..].iter().filter(|(other, _)| other.name == template.name).count();
            // The set's own claims are altered alike, so all that matters is that it binds.
            runs.push(run.however_altered().by_another().binding(Binding { count, node: None }));
        }
        for (it, claim) in &self.sources {
            let gone = || {
                Finding::new(Reason::ClaimLost, format!("volume {} of claim {} is gone", it.volume, it.from))
            };
            let Some((volume, saved)) = self.details(claim)? else { return Ok(Err(gone())) };
            if let Some(obstacle) = volume.obstacle() {
                return Ok(Err(obstacle));
            }
            let patch = saving(retain_as(volume, &set.id, Role::Migrating, None), Some(&saved));
            let id = ObjectId::new(&set.id.namespace, &it.to);
            let create = DryRun::create_claim(
                format!("create claim {} for volume {}", it.to, it.volume),
                &id.namespace,
                renamed_claims(&saved, &id, volume),
            );
            runs.extend([
                DryRun::patch_volume(format!("make volume {} Retain", it.volume), volume, patch),
                DryRun::delete_claim(claim),
            ]);
            runs.push(create.after(Freed::claims([*claim])));
        }
        // A pod that is going back was created from that very template, and its claims may be held.
        if let Some(pod) =
            self.own_pods().find(|pod| pod.is_running()).filter(|_| intent.names.gains() && !self.is_midway())
        {
            if self.journal.renames.as_ref().is_none_or(|renames| renames.held.is_empty()) {
                runs.extend(DryRun::restart_as(set, raw, manifest, pod));
            }
            let remount = Remount::under(self.journal.header.clone(), Vec::new(), false);
            match hooks_of(&remount, self.observed, Some(set), set.ordinals.start, Some(pod))?.dry_runs()? {
                Ok(hooks) => runs.extend(hooks),
                refusal => return Ok(refusal),
            }
        }
        Ok(Ok(runs))
    }

    /// Whether a resize waits for a pod. While the set's controller is stalled, only the remount creates one.
    pub fn resize_awaits_pod(&self) -> bool {
        let is_mounted = |claim: &Claim| self.own_pods().any(|pod| pod.claims.contains(&claim.id.name));
        self.sources.iter().any(|(_, claim)| claim.is_resizing() && !is_mounted(claim))
    }

    /// A budget that lets no pod go would leave the set's controller stalled for as long as that lasts.
    pub fn budget(&self) -> OrAction<Option<Finding>> {
        let ready = self.own_pods().find(|pod| pod.ready_since.is_some());
        let Some(pod) = ready.filter(|_| self.journal.intent.names.gains() && !self.is_midway()) else {
            return Ok(None);
        };
        let refusal =
            self.observed.answer_to(Request::evict(pod))?.as_ref().err().filter(|(code, _)| *code == 429);
        Ok(refusal.map(|(_, words)| steps::eviction_refused(pod, words)))
    }

    fn save(&self, renames: Renames) -> OrAction {
        let mut journal = self.journal.clone();
        journal.renames = Some(renames);
        if journal == *self.journal { Ok(()) } else { Err(Action::save(journal)) }
    }

    /// Passes once no pod can start on an empty volume under a new name, or else says why that cannot be.
    pub fn take_names(&self) -> OrAction<Option<Finding>> {
        let (set, mut renames) = (&self.live.set, self.journal.renames.clone().unwrap_or_default());
        // Those of an earlier rename whose journal is gone. They are deleted once the set has gone back.
        let earlier = self.claims.iter().filter(|claim| claim.awaits_rename()).filter_map(|claim| {
            let (_, ordinal) = set.place_of(&claim.id.name)?;
            let holder = self.claims.iter().find(|it| it.volume == claim.volume && it.id != claim.id)?;
            Some(Move {
                ordinal,
                volume: claim.volume.clone()?,
                from: holder.id.name.clone(),
                to: claim.id.name.clone(),
            })
        });
        for it in self.sources.iter().map(|(it, _)| it.clone()).chain(earlier) {
            if !renames.moves.contains(&it) {
                renames.moves.retain(|other| other.to != it.to);
                renames.moves.push(it);
            }
        }
        let open = || self.sources.iter().filter(|(it, _)| self.claim(&it.to).is_none());
        let is_unheld = |(it, _): &&(Move, &Claim)| !renames.held.contains(&it.to);
        let unheld: Vec<_> = open().filter(is_unheld).collect();
        let cause = match self.observed.refusals.get(TAKE_NAME) {
            Some(words) => Some(Finding::denied(words)),
            None if open().next().is_some() => self.shortfall(true)?,
            None => None,
        };
        if cause.is_some() {
            renames.held.extend(unheld.iter().map(|(it, _)| it.to.clone()));
        }
        self.save(renames)?;

        let Some((it, claim)) = unheld.first().copied().or(open().next_back()) else { return Ok(None) };
        let id = ObjectId::new(&set.id.namespace, &it.to);
        let Some((volume, saved)) = self.details(claim)? else {
            return Ok(Some(Finding::new(
                Reason::ClaimLost,
                format!("volume {} of claim {} is gone", it.volume, it.from),
            )));
        };
        if !unheld.is_empty() {
            // Only one that names its volume stays Pending.
            let naming = renamed_claims(&saved, &id, volume).into_iter().take(1).collect::<Vec<_>>();
            let probe =
                naming.first().map(|claim| Request::create(Resource::Claim, &id.namespace, claim.clone()));
            let answer = probe.map(|probe| self.observed.answer_to(probe)).transpose()?;
            if answer.is_some_and(|answer| {
                answer.as_ref().is_ok_and(|stored| stored["spec"]["volumeName"] != *it.volume)
            }) {
                let mut renames = self.journal.renames.clone().unwrap_or_default();
                renames.held.extend(unheld.iter().map(|(it, _)| it.to.clone()));
                self.save(renames)?;
            }
            return Err(steps::create(TAKE_NAME, Resource::Claim, &id.namespace, naming));
        }
        self.is_held(set, &id, cause)
    }

    fn is_held(&self, set: &Set, id: &ObjectId, cause: Option<Finding>) -> OrAction<Option<Finding>> {
        let template =
            self.journal.intent.templates.iter().find(|it| set.claim_ordinal(&it.name, &id.name).is_some());
        let probe = template.map(|it| set.new_claim(id, it, it.size)).unwrap_or_default();
        let answer = self.observed.answer_to(Request::create(Resource::Claim, &id.namespace, probe))?;
        if answer.as_ref().is_err_and(|(_, words)| words.contains(HELD_BY_CLAIMKEEPER)) {
            return Ok(None);
        }
        if self.journal.header.saved.is_none_or(|at| self.observed.now < HOLD_TIME.after(at)) {
            return Err(Action::wait(Finding::new(
                Reason::RewriteInProgress,
                "waiting for admission to hold the new claims' names",
            )));
        }
        let cause = cause
            .unwrap_or_else(|| Finding::denied("admission refuses or alters a claim that names its volume"));
        let message = format!(
            "the new claims cannot be made ahead ({}), and no admission policy of Claimkeeper's holds their names, so a pod could start on an empty volume",
            cause.message
        );
        Ok(Some(Finding { message, ..cause }))
    }
}
