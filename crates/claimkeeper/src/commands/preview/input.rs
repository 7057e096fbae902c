//! Reads the policies of `plan --policy`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use claimkeeper_api::model::{ObjectId, Version};
use claimkeeper_api::policy::{Action, CLUSTER_CRD, CRD, Policy, Spec, Status};
use claimkeeper_manifest::ManifestPolicy;
use claimkeeper_plan::policy_fault;
use serde::Deserialize;
use serde_json::Value;

use crate::commands::apply::open;
use crate::exit::Failure;
use crate::session::Session;

pub fn read(paths: &[PathBuf]) -> Result<Vec<(ManifestPolicy, Spec)>, Failure> {
    let schemas = [CRD, CLUSTER_CRD].map(|crd| {
        let crd: Value = serde_saphyr::from_str(crd).unwrap_or_default();
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone()
    });
    let mut all = Vec::new();
    for path in paths {
        let (name, input) = open(path, "--policy")?;
        let policies =
            claimkeeper_manifest::read_policies(&name, input, &schemas).map_err(Failure::bad_input)?.policies;
        if policies.is_empty() {
            return Err(Failure::bad_input(format!("{name} holds no VolumePolicy or ClusterVolumePolicy"))
                .next("for the manifests of StatefulSets: claimkeeper plan -f FILE"));
        }
        for policy in policies {
            let spec = Spec::deserialize(&policy.spec).map_err(|error| error.to_string());
            let spec = spec.and_then(|spec| broken_rule(&spec).map_or(Ok(spec), |rule| Err(rule.to_owned())));
            let spec = spec.map_err(|cause| Failure::bad_input(format!("{}: {cause}", policy.location)))?;
            all.push((policy, spec));
        }
    }
    Ok(all)
}

/// Those of the schema's rules in CEL that change what a policy does.
fn broken_rule(spec: &Spec) -> Option<&'static str> {
    let (_, earlier) = spec.claims.split_last().unzip();
    let earlier = earlier.unwrap_or_default();
    if !spec.selects_sets() && spec.claim_selector.is_none() {
        Some("give selector, statefulSets or claimSelector; selector: {} is every set")
    } else if spec.unused.action == Action::Pool && spec.unused.pooled_templates().next().is_none() {
        Some(
            "action Pool hands data to other replicas, so name the disposable claim templates in unused.templates",
        )
    } else if spec.claims.iter().any(|rule| rule.autoscale.is_some_and(|it| rule.size > Some(it.max))) {
        Some("autoscale.max must not be below size")
    } else if earlier.iter().any(|rule| rule.matches_every_claim()) {
        Some("the first entry of claims that matches wins, so one that matches every claim must come last")
    } else {
        None
    }
}

/// By where each would be stored. A dry run is taken as the real thing, since that is what it is a trial of.
pub fn by_id(
    session: &Session,
    read: Vec<(ManifestPolicy, Spec)>,
) -> Result<BTreeMap<ObjectId, Policy>, Failure> {
    let mut all = BTreeMap::<ObjectId, Policy>::new();
    for (ManifestPolicy { name, namespace, is_cluster_wide, location, .. }, spec) in read {
        let namespace =
            if is_cluster_wide { String::new() } else { namespace.unwrap_or(session.namespace.clone()) };
        let (id, spec) = (ObjectId::new(namespace, name), Spec { dry_run: false, ..spec });
        let policy = Policy {
            id: id.clone(),
            version: Version::default(),
            generation: 0,
            created: claimkeeper_cluster::clock::now(),
            schedule: spec.snapshots.schedule().ok().flatten().map(Into::into),
            spec: Ok(spec),
            status: Status::default(),
        };
        let refuse = |cause: &str| Failure::bad_input(format!("{location}: {} {cause}", policy.title()));
        if session.namespace_was_given && !is_cluster_wide && id.namespace != session.namespace {
            return Err(refuse(&format!("is not in namespace {}", session.namespace))
                .next("leave out -n, or make the two agree"));
        }
        if let Some(fault) = policy_fault(&policy) {
            return Err(refuse(&format!("is invalid: {}", fault.message)));
        }
        if all.get(&id).is_some_and(|first| *first != policy) {
            return Err(refuse("is also given with another spec; keep one of them"));
        }
        all.insert(id, policy);
    }
    Ok(all)
}
