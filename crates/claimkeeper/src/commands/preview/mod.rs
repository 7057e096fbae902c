//! `claimkeeper plan --policy`: what the operator would do today if these policies were in force.

mod input;
mod render;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use claimkeeper_api::keys::AUTORESIZER_PREFIX;
use claimkeeper_api::model::{Manager, ObjectId, Quota};
use claimkeeper_api::policy::Policy;
use claimkeeper_api::{Reason, Size, State};
use claimkeeper_cluster::usage::Prometheus;
use claimkeeper_cluster::{Error, Survey, clock};
use claimkeeper_plan::recover::assess;
use claimkeeper_plan::unused::Verdict;
use claimkeeper_plan::{ClaimPlan, EffectivePolicy, Intent, ObservedSet, standalone, warnings};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use crate::args::{Annotations, Choice, PrometheusFlags};
use crate::exit::{Exit, Failure};
use crate::observe::{chosen, complete};
use crate::session::Session;
use crate::terminal::Text;
use crate::usage::Meter;

#[derive(Args)]
pub struct Preview {
    /// In place of -f: a file of VolumePolicies or ClusterVolumePolicies, or - for standard input; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with_all = ["filename", "selector"])]
    policy: Vec<PathBuf>,
    #[command(flatten)]
    annotations: Annotations,
    #[command(flatten)]
    meter: Meter,
    #[command(flatten, next_help_heading = "For usage, in place of the operator and the kubelets")]
    prometheus: PrometheusFlags,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    claims: Vec<Selected>,
    /// What a policy selects, and another one governs.
    governed_by_others: Vec<Beaten>,
    totals: Totals,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Selected {
    namespace: String,
    stateful_set: Option<String>,
    managed_by: Manager,
    /// Its kind and name, unless annotations apply.
    policy: Option<String>,
    #[serde(flatten)]
    plan: ClaimPlan,
    #[serde(skip_serializing_if = "Option::is_none")]
    removal: Option<Removal>,
}

#[derive(Serialize)]
struct Removal {
    action: RemovalKind,
    at: Timestamp,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
enum RemovalKind {
    Delete,
    Pool,
    /// By an empty one, since its volume is lost.
    Replace,
}

#[derive(Serialize)]
struct Beaten {
    namespace: String,
    object: String,
    by: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    namespaces: usize,
    sets: usize,
    claims: usize,
    standalone_claims: usize,
    grow: usize,
    grow_by: Size,
    /// Those that get labels, annotations or an attributes class.
    modify: usize,
    /// Those that are deleted, pooled or replaced, now or once their time has passed.
    delete: usize,
    delete_size: Size,
    blocked: usize,
    usage_not_read: usize,
}

impl Preview {
    pub async fn run(
        mut self,
        session: impl Future<Output = Result<Session, Failure>>,
    ) -> Result<Exit, Failure> {
        // Bad input is reported whether or not there is a cluster to talk to.
        let read = input::read(&self.policy)?;
        let prometheus =
            self.prometheus.access()?.map(Prometheus::new).transpose().map_err(Failure::bad_input)?;
        let session = &session.await?;
        let (cluster, policies) = (&session.cluster, input::by_id(session, read)?);
        let namespaces: BTreeSet<_> = policies.keys().map(|id| id.namespace.as_str()).collect();
        let namespace = match namespaces.first().filter(|_| namespaces.len() == 1) {
            _ if session.namespace_was_given => &session.namespace,
            only => only.copied().unwrap_or_default(),
        };
        let (mut survey, journals) =
            futures::try_join!(cluster.survey(namespace, None), session.journals(namespace))?;
        let mut outcome = Outcome::default();
        let unseen = cluster.add_policies(namespace, &mut survey).await?;
        outcome.warnings.extend(
            unseen.map(|it| format!("you may not list {it}, so a policy that beats these may be left out")),
        );
        let labels = if namespaces.contains("") {
            cluster.namespace_labels(namespace).await?
        } else {
            BTreeMap::new()
        };
        policies.values().for_each(|policy| survey.add_policy(policy.clone(), &labels));
        survey.read_annotations(self.annotations.tools());

        let mut observed_sets = chosen(&survey, &Choice::default(), &journals);
        observed_sets.retain(|observed| outcome.concerns(&survey, observed, &policies));
        complete(
            session,
            namespace,
            &survey,
            &mut observed_sets,
            prometheus.is_none().then_some(&mut self.meter),
        )
        .await?;
        if let Some(prometheus) = &prometheus {
            self.meter.read_prometheus(prometheus, &mut observed_sets).await;
        }
        outcome.warn_of_misses(&survey, &policies);
        let mut quotas = BTreeMap::new();
        for mut observed in observed_sets {
            let Some(effective) = survey.followed(&observed.set) else { continue };
            outcome.add(&mut observed, &effective, &mut quotas);
        }
        if policies.values().flat_map(|policy| &policy.spec).any(|spec| spec.unused != Default::default()) {
            outcome.add_clean_up(session, namespace, &survey, &policies).await?;
        }
        outcome.sum_up(self.meter.trouble.as_deref());
        Text::document(session.format, &outcome)
            .unwrap_or_else(|| render::outcome(&outcome, session.format))
            .to_stdout();
        Ok(Exit::Done)
    }
}

impl Outcome {
    /// Whether one of the policies, or an annotation, would govern it. Notes it if they would lose to another.
    fn concerns(
        &mut self,
        survey: &Survey,
        observed: &ObservedSet,
        policies: &BTreeMap<ObjectId, Policy>,
    ) -> bool {
        let Some(effective) = survey.followed(&observed.set) else { return false };
        match effective.policies.iter().position(|policy| policies.contains_key(&policy.id)) {
            None => effective.policies.is_empty() && effective.other_tools.any(),
            Some(0) => true,
            Some(_) => {
                self.governed_by_others.push(Beaten {
                    namespace: observed.set.id.namespace.clone(),
                    object: observed.set.subject().to_string(),
                    by: effective.choice().unwrap_or_default(),
                });
                false
            }
        }
    }

    /// What is written in a policy or an annotation, and has no effect.
    fn warn_of_misses(&mut self, survey: &Survey, policies: &BTreeMap<ObjectId, Policy>) {
        let claims =
            || survey.namespaces.values().flat_map(|it| it.claims.values().map(move |claim| (it, claim)));
        for rule in policies.values().flat_map(|policy| &policy.spec).flat_map(|spec| &spec.claims) {
            let class = rule
                .storage_class_name
                .iter()
                .filter(|name| claims().all(|(_, it)| it.class.as_ref() != Some(name)));
            self.warnings.extend(class.map(|name| format!("no claim has the storageClassName {name}")));
            let label = rule.level_by.iter().filter(|label| claims().all(|(_, it)| !it.labels.has(label)));
            self.warnings
                .extend(label.map(|label| format!("no claim has the label {label} that levelBy names")));
        }
        for policy in policies.values() {
            let Some(spec) = policy.spec.as_ref().ok().filter(|spec| spec.stateful_sets.is_some()) else {
                continue;
            };
            let mut sets = survey
                .sets()
                .filter(|set| policy.is_cluster_wide() || set.id.namespace == policy.id.namespace);
            if !sets.any(|set| spec.may_select(&set.id.name)) {
                self.warnings.push(format!(
                    "no StatefulSet has a name that {} lists under statefulSets",
                    policy.title()
                ));
            }
        }
        for (inventory, claim) in claims().filter(|(it, _)| it.other_tools.pvc_autoresizer) {
            let class = survey.classes.as_ref().and_then(|all| all.get(claim.class.as_ref()?));
            let cause = match class.is_some_and(|class| class.enables_autoresizer) {
                _ if !claim.has_annotation_under(AUTORESIZER_PREFIX)
                    || inventory.other_tools.volume_autoscaler =>
                {
                    continue;
                }
                false => format!("its class lacks {AUTORESIZER_PREFIX}enabled"),
                true if claim.annotation(&format!("{AUTORESIZER_PREFIX}storage_limit")).is_some() => continue,
                true => format!("it lacks {AUTORESIZER_PREFIX}storage_limit"),
            };
            self.warnings
                .push(format!("the annotations of claim {} have no effect, since {cause}", claim.id));
        }
    }

    /// `quotas` has what the plans so far leave of each namespace's.
    fn add(
        &mut self,
        observed: &mut ObservedSet,
        effective: &EffectivePolicy,
        quotas: &mut BTreeMap<String, Option<Vec<Quota>>>,
    ) {
        let set = observed.set.clone();
        quotas.get(&set.id.namespace).inspect(|left| observed.quotas.clone_from(left));
        let mut plan = effective.plan(observed, &effective.intent(&set));
        quotas.insert(set.id.namespace.clone(), plan.quotas_left.clone());
        let recovery = (!set.standalone && effective.spec().is_some())
            .then(|| assess(observed, effective, clock::now(), || None));
        let (awaited, due) = recovery.map(|it| (it.awaited, it.due)).unwrap_or_default();
        plan.overlay(awaited);
        warnings::add(&mut plan, observed, Some(effective));
        let unread: BTreeSet<_> = warnings::unread(observed).map(|(claim, _)| &claim.id.name).collect();
        let is_followed = |claim: &ClaimPlan| {
            effective.spec().is_some()
                || claim.autoscale.is_some()
                || claim.finding.reason == Reason::AnnotationInvalid
        };
        for mut claim in
            plan.claims.into_iter().filter(|claim| is_followed(claim) && !claim.claim.has_opted_out())
        {
            claim.usage_not_read = (claim.autoscale.is_some() && unread.contains(&claim.name))
                .then(|| "no current sample".to_owned());
            let later = standalone::future_obstacle(observed, &claim.claim)
                .filter(|_| claim.autoscale.is_some() && !claim.stuck);
            self.warnings.extend(
                later.map(|cause| format!("claim {} will not grow when it fills: {cause}", claim.claim.id)),
            );
            let is_replaced = due
                .as_ref()
                .is_some_and(|it| it.claims.iter().any(|lost| lost.uid == claim.claim.version.uid));
            let message = "its volume is lost, so it gets an EMPTY one".to_owned();
            self.claims.push(Selected {
                namespace: set.id.namespace.clone(),
                stateful_set: (!set.standalone).then(|| set.id.name.clone()),
                managed_by: set.manager.clone(),
                policy: effective.policies.first().map(|policy| policy.title()),
                removal: is_replaced.then(|| Removal {
                    action: RemovalKind::Replace,
                    at: clock::now(),
                    message,
                }),
                plan: claim,
            });
        }
    }

    /// A policy also judges the claims that are recorded as its own, and whose set has gone.
    async fn add_clean_up(
        &mut self,
        session: &Session,
        namespace: &str,
        survey: &Survey,
        policies: &BTreeMap<ObjectId, Policy>,
    ) -> Result<(), Error> {
        let mut sightings = session.cluster.observe_namespaces(namespace).await?;
        let positions: BTreeMap<_, _> =
            self.claims.iter().enumerate().map(|(at, it)| (it.plan.claim.id.clone(), at)).collect();
        for (name, inventory) in &survey.namespaces {
            let mut seen = sightings.remove(name).unwrap_or_default();
            seen.inventory.policies.clone_from(&inventory.policies);
            for claim in inventory.claims.values() {
                let Some(unused) = seen.judge(&claim, survey.classes.as_ref()) else { continue };
                let Some((_, at)) = unused.disposal else { continue };
                let action =
                    if unused.verdict == Verdict::Pool { RemovalKind::Pool } else { RemovalKind::Delete };
                let removal = Some(Removal { action, at, message: unused.finding.message.clone() });
                if let Some(selected) =
                    positions.get(&claim.id).and_then(|position| self.claims.get_mut(*position))
                {
                    selected.removal = removal;
                    continue;
                }
                let recorded =
                    claim.membership.as_ref().and_then(|record| inventory.policies.get(&*record.policy));
                let policy = recorded
                    .filter(|it| policies.contains_key(&it.id) && survey.set_with(&claim.id).is_none());
                let Some((policy, observed)) = policy.zip(survey.observed_claim(&claim)) else { continue };
                let plan = claimkeeper_plan::plan(&observed, &Intent::as_is(&observed.set)).claims.pop();
                self.claims.extend(plan.map(|plan| Selected {
                    namespace: name.clone(),
                    stateful_set: unused.set,
                    managed_by: Manager::Unknown,
                    policy: Some(policy.title()),
                    plan: ClaimPlan { finding: unused.finding, ..plan },
                    removal,
                }));
            }
        }
        Ok(())
    }

    fn sum_up(&mut self, trouble: Option<&str>) {
        let (claims, totals) = (&self.claims, &mut self.totals);
        totals.namespaces = claims.iter().map(|it| &it.namespace).collect::<BTreeSet<_>>().len();
        totals.sets = claims
            .iter()
            .filter_map(|it| Some((&it.namespace, it.stateful_set.as_ref()?)))
            .collect::<BTreeSet<_>>()
            .len();
        totals.claims = claims.len();
        for Selected { stateful_set, plan, removal, .. } in claims {
            let change = plan.change.clone().unwrap_or_default();
            let more = change.size.unwrap_or_default().saturating_sub(plan.requested);
            totals.standalone_claims += usize::from(stateful_set.is_none());
            totals.grow += usize::from(more > Size::ZERO);
            totals.grow_by = totals.grow_by.saturating_add(more);
            totals.modify +=
                usize::from(change.changes_metadata() || change.volume_attributes_class_name.is_some());
            totals.delete += usize::from(removal.is_some());
            totals.delete_size =
                totals.delete_size.saturating_add(removal.as_ref().and(plan.capacity).unwrap_or_default());
            totals.blocked += usize::from(plan.finding.state() == State::Blocked);
            totals.usage_not_read += usize::from(plan.usage_not_read.is_some());
        }
        if totals.usage_not_read > 0 {
            let (number, cause) = (totals.usage_not_read, trouble.unwrap_or("no kubelet reports on them"));
            self.warnings.push(format!(
                "usage was not read for {number} of the autoscaled claims, so more may grow: {cause}"
            ));
        }
    }
}
