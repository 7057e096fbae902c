//! The resources VolumePolicy and ClusterVolumePolicy. Their schemas are in the chart, and document each field.

mod status;

use std::fmt;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub use self::status::{Condition, OperatorStatus, Status};
use crate::autoscale::{Autoscale, Percent};
use crate::disruption::Disruption;
use crate::model::{Claim, ObjectId, Set, Version, Wire};
use crate::snapshots::{Schedule, Snapshots};
use crate::{Pairs, Selector, Size, Span, TemplateNames};

pub const CRD: &str = include_str!("../../../charts/claimkeeper/files/volumepolicy.yaml");
pub const CLUSTER_CRD: &str = include_str!("../../../charts/claimkeeper/files/clustervolumepolicy.yaml");

/// No name has a slash, so the key of a ClusterVolumePolicy is never that of a VolumePolicy.
const CLUSTER_KEY_PREFIX: &str = "cluster/";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Policy {
    pub id: ObjectId,
    pub version: Version,
    pub generation: i64,
    pub created: Timestamp,
    /// A spec that cannot be read selects nothing, and must not make the other policies unreadable.
    pub spec: Result<Spec, String>,
    /// That of its snapshots, if it has one that can be used. It is parsed only once, because that is slow.
    pub schedule: Option<Arc<Schedule>>,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    /// Only a ClusterVolumePolicy has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    pub selector: Option<Selector>,
    pub stateful_sets: Option<Patterns>,
    pub claim_selector: Option<Selector>,
    pub priority: i32,
    pub paused: bool,
    pub dry_run: bool,
    pub metadata: FollowedKeys,
    pub claims: Vec<ClaimRule>,
    pub settle: Span,
    pub set_aside_for: Keep,
    pub warn_above: Percent,
    pub disruption: Disruption,
    pub templates: TemplateNames,
    pub recovery: Recovery,
    pub unused: Unused,
    pub snapshots: Snapshots,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unused {
    pub action: Action,
    pub when: Vec<UnusedCause>,
    after: Option<Span>,
    templates: Option<Vec<String>>,
    pub pool: Pool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Keep,
    Delete,
    Pool,
}

/// Why a claim's set has no use for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnusedCause {
    SetDeleted,
    ScaledDown,
    TemplateRemoved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pool {
    name: Option<String>,
    pub scope: Scope,
    pub max_volumes: Option<usize>,
    pub max_idle: Option<Span>,
    pub schedule_timeout: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Namespace,
    StorageClass,
}

impl Default for Unused {
    fn default() -> Self {
        let pool = Pool {
            name: None,
            scope: Scope::Namespace,
            max_volumes: None,
            max_idle: None,
            schedule_timeout: Span::minutes(2),
        };
        Self { action: Action::Keep, when: vec![UnusedCause::SetDeleted], after: None, templates: None, pool }
    }
}

impl Default for Pool {
    fn default() -> Self {
        Unused::default().pool
    }
}

impl Unused {
    pub fn after(&self) -> Span {
        self.after.unwrap_or(Span::minutes(if self.action == Action::Pool { 0 } else { 24 * 60 }))
    }

    /// Pooling gives one claim's data to another, so it covers only the templates that are named.
    pub fn action_for(&self, template: &str) -> Action {
        let is_covered = match &self.templates {
            Some(named) => named.iter().any(|name| name == template),
            None => self.action != Action::Pool,
        };
        if is_covered { self.action } else { Action::Keep }
    }

    pub fn pooled_templates(&self) -> impl Iterator<Item = &str> {
        self.templates.iter().flatten().map(String::as_str).filter(|_| self.action == Action::Pool)
    }
}

/// The kind and name of the policy with this [`Policy::key`].
pub fn title_of(key: &str) -> String {
    match key.strip_prefix(CLUSTER_KEY_PREFIX) {
        Some(name) => format!("ClusterVolumePolicy {name}"),
        None => format!("VolumePolicy {key}"),
    }
}

/// The policy that has this [`Policy::key`] in a namespace.
pub fn id_of(key: &str, namespace: &str) -> ObjectId {
    key.strip_prefix(CLUSTER_KEY_PREFIX)
        .map_or_else(|| ObjectId::new(namespace, key), |name| ObjectId::new("", name))
}

impl Policy {
    pub fn is_cluster_wide(&self) -> bool {
        self.id.namespace.is_empty()
    }

    /// What it goes by among the policies of a namespace, and in the record on a claim.
    pub fn key(&self) -> String {
        format!("{}{}", if self.is_cluster_wide() { CLUSTER_KEY_PREFIX } else { "" }, self.id.name)
    }

    pub fn kind(&self) -> &'static str {
        if self.is_cluster_wide() { "ClusterVolumePolicy" } else { "VolumePolicy" }
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind(), self.id.name)
    }

    /// Of two policies that select an object, the one with the higher rank governs it.
    pub fn rank(&self) -> (bool, i32) {
        (!self.is_cluster_wide(), self.spec.as_ref().map_or(0, |spec| spec.priority))
    }

    /// Whether it is a ClusterVolumePolicy that selects a namespace with these labels.
    pub fn covers(&self, namespace_labels: &Pairs) -> bool {
        let selector = self.spec.as_ref().ok().and_then(|spec| spec.namespace_selector.as_ref());
        self.is_cluster_wide() && selector.is_some_and(|selector| selector.matches(namespace_labels))
    }

    /// The name of the pool that it defines, if it defines one.
    pub fn pool_name(&self) -> Option<&str> {
        let unused = &self.spec.as_ref().ok().filter(|spec| spec.unused.action == Action::Pool)?.unused;
        Some(unused.pool.name.as_deref().unwrap_or(&self.id.name))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Recovery {
    pub mode: Mode,
    pub after: Span,
    pub min_ready_peers: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Manual,
    Automatic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep {
    Forever,
    #[serde(untagged)]
    For(Span),
}

impl Keep {
    pub fn until(self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Forever => None,
            Self::For(span) => Some(span.after(now)),
        }
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Forever => f.write_str("for ever"),
            Self::For(span) => write!(f, "for {span}"),
        }
    }
}

impl Default for Recovery {
    fn default() -> Self {
        Self { mode: Mode::Manual, after: Span::minutes(5), min_ready_peers: None }
    }
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            namespace_selector: None,
            selector: None,
            stateful_sets: None,
            claim_selector: None,
            priority: 0,
            paused: false,
            dry_run: false,
            metadata: FollowedKeys::default(),
            claims: Vec::new(),
            settle: Span::minutes(2),
            set_aside_for: Keep::For(Span::minutes(7 * 24 * 60)),
            warn_above: Percent(90),
            disruption: Disruption::default(),
            templates: TemplateNames::default(),
            recovery: Recovery::default(),
            unused: Unused::default(),
            snapshots: Snapshots::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FollowedKeys {
    pub labels: Patterns,
    pub annotations: Patterns,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimRule {
    /// Empty or `*` for any.
    pub template: String,
    pub selector: Option<Selector>,
    pub storage_class_name: Option<String>,
    pub size: Option<Size>,
    pub volume_attributes_class_name: Option<String>,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub autoscale: Option<Autoscale>,
    pub level: bool,
    pub level_by: Option<String>,
    pub offline_expansion: OfflineExpansion,
}

impl ClaimRule {
    /// A standalone claim's template is empty.
    fn covers(&self, template: &str) -> bool {
        ["", "*", template].contains(&self.template.as_str())
    }

    fn has_claim_matchers(&self) -> bool {
        self.selector.is_some() || self.storage_class_name.is_some()
    }

    pub fn matches_every_claim(&self) -> bool {
        self.covers("") && !self.has_claim_matchers()
    }

    pub fn levels(&self) -> bool {
        self.level || self.level_by.is_some() || self.autoscale.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OfflineExpansion {
    #[default]
    Never,
    Restart,
}

/// Names in which `*` stands for any text. The default matches everything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patterns(Vec<String>);

impl Default for Patterns {
    fn default() -> Self {
        Self(vec!["*".to_owned()])
    }
}

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        let fits = |pattern: &String| {
            if pattern.contains('*') { WildMatch::new(pattern).matches(name) } else { pattern == name }
        };
        self.0.iter().any(fits)
    }

    /// The same test in CEL, on the variable `name`, which holds the name of a set.
    fn to_cel(&self) -> String {
        let translate = |pattern: &String| -> Option<String> {
            let part = |c: char| match c {
                '*' => Some(".*".to_owned()),
                '?' if pattern.contains('*') => Some(".".to_owned()),
                '.' => Some("[.]".to_owned()),
                // No set's name has any other character, so a pattern with one matches nothing.
                _ => (c.is_ascii_alphanumeric() || c == '-').then(|| c.to_string()),
            };
            pattern.chars().map(part).collect()
        };
        format!("name.matches('^({})$')", self.0.iter().filter_map(translate).collect::<Vec<_>>().join("|"))
    }
}

impl Spec {
    pub fn selects(&self, set: &Set) -> bool {
        if set.standalone {
            return self.claim_selector.as_ref().is_some_and(|selector| selector.matches(&set.labels));
        }
        self.selects_sets()
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&set.labels))
            && self.may_select(&set.id.name)
    }

    pub fn selects_sets(&self) -> bool {
        self.selector.is_some() || self.stateful_sets.is_some()
    }

    /// [`Self::selects`] in CEL, on the variables `name` and `labels`.
    pub fn selects_in_cel(&self) -> String {
        let tests =
            self.selector.iter().map(Selector::to_cel).chain(self.stateful_sets.iter().map(Patterns::to_cel));
        tests.reduce(|all, next| format!("{all} && {next}")).unwrap_or("false".to_owned())
    }

    /// Whether it selects a set of this name, as far as the name can tell.
    pub fn may_select(&self, name: &str) -> bool {
        self.stateful_sets.as_ref().is_none_or(|names| names.matches(name))
    }

    pub fn autoscales(&self) -> bool {
        self.claims.iter().any(|rule| rule.autoscale.is_some())
    }

    /// The first entry whose matchers all hold. A standalone claim's template is empty.
    pub fn rule_for(&self, template: &str, claim: &Claim) -> Option<&ClaimRule> {
        self.claims.iter().find(|rule| {
            rule.covers(template)
                && rule.selector.as_ref().is_none_or(|selector| selector.matches(&claim.labels))
                && (rule.storage_class_name.is_none() || rule.storage_class_name == claim.class)
        })
    }

    /// The entry for every claim of a template, unless that depends on the claim.
    pub fn rule_for_all(&self, template: &str) -> Option<&ClaimRule> {
        self.claims.iter().find(|rule| rule.covers(template)).filter(|rule| !rule.has_claim_matchers())
    }
}

impl From<Wire> for Policy {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let spec = Spec::deserialize(spec).map_err(|error| error.to_string());
        Self {
            id: metadata.id(),
            version: metadata.version(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.unwrap_or_default(),
            schedule: spec.as_ref().ok().and_then(|spec| spec.snapshots.schedule().ok()?).map(Arc::new),
            spec,
            status: Status::deserialize(status).unwrap_or_default(),
        }
    }
}
