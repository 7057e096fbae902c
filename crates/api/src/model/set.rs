//! A StatefulSet.

use std::ops::Range;

use serde::Deserialize;
use serde_json::{Value, json};

use super::meta::{ObjectId, Subject, UnreadableMark, Version, Wire};
use super::{Claim, Manager, Pending, Pod, Template};
use crate::{Finding, Pairs, Selector, Size, keys};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct Set {
    pub id: ObjectId,
    pub version: Version,
    pub terminating: bool,
    pub finalizers: Box<[String]>,
    pub labels: Pairs,
    /// Only Claimkeeper's own annotations.
    pub annotations: Pairs,
    pub unreadable: Option<UnreadableMark>,
    /// The pending change was recorded for an earlier state of the set, and is ignored.
    pub pending_is_overtaken: bool,
    pub manager: Manager,
    /// The Helm release that it is from, whichever tool ran Helm.
    pub release: Option<Box<str>>,
    pub selector: Selector,
    /// The ordinals that should have a pod.
    pub ordinals: Range<u32>,
    pub templates: Box<[Template]>,
    pub when_deleted: Retention,
    pub when_scaled: Retention,
    pub strategy: UpdateStrategy,
    pub generation: i64,
    pub observed_generation: i64,
    pub current_revision: Option<String>,
    pub update_revision: Option<String>,
    /// Every replica is Ready, and there is no other pod.
    pub steady: bool,
    /// No pod is on an older revision.
    pub is_rolled_out: bool,
    /// A pod is created only once the lower ordinals are Ready.
    pub ordered: bool,
    /// It is no StatefulSet, and stands for the one claim of its name. See [`Self::of_claim`].
    pub standalone: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Retention {
    Delete,
    #[default]
    #[serde(other)]
    Retain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateStrategy {
    Rolling { partition: u32 },
    OnDelete,
}

impl Default for UpdateStrategy {
    fn default() -> Self {
        Self::Rolling { partition: 0 }
    }
}

impl Set {
    /// The planner takes a standalone claim as a set of one replica, with one nameless template that asks for no
    /// more than the claim has.
    pub fn of_claim(claim: &Claim) -> Self {
        let helm_release = match claim.manager.as_deref() {
            Some(Manager::Helm { release }) => Some(release.as_str()),
            _ => None,
        };
        Self {
            id: claim.id.clone(),
            version: claim.version.clone(),
            labels: claim.labels.clone(),
            annotations: claim.settings.as_deref().cloned().unwrap_or_default(),
            manager: claim.manager.as_deref().cloned().unwrap_or_default(),
            release: release_of(&claim.labels, helm_release).map(Box::from),
            ordinals: 0..1,
            templates: [Template::of_size(claim.settled_size())].into(),
            standalone: true,
            ..Self::default()
        }
    }

    pub fn subject(&self) -> Subject {
        if self.standalone { Subject::Claim(self.id.clone()) } else { Subject::Set(self.id.clone()) }
    }

    /// What its journal is named after.
    pub fn lock(&self) -> ObjectId {
        if self.standalone {
            ObjectId::new(&self.id.namespace, lock_of_claim(&self.id.name))
        } else {
            self.id.clone()
        }
    }

    /// What messages call it.
    pub fn noun(&self) -> &'static str {
        if self.standalone { "claim" } else { "set" }
    }

    /// Where its user declares it, such as the values of a Helm release.
    pub fn source(&self) -> String {
        self.manager.source(self.noun())
    }

    /// Its kind, name and namespace as arguments of kubectl, such as `sts db -n shop`.
    pub fn for_kubectl(&self) -> String {
        format!("{} {} -n {}", if self.standalone { "pvc" } else { "sts" }, self.id.name, self.id.namespace)
    }

    pub fn template(&self, name: &str) -> Option<&Template> {
        self.templates.iter().find(|template| template.name == name)
    }

    pub fn pending(&self) -> Option<Pending> {
        self.stored_pending().filter(|_| !self.pending_is_overtaken)
    }

    /// The pending change as it is stored, even if it is ignored because the set has changed since.
    pub fn stored_pending(&self) -> Option<Pending> {
        self.annotations.json::<Pending>(keys::WANTED_TEMPLATES).filter(|pending| pending.version == 1)
    }

    /// Why nothing may be done to the set, whatever its policy says.
    pub fn obstacle(&self) -> Option<Finding> {
        self.unreadable.as_ref().map(|mark| mark.finding("sts", &self.id))
    }

    /// The templates of the last deploy, whether or not the set has them yet.
    pub fn wanted_templates(&self) -> Vec<Template> {
        self.pending().map_or_else(|| self.templates.to_vec(), |pending| pending.templates)
    }

    /// What the names of a template's claims start with; the ordinal follows.
    pub fn claim_prefix(&self, template: &str) -> String {
        format!("{template}-{}-", self.id.name)
    }

    /// The ordinal of a claim of this template. Names are built forwards, since both parts may hold dashes.
    pub fn claim_ordinal(&self, template: &str, claim: &str) -> Option<u32> {
        parse_ordinal(claim.strip_prefix(&self.claim_prefix(template))?)
    }

    /// The template and the ordinal that give a claim this name.
    pub fn place_of(&self, claim: &str) -> Option<(&Template, u32)> {
        self.templates
            .iter()
            .find_map(|template| Some((template, self.claim_ordinal(&template.name, claim)?)))
    }

    /// Whether the claim is that of a replica which should exist.
    pub fn needs(&self, claim: &str) -> bool {
        self.place_of(claim).is_some_and(|(_, ordinal)| self.ordinals.contains(&ordinal))
    }

    /// Whether a claim that is named as this set's claims are is one of them. Beyond the present ordinals, anyone may
    /// have chosen such a name, as for a backup that ends in a date.
    pub fn has_claim(&self, claim: &Claim) -> bool {
        let record = claim.membership.as_ref().filter(|record| *record.set == self.id.name);
        self.needs(&claim.id.name)
            || (self.place_of(&claim.id.name).is_some()
                && (self.has_labelled(claim)
                    || record.is_some_and(|record| record.served)
                    || claim.owners.iter().any(|owner| *owner.uid == self.version.uid)))
    }

    /// Whether the claim has the labels that the set's controller gives each claim that it makes.
    pub fn has_labelled(&self, claim: &Claim) -> bool {
        let labels = &self.selector.match_labels;
        !labels.is_empty() && labels.iter().all(|(key, value)| claim.labels.get(key) == Some(value))
    }

    /// The claim as the set's controller would make it, but for its size.
    pub fn new_claim(&self, id: &ObjectId, template: &Template, size: Size) -> Value {
        let labels: Pairs = template.labels.iter().chain(self.selector.match_labels.iter()).collect();
        let metadata = json!({"namespace": id.namespace, "name": id.name, "labels": labels, "annotations": template.annotations});
        json!({"metadata": metadata, "spec": template.with_size(size).to_json()["spec"]})
    }

    /// Whether the pod mounts the claim of each template. The controller cannot add one to a pod that runs.
    pub fn has_its_claims(&self, pod: &Pod) -> bool {
        self.templates.iter().all(|template| pod.claims.contains(&format!("{}-{}", template.name, pod.name)))
    }

    pub fn pod_ordinal(&self, pod: &str) -> Option<u32> {
        parse_ordinal(pod.strip_prefix(&self.id.name)?.strip_prefix('-')?)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn has_opted_out(&self) -> bool {
        let is_false =
            |pairs: &Pairs| pairs.get(keys::MANAGED).is_some_and(|value| value.eq_ignore_ascii_case("false"));
        match self.standalone {
            true => is_false(&self.labels) || is_false(&self.annotations),
            false => self.labels.get(keys::MANAGED) == Some("false"),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_by().is_some()
    }

    /// The kubectl verb that removes the set's pause, if it is paused. So that a mistyped pause still works, a label
    /// counts as well as an annotation, and so does any value but "false".
    pub fn paused_by(&self) -> Option<&'static str> {
        let pauses = |pairs: &Pairs| pairs.get(keys::PAUSED).is_some_and(|value| value != "false");
        (pauses(&self.annotations).then_some("annotate")).or(pauses(&self.labels).then_some("label"))
    }

    pub fn is_observed(&self) -> bool {
        self.observed_generation >= self.generation
    }

    /// The set's name and namespace as arguments of a command, such as `db -n shop`.
    pub fn argument(&self) -> String {
        format!("{}{} -n {}", if self.standalone { "pvc/" } else { "" }, self.id.name, self.id.namespace)
    }
}

/// What stands for a standalone claim where a set's name would. No set can have that name, since it is no DNS label.
pub fn lock_of_claim(claim: &str) -> String {
    format!("pvc.{claim}")
}

pub fn claim_of_lock(name: &str) -> Option<&str> {
    name.strip_prefix("pvc.")
}

/// The name of a set's pod or claim, less its ordinal.
pub fn stem(name: &str) -> Option<&str> {
    name.rsplit_once('-').filter(|(_, digits)| parse_ordinal(digits).is_some()).map(|(stem, _)| stem)
}

/// The template that a claim is named after, if a set of this name could have made it.
pub fn template_in<'a>(claim: &'a str, set: &str) -> Option<&'a str> {
    stem(claim)?.strip_suffix(set)?.strip_suffix('-')
}

/// Argo CD only renders a chart, so its sets have the labels that charts give, and not Helm's own annotation.
fn release_of<'a>(labels: &'a Pairs, annotated: Option<&'a str>) -> Option<&'a str> {
    let is_rendered = labels.get("app.kubernetes.io/managed-by") == Some("Helm");
    annotated.or(labels.get("app.kubernetes.io/instance").filter(|_| is_rendered))
}

fn parse_ordinal(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|ordinal: &u32| ordinal.to_string() == digits)
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    replicas: Option<i64>,
    ordinals: Value,
    pod_management_policy: String,
    selector: Option<Selector>,
    volume_claim_templates: Box<[Template]>,
    persistent_volume_claim_retention_policy: RetentionPolicy,
    update_strategy: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RetentionPolicy {
    when_deleted: Retention,
    when_scaled: Retention,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    replicas: i64,
    ready_replicas: i64,
    updated_replicas: i64,
    observed_generation: i64,
    current_revision: Option<String>,
    update_revision: Option<String>,
}

impl From<Wire<Spec, Status>> for Set {
    fn from(Wire { metadata, spec, status }: Wire<Spec, Status>) -> Self {
        let count = |number: i64| u32::try_from(number).unwrap_or_default();
        let start = count(spec.ordinals["start"].as_i64().unwrap_or(0));
        let partition = count(spec.update_strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0));
        Self {
            id: metadata.id(),
            version: metadata.version(),
            terminating: metadata.deletion_timestamp.is_some(),
            manager: Manager::of(&metadata),
            release: release_of(&metadata.labels, metadata.annotations.get("meta.helm.sh/release-name"))
                .map(Box::from),
            unreadable: metadata.unreadable_mark(),
            pending_is_overtaken: (metadata.annotations.json::<Pending>(keys::WANTED_TEMPLATES))
                .is_some_and(|pending| pending.is_overtaken_in(&metadata)),
            annotations: metadata.annotations.keeping(|key| key.starts_with(keys::PREFIX)),
            labels: metadata.labels,
            finalizers: metadata.finalizers.into(),
            selector: spec.selector.unwrap_or_default(),
            ordinals: start..start.saturating_add(count(spec.replicas.unwrap_or(1))),
            templates: spec.volume_claim_templates,
            when_deleted: spec.persistent_volume_claim_retention_policy.when_deleted,
            when_scaled: spec.persistent_volume_claim_retention_policy.when_scaled,
            strategy: match spec.update_strategy["type"].as_str() {
                Some("OnDelete") => UpdateStrategy::OnDelete,
                _ => UpdateStrategy::Rolling { partition },
            },
            generation: metadata.generation,
            observed_generation: status.observed_generation,
            current_revision: status.current_revision,
            update_revision: status.update_revision,
            ordered: spec.pod_management_policy != "Parallel",
            is_rolled_out: status.updated_replicas >= status.replicas,
            standalone: false,
            steady: [status.replicas, status.ready_replicas] == [spec.replicas.unwrap_or(1); 2],
        }
    }
}
