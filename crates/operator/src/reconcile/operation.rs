//! Opens and advances a set's rewrite or recovery, and tells how it ended.

use std::time::Duration;

use claimkeeper_api::{Finding, Reason};
use claimkeeper_cluster::{Engine, Error, Progress};
use claimkeeper_plan::operation::{Journal, Next, Options, Outcome, Work, schedule};

use super::Pass;
use crate::queue::Key;

/// Jobs are not watched.
const HOOK_PAUSE: Duration = Duration::from_secs(1);
/// These waits end with a change to the set or its journal, which are watched. The others may end unseen.
const WATCHED: [Reason; 4] = [
    Reason::RolloutInProgress,
    Reason::ForeignFinalizer,
    Reason::JournalUnverified,
    Reason::JournalUnreadable,
];

impl Pass<'_> {
    /// Whether this work would be next, if the set were due it.
    pub(super) fn may_start(&self, work: Work) -> bool {
        let due = [&self.due[..], &[work]].concat();
        self.memory.engine.is_none() && schedule(self.journal.as_deref(), &due) == Next::Start(work)
    }

    pub(super) async fn open(&mut self, journal: impl Into<Journal>) -> Result<(), Error> {
        let mut engine = Engine::new(&self.operator.cluster, journal, Options::default());
        let opened = engine.open().await;
        // A journal whose reply is lost is still taken up at once.
        self.memory.engine =
            opened.as_ref().err().is_none_or(|it| it.is_passing() && !it.is_stale()).then_some(engine);
        opened
    }

    /// Returns what the operation waits for, if it is still open.
    pub(super) async fn advance(
        &mut self,
        journal: Journal,
        options: Options,
    ) -> Result<Option<Finding>, Error> {
        let operator = self.operator;
        self.memory.engine.take_if(|engine| !engine.journal().continues(&journal));
        let engine = self
            .memory
            .engine
            .get_or_insert_with(|| Engine::new(&operator.cluster, journal, Options::default()));
        let trusted_manifest = engine.options().trusted_manifest.take();
        *engine.options() = Options {
            unattended: true,
            trusted_manifest,
            node_keys: operator.config.node_keys.clone(),
            hooks_are_off: !operator.config.hooks,
            ..options
        };
        let is_rewrite = engine.journal().as_recovery().is_none();
        match engine.advance().await? {
            Progress::Waiting { reason, deadline } => {
                self.retry |= !WATCHED.contains(&reason.reason)
                    || (!is_rewrite && reason.reason == Reason::ForeignFinalizer);
                if reason.reason == Reason::HookRunning {
                    operator.queue.add_after(Key::Set(self.set.id.clone()), HOOK_PAUSE);
                }
                deadline.inspect(|at| operator.queue.add_at(Key::Set(self.set.id.clone()), *at));
                return Ok(Some(reason));
            }
            Progress::NotOpen => {
                // The journal may have kept a new one from being opened in this pass.
                self.retry = true;
                // It was deleted before it could show that there is nothing to do, and a replica may be down.
                self.memory.reopened = None;
            }
            Progress::Done(outcome) => self.conclude(*outcome, is_rewrite),
        }
        self.memory.engine = None;
        Ok(None)
    }

    fn conclude(&self, Outcome { success, failure, warnings, set_uid }: Outcome, is_rewrite: bool) {
        let metrics = &self.operator.metrics;
        if is_rewrite {
            metrics.rewrites.inc_by(success.is_some().into());
            failure.iter().for_each(|failure| metrics.rewrite_errors.count(failure.reason));
        } else {
            success.iter().chain(&failure).for_each(|result| metrics.recoveries.count(result.reason));
        }
        let uid = set_uid.as_ref().unwrap_or(&self.set.version.uid);
        success.into_iter().chain(failure).chain(warnings).for_each(|finding| self.note_set(uid, finding));
    }
}
