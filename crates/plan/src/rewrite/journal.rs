//! The journal of a rewrite.

use claimkeeper_api::json::put;
use claimkeeper_api::model::{Claim, ObjectId, Pending, Retention, Set, Template};
use claimkeeper_api::{Finding, Reason, Span, keys};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::SetCopy;
use crate::Intent;
use crate::dry_run::DryRun;
use crate::operation::{
    Action, Exposure, FORMAT, Header, LiveSet, Observed, Operation, OrAction, Read, WAIT_LIMIT, journal_name,
};
use crate::remount::{Preparation, Remount, Renames};

const MANIFEST: &str = "statefulset.json";
const OWNERS: &str = "field-owners.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rewrite {
    #[serde(flatten)]
    pub header: Header,
    stateful_set: String,
    /// That of the set which is being replaced.
    pub uid: String,
    pub phase: Phase,
    pub intent: Intent,
    pub previous_templates: Vec<Template>,
    /// The pending change that the intent includes.
    #[serde(default)]
    pub pending: Option<Pending>,
    /// The volumes that may have been made Retain.
    pub volumes: Vec<String>,
    /// How often someone else has put the set back with its old templates.
    pub setbacks: u32,
    /// A set of this name has been seen again since the delete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub came_back: bool,
    /// It undoes a change whose remount was not through.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_handed_back: bool,
    /// Once this is there, a remount follows, however the rewrite ends.
    #[serde(skip)]
    pub renames: Option<Renames>,
    /// `None` when only claims change.
    #[serde(skip)]
    pub copy: Option<SetCopy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Claimkeeper has not deleted the set, so if it is gone, someone else meant that.
    Planned,
    /// The set may have been deleted, and the copy may lack a late deploy.
    Deleting,
    /// The copy is of the set as it was when its last finalizer was removed.
    Sealed,
}

/// What there is to say of a set that has no journal, if it needs one.
pub fn missing_journal(set: &Set) -> Option<Finding> {
    (set.terminating && set.has_finalizer(keys::REWRITE_FINALIZER)).then(|| {
        let message =
            "the set is terminating in the middle of a rewrite whose journal is gone, and replaces no pod";
        let patch = super::without_our_finalizer(set);
        let release = format!("kubectl patch sts {} --type=merge -p '{patch}'", set.argument());
        let caution = "see that you have its manifest, since this removes the set for good";
        Finding::new(Reason::JournalMissing, message).next(format!("{caution}: {release}"))
    })
}

/// Whether the set has edits of a rewrite that can still be undone.
pub fn has_temporary_edits(set: &Set) -> bool {
    !set.terminating && set.annotations.has(keys::DISPLACED)
}

impl Rewrite {
    pub(crate) const ENTRY: &str = "operation.json";
    pub const ABSENT: &str =
        "the set is ABSENT, in the middle of being re-created; its pods run on unmanaged";

    /// For a change to claims alone.
    pub fn for_claims(set: &Set, intent: Intent) -> Self {
        let mut header = Header::new(&set.id);
        header.overrides = intent.consent.overrides;
        Self {
            header,
            is_handed_back: false,
            renames: None,
            stateful_set: set.id.name.clone(),
            uid: set.version.uid.clone(),
            phase: Phase::Planned,
            intent,
            previous_templates: set.templates.to_vec(),
            pending: set.pending(),
            volumes: Vec::new(),
            setbacks: 0,
            came_back: false,
            copy: None,
        }
    }

    /// For a set with temporary edits and no journal: one run can close it just as another makes those edits.
    pub fn for_undoing(set: &Set, claims: &[Claim]) -> Self {
        let at_risk =
            claims.iter().filter(|claim| set.when_scaled == Retention::Delete && set.needs(&claim.id.name));
        Self {
            volumes: at_risk.filter_map(|claim| claim.volume.clone()).collect(),
            ..Self::for_claims(set, Intent::default())
        }
    }

    pub fn for_templates(live: &LiveSet, intent: Intent) -> Self {
        let journal = Self::for_claims(&live.set, intent);
        Self { copy: Some(SetCopy::of(live, &journal)), ..journal }
    }

    /// Takes the place of an `earlier` journal of the same set, along with what that has yet to undo.
    pub fn superseding(self, earlier: &Self) -> Self {
        let Self { volumes, mut header, renames, is_handed_back, .. } = earlier.clone();
        header.overrides = header.overrides.or(self.header.overrides);
        Self { volumes, header, renames, is_handed_back, ..self }
    }

    pub(super) fn leaving_pending(self) -> Self {
        Self { pending: None, ..self }
    }

    pub fn taking_over(self, remount: &Remount) -> Self {
        Self {
            header: remount.header.clone(),
            renames: Some(remount.renames.clone()),
            is_handed_back: true,
            ..self
        }
    }

    pub fn changes_names(&self) -> bool {
        self.renames.is_some() || !self.intent.names.is_empty()
    }

    /// The dry runs of the restarts that it leads to, for before its journal is opened.
    pub fn remount_dry_runs(&self, observed: &Observed) -> Result<Result<Vec<DryRun>, Finding>, Read> {
        match observed.set.as_ref().zip(self.copy.as_ref()) {
            Some((live, copy)) => Preparation::new(self, observed, live)?.dry_runs(&copy.manifest),
            None => Ok(Ok(Vec::new())),
        }
    }

    /// It asks for nothing, so closing it needs nobody's consent.
    pub fn only_undoes(&self) -> bool {
        self.copy.is_none() && self.intent == Intent::default()
    }

    /// Whether an absent set is Claimkeeper's doing. If not, someone else meant it to go.
    pub fn explains_absence(&self) -> bool {
        self.phase != Phase::Planned && !self.came_back
    }

    /// Whether it does no more than give the set the templates that the set itself asked for.
    pub fn follows_pending(&self) -> bool {
        let asked = self.pending.as_ref().is_some_and(|pending| self.is_for(pending));
        asked && self.intent.goals.is_empty() && !self.intent.consent.during_rollout
    }

    fn is_for(&self, pending: &Pending) -> bool {
        (&pending.templates, &pending.pods) == (&self.intent.templates, &self.intent.pods)
    }

    /// Whether the set itself asks for what the intent has.
    pub(super) fn is_wanted_by(&self, set: &Set) -> bool {
        set.pending().map_or(*set.templates == *self.intent.templates, |pending| self.is_for(&pending))
    }

    /// Whether a new intent may take this one's place: the set is still the one that it was written for.
    pub fn is_replaceable(&self, set: &Set) -> bool {
        self.phase == Phase::Planned && self.uid == set.version.uid && !set.terminating
    }

    /// The set as the journal has it, for when it is absent.
    pub fn copied_set(&self) -> Option<Set> {
        Set::deserialize(&self.copy.as_ref()?.manifest).ok()
    }

    /// [`Operation::finding`], for when the set is absent.
    pub fn absence(&self) -> Finding {
        let message = match self.explains_absence() {
            true => Self::ABSENT,
            false => "the set was deleted while an operation was open",
        };
        Finding { message: message.to_owned(), ..self.finding() }
    }

    pub(crate) fn read(data: &Value, set: &ObjectId) -> Result<Self, String> {
        let entry = |key: &str| -> Result<Option<Value>, String> {
            let text = data[key].as_str();
            text.map(|text| serde_json::from_str(text).map_err(|error| format!("{key}: {error}"))).transpose()
        };
        let mut rewrite: Self = Header::read_entry(data, Self::ENTRY)?;
        let owners = entry(OWNERS)?.map_or(Value::Null, |patch| patch["metadata"]["managedFields"].clone());
        rewrite.copy = entry(MANIFEST)?.map(|manifest| SetCopy { manifest, owners });
        if !data[Renames::ENTRY].is_null() {
            rewrite.renames = Some(Header::read_entry(data, Renames::ENTRY)?);
        }
        let names_set = |copy: &SetCopy| copy.manifest["metadata"]["name"] == *set.name;
        if rewrite.stateful_set != set.name || !rewrite.copy.as_ref().is_none_or(names_set) {
            return Err("its contents are for another set than its name says".to_owned());
        }
        // A backup may have been restored into another namespace. The set is only ever created beside its journal.
        if let Some(copy) = &mut rewrite.copy {
            put(&mut copy.manifest, &["metadata", "namespace"], set.namespace.as_str().into());
        }
        Ok(rewrite)
    }
}

impl Operation for Rewrite {
    fn entries(&self) -> Value {
        let ObjectId { namespace, name: set } = &self.header.set;
        let name = journal_name(set);
        let mut help = format!(
            "Claimkeeper is changing the volumes of StatefulSet {set}. To finish an interrupted change:\n\
             \x20 claimkeeper resume {set} -n {namespace}\n"
        );
        let mut data = json!({ Self::ENTRY: format!("{:#}", json!(self)) });
        if let Some(copy) = &self.copy {
            let read = |key: &str| {
                format!(
                    "kubectl -n {namespace} get configmap {name} -o jsonpath='{{.data.{}}}'",
                    key.replace('.', "\\.")
                )
            };
            help += &format!(
                "If the set is absent and Claimkeeper is not at hand, read {MANIFEST}, then:\n\
                 \x20 {} | kubectl create -f -\n\
                 \x20 kubectl -n {namespace} patch statefulset {set} --type=merge -p \"$({})\"\n\
                 \x20 kubectl -n {namespace} delete configmap {name}\n",
                read(MANIFEST),
                read(OWNERS)
            );
            data[MANIFEST] = copy.manifest.to_string().into();
            data[OWNERS] = json!({"metadata": {"managedFields": copy.owners}}).to_string().into();
        }
        if let Some(renames) = &self.renames {
            let mut entry = json!(renames);
            entry["version"] = FORMAT.into();
            data[Renames::ENTRY] = format!("{entry:#}").into();
            renames.add_hold(&mut data);
        }
        data["README"] = help.into();
        data
    }

    fn finding(&self) -> Finding {
        let ObjectId { namespace, name } = &self.header.set;
        let message = match self.phase {
            Phase::Planned => "an operation is open; its template rewrite has not begun",
            Phase::Deleting | Phase::Sealed => "the set is in the middle of being re-created",
        };
        Finding::new(Reason::OperationOpen, message)
            .next(format!("if no command is at work on it: claimkeeper resume {name} -n {namespace}"))
    }

    /// A later command may raise the intent, and whoever is at work on the set then goes on with that.
    fn identity(&self) -> Value {
        Value::Null
    }

    fn decide(&self, observed: &Observed) -> OrAction<Action> {
        super::ObservedRewrite { journal: self, observed }.decide()
    }

    /// A rewrite that has not begun costs nothing, and a rollout may take days.
    fn wait_limit(&self, set: Option<&Set>, last_write: Option<Timestamp>) -> Option<(Timestamp, Span)> {
        let has_begun = self.phase != Phase::Planned || set.is_some_and(has_temporary_edits);
        Some((last_write.filter(|_| has_begun)?, WAIT_LIMIT))
    }

    fn exposure(&self, set: Option<&Set>) -> Exposure {
        match set {
            None if self.explains_absence() => Exposure::Absent,
            None => Exposure::None,
            Some(set) if set.terminating && set.has_finalizer(keys::REWRITE_FINALIZER) => {
                Exposure::Terminating
            }
            Some(set) if self.phase == Phase::Planned && !set.annotations.has(keys::DISPLACED) => {
                Exposure::None
            }
            Some(_) => Exposure::Edited,
        }
    }
}
