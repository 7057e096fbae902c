//! Many migrations with one plan. The operator does all the rest, so a campaign outlasts its command.

use std::collections::BTreeSet;

use claimkeeper_api::json::fingerprint;
use claimkeeper_api::migration::{self, Migration, Phase, Spec};
use claimkeeper_api::model::{ObjectId, Set};
use claimkeeper_api::{Finding, Reason, Selector, Size, keys};
use claimkeeper_cluster::{Error, Kind, Query, Survey, Tolerate, clock};
use claimkeeper_plan::migrate::ClaimsToMove;
use claimkeeper_plan::{ObservedSet, Remark};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::flags::CopyFlags;
use super::{creation_refusal, migration_id, sampled};
use crate::args::ChangeFlags;
use crate::change_command::{Attempt, ChangeCommand};
use crate::commands::migration::Totals;
use crate::exit::{Exit, Failure};
use crate::session::Session;
use crate::terminal::{cell, count, rough};
use crate::usage::Meter;

#[derive(Args)]
pub struct CampaignFlags {
    /// Only the sets and standalone claims with these labels
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<Selector>,
    /// Begin no further migration of the campaign once this many have failed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    max_failures: u16,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    namespace: String,
    object: String,
    migration: String,
    claims: Vec<String>,
    /// What they hold, or their size where that is not known.
    bytes: u64,
    quota_needed: Size,
    stops: usize,
    downtime_seconds: u64,
    #[serde(skip)]
    spec: Spec,
}

pub struct Campaign<'a> {
    session: &'a Session,
    /// Empty for all of them.
    namespace: &'a str,
    flags: (&'a CampaignFlags, &'a CopyFlags),
    survey: Survey,
    name: String,
    /// How many migrations it has already, from an earlier run of the command.
    earlier: usize,
    entries: Vec<Entry>,
    skipped: Vec<Remark>,
}

impl<'a> Campaign<'a> {
    /// A campaign that is under way with the same `aim`, namespace and selector is taken up.
    pub async fn begin(
        session: &'a Session,
        namespace: &'a str,
        aim: &str,
        flags: (&'a CampaignFlags, &'a CopyFlags),
    ) -> Result<Self, Error> {
        let mut survey = session.cluster.survey(namespace, None).await?;
        session.cluster.add_policies(namespace, &mut survey).await?;
        let selector = flags.0.selector.as_ref().map(ToString::to_string);
        let stem = format!("{:.8}-", fingerprint(&json!([aim, namespace, selector]).to_string()));
        let members = || {
            let all = survey.namespaces.values().flat_map(|inventory| inventory.migrations.values());
            all.filter_map(|it| Some((&it.spec.campaign.as_ref()?.name, it)))
        };
        let open =
            members().find(|(name, it)| name.starts_with(&stem) && it.is_active() && !it.status.reversed);
        let name = open.map_or_else(
            || format!("{stem}{:.6}", fingerprint(&clock::now().to_string())),
            |(name, _)| name.clone(),
        );
        let earlier = members().filter(|(theirs, _)| **theirs == name).count();
        Ok(Self {
            session,
            namespace,
            flags,
            survey,
            name,
            earlier,
            entries: Vec::new(),
            skipped: Vec::new(),
        })
    }

    /// The sets and standalone claims that are selected and concerned, with their usage.
    pub async fn subjects(
        &self,
        is_concerned: impl Fn(&ObservedSet) -> bool,
    ) -> Result<Vec<ObservedSet>, Failure> {
        let (session, survey) = (self.session, &self.survey);
        let journals = session.cluster.journals(self.namespace).await.unless(403)?.unwrap_or_default();
        let sets = survey.sets().filter_map(|set| survey.observed_set(&set.id));
        let claims = survey.standalone_claims(&journals).filter_map(|claim| survey.observed_claim(&claim));
        let is_selected = |it: &ObservedSet| {
            self.flags.0.selector.as_ref().is_none_or(|selector| selector.matches(&it.set.labels))
        };
        let mut subjects: Vec<_> = sets.chain(claims).filter(is_selected).filter(is_concerned).collect();
        subjects.sort_by_key(|it| it.set.id.clone());
        Meter::read_kubelets(session, self.namespace, &mut subjects).await;
        Ok(subjects)
    }

    fn skip(&mut self, set: &Set, finding: Finding) {
        self.skipped.push(Remark::new(&set.id.namespace, set.subject().to_string(), finding));
    }

    /// Adds a migration, or lists why there is none. `objection` is the command's own.
    pub fn consider(
        &mut self,
        observed: &ObservedSet,
        spec: Spec,
        objection: impl Fn(&ClaimsToMove) -> Option<Finding>,
    ) {
        let set = &observed.set;
        let ObjectId { namespace, name } =
            migration_id(set, &json!([self.name, spec.subject(), spec.template]).to_string());
        let Some(inventory) =
            self.survey.namespaces.get(&namespace).filter(|it| !it.migrations.contains_key(&name))
        else {
            return;
        };
        let is_another = |it: &Migration| {
            !it.is_stopping() && it.spec.campaign.as_ref().is_none_or(|theirs| theirs.name != self.name)
        };
        let open =
            inventory.active_migrations(&spec.subject()).into_iter().find(|it| is_another(it)).map(|it| {
                Finding::new(
                    Reason::MigrationOpen,
                    format!("VolumeMigration {} is under way, with another aim", it.id.name),
                )
            });
        let to_move = ClaimsToMove::of(&spec, observed, inventory.effective_policy(set).as_ref(), |it| {
            sampled(observed, it)
        });
        let to_move = match to_move {
            Ok(to_move) => to_move,
            Err(refusal) => return self.skip(set, refusal),
        };
        if let Some(refusal) = open
            .or(to_move.refusal(observed))
            .or(objection(&to_move))
            .or(self.flags.1.downtime_refusal(observed))
        {
            return self.skip(set, refusal);
        }
        let campaign =
            migration::Campaign { name: self.name.clone(), max_failures: self.flags.0.max_failures.into() };
        let stopped = || to_move.replicas.iter().filter(|it| set.ordinals.contains(&it.member.ordinal));
        self.entries.push(Entry {
            namespace,
            object: set.subject().to_string(),
            migration: name,
            claims: to_move.replicas.iter().map(|it| it.claim.to_owned()).collect(),
            bytes: to_move
                .replicas
                .iter()
                .map(|it| it.measured.map_or(it.size.bytes(), |it| it.bytes.used))
                .fold(0, u64::saturating_add),
            quota_needed: to_move.quota_needed("requests.storage"),
            stops: stopped().map(|it| it.member.ordinal).collect::<BTreeSet<_>>().len(),
            downtime_seconds: stopped().map(|it| it.downtime_at_most()).fold(0, u64::saturating_add),
            spec: Spec { campaign: Some(campaign), ..spec },
        });
    }

    /// Leaves out what the server would not take, so that the plan lists that too.
    async fn try_entries(&mut self) -> Result<(), Error> {
        for entry in std::mem::take(&mut self.entries) {
            let id = ObjectId::new(&entry.namespace, &entry.migration);
            match creation_refusal(self.session.cluster.try_create_migration(&id, &entry.spec).await)? {
                Some(refusal) => self.skipped.push(Remark::new(&entry.namespace, entry.object, refusal)),
                None => self.entries.push(entry),
            }
        }
        Ok(())
    }

    fn describe(&self, command: &mut ChangeCommand) {
        let (size, time) = (
            |bytes| Size::from_bytes(bytes).round_up_to(Size::MIB),
            |seconds: u64| rough(seconds.try_into().unwrap_or(i64::MAX)),
        );
        let row = |it: &Entry| {
            let figures = [
                it.claims.len().to_string(),
                size(it.bytes).to_string(),
                it.quota_needed.to_string(),
                it.stops.to_string(),
                time(it.downtime_seconds),
            ];
            let template = it.spec.template.clone().unwrap_or("-".to_owned());
            [&it.namespace, &it.object, &template].into_iter().chain(&figures).map(cell).collect()
        };
        if self.earlier > 0 {
            command.plan(format!(
                "Campaign {} is under way with {}, and is followed.",
                self.name,
                count(self.earlier, "migration")
            ));
        }
        let sum = |figure: fn(&Entry) -> u64| self.entries.iter().map(figure).fold(0, u64::saturating_add);
        let (bytes, quota, downtime) =
            (sum(|it| it.bytes), sum(|it| it.quota_needed.bytes()), sum(|it| it.downtime_seconds));
        if !self.entries.is_empty() {
            command.plan_table(
                &["NAMESPACE", "OBJECT", "TEMPLATE", "CLAIMS", "TO COPY", "QUOTA", "STOPS", "DOWNTIME"],
                self.entries.iter().map(row),
            );
            let stops = count(sum(|it| it.stops as u64) as usize, "stop");
            command.plan(format!(
                "In all:       {}, {} to copy, and {} of quota if all ran at once",
                count(self.entries.len(), "migration"),
                size(bytes),
                size(quota)
            ));
            command.plan(format!("Downtime:     {} in {stops}, at 100Mi/s and without the pods' own restarts. A volume with no sample counts as full", time(downtime)));
            command.plan("Pace:         as many at once as the operator's --max-migrations, one from each node, under each policy's windows and hooks");
            command.plan(format!("Stops after:  {}", count(self.flags.0.max_failures.into(), "failure")));
            command.plan("Old volumes:  set aside, for claimkeeper migration rollback");
        }
        for Remark { namespace, object, finding } in &self.skipped {
            command.plan(format!(
                "Skipped:      {object} -n {namespace}: {} ({})",
                finding.message, finding.reason
            ));
            finding.next.iter().for_each(|next| command.plan(format!("                next: {next}")));
        }
        let totals =
            json!({"bytes": bytes, "quotaNeeded": Size::from_bytes(quota), "downtimeSeconds": downtime});
        command.add_details(json!({"campaign": self.name, "migrations": self.entries, "skipped": self.skipped, "totals": totals}));
    }

    /// `notes` follow the plan. `ending` gets the result once every migration has ended, and may add to it.
    pub async fn run(
        mut self,
        object: String,
        notes: Vec<String>,
        flags: ChangeFlags,
        ending: impl AsyncFn(Finding) -> Result<Finding, Error>,
    ) -> Result<Exit, Failure> {
        self.try_entries().await?;
        let (cluster, mut command) = (&self.session.cluster, ChangeCommand::new(self.session, flags, object));
        self.namespace.clone_into(&mut command.namespace);
        self.describe(&mut command);
        if self.entries.is_empty() && self.earlier == 0 {
            command.show_plan();
            let end = ending(Finding::new(Reason::Settled, "no claim that is selected can be moved")).await?;
            return Ok(if end.reason == Reason::Settled {
                command.nothing_to_do(&end.message)
            } else {
                command.refuse(&end)
            });
        }
        notes.into_iter().for_each(|note| command.plan(note));
        let mut uncreated = &self.entries[..];
        let turn = async || {
            while let [entry, rest @ ..] = uncreated {
                // A conflict is our own create, whose reply was lost.
                cluster
                    .create_migration(&ObjectId::new(&entry.namespace, &entry.migration), &entry.spec)
                    .await
                    .unless(409)?;
                uncreated = rest;
            }
            let is_ours =
                |it: &Migration| it.spec.campaign.as_ref().is_some_and(|campaign| campaign.name == self.name);
            let members =
                cluster.list_where(Kind::MIGRATIONS, &Query::namespace(self.namespace), is_ours).await?;
            let result = standing(&members);
            Ok(if members.iter().any(Migration::is_active) {
                Attempt::Waiting(result)
            } else {
                Attempt::Ended(ending(result).await?)
            })
        };
        command.run(turn).await
    }
}

fn standing(members: &[Migration]) -> Finding {
    let totals = Totals::of(members);
    if let Some(campaign) = members.iter().find(|it| it.is_active()).and_then(|it| it.spec.campaign.as_ref())
    {
        let abort = format!(
            "kubectl annotate volumemigrations -A -l {}={} {}=now",
            keys::CAMPAIGN,
            campaign.name,
            keys::ABORT
        );
        let next = format!(
            "it goes on by itself; to see each migration and why any has failed: claimkeeper migration list -A; to end it: {abort}"
        );
        return Finding::new(Reason::MigrationInProgress, totals.to_string()).next(next);
    }
    let unfinished = members
        .iter()
        .filter(|it| it.status.phase != Phase::Succeeded)
        .min_by_key(|it| it.status.phase != Phase::Failed);
    match unfinished.and_then(|it| Some((&it.id, it.status.finding.as_ref()?))) {
        None => Finding::new(Reason::Migrated, totals.to_string()),
        Some((id, cause)) => {
            let next = cause
                .next
                .iter()
                .map(String::as_str)
                .chain(["running this again then moves the rest"])
                .collect::<Vec<_>>();
            Finding::new(
                Reason::CampaignStopped,
                format!("{totals}; VolumeMigration {id}: {}", cause.message),
            )
            .next(next.join("; "))
        }
    }
}
