//! Replicas that have, or would get, less room than their peers.

use claimkeeper_api::model::Template;
use claimkeeper_api::{Finding, Reason, Size};

use crate::claim::grow_command;
use crate::{EffectivePolicy, Member, ObservedSet, Remark};

/// The size of the largest claim in use, unless the policy brings every other claim of the template up to that.
fn unmatched_size(
    observed: &ObservedSet,
    template: &str,
    effective: Option<&EffectivePolicy>,
) -> Option<Size> {
    let claims = observed.in_use().filter(|member| member.template == template).map(|member| &member.claim);
    let largest = claims.filter_map(|claim| Some(claim.request.min(claim.capacity?))).max()?;
    let is_raised = |member: &Member| {
        let rule = effective.and_then(|effective| effective.rule(member));
        member.claim.has_opted_out() || rule.is_some_and(|rule| rule.levels() || rule.size >= Some(largest))
    };
    let is_matched = observed.in_use().filter(|member| member.template == template).all(is_raised);
    // In the middle of a migration, replicas are meant to differ.
    (!is_matched && effective.is_none_or(|effective| effective.migration.is_none())).then_some(largest)
}

pub(crate) fn template_too_small(
    observed: &ObservedSet,
    template: &Template,
    effective: Option<&EffectivePolicy>,
) -> Option<Finding> {
    let largest =
        unmatched_size(observed, &template.name, effective).filter(|largest| *largest > template.size)?;
    let message = format!(
        "a new replica gets {} from claim template {}, and the others have up to {largest}",
        template.size, template.name
    );
    let next = format!(
        "to keep {largest}, put it in {}, or set level: true in a VolumePolicy; to shrink the claims to {}: claimkeeper migrate {} --template {} --shrink",
        observed.set.source(),
        template.size,
        observed.set.argument(),
        template.name
    );
    Some(Finding::new(Reason::TemplateSmaller, message).next(next))
}

pub fn uneven_sizes(observed: &ObservedSet, effective: Option<&EffectivePolicy>) -> Vec<Remark> {
    let (set, mut remarks) = (&observed.set, Vec::new());
    for template in set.wanted_templates() {
        let Some(too_small) = template_too_small(observed, &template, effective) else { continue };
        remarks.push(Remark::new(&set.id.namespace, format!("sts/{}", set.id.name), too_small));
        let largest = unmatched_size(observed, &template.name, effective).unwrap_or_default();
        for member in observed.in_use().filter(|member| member.template == template.name) {
            let size = member.claim.request.max(member.claim.capacity.unwrap_or_default());
            if size < largest {
                let finding = Finding::new(
                    Reason::SmallerThanPeers,
                    format!("it has {size}, and another replica has {largest}"),
                );
                let finding = finding.next(grow_command(set, &template.name, largest));
                remarks.push(Remark::new(
                    &set.id.namespace,
                    format!("pvc/{}", member.claim.id.name),
                    finding,
                ));
            }
        }
    }
    remarks
}
