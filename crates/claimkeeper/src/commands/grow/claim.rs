//! `claimkeeper grow pvc/NAME`. It is one patch, so it needs no journal.

use claimkeeper_api::history::Author;
use claimkeeper_api::model::ObjectId;
use claimkeeper_api::{Finding, Reason, State, keys};
use claimkeeper_cluster::{Error, Patched, Survey};
use claimkeeper_plan::{Consent, GrowError, Intent, ObservedSet, Target, grow_intent, plan};
use serde_json::json;

use crate::args::{ChangeFlags, Choice, Named};
use crate::change_command::{Attempt, ChangeCommand};
use crate::exit::{Exit, Failure};
use crate::session::Session;

pub async fn grow(
    session: &Session,
    id: &ObjectId,
    target: Target,
    consent: Consent,
    flags: ChangeFlags,
) -> Result<Exit, Failure> {
    let cluster = &session.cluster;
    let mut command = ChangeCommand::new(session, flags, format!("pvc/{}", id.name));
    let (observed, survey) = observe(session, id).await?;
    let missing = || Choice::of(Named::Claim(id.name.clone())).not_found(&id.namespace, &survey);
    let is_lasting = |observed: &ObservedSet| !observed.set.labels.has(keys::TRANSFER);
    let mut observed = observed.filter(is_lasting).ok_or_else(missing)?;
    let intent = match grow_intent(&observed, None, target, consent, None) {
        Ok(intent) => intent,
        Err(GrowError::Refused(finding)) => return Ok(command.refuse(&finding)),
        Err(error) => return Err(Failure::bad_input(format!("claim {id}: {error}"))),
    };
    let draft = plan(&observed, &intent);
    cluster.add_denials(&mut observed, &draft, true).await?;
    let mut planned = plan(&observed, &intent);
    let claim = planned.claims.pop().ok_or_else(missing)?;
    command.add_details(json!({"claims": [claim], "managedBy": planned.managed_by}));
    match (&claim.change, claim.finding.reason) {
        _ if claim.stuck && claim.finding.state() == State::Ready => {
            return Ok(command.refuse(&Finding { reason: Reason::ClaimNotBound, ..claim.finding }));
        }
        _ if claim.stuck => return Ok(command.refuse(&claim.finding)),
        (None, Reason::AtSize | Reason::LargerThanWanted) => {
            return Ok(command.nothing_to_do(&format!(
                "claim {} has {}",
                id.name,
                claim.capacity.unwrap_or_default()
            )));
        }
        (None, _) => {
            command.plan(format!("It asks for {} already, so no new step is taken.", claim.requested))
        }
        (Some(_), _) => command
            .plan(format!("Its request goes from {} to {}. No pod restarts.", claim.requested, claim.wanted)),
    }
    let afterwards = match survey.set_with(id) {
        Some(set) => Some(format!(
            "the other claims of StatefulSet {} and its template stay as they are; to compare them: claimkeeper status {}",
            set.id.name,
            set.argument()
        )),
        None => claim.next_deploy,
    };
    afterwards.iter().for_each(|words| command.plan(format!("Afterwards: {words}")));
    if observed.set.is_paused() || observed.set.has_opted_out() {
        command.plan(
            "Warning: it is paused or has opted out, which stops only the operator and not this command.",
        );
    }
    planned.warnings.iter().for_each(|warning| command.plan(format!("Warning: {}", warning.message)));
    let author = Author { by: cluster.user_name().await, why: "claimkeeper grow".to_owned() };
    let uid = observed.set.version.uid.clone();
    command.run(async || step(session, (id, &uid), &intent, &author, afterwards.as_ref()).await).await
}

async fn observe(session: &Session, id: &ObjectId) -> Result<(Option<ObservedSet>, Survey), Error> {
    let survey = session.cluster.survey(&id.namespace, Some(&id.name)).await?;
    let mut observed = Vec::from_iter(survey.claim(id).and_then(|claim| survey.observed_claim(&claim)));
    if observed.iter().any(ObservedSet::depends_on_mounts) {
        session.cluster.add_pods_of_claims(&id.namespace, &mut observed).await?;
    }
    session.cluster.complete(&mut observed).await?;
    Ok((observed.pop(), survey))
}

async fn step(
    session: &Session,
    (id, uid): (&ObjectId, &str),
    intent: &Intent,
    author: &Author,
    afterwards: Option<&String>,
) -> Result<Attempt, Error> {
    // Consent is for the claim with this UID, and never for a later claim of the same name.
    let observed = observe(session, id).await?.0.filter(|observed| observed.set.version.uid == uid);
    let Some(claim) = observed.and_then(|observed| plan(&observed, intent).claims.pop()) else {
        return Ok(Attempt::Ended(Finding::new(Reason::ClaimTerminating, "the claim has been deleted")));
    };
    if claim.change.is_some() {
        return Ok(match session.cluster.patch_claim(&claim, author).await? {
            Patched::Denied(denial) => Attempt::Refused(denial.finding),
            Patched::Done(_) | Patched::Skipped => Attempt::Again,
        });
    }
    Ok(match claim.finding.state() {
        State::Ready => Attempt::Ended(Finding {
            next: afterwards.cloned(),
            ..claim.finding.about(&format!("pvc/{}", id.name))
        }),
        State::Blocked => Attempt::Ended(claim.finding),
        State::Progressing | State::Waiting | State::Outdated => Attempt::Waiting(claim.finding),
    })
}
