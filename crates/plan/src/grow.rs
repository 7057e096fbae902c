//! Turns `grow --to` or `grow --by` into an intent with a fixed size.

use std::str::FromStr;

use claimkeeper_api::model::{Claim, Set, Template};
use claimkeeper_api::{Finding, Reason, Size};
use serde::{Deserialize, Serialize};

use crate::claim::{is_correctable, is_under_way};
use crate::{Consent, Goal, Intent, ObservedSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    To(Size),
    By(Size),
    ByPercent(u32),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GrowError {
    #[error("it has no claim templates")]
    NoTemplates,
    #[error("it has several claim templates; choose one with --template: {}", .0.join(", "))]
    SeveralTemplates(Vec<String>),
    #[error("it has no claim template {wanted:?}, only {}", .known.join(", "))]
    UnknownTemplate { wanted: String, known: Vec<String> },
    #[error("{}", .0.message)]
    Refused(Finding),
}

impl Target {
    /// Reads the value of `--by`: a size or a whole percentage.
    pub fn step(typed: &str) -> Result<Self, String> {
        let Some(percent) = typed.trim().strip_suffix('%') else {
            return Size::from_typed(typed).map(Self::By).map_err(|error| error.to_string());
        };
        match u32::from_str(percent.trim()) {
            Ok(percent @ 1..) => Ok(Self::ByPercent(percent)),
            _ => Err("a percentage is a whole number above zero, such as 25%".to_owned()),
        }
    }
}

/// `unfinished` is the intent of an open journal. It is carried on, and the same `--by` keeps its meaning.
pub fn grow_intent(
    observed: &ObservedSet,
    template: Option<&str>,
    target: Target,
    consent: Consent,
    unfinished: Option<&Intent>,
) -> Result<Intent, GrowError> {
    let templates = observed.set.wanted_templates();
    let template = choose_template(&templates, template)?;
    let name = template.name.as_str();
    let earlier = unfinished.and_then(|intent| intent.goals.get(name));
    let step = |grown: &dyn Fn(Size) -> Size| {
        let settled = earlier
            .filter(|goal| goal.typed == Some(target))
            .map(|goal| goal.size)
            .or(resize_under_way(observed, name));
        let largest = observed.claims_of(name).filter_map(|claim| claim.capacity).max();
        settled.unwrap_or_else(|| grown(largest.unwrap_or(template.size)))
    };
    let size = match target {
        Target::To(size) => size,
        Target::By(more) => step(&|now| now.saturating_add(more)),
        Target::ByPercent(percent) => {
            step(&|now| now.saturating_add(now.percent(percent)).round_up_to(Size::MIB))
        }
    };

    let correcting = observed.claims_of(name).any(|claim| is_correctable(claim, size));
    let smallest = observed.claims_of(name).min_by_key(|claim| claim.request);
    if !correcting && size < smallest.map_or(template.size, |claim| claim.request) {
        return Err(GrowError::Refused(would_shrink(&observed.set, size, template, smallest)));
    }

    let as_it_is = || Intent { templates: templates.clone(), ..Intent::default() };
    let mut intent = Intent { consent, ..unfinished.cloned().unwrap_or_else(as_it_is) };
    intent
        .goals
        .insert(name.to_owned(), Goal { size, typed: Some(target), ..earlier.cloned().unwrap_or_default() });
    for wanted in intent.templates.iter_mut().filter(|wanted| wanted.name == name && wanted.size != size) {
        // A template only goes down along with a size that the driver will not give.
        *wanted = wanted.with_size(if correcting { size } else { size.max(template.size) });
    }
    Ok(intent)
}

pub fn choose_template<'a>(
    templates: &'a [Template],
    wanted: Option<&str>,
) -> Result<&'a Template, GrowError> {
    let known = || templates.iter().map(|template| template.name.clone()).collect();
    match (templates, wanted) {
        ([], _) => Err(GrowError::NoTemplates),
        ([only], None) => Ok(only),
        (_, None) => Err(GrowError::SeveralTemplates(known())),
        (_, Some(wanted)) => (templates.iter().find(|template| template.name == wanted))
            .ok_or_else(|| GrowError::UnknownTemplate { wanted: wanted.to_owned(), known: known() }),
    }
}

/// Some claims may have finished already, and a step from their new capacity would be a second step.
fn resize_under_way(observed: &ObservedSet, template: &str) -> Option<Size> {
    let members = observed.members.iter().filter(|member| member.template == template);
    members.filter(|member| is_under_way(observed, member)).map(|member| member.claim.request).max()
}

fn would_shrink(set: &Set, size: Size, template: &Template, smallest: Option<&Claim>) -> Finding {
    let finding =
        |what| Finding::new(Reason::WouldShrink, format!("{size} is below {what}, and volumes only grow"));
    match smallest {
        Some(claim) if claim.may_lower_request() => {
            let capacity = claim.capacity.unwrap_or_default();
            let message =
                format!("a rejected request can only be lowered to more than the present {capacity}");
            Finding::new(Reason::WouldShrink, message).next(format!("ask for a size above {capacity}"))
        }
        Some(claim) if template.name.is_empty() => {
            finding(format!("the claim's {}", claim.request)).next(format!("ask for more than {}", claim.request))
        }
        Some(claim) => {
            finding(format!("every claim of template {} (the smallest is {})", template.name, claim.request))
                .next(
                    format!("to shrink them by copying: claimkeeper migrate {} --template {} --size {size}; to give only new replicas less, change the manifest and run: claimkeeper apply -f FILE", set.argument(), template.name)
                )
        }
        None => finding(format!("the {} of template {}", template.size, template.name))
            .next("to give new replicas less, change the manifest and run: claimkeeper apply -f FILE"),
    }
}
