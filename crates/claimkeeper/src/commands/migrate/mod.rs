//! `claimkeeper migrate`

mod by_class;
pub mod campaign;
pub mod flags;

use claimkeeper_api::json::fingerprint;
use claimkeeper_api::migration::{FirstPass, Measure, Migration, Spec};
use claimkeeper_api::model::{ObjectId, Set, lock_of_claim};
use claimkeeper_api::{Finding, Reason, Size};
use claimkeeper_cluster::{Error, Tolerate, clock};
use claimkeeper_plan::migrate::{
    Checks, ClaimsToMove, Fit, HELD_BY_CLAIMKEEPER, MoverImage, ReplicaMove, measure_of,
};
use claimkeeper_plan::operation::{Options, StopRules};
use claimkeeper_plan::{EffectivePolicy, GrowError, Member, ObservedSet, choose_template};
use clap::Args;

use serde_json::json;

use self::campaign::CampaignFlags;
use self::flags::CopyFlags;
use super::migration::{amend, follow};
use crate::args::{ChangeFlags, Choice, Named, object_name, set_or_claim};
use crate::change_command::ChangeCommand;
use crate::commands::snapshot::describe_before_migration;
use crate::exit::{Exit, Failure};
use crate::install::Install;
use crate::session::Session;
use crate::stops::Stops;
use crate::terminal::{Row, cell, optional_cell, rough};
use crate::usage::{Meter, amount};

#[derive(Args)]
pub struct Migrate {
    /// The StatefulSet: db, sts/db, statefulset/db or statefulset.apps/db. Or a standalone claim: pvc/NAME
    #[arg(id = "set", value_name = "SET", value_parser = set_or_claim, required_unless_present = "from_class", conflicts_with_all = ["selector", "max_failures"])]
    named: Option<Named>,
    /// The claim template; required when there are several
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// Change the template to this size first, and make larger claims smaller
    #[arg(long, value_name = "SIZE", value_parser = Size::from_typed)]
    size: Option<Size>,
    /// Change the template to this storage class first
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    class: Option<String>,
    /// Make the claims that are larger than their template smaller
    #[arg(long)]
    shrink: bool,
    /// Pause once this many replicas have moved
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pause_after: Option<u16>,
    /// With -A or -l: every set and standalone claim whose volumes have this class
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "class", conflicts_with_all = ["set", "template", "size", "shrink", "pause_after"])]
    from_class: Option<String>,
    /// A campaign over every namespace
    #[arg(short = 'A', long, requires = "from_class")]
    all_namespaces: bool,
    #[command(flatten)]
    campaign: CampaignFlags,
    #[command(flatten)]
    copying: CopyFlags,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Migrate {
    pub async fn run(self, session: &Session) -> Result<Exit, Failure> {
        let Some(named) = &self.named else { return self.by_class(session).await };
        let (Named::Set(name) | Named::Claim(name)) = named;
        let (cluster, is_claim) = (&session.cluster, matches!(named, Named::Claim(_)));
        if is_claim && (self.template.is_some() || self.shrink) {
            return Err(Failure::bad_input("a standalone claim has no template")
                .next("to make it smaller, give --size"));
        }
        let id = session.id(&if is_claim { lock_of_claim(name) } else { name.clone() });
        let mut survey = cluster.survey(&id.namespace, Some(name)).await?;
        let unseen = cluster.add_policies(&id.namespace, &mut survey).await?;
        let absent = || match survey.claim(&session.id(name)).filter(|_| is_claim) {
            Some(claim) => {
                let set = survey.set_with(&claim.id).map_or("SET".to_owned(), |set| set.argument());
                Failure::bad_input(format!("claim {name} is not standalone"))
                    .next(format!("migrate its StatefulSet: claimkeeper migrate {set}"))
            }
            None => Choice::of(named.clone()).not_found(&id.namespace, &survey),
        };
        let (inventory, observed) =
            survey.namespaces.get(&id.namespace).zip(survey.observed_set(&id)).ok_or_else(absent)?;
        let unclear = |error: GrowError| Failure::bad_input(format!("StatefulSet {id}: {error}"));
        let template = choose_template(&observed.set.templates, self.template.as_deref()).map_err(unclear)?;
        let spec = self.spec(&observed.set, &template.name);
        let mut command = ChangeCommand::new(session, self.flags, observed.set.subject().to_string());
        // A migration that was just aborted may still look active. A new migration then waits for it to end.
        if let Some(open) = inventory.active_migrations(&id.name).into_iter().find(|it| !it.is_stopping()) {
            return join(command, open, &spec).await;
        }

        let mut observed_sets = [observed];
        cluster.add_attributes_drivers(&mut observed_sets[0]).await?;
        cluster.add_workload(&mut observed_sets[0]).await.unless(403)?;
        let pods = observed_sets[0].pods.clone();
        Meter::read_kubelets(session, &id.namespace, &mut observed_sets).await;
        observed_sets[0].pods = pods;
        let ([observed], effective) = (&observed_sets, inventory.effective_policy(&observed_sets[0].set));
        let to_move = match ClaimsToMove::of(&spec, observed, effective.as_ref(), |it| sampled(observed, it))
        {
            Ok(to_move) => to_move,
            Err(mut refusal) => {
                if let Some(resource) = unseen.filter(|_| refusal.reason == Reason::NotOptedIn) {
                    refusal.message += &format!(", unless by one of the {resource}, which you may not list");
                }
                return Ok(command.refuse(&refusal));
            }
        };
        if to_move.replicas.is_empty() {
            let template = &to_move.template;
            let template_request = observed.members.first().map(|it| it.claim.request).unwrap_or_default();
            if observed.set.wanted_templates().contains(template)
                || (is_claim && self.size.is_none_or(|size| size == template_request))
            {
                return Ok(command.nothing_to_do(no_copy_because(&to_move, observed)));
            }
            if self.size.is_some()
                && observed.claims_of(&template.name).any(|claim| claim.request < template.size)
            {
                let which =
                    spec.template.as_ref().map(|name| format!(" --template {name}")).unwrap_or_default();
                let grow =
                    format!("claimkeeper grow {}{which} --to {}", observed.set.argument(), template.size);
                let finding =
                    Finding::new(Reason::CannotMigrate, "the claims can grow where they are, with no copy");
                return Ok(command.refuse(&finding.next(grow)));
            }
        }
        let migration = migration_id(&observed.set, &clock::now().to_string());
        describe(&mut command, &to_move, observed, effective.as_ref());
        let mut checks = to_move.checks(observed, effective.as_ref(), None);
        checks.transfers.iter_mut().for_each(|transfer| transfer.header.overrides = spec.overrides);
        if !to_move.replicas.is_empty() {
            let replicas = checks.transfers.iter().map(|it| (it.ordinal, it.expected_downtime())).collect();
            let stops = Stops::in_turn(observed, StopRules::of(effective.as_ref()), replicas);

            Stops { unseen, overrides: spec.overrides, ..stops }.describe(&mut command);
            command.plan(match spec.first_pass {
                FirstPass::Auto => "First pass:   beside the running pod. If the driver refuses a second mount, the downtime is three times as long",
                FirstPass::Never => "First pass:   none, so each whole copy is made while its pod is down",
            });
        }
        command.add_details(json!({"migration": migration.name, "replicas": to_move.replicas, "quotaNeeded": to_move.quota_needed("requests.storage")}));
        let refusal = match (
            to_move.refusal(observed).or_else(|| self.copying.downtime_refusal(observed)),
            cluster.try_create_migration(&migration, &spec).await,
        ) {
            (Some(refusal), _) => Some(refusal),
            (None, answer) => creation_refusal(answer)?,
        };
        let refusal =
            refusal.or(describe_before_migration(&mut command, observed, effective.as_ref()).await?);
        let refusal = match refusal {
            None => {
                // In a real run the operator checks the mover itself, and a rule may let only the operator create one.
                let checks_mover = self.flags.dry_run && !to_move.replicas.is_empty();
                let image = if checks_mover { mover_image(&mut command).await? } else { None };
                dry_run(&mut command, &checks, image).await?
            }
            refusal => refusal,
        };
        if let Some(refusal) = refusal {
            command.show_plan();
            return Ok(command.refuse(&refusal));
        }
        let mut is_created = false;
        let turn = async || {
            if !is_created {
                // A conflict is our own create, whose reply was lost.
                cluster.create_migration(&migration, &spec).await.unless(409)?;
                is_created = true;
            }
            follow(cluster, &migration).await
        };
        command.run(turn).await
    }

    fn spec(&self, set: &Set, template: &str) -> Spec {
        Spec {
            template: (!set.standalone).then(|| template.to_owned()),
            size: self.size,
            storage_class_name: self.class.clone(),
            shrink: self.shrink,
            pause_after: self.pause_after.map(usize::from),
            ..self.copying.spec_for(set)
        }
    }
}

fn migration_id(set: &Set, salt: &str) -> ObjectId {
    let stem = format!("{:.40}", set.id.name);
    ObjectId::new(&set.id.namespace, format!("{}-{:.6}", stem.trim_end_matches('.'), fingerprint(salt)))
}

fn sampled(observed: &ObservedSet, Member { claim, .. }: &Member) -> Option<Measure> {
    measure_of(claim, &observed.readings.get(&claim.version.uid)?.latest?, observed.now)
}

/// From the answer to the dry run of a VolumeMigration.
fn creation_refusal(answer: Result<(), Error>) -> Result<Option<Finding>, Error> {
    match answer {
        Err(Error::Status { code: 404, .. }) => {
            let message = "the operator does the copying, and VolumeMigration is not installed";
            Ok(Some(
                Finding::new(Reason::FeatureOff, message)
                    .next("install the chart, or see: claimkeeper manifests --help"),
            ))
        }
        Err(Error::Status { code: 400 | 403 | 422, message, .. }) => Ok(Some(Finding::denied(message))),
        other => other.map(|()| None),
    }
}

async fn mover_image(command: &mut ChangeCommand<'_>) -> Result<Option<MoverImage>, Error> {
    let image = Install::in_namespace(command.session, &command.namespace, None).await.mover_image().await?;
    if image.is_none() {
        command.plan("Not checked:  whether the mover pod may run, since you can read no Deployment of the operator to take its image from");
    }
    Ok(image)
}

/// Makes the operator's dry runs with the caller's rights, and returns what would stop the operator too. A rule may
/// refuse the caller and let the operator through, so a refusal is only a warning. The operator asks again for itself.
async fn dry_run(
    command: &mut ChangeCommand<'_>,
    checks: &Checks,
    image: Option<MoverImage>,
) -> Result<Option<Finding>, Error> {
    let mut obstacles =
        match command.session.cluster.check_migration(checks, &Options { image, ..Options::default() }).await
        {
            Err(error) if error.is_stale() || error.code() == Some(403) => {
                command.plan(format!(
                "Not checked:  the operator's writes and the mover pod, since the dry runs failed: {error}"
            ));
                return Ok(None);
            }
            obstacles => obstacles?,
        };
    // An aborted migration may still hold a claim, and lifts that hold before this one begins.
    obstacles.retain(|obstacle| !obstacle.message.contains(HELD_BY_CLAIMKEEPER));
    let may_be_callers =
        [Reason::Forbidden, Reason::RequestDenied, Reason::RequestFailed, Reason::CannotRecreate];
    let (doubts, certain): (Vec<_>, Vec<_>) =
        obstacles.into_iter().partition(|it| may_be_callers.contains(&it.reason));
    if let Some(doubt) = doubts.iter().find(|it| it.reason != Reason::Forbidden) {
        command.plan(format!(
            "Warning:      {}. If the operator is refused too, it changes nothing",
            doubt.message
        ));
    }
    if doubts.iter().any(|it| it.reason == Reason::Forbidden) {
        command.plan("Not checked:  the writes that you have no right to make, such as a mover pod if you may not create pods");
    }
    Ok(certain.into_iter().next())
}

/// Running the same command again follows the migration that it started.
async fn join(mut command: ChangeCommand<'_>, open: &Migration, spec: &Spec) -> Result<Exit, Failure> {
    let aim = |spec: &Spec| (spec.size, spec.storage_class_name.clone(), spec.shrink, spec.is_evacuation());
    let is_same =
        aim(&open.spec) == aim(spec) && (open.spec.template.is_none() || open.spec.template == spec.template);
    let ObjectId { namespace, name } = &open.id;
    if !is_same || open.status.reversed || open.wants_rollback() {
        let finding = Finding::new(
            Reason::MigrationOpen,
            format!("VolumeMigration {name} is under way, with another aim"),
        );
        return Ok(command.refuse(
            &finding.next(format!("wait for it, or: claimkeeper migration abort {name} -n {namespace}")),
        ));
    }
    command.plan(format!("Follow VolumeMigration {name}, which is under way."));
    command.add_details(json!({"migration": name}));
    let cluster = &command.session.cluster;
    let overrides = open.spec.overrides.or(spec.overrides);
    let mut unsent = (overrides != open.spec.overrides).then(|| json!({"spec": overrides}));
    unsent.iter().for_each(|_| command.plan(format!("It goes on with{}.", overrides.flags())));
    let turn = async || {
        if let Some(patch) = &unsent {
            amend(cluster, &open.id, patch).await?;
            unsent = None;
        }
        follow(cluster, &open.id).await
    };
    command.run(turn).await
}

fn no_copy_because(to_move: &ClaimsToMove, observed: &ObservedSet) -> &'static str {
    let template = &to_move.template;
    let mut requests = observed.claims_of(&template.name).map(|claim| claim.request);
    match requests.find(|request| *request != template.size) {
        Some(request) if request > template.size => {
            "some claims are larger than their template, but only --shrink or --size makes them smaller"
        }
        Some(_) => "the claims can grow where they are, with claimkeeper grow",
        None => "every claim has that size and class already",
    }
}

fn describe(
    command: &mut ChangeCommand,
    to_move: &ClaimsToMove,
    observed: &ObservedSet,
    effective: Option<&EffectivePolicy>,
) {
    let (set, template) = (&observed.set, &to_move.template);
    if to_move.replicas.is_empty() {
        command.plan("Claims:       none needs copying");
    } else {
        describe_copies(command, to_move, set, effective);
    }
    if !set.wanted_templates().contains(template) {
        let class = template.class.as_ref().map(|class| format!(" of class {class}"));
        let aim = format!("{}{}", template.size, class.unwrap_or_default());
        if !set.standalone {
            command.plan(format!("Template:     {} becomes {aim}, restarting no pod", template.name));
        }
        let otherwise = if set.standalone {
            "fails, or with force DELETES the claim"
        } else {
            "changes the template back"
        };
        let source = set.source();
        command.plan(format!("Warning:      put {aim} in {source}, or its next deploy {otherwise}"));
    }
}

fn describe_copies(
    command: &mut ChangeCommand,
    to_move: &ClaimsToMove,
    set: &Set,
    effective: Option<&EffectivePolicy>,
) {
    let header = ["CLAIM", "NOW", "GOAL", "USED", "BYTES", "INODES", "DOWNTIME"];
    command.plan_table(&header, to_move.replicas.iter().map(row));
    if to_move.replicas.iter().any(|moving| moving.bytes_fit == Fit::Unknown) {
        command.plan(
            "Fit:          unknown ones are measured, and refused if they do not fit, before any pod stops",
        );
    }
    for (claim, name) in to_move
        .replicas
        .iter()
        .filter_map(|moving| Some((moving.claim, moving.dropped_attributes_class_name.as_ref()?)))
    {
        command.plan(format!("Warning:      {claim} loses its attributes class {name}, which the new class's driver does not have"));
    }
    command.plan(match set.standalone {
        true => "Pods:         ALL that mount it are evicted, and down for the last pass at 100Mi/s and their own restart",
        false => "Pods:         one at a time is evicted; its downtime is the last pass at 100Mi/s, and its own restart",
    });
    command.plan(format!(
        "Quota needed: {} more at the peak, and one more claim",
        to_move.quota_needed("requests.storage")
    ));
    let keep = effective.and_then(EffectivePolicy::spec).cloned().unwrap_or_default().set_aside_for;
    command.plan(format!("Old volumes:  set aside {keep}, for claimkeeper migration rollback"));
}

fn volume(size: Size, class: Option<&str>) -> String {
    class.map_or_else(|| size.to_string(), |class| format!("{size} {class}"))
}

fn row(moving: &ReplicaMove) -> Row {
    let fit = |fit| match fit {
        Fit::Fits => cell("fit"),
        Fit::TooMuch => cell("DO NOT FIT"),
        Fit::Unknown => cell("unknown"),
    };
    let claim = &moving.member.claim;
    vec![
        cell(moving.claim),
        cell(volume(claim.capacity.unwrap_or_default(), claim.class.as_deref())),
        cell(volume(moving.size, moving.storage_class_name.as_deref())),
        optional_cell(
            moving.measured.map(|it| format!("{}, {} inodes", amount(it.bytes.used), it.inodes.used)),
        ),
        fit(moving.bytes_fit),
        fit(moving.inodes_fit),
        cell(moving.downtime_seconds.map_or("10s per Gi used".to_owned(), |seconds| {
            format!("about {}", rough(seconds.try_into().unwrap_or(i64::MAX)))
        })),
    ]
}
