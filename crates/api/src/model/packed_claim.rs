//! A claim in a few hundred bytes. The operator holds every claim of the cluster, and a [`Claim`] takes over a kilobyte.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attributes, Claim, Idle, Manager, Membership, ObjectId, OwnerReference, Phase, Version};
use crate::Size;

/// Only a claim that is Bound and at rest is packed. Any other stays whole, since there are few of those.
#[derive(Clone, Debug, PartialEq)]
pub struct PackedClaim(Form);

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Whole(Arc<Claim>),
    /// [`Own`] and [`Common`] in postcard's format. They never leave the process, so the format has no version.
    Bytes {
        own: Arc<[u8]>,
        common: Arc<[u8]>,
    },
}

/// The first four fields can be read without the others.
#[derive(Serialize, Deserialize)]
struct Own<'a> {
    name: &'a str,
    uid: &'a str,
    volume: Option<&'a str>,
    request: u64,
    resource_version: &'a str,
    /// As JSON, because the type leaves out empty fields, which postcard cannot read back.
    last_step: Option<&'a str>,
    status_second: Option<i64>,
    capacity: Option<u64>,
    allocated: Option<u64>,
}

/// What the claims of one template or one database usually have alike.
#[derive(Serialize, Deserialize)]
struct Common<'a> {
    namespace: &'a str,
    class: Option<&'a str>,
    labels: Vec<(&'a str, &'a str)>,
    annotations: Vec<(&'a str, &'a str)>,
    settings: Option<Vec<(&'a str, &'a str)>>,
    manager: Option<ManagerFields<'a>>,
    /// The kind, name and UID of each.
    owners: Vec<[&'a str; 3]>,
    /// The set, policy and selector, then whether it has served and since when it is unused.
    membership: Option<([&'a str; 3], bool, Option<Idle>)>,
    /// The requested and the current class, and the second of the last change.
    attributes: Option<([Option<&'a str>; 2], Option<i64>)>,
    /// As JSON, like [`Own::last_step`].
    added: Option<&'a str>,
    has_history: bool,
    is_block: bool,
    is_exclusive: bool,
}

#[derive(Serialize, Deserialize)]
enum ManagerFields<'a> {
    Controller { kind: &'a str, name: &'a str },
    ArgoCD(Option<&'a str>),
    FluxHelmRelease(&'a str),
    FluxKustomization(&'a str),
    Helm(&'a str),
    Kubectl,
}

impl PackedClaim {
    /// The claim stays whole unless it unpacks to an equal one, so a field that is not packed is never lost.
    pub fn pack(claim: Arc<Claim>) -> Self {
        let bytes = to_bytes(&claim).filter(|[own, common]| from_bytes(own, common).as_ref() == Some(&claim));
        Self(bytes.map_or(Form::Whole(claim), |[own, common]| Form::Bytes {
            own: own.into(),
            common: common.into(),
        }))
    }

    /// Keeps only one copy of what the two have alike.
    pub fn share_with(&mut self, other: &Self) {
        if let (Form::Bytes { common, .. }, Form::Bytes { common: theirs, .. }) = (&mut self.0, &other.0)
            && common == theirs
        {
            *common = theirs.clone();
        }
    }

    /// For a command, which reads each claim often and ends soon.
    pub fn whole(claim: Arc<Claim>) -> Self {
        Self(Form::Whole(claim))
    }

    pub fn unpack(&self) -> Arc<Claim> {
        match &self.0 {
            Form::Whole(claim) => claim.clone(),
            // `pack` has shown that these bytes can be read.
            Form::Bytes { own, common } => Arc::new(from_bytes(own, common).unwrap_or_default()),
        }
    }

    pub fn name(&self) -> &str {
        match &self.0 {
            Form::Whole(claim) => &claim.id.name,
            Form::Bytes { own, .. } => postcard::from_bytes(own).unwrap_or_default(),
        }
    }

    /// For comparing names, which then need not be checked to be UTF-8.
    pub fn name_bytes(&self) -> &[u8] {
        match &self.0 {
            Form::Whole(claim) => claim.id.name.as_bytes(),
            Form::Bytes { own, .. } => postcard::from_bytes(own).unwrap_or_default(),
        }
    }

    pub fn request(&self) -> Size {
        match &self.0 {
            Form::Whole(claim) => claim.request,
            Form::Bytes { own, .. } => Size::from_bytes(head(own).3),
        }
    }

    pub fn uid(&self) -> &str {
        match &self.0 {
            Form::Whole(claim) => &claim.version.uid,
            Form::Bytes { own, .. } => head(own).1,
        }
    }

    pub fn volume(&self) -> Option<&str> {
        match &self.0 {
            Form::Whole(claim) => claim.volume.as_deref(),
            Form::Bytes { own, .. } => head(own).2,
        }
    }

    /// The claim, unless it is Bound.
    pub fn unbound(&self) -> Option<&Arc<Claim>> {
        match &self.0 {
            Form::Whole(claim) if claim.phase != Phase::Bound => Some(claim),
            _ => None,
        }
    }
}

fn head(bytes: &[u8]) -> (&str, &str, Option<&str>, u64) {
    postcard::from_bytes(bytes).unwrap_or_default()
}

fn to_bytes(claim: &Claim) -> Option<[Vec<u8>; 2]> {
    let added = claim.added.as_ref().and_then(|it| serde_json::to_string(it).ok());
    let last_step = claim.last_step.as_ref().and_then(|it| serde_json::to_string(it).ok());
    let own = Own {
        name: &claim.id.name,
        uid: &claim.version.uid,
        volume: claim.volume.as_deref(),
        request: claim.request.bytes(),
        resource_version: &claim.version.resource_version,
        last_step: last_step.as_deref(),
        status_second: claim.status_at.map(Timestamp::as_second),
        capacity: claim.capacity.map(Size::bytes),
        allocated: claim.allocated.map(Size::bytes),
    };
    let common = Common {
        namespace: &claim.id.namespace,
        class: claim.class.as_deref(),
        labels: claim.labels.iter().collect(),
        annotations: claim.annotations.iter().collect(),
        settings: claim.settings.as_ref().map(|it| it.iter().collect()),
        manager: claim.manager.as_deref().and_then(ManagerFields::of),
        owners: claim.owners.iter().map(|it| [&*it.kind, &it.name, &it.uid]).collect(),
        membership: (claim.membership.as_ref())
            .map(|it| ([&*it.set, &it.policy, &it.selector], it.served, it.unused)),
        attributes: (claim.attributes.as_ref())
            .map(|it| ([it.requested.as_deref(), it.current.as_deref()], it.since.map(Timestamp::as_second))),
        added: added.as_deref(),
        has_history: claim.has_history,
        is_block: claim.is_block,
        is_exclusive: claim.is_exclusive,
    };
    Some([postcard::to_stdvec(&own).ok()?, postcard::to_stdvec(&common).ok()?])
}

fn from_bytes(own: &[u8], common: &[u8]) -> Option<Claim> {
    let (own, common): (Own, Common) = (postcard::from_bytes(own).ok()?, postcard::from_bytes(common).ok()?);
    let time = |second: Option<i64>| Timestamp::from_second(second?).ok();
    let owner = |[kind, name, uid]: [&str; 3]| OwnerReference {
        kind: kind.into(),
        name: name.into(),
        uid: uid.into(),
    };
    Some(Claim {
        id: ObjectId::new(common.namespace, own.name),
        version: Version { uid: own.uid.into(), resource_version: own.resource_version.into() },
        phase: Phase::Bound,
        volume: own.volume.map(str::to_owned),
        class: common.class.map(str::to_owned),
        labels: common.labels.into_iter().collect(),
        annotations: common.annotations.into_iter().collect(),
        settings: common.settings.map(|it| Box::new(it.into_iter().collect())),
        manager: common.manager.map(|it| Box::new(it.into())),
        owners: common.owners.into_iter().map(owner).collect(),
        membership: common.membership.map(|([set, policy, selector], served, unused)| {
            let [uid, set, policy, selector] = [own.uid, set, policy, selector].map(Box::from);
            Box::new(Membership { version: 1, uid, set, policy, selector, served, unused })
        }),
        attributes: common.attributes.map(|(classes, since)| {
            let [requested, current] = classes.map(|class| class.map(str::to_owned));
            Box::new(Attributes { requested, current, status: None, error: None, since: time(since) })
        }),
        added: common.added.and_then(|json| serde_json::from_str(json).ok()),
        last_step: own.last_step.and_then(|json| serde_json::from_str(json).ok()),
        status_at: time(own.status_second),
        request: Size::from_bytes(own.request),
        capacity: own.capacity.map(Size::from_bytes),
        allocated: own.allocated.map(Size::from_bytes),
        has_history: common.has_history,
        is_block: common.is_block,
        is_exclusive: common.is_exclusive,
        ..Claim::default()
    })
}

impl<'a> ManagerFields<'a> {
    fn of(manager: &'a Manager) -> Option<Self> {
        Some(match manager {
            Manager::Controller { kind, name } => Self::Controller { kind, name },
            Manager::ArgoCD { application } => Self::ArgoCD(application.as_deref()),
            Manager::Flux { kind: "HelmRelease", name } => Self::FluxHelmRelease(name),
            Manager::Flux { name, .. } => Self::FluxKustomization(name),
            Manager::Helm { release } => Self::Helm(release),
            Manager::Kubectl => Self::Kubectl,
            Manager::Unknown => return None,
        })
    }
}

impl From<ManagerFields<'_>> for Manager {
    fn from(fields: ManagerFields) -> Self {
        match fields {
            ManagerFields::Controller { kind, name } => {
                Self::Controller { kind: kind.into(), name: name.into() }
            }
            ManagerFields::ArgoCD(application) => {
                Self::ArgoCD { application: application.map(str::to_owned) }
            }
            ManagerFields::FluxHelmRelease(name) => Self::Flux { kind: "HelmRelease", name: name.into() },
            ManagerFields::FluxKustomization(name) => Self::Flux { kind: "Kustomization", name: name.into() },
            ManagerFields::Helm(release) => Self::Helm { release: release.into() },
            ManagerFields::Kubectl => Self::Kubectl,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::keys;

    /// A claim at rest with this patch, and whether it is packed. In either form it must come back the same.
    fn is_packed(path: &[&str], value: Value) -> bool {
        let mut claim = json!({
            "metadata": {"name": "data-db-0", "namespace": "shop", "uid": "u", "labels": {"app": "db"}},
            "spec": {"volumeName": "v", "storageClassName": "gp3", "resources": {"requests": {"storage": "1Gi"}}},
            "status": {"phase": "Bound", "capacity": {"storage": "1Gi"}},
        });
        crate::json::put(&mut claim, path, value);
        let claim = Arc::new(Claim::deserialize(claim).unwrap());
        let packed = PackedClaim::pack(claim.clone());
        assert_eq!(
            (packed.unpack(), packed.name(), packed.uid(), packed.volume()),
            (claim, "data-db-0", "u", Some("v"))
        );
        matches!(packed.0, Form::Bytes { .. })
    }

    #[test]
    fn the_usual_claims_are_packed() {
        let annotated = |key, value: &str| is_packed(&["metadata", "annotations", key], value.into());
        assert!(annotated(keys::MEMBER, r#"{"version":1,"uid":"u","set":"db","policy":"p","selector":"s"}"#));
        let step = r#"{"version":1,"uid":"u","floor":"1Gi","at":"2027-01-01T00:00:00.5Z","cause":"Bytes"}"#;
        assert!(annotated(keys::AUTOSCALE, step));
        assert!(annotated(keys::ADDED_KEYS, r#"{"version":1,"labels":["app"]}"#));
        assert!(annotated("meta.helm.sh/release-name", "db"));
        assert!(is_packed(&["metadata", "labels", "kustomize.toolkit.fluxcd.io/name"], "apps".into()));
        assert!(is_packed(
            &["metadata", "ownerReferences"],
            json!([{"kind": "Cluster", "controller": true}])
        ));
        assert!(is_packed(&["spec", "volumeAttributesClassName"], "fast".into()));
    }

    #[test]
    fn a_claim_with_any_other_field_stays_whole() {
        assert!(!is_packed(&["status", "phase"], "Lost".into()));
        assert!(!is_packed(&["metadata", "finalizers"], json!(["example.com/keep"])));
        assert!(!is_packed(&["metadata", "annotations", keys::KEEP], "true".into()));
        assert!(!is_packed(&["spec", "resources", "requests", "storage"], "1500m".into()));
    }
}
