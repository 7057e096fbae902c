//! Whether a set may get templates of other names, and what its user should know of that.

use claimkeeper_api::json::items;
use claimkeeper_api::model::{Phase, Pod, Set, Template, UpdateStrategy, template_in};
use claimkeeper_api::{Finding, Reason, Span, TemplateNames};
use jiff::Timestamp;

use crate::operation::{RESTART_TIME, StopRules};
use crate::{Intent, Inventory, ObservedSet};

/// What follows this in a next step is of no use to a deploy.
pub(crate) const OR_FLAGS: &str = "; or give claimkeeper apply";

/// Whether the intent takes back the set's last change.
pub(crate) fn undoes(set: &Set, intent: &Intent) -> bool {
    !intent.names.is_empty() && TemplateNames::undoing(set).as_ref() == Some(&intent.names)
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().cloned().collect::<Vec<_>>().join(", ")
}

/// Why the set cannot have the intent's templates, as far as their names go.
pub(crate) fn refusal(set: &Set, intent: &Intent) -> Option<Finding> {
    let asked = TemplateNames::between(&set.templates, &intent.templates);
    let refuse = |message: String, next: String| {
        Some(Finding::new(Reason::TemplatesAddedOrRemoved, message).next(next))
    };
    if asked != intent.names.without_renames() {
        return Some(without_consent(&asked, &intent.names));
    }
    let strategy = match set.strategy {
        _ if asked.is_empty() => return None,
        UpdateStrategy::Rolling { partition } if partition > set.ordinals.start => {
            format!("partition {partition}")
        }
        UpdateStrategy::OnDelete if intent.names.gains() && !undoes(set, intent) => "OnDelete".to_owned(),
        _ if set.manager.is_controller() => {
            let message = format!(
                "{} owns the set, so Claimkeeper does not change which templates it has",
                set.manager
            );
            return refuse(message, "use that operator's own procedure".to_owned());
        }
        _ => {
            let mode =
                |template: Option<&Template>| template.map(|it| it.normalised()["spec"]["volumeMode"].take());
            let (old, new) = intent
                .names
                .rename
                .iter()
                .find(|(old, new)| mode(set.template(old)) != mode(intent.template(new)))?;
            let message = format!(
                "claim template {new} has another volumeMode than {old}, so it cannot take over its volumes"
            );
            return refuse(message, "keep the volumeMode".to_owned());
        }
    };
    refuse(
        format!("every pod has to restart for these claim templates, and the set's updateStrategy has {strategy}, which holds pods back"),
        "deploy this change with the updateStrategy RollingUpdate and no partition, and put yours back afterwards".to_owned(),
    )
}

fn without_consent(asked: &TemplateNames, allowed: &TemplateNames) -> Finding {
    let new: Vec<_> = asked.add.iter().filter(|name| allowed.rename.values().all(|it| it != *name)).collect();
    let gone: Vec<_> = asked.remove.iter().filter(|name| !allowed.rename.contains_key(*name)).collect();
    let changes = new
        .iter()
        .map(|name| format!("{name} is added"))
        .chain(gone.iter().map(|name| format!("{name} is removed")));
    let mut message = format!(
        "claim template {}, which restarts every pod and so takes consent",
        changes.collect::<Vec<_>>().join(", ")
    );
    let fields = [("add", &new), ("remove", &gone)].into_iter().filter(|(_, names)| !names.is_empty());
    let field = fields
        .clone()
        .map(|(verb, names)| format!("{verb}: [{}]", list(names.iter().copied())))
        .collect::<Vec<_>>()
        .join(", ");
    let flags: String = fields
        .flat_map(|(verb, names)| names.iter().map(move |name| format!(" --{verb}-template {name}")))
        .collect();
    let next = match (gone.first(), new.first()) {
        (Some(old), Some(name)) => {
            message += &format!(". Unless it is a rename, the claims of {name} would be EMPTY");
            format!(
                "to keep the data, first put templates: {{rename: {{{old}: {name}}}}} in the set's policy, or to start empty, templates: {{{field}}}\
                 {OR_FLAGS} --rename-template {old}={name}, or{flags}"
            )
        }
        _ => format!("first put templates: {{{field}}} in the set's policy{OR_FLAGS}{flags}"),
    };
    Finding::new(Reason::TemplatesAddedOrRemoved, message).next(next)
}

fn changes_pods(intent: &Intent) -> bool {
    intent.pods.as_ref().is_some_and(|pods| pods.from != pods.to)
}

/// The pods that will restart, in order.
pub(crate) fn restarts(set: &Set, intent: &Intent) -> Vec<String> {
    let pods = set.ordinals.clone().map(|ordinal| format!("{}-{ordinal}", set.id.name));
    match intent.names.gains() {
        true => pods.collect(),
        false if changes_pods(intent) && set.strategy != UpdateStrategy::OnDelete => pods.rev().collect(),
        false => Vec::new(),
    }
}

/// Each is short enough for a deploy tool's warning.
pub(crate) fn consequences(set: &Set, intent: &Intent) -> Vec<Finding> {
    let (names, mut lines) = (&intent.names, Vec::new());
    if names.gains() {
        lines.push(
            "the pods restart one at a time from the lowest ordinal up, whatever disruption.last says, since the StatefulSet controller \
             replaces no higher pod until the lower ones have their claims. Once begun, it waits for no further window"
                .to_owned(),
        );
    } else if !names.remove.is_empty() {
        lines.push(match set.strategy {
            UpdateStrategy::Rolling { .. } if changes_pods(intent) => {
                "the set's own rollout restarts the pods, outside the policy's windows and hooks".to_owned()
            }
            _ => "no pod is restarted, so each keeps its volume mounted until it is deleted".to_owned(),
        });
    }
    if !names.add.is_empty() {
        let instead = if names.remove.is_empty() {
            String::new()
        } else {
            format!(", and get nothing from those of {}", list(&names.remove))
        };
        lines.push(format!(
            "the claims of {} start EMPTY{instead}; one that exists already is used with what it holds",
            list(&names.add)
        ));
    }
    if !names.remove.is_empty() {
        lines.push(format!("no claim of {} is deleted; they become unused claims", list(&names.remove)));
    }
    let volumes = intent.pods.iter().flat_map(|pods| items(&pods.from["spec"]["volumes"]));
    for volume in
        volumes.filter(|volume| volume["name"].as_str().is_some_and(|name| names.add.contains(name)))
    {
        if let Some(kind) = ["emptyDir", "hostPath"].into_iter().find(|kind| volume[kind].is_object()) {
            let name = volume["name"].as_str().unwrap_or_default();
            lines.push(format!("the claims of {name} take the place of the {kind} volume {name}, whose contents do NOT come along"));
        }
    }
    lines.into_iter().map(|line| Finding::new(Reason::PodsWillRestart, line)).collect()
}

/// Why the restarts cannot begin now. They all have to fit in one window, since they cannot wait for another.
pub(crate) fn closed(set: &Set, intent: &Intent, rules: &StopRules, now: Timestamp) -> Option<Finding> {
    let count = u32::try_from(set.ordinals.len()).ok().filter(|count| *count > 0 && intent.names.gains())?;
    let settle = intent.consent.settle.unwrap_or(rules.settle);
    let expected =
        Span(RESTART_TIME.0.saturating_mul(count).saturating_add(settle.0.saturating_mul(count - 1)));
    rules.clone().with(intent.consent.overrides).closed(
        &format!("each pod of {}", set.id.name),
        expected,
        now,
    )
}

pub(crate) fn awaiting_volume(set: &Set) -> Finding {
    Finding::new(
        Reason::ClaimNotBound,
        "it gets the volume of its template's former name when its pod has stopped",
    )
    .next(format!("if nothing is at work on that: claimkeeper resume {}", set.argument()))
}

/// Whether [`is_stalled`] is worth reading the pods for.
pub fn may_be_stalled(observed: &ObservedSet) -> bool {
    let set = &observed.set;
    let present = observed.members.iter().filter(|member| set.ordinals.contains(&member.ordinal)).count();
    !set.standalone
        && !set.terminating
        && set.is_observed()
        && (!set.is_rolled_out
            || (present < set.templates.len() * set.ordinals.len() && set.steady)
            || observed.members.iter().any(|member| member.claim.awaits_rename()))
}

/// Whether the set is in the middle of a change of its templates' names, so that its controller cannot go on.
/// An error if restarting its pods would take one off its data, as after a rename by hand.
pub fn is_stalled(observed: &ObservedSet, pods: &[Pod], inventory: &Inventory) -> Result<bool, Finding> {
    let set = &observed.set;
    let is_replica =
        |pod: &&Pod| set.pod_ordinal(&pod.name).is_some_and(|ordinal| set.ordinals.contains(&ordinal));
    let lacking: Vec<_> =
        pods.iter().filter(is_replica).filter(|pod| !pod.terminating && !set.has_its_claims(pod)).collect();
    let gets_volume =
        |claim: &str| observed.members.iter().any(|it| it.claim.id.name == claim && it.claim.awaits_rename());
    let is_bound = |claim: &str| inventory.claims.get(claim).is_some_and(|it| it.phase == Phase::Bound);
    lacking.iter().find_map(|pod| would_start_empty(set, pod, gets_volume, is_bound)).map_or(Ok(()), Err)?;
    Ok(!lacking.is_empty() || observed.members.iter().any(|member| member.claim.awaits_rename()))
}

/// For a pod that would lose one claim and get another, unless that one waits for its volume or the set's last change says so.
/// Both tests take the name of a claim.
pub(super) fn would_start_empty(
    set: &Set,
    pod: &Pod,
    gets_volume: impl Fn(&str) -> bool,
    is_bound: impl Fn(&str) -> bool,
) -> Option<Finding> {
    let undo = TemplateNames::undoing(set).unwrap_or_default();
    let name = |template: &str| format!("{template}-{}", pod.name);
    let mounted = pod
        .claims
        .iter()
        .filter(|claim| is_bound(claim))
        .filter_map(|claim| template_in(claim, &set.id.name));
    let awaits_rename = |new: &str| gets_volume(&name(new));
    // Each claim that waits takes over the volume of one that the pod loses.
    let renamed = set.templates.iter().filter(|it| awaits_rename(&it.name)).count();
    let old = mounted.filter(|it| set.template(it).is_none() && !undo.add.contains(*it)).nth(renamed)?;
    let new = set
        .templates
        .iter()
        .map(|it| &it.name)
        .find(|it| !pod.claims.contains(&name(it)) && !undo.remove.contains(*it) && !awaits_rename(it))?;
    let message = format!(
        "pod {} has its data on {}, and the set now has the template {new} in place of {old}. Its next pod would start on an EMPTY volume",
        pod.name,
        name(old)
    );
    let next = format!(
        "put {old} back, which leaves that data in place: claimkeeper apply -f PREVIOUS_MANIFEST -n {} --add-template {old} --remove-template {new} --during-rollout; \
         then delete the empty claims of {new}, and rename with --rename-template",
        set.id.namespace
    );
    Some(Finding::new(Reason::TemplatesAddedOrRemoved, message).next(next))
}
