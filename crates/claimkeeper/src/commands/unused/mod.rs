//! `claimkeeper unused`

mod delete;
mod kept;
mod purge;

use claimkeeper_api::model::ObjectId;
use claimkeeper_api::{Finding, Size, State};
use claimkeeper_cluster::Error;
use claimkeeper_plan::unused::{UnusedStatus, Verdict};
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use self::kept::{Kept, kept};
use super::restore::awaiting_restore;

use crate::exit::{Exit, Failure};
use crate::session::Session;
use crate::terminal::{Format, Text, age, cell, count, optional_cell};

#[derive(Args)]
pub struct Unused {
    #[command(subcommand)]
    action: Option<Action>,
    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Delete claims that nothing uses, and set their volumes aside
    Delete(delete::Delete),
    /// End a set-aside volume's time now. If its own reclaim policy is Delete, its disk is destroyed
    Purge(purge::Purge),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    #[serde(flatten)]
    pub id: ObjectId,
    set: Option<String>,
    /// Nothing but its name suggests that it is a StatefulSet's.
    guessed: bool,
    size: Size,
    volume: Option<String>,
    idle_since: Option<Timestamp>,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub finding: Finding,
}

/// An empty namespace means all of them.
pub async fn leftovers(session: &Session, namespace: &str) -> Result<Vec<Leftover>, Error> {
    let cluster = &session.cluster;
    // The claims first, so that a set which is created meanwhile does not look absent.
    let survey = cluster.survey(namespace, None).await?;
    let mut sightings = cluster.observe_namespaces(namespace).await?;
    let claims = survey.namespaces.values().flat_map(|inventory| inventory.claims.unbound());
    let mut restores = awaiting_restore(cluster, claims.map(|claim| &**claim)).await?;
    let mut found = Vec::new();
    for (namespace, inventory) in &survey.namespaces {
        let observed = sightings.remove(namespace).unwrap_or_default();
        found.extend(inventory.claims.values().filter_map(|claim| {
            let UnusedStatus { set, is_guess, verdict, finding, idle, .. } =
                observed.judge(&claim, survey.classes.as_ref())?;
            let idle_since = idle.filter(|idle| Some(*idle) == claim.idle()).map(|idle| idle.since);
            Some(Leftover {
                id: claim.id.clone(),
                set,
                guessed: is_guess,
                size: claim.capacity.unwrap_or_default(),
                volume: claim.volume.clone(),
                idle_since,
                verdict,
                // If its policy is going to delete the claim, that matters more than why it is Pending.
                finding: restores
                    .remove(&claim.id)
                    .filter(|_| matches!(verdict, Verdict::Keep | Verdict::InUse))
                    .unwrap_or(finding),
            })
        }));
    }
    Ok(found)
}

fn total(sizes: impl Iterator<Item = Size>) -> Size {
    sizes.fold(Size::ZERO, Size::saturating_add)
}

fn tally(number: usize, noun: &str, size: Size) -> String {
    match (number, size) {
        (0, _) => "none".to_owned(),
        (_, Size::ZERO) => format!("{}, with no volume", count(number, noun)),
        _ => format!("{}, {size}", count(number, noun)),
    }
}

impl Unused {
    pub fn deletes(&self) -> bool {
        self.action.is_some()
    }

    pub async fn run(mut self, session: &Session) -> Result<Exit, Failure> {
        match self.action.take() {
            Some(Action::Delete(delete)) if self.all_namespaces && delete.is_bulk() => {
                return Err(Failure::bad_input(
                    "-A only lists; claims are deleted in one namespace at a time",
                )
                .next("give -n NAMESPACE"));
            }
            Some(Action::Delete(delete)) => return delete.run(session).await,
            Some(Action::Purge(purge)) => return purge.run(session).await,
            None => {}
        }
        let namespace = if self.all_namespaces { "" } else { &session.namespace };
        let claims = leftovers(session, namespace).await?;
        let volumes = kept(&session.cluster, namespace).await?;
        let unused = || claims.iter().filter(|claim| claim.verdict != Verdict::InUse);
        let claim_size = total(unused().map(|claim| claim.size));
        let volume_size = volumes.as_ref().map(|volumes| total(volumes.iter().map(|volume| volume.size)));
        let totals = json!({"claims": unused().count(), "claimSize": claim_size, "volumes": volumes.as_ref().map(Vec::len), "volumeSize": volume_size});
        let text =
            Text::document(session.format, &json!({"claims": claims, "volumes": volumes, "totals": totals}))
                .unwrap_or_else(|| {
                    let mut text = self.render(
                        &claims,
                        volumes.as_deref().unwrap_or_default(),
                        session.format == Some(Format::Wide),
                    );
                    text.line(format!("Unused: {}.", tally(unused().count(), "claim", claim_size)));
                    text.line(volumes.as_ref().zip(volume_size).map_or(
                        "Set aside: unknown, since you may not list volumes.".to_owned(),
                        |(volumes, size)| format!("Set aside: {}.", tally(volumes.len(), "volume", size)),
                    ));
                    text.next_step(
                        unused()
                            .next()
                            .map(|_| "claimkeeper explain pvc/NAME, or: claimkeeper unused delete pvc/NAME, --set NAME or --all"),
                    );
                    text.next_step(volumes.iter().flatten().next().map(|_| "claimkeeper restore pv/NAME, or: claimkeeper unused purge pv/NAME"));
                    text
                });
        text.to_stdout();
        Ok(Exit::Done)
    }

    fn render(&self, claims: &[Leftover], volumes: &[Kept], wide: bool) -> Text {
        let mut text = Text::default();
        let mut hidden = Vec::from_iter((!self.all_namespaces).then_some("NAMESPACE"));
        hidden.extend((!wide).then_some("MESSAGE"));
        if !claims.is_empty() {
            let header = ["NAMESPACE", "CLAIM", "SET", "SIZE", "IDLE", "VERDICT", "REASON", "MESSAGE"];
            let row = |claim: &Leftover| {
                let idle = claim
                    .idle_since
                    .map(age)
                    .or((claim.verdict != Verdict::InUse).then(|| "unknown".to_owned()));
                vec![
                    cell(&claim.id.namespace),
                    cell(&claim.id.name),
                    optional_cell(claim.set.as_deref().or(claim.guessed.then_some("(guess)"))),
                    optional_cell(Some(claim.size).filter(|size| *size > Size::ZERO)),
                    optional_cell(idle),
                    cell(format!("{:?}", claim.verdict)),
                    cell(claim.finding.reason),
                    cell(&claim.finding.message),
                ]
            };
            text.table_without(&hidden, &header, claims.iter().map(row));
            text.line("");
            let blocked = claims.iter().filter(|claim| claim.finding.state() == State::Blocked);
            text.findings(blocked.map(|claim| (format!("pvc/{}", claim.id.name), &claim.finding)));
            if claims.iter().any(|claim| claim.guessed) {
                text.line("(guess): only the name suggests that the claim is a StatefulSet's. No policy ever deletes such a claim.");
            }
        }
        if !volumes.is_empty() {
            let row = |volume: &Kept| {
                let until = volume.until.map_or("for ever".to_owned(), |until| format!("{until:.0}"));
                vec![
                    cell(&volume.namespace),
                    cell(&volume.name),
                    cell(format!("{}{}", volume.claim, if volume.is_bound { " (still bound)" } else { "" })),
                    cell(volume.size),
                    cell(until),
                ]
            };
            let header = ["NAMESPACE", "VOLUME", "FORMER CLAIM", "SIZE", "KEPT UNTIL"];
            text.table_without(&hidden, &header, volumes.iter().map(row));
            text.line("");
            text.findings(
                volumes.iter().filter_map(|it| Some((format!("pv/{}", it.name), it.finding.as_ref()?))),
            );
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_that_never_bound_are_not_given_a_size() {
        assert_eq!(tally(1, "claim", Size::ZERO), "1 claim, with no volume");
        assert_eq!(tally(2, "claim", Size::GIB), "2 claims, 1Gi");
    }
}
