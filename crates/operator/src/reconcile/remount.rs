//! Advances the restarts that follow a change of a set's templates, and takes them up again if their journal is gone.

use std::time::Duration;

use claimkeeper_api::{Reason, TemplateNames, json::fingerprint};
use claimkeeper_cluster::{Error, clock};
use claimkeeper_plan::operation::{Options, Work};
use claimkeeper_plan::remount::{Remount, is_stalled, may_be_stalled};
use claimkeeper_plan::{EffectivePolicy, ObservedSet};

use super::Pass;
use crate::admission::guard;
use crate::queue::Key;

/// Pods are not watched, so it is looked at again: soon after a step, and less often as a wait goes on.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

impl Pass<'_> {
    /// The one that this operator is at work on may not be in the cache yet.
    pub(super) fn remount(&self) -> Option<&Remount> {
        self.memory.engine.as_ref().map(|engine| engine.journal()).or(self.journal())?.as_remount()
    }

    pub(super) async fn advance_remount(&mut self) {
        let operator = self.operator;
        let Some(journal) =
            self.remount().filter(|_| !operator.config.dry_run && !operator.phase().stopping).cloned()
        else {
            return;
        };
        let authorised = guard::covers(operator, journal.header.created).await.unwrap_or(false);
        let paused = self.effective.as_ref().is_some_and(|it| it.paused || it.dry_run);
        match self.advance(journal.into(), Options { authorised, paused, ..Options::default() }).await {
            Ok(waiting) => self.obstacle = waiting.or(self.obstacle.take()),
            Err(error) => self.fail(&error),
        }
        self.watch_remount();
    }

    pub(super) fn watch_remount(&self) {
        let is_paused = self.obstacle.as_ref().is_some_and(|it| it.reason == Reason::Paused);
        if let Some(saved) = self.remount().and_then(|it| it.header.saved).filter(|_| !is_paused) {
            let pause = (clock::now().duration_since(saved).unsigned_abs() / 4).clamp(PAUSES.0, PAUSES.1);
            self.operator.queue.add_after(Key::Set(self.set.id.clone()), pause);
        }
    }

    /// Only for a set whose templates were changed with consent. A lost claim is recovered first.
    pub(super) async fn reopen_remount(
        &mut self,
        observed: &ObservedSet,
        effective: &EffectivePolicy,
    ) -> Result<(), Error> {
        let is_due = TemplateNames::undoing(&self.set).is_some()
            && may_be_stalled(observed)
            && !observed.lost().any(|it| self.set.ordinals.contains(&it.ordinal))
            && !effective.paused
            && !effective.dry_run
            && self.may_start(Work::Rewrite);
        if !is_due {
            self.memory.reopened = None;
            return Ok(());
        }
        let pods = self.operator.cluster.pods_of(&self.set).await?;
        // One that finds nothing to do, as for a claim that someone has labelled by hand, would be opened for ever.
        let claims = observed.members.iter().map(|it| &it.claim.version.uid);
        let uids: Vec<_> = pods.iter().map(|pod| &pod.version.uid).chain(claims).collect();
        let state = Some(fingerprint(&format!("{uids:?} {:?}", effective.spec().map(|it| &it.templates))));
        let is_stalled =
            is_stalled(observed, &pods, self.operator.index.read().inventory(&self.set.id.namespace));
        let is_stalled = is_stalled.map_err(|danger| self.obstacle = Some(danger));
        if is_stalled == Ok(true) && self.memory.reopened != state {
            self.open(Remount::of(&self.set, true)).await?;
            self.memory.reopened = state;
            self.advance_remount().await;
            // One that has found work is opened again if its journal goes.
            self.memory.reopened.take_if(|_| self.memory.engine.is_some());
        }
        Ok(())
    }
}
