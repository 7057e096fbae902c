//! `claimkeeper status`

use std::cmp::Reverse;
use std::time::Duration;

use claimkeeper_api::{Finding, Reason, State};
use claimkeeper_cluster::{Error, Survey, clock};
use claimkeeper_plan::autoscale::cure_for;
use claimkeeper_plan::{ClaimPlan, Remark};
use clap::{Args, ValueEnum};
use serde::Serialize;

use super::restore::awaiting_restore;
use crate::args::{Annotations, Choice};
use crate::exit::{Exit, Failure};
use crate::listing::Listing;
use crate::pace::Pace;
use crate::session::Session;
use crate::set_status::{SetStatus, Statuses};
use crate::terminal::{Format, Row, Text, Tone, age, cell, count, optional_cell, progress};
use crate::usage::{self, Meter};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    choice: Choice,
    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Show only what is not Ready
    #[arg(long)]
    problems: bool,
    /// The order of the rows; usage puts the fullest claim first
    #[arg(long, value_name = "KEY", default_value = "name")]
    sort_by: Order,
    /// Keep running, and print again whenever something changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    meter: Meter,
    #[command(flatten)]
    annotations: Annotations,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Order {
    Name,
    Usage,
}

/// The managed claims that have no current sample, any of which may be full.
#[derive(Serialize)]
struct UsageNotRead {
    claims: usize,
    /// That of the first.
    cause: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    #[serde(flatten)]
    listing: Listing<'a>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    other_claims: &'a [Remark],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage_not_read: Option<&'a UsageNotRead>,
}

impl Status {
    pub async fn run(mut self, session: &Session) -> Result<Exit, Failure> {
        self.choice.other_tools = self.annotations.tools();
        self.meter.covers_unmanaged = self.sort_by == Order::Usage;
        let mut shown = self.look(session).await?;
        shown.to_stdout();
        if !self.watch {
            return Ok(Exit::Done);
        }
        let mut pace = Pace::start();
        let mut trouble = false;
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            pace.rest().await;
            match self.look(session).await {
                Ok(text) if text == shown && !trouble => {}
                Ok(text) => {
                    if session.prints_for_people() {
                        progress(format!("--- {:.0}", clock::now()));
                    }
                    if !text.reaches_stdout() {
                        return Ok(Exit::Done);
                    }
                    (shown, trouble) = (text, false);
                }
                Err(_) if trouble => {}
                Err(failure) => {
                    failure.report();
                    trouble = true;
                }
            }
        }
    }

    async fn look(&mut self, session: &Session) -> Result<Text, Failure> {
        let namespace = if self.all_namespaces { "" } else { &session.namespace };
        let Statuses { mut sets, survey, .. } =
            Statuses::read(session, namespace, &self.choice, Some(&mut self.meter), |_, _| Ok(())).await?;
        if sets.is_empty() && self.choice.named.is_some() {
            return Err(self.choice.not_found(namespace, &survey));
        }
        let is_narrowed = self.choice.named.is_some() || self.choice.selector.is_some();
        let other_claims = if is_narrowed { Vec::new() } else { other_claims(session, &survey).await? };
        let found = sets.len();
        let causes: Vec<_> = sets
            .iter()
            .flat_map(|set| &set.claims)
            .filter_map(|claim| claim.usage_not_read.as_ref())
            .collect();
        let unread =
            causes.first().map(|cause| UsageNotRead { claims: causes.len(), cause: (*cause).clone() });
        if self.problems {
            sets.retain(|set| {
                set.state != State::Ready
                    || set.warnings.iter().any(|it| it.finding.reason == Reason::SmallerThanPeers)
            });
            for set in &mut sets {
                let is_warned = |claim: &ClaimPlan| {
                    set.warnings.iter().any(|it| it.object.strip_prefix("pvc/") == Some(&claim.name))
                };
                set.claims.retain(|claim| claim.finding.state() != State::Ready || is_warned(claim));
            }
        }
        if self.sort_by == Order::Usage {
            sets.iter_mut().for_each(|set| set.claims.sort_by_key(|claim| Reverse(usage::fullness(claim))));
            sets.sort_by_key(|set| Reverse(set.claims.first().and_then(usage::fullness)));
        }
        let report = Report {
            listing: Listing::of(&sets),
            other_claims: &other_claims,
            usage_not_read: unread.as_ref(),
        };
        if let Some(document) = Text::document(session.format, &report) {
            return Ok(document);
        }
        let mut text = Text::default();
        match (found, sets.len()) {
            (0, _) if self.all_namespaces => {
                text.line("No StatefulSet has claim templates, and no claim is standalone.")
            }
            (0, _) => text.line(format!(
                "No StatefulSet in namespace {namespace} has claim templates, and no claim is standalone."
            )),
            (_, 0) if other_claims.is_empty() && unread.is_some() => {
                text.line("No problems in what was read.")
            }
            (_, 0) if other_claims.is_empty() => text.line("No problems."),
            (_, 0) => {}
            _ => self.render(&mut text, &sets, session.format == Some(Format::Wide)),
        }
        let is_listed = |it: &&Remark| {
            sets.iter().any(|set| {
                set.standalone
                    && set.set.namespace == it.namespace
                    && it.object.strip_prefix("pvc/") == Some(&set.set.name)
            })
        };
        text.findings(
            other_claims
                .iter()
                .filter(|it| !is_listed(it))
                .map(|it| (self.label(&it.object, &it.namespace), &it.finding)),
        );
        if let Some(UsageNotRead { claims, cause }) = unread {
            text.line("");
            let claims = count(claims, if self.meter.covers_unmanaged { "claim" } else { "managed claim" });
            text.labelled(
                Tone::Caution,
                "Usage was not read",
                format!("for {claims}, so a full disk may not be shown: {cause}"),
            );
            let doctor = format!("claimkeeper doctor -n {}", session.namespace);
            text.next_step(Some(cure_for(&cause).unwrap_or(&doctor)));
        }
        Ok(text)
    }

    fn label(&self, object: &str, namespace: &str) -> String {
        if self.all_namespaces { format!("{object} -n {namespace}") } else { object.to_owned() }
    }

    fn render(&self, text: &mut Text, sets: &[SetStatus], wide: bool) {
        let header = [
            "NAMESPACE",
            "SET",
            "CLAIM",
            "WANTED",
            "REQUESTED",
            "CAPACITY",
            "USAGE",
            "FULL IN",
            "STATE",
            "REASON",
            "FOR",
            "CLASS",
            "VOLUME",
            "MANAGED BY",
            "POLICY",
        ];
        let claims = || sets.iter().flat_map(|set| &set.claims);
        let has_usage = claims().any(|claim| claim.usage.is_some() || claim.usage_not_read.is_some());
        let mut hidden = Vec::from_iter((!self.all_namespaces).then_some("NAMESPACE"));
        if !has_usage {
            hidden.extend(["USAGE", "FULL IN"]);
        }
        if !wide {
            hidden.extend(["CLASS", "VOLUME", "MANAGED BY", "POLICY"]);
        }
        if !sets.iter().flat_map(SetStatus::findings).any(|(_, finding)| finding.since.is_some()) {
            hidden.push("FOR");
        }
        let mut rows: Vec<_> = sets.iter().flat_map(rows).collect();
        if self.sort_by == Order::Usage {
            rows.sort_by_key(|(fullness, _)| Reverse(*fullness));
        }
        text.table_without(&hidden, &header, rows.into_iter().map(|(_, row)| row));
        if claims().any(|claim| claim.usage.as_ref().is_some_and(|usage| usage.doubt.is_some())) {
            text.line(
                "?: the sample may be out of date or wrong; for the cause: claimkeeper explain pvc/NAME",
            );
        }

        let findings = sets.iter().flat_map(|set| {
            let problems = set.findings().filter(|(_, finding)| finding.state() != State::Ready);
            let warnings = set.warnings.iter().map(|warning| (warning.object.clone(), &warning.finding));
            problems
                .chain(warnings)
                .map(move |(object, finding)| (self.label(&object, &set.set.namespace), finding))
        });
        let mut findings = findings.peekable();
        if findings.peek().is_some() {
            text.line("");
            text.findings(findings);
        }
    }
}

/// The claims of no set that stay Pending because they name a volume which Claimkeeper keeps.
async fn other_claims(session: &Session, survey: &Survey) -> Result<Vec<Remark>, Error> {
    let of_no_set = survey.namespaces.values().flat_map(|inventory| {
        let claims = inventory.claims.unbound().map(|claim| &**claim);
        claims.filter(|claim| !inventory.sets_naming(&claim.id.name).any(|set| set.has_claim(claim)))
    });
    let due = awaiting_restore(&session.cluster, of_no_set).await?;
    Ok(due
        .into_iter()
        .map(|(id, finding)| Remark::new(&id.namespace, format!("pvc/{}", id.name), finding))
        .collect())
}

/// A row for each claim, and one for the set itself when it has something to say or no claims. Each has its fullness.
fn rows(set: &SetStatus) -> Vec<(Option<u8>, Row)> {
    let row = |claim: Option<&ClaimPlan>, finding: Option<&Finding>| {
        let state = finding.map_or(State::Ready, |finding| finding.state());
        let cells = vec![
            cell(&set.set.namespace),
            optional_cell(Some(&set.set.name).filter(|_| !set.standalone)),
            optional_cell(claim.map(|claim| &claim.name)),
            optional_cell(claim.map(|claim| claim.wanted)),
            optional_cell(claim.map(|claim| claim.requested)),
            optional_cell(claim.and_then(|claim| claim.capacity)),
            claim.map_or_else(|| cell("-"), usage::bar),
            optional_cell(claim.and_then(|claim| usage::time_to_full(claim.usage.as_ref()?))),
            (state.into(), state.to_string()),
            optional_cell(finding.map(|finding| finding.reason)),
            optional_cell(finding.and_then(|finding| finding.since).map(age)),
            optional_cell(claim.and_then(|claim| claim.storage_class_name.as_ref())),
            optional_cell(claim.and_then(|claim| claim.volume.as_ref())),
            cell(&set.managed_by),
            match (&set.policy, claim.and_then(|claim| claim.autoscale?.annotations_of)) {
                (Some(name), _) if set.policy_kind == Some("ClusterVolumePolicy") => {
                    cell(format!("{name} (cluster)"))
                }
                (Some(name), _) => cell(name),
                (None, Some(tool)) => cell(format!("({tool})")),
                (None, None) => optional_cell(set.opted_in.then_some("(label)")),
            },
        ];
        (claim.and_then(usage::fullness), cells)
    };
    let own = (set.finding.is_some() || set.claims.is_empty()).then(|| row(None, set.finding.as_ref()));
    own.into_iter().chain(set.claims.iter().map(|claim| row(Some(claim), Some(&claim.finding)))).collect()
}
