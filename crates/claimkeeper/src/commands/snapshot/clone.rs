//! `claimkeeper snapshot clone`

use claimkeeper_api::model::{Claim, Node, ObjectId, Phase, Quota, Shape, claim_of_lock};
use claimkeeper_api::{Finding, Reason, keys};
use claimkeeper_cluster::{Kind, Query, Tolerate, clock};
use claimkeeper_plan::dry_run::DryRun;
use claimkeeper_plan::snapshot::{clone_claims, limit_sentences};
use clap::Args;
use serde_json::{Value, json};

use super::{all_snapshots, find, object_of};
use crate::args::{ChangeFlags, Named, dns_label, set_or_claim};
use crate::change_command::{Attempt, ChangeCommand};
use crate::exit::{Exit, Failure};
use crate::session::Session;
use crate::terminal::{cell, count, optional_cell};

#[derive(Args)]
pub struct CloneSet {
    /// The StatefulSet that the snapshot is of, which need not exist any more. Or a standalone claim: pvc/NAME
    #[arg(value_name = "SET", value_parser = set_or_claim)]
    named: Named,
    /// The snapshot, as `snapshot list` names it
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    from: String,
    /// The StatefulSet that is to pick the claims up, in the same namespace; for a standalone claim, the new claim
    #[arg(long, value_name = "NEWSET", value_parser = set_or_claim)]
    to: Named,
    #[command(flatten)]
    flags: ChangeFlags,
}

fn name_of(claim: &Value) -> &str {
    claim["metadata"]["name"].as_str().unwrap_or_default()
}

impl CloneSet {
    pub async fn run(self, session: &Session) -> Result<Exit, Failure> {
        let (cluster, namespace, from) = (&session.cluster, &session.namespace, &self.from);
        let (Named::Set(to) | Named::Claim(to)) = &self.to;
        let mut command = ChangeCommand::new(session, self.flags, object_of(&self.named));
        let all = all_snapshots(session, namespace).await?;
        let snapshot = find(&all, &session.id(from))?;
        let is_alone = claim_of_lock(&snapshot.record.of).is_some();
        let is_its = match &self.named {
            Named::Set(name) => snapshot.record.of == *name,
            Named::Claim(name) => snapshot.subject() == format!("pvc/{name}"),
        };
        if !is_its || (!is_alone && (matches!(self.to, Named::Claim(_)) || dns_label(to).is_err())) {
            let next = format!(
                "claimkeeper snapshot clone {} --from {from} --to NAME -n {namespace}",
                snapshot.subject()
            );
            let kind = if is_alone { "claim" } else { "StatefulSet" };
            return Err(Failure::bad_input(format!(
                "snapshot {from} is of {}, and its clone is for a {kind}",
                snapshot.subject()
            ))
            .next(next));
        }
        if !snapshot.is_good() {
            return Ok(
                command.refuse(&Finding { reason: Reason::CannotRestore, ..snapshot.finding(clock::now()) })
            );
        }
        let survey = cluster.survey(namespace, Some(to)).await?;
        let nodes: Vec<Node> =
            cluster.list(Kind::NODES, &Query::default()).await.unless(403)?.unwrap_or_default();
        let set = survey.observed_set(&session.id(to)).map(|it| it.set).filter(|_| !is_alone);
        let claims = match clone_claims(&snapshot, to, set.as_deref(), &nodes) {
            Ok(claims) => claims,
            Err(refusal) => return Ok(command.refuse(&refusal)),
        };
        let is_foreign =
            |claim: &Claim| claim.terminating || claim.labels.get(keys::CLONED_FROM) != Some(from);
        let existing = |claim: &Value| survey.claim(&session.id(name_of(claim)));
        if let Some(ObjectId { name, .. }) =
            claims.iter().filter_map(existing).find(|it| is_foreign(it)).as_ref().map(|it| &it.id)
        {
            let next = match &set {
                Some(_) => {
                    format!("give another --to, since StatefulSet {to} exists and has claims of its own")
                }
                None => format!(
                    "give another --to; or, if its data can go: claimkeeper unused delete pvc/{name} -n {namespace}"
                ),
            };
            return Ok(command.refuse(
                &Finding::new(Reason::NameTaken, format!("there is a claim {name} already")).next(next),
            ));
        }
        let mut missing: Vec<_> = claims.iter().filter(|claim| existing(claim).is_none()).collect();
        let run = |claim: &&Value| {
            DryRun::create_bound_claim(
                format!("create claim {}", name_of(claim)),
                namespace,
                (*claim).clone(),
            )
        };
        let shapes: Vec<_> = missing.iter().map(|claim| Shape::of_claim(claim)).collect();
        let added: Vec<_> = shapes.iter().map(|shape| (shape.class.as_deref(), shape.size)).collect();
        let quotas = survey.namespaces.get(namespace).and_then(|it| it.quotas.as_deref()).unwrap_or_default();
        let runs =
            Quota::shortfall(quotas, &added).map_or_else(|| Ok(missing.iter().map(run).collect()), Err);
        if let Some(obstacle) = cluster.first_obstacle(runs).await? {
            return Ok(command.refuse(&obstacle));
        }
        let row = |claim: &Value| {
            let shape = Shape::of_claim(claim);
            vec![cell(name_of(claim)), cell(shape.size), optional_cell(shape.class)]
        };
        command.plan_table(&["NEW CLAIM", "SIZE", "CLASS"], claims.iter().map(row));
        command.plan(format!(
            "They get the data of snapshot {from}, of {:.0}. Nothing of {} is touched.",
            snapshot.taken_at(),
            snapshot.subject()
        ));
        command.plan("The data still names the original's peers and has its credentials, so keep the copy from reaching them.");
        limit_sentences(snapshot.sources().map(|(_, source)| source))
            .iter()
            .for_each(|limit| command.plan(format!("Warning:      {limit}")));
        command.add_details(json!({"snapshot": from, "claims": claims.iter().map(|it| json!({"name": name_of(it)})).collect::<Vec<_>>()}));
        let binds_late = |claim: &Claim| {
            let class = survey
                .classes
                .as_ref()
                .zip(claim.class.as_ref())
                .and_then(|(classes, name)| classes.get(name));
            class.is_none_or(|class| class.binds_late) && claim.selected_node.is_none()
        };
        let turn = async || {
            while let Some(claim) = missing.last() {
                // A conflict is our own create whose reply was lost, or someone else's claim, which the next step tells.
                cluster.create_clone(namespace, claim).await.unless(409)?;
                missing.pop();
            }
            let mut has_late = false;
            for name in claims.iter().map(name_of) {
                let Some(claim) =
                    cluster.get::<Claim>(Kind::CLAIMS, &session.id(name)).await?.filter(|it| !is_foreign(it))
                else {
                    return Ok(Attempt::Ended(Finding::new(
                        Reason::NameTaken,
                        format!("someone else has created or deleted claim {name} meanwhile"),
                    )));
                };
                if claim.phase != Phase::Bound && !binds_late(&claim) {
                    let waiting =
                        Finding::new(Reason::ClaimNotBound, format!("waiting for {name} to be provisioned"));
                    return Ok(Attempt::Waiting(
                        waiting.next(format!("kubectl describe pvc {name} -n {namespace}")),
                    ));
                }
                has_late |= claim.phase != Phase::Bound;
            }
            let late = if has_late {
                ". Their class binds late, so they get their data once their pods are scheduled, and the snapshot is kept until then"
            } else {
                ""
            };
            let done = Finding::new(
                Reason::SnapshotCloned,
                format!("{to} has {} from snapshot {from}{late}", count(claims.len(), "claim")),
            );
            let next = format!("deploy StatefulSet {to}, with claim templates of the same names");
            Ok(Attempt::Ended(Finding { next: Some(next).filter(|_| !is_alone && set.is_none()), ..done }))
        };
        command.run(turn).await
    }
}
