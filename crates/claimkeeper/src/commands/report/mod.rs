//! `claimkeeper report`

mod csv;
mod html;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use claimkeeper_api::model::{Claim, Pod, Volume};
use claimkeeper_cluster::usage::Prometheus;
use claimkeeper_cluster::{Kind, Query, Tolerate, clock};
use claimkeeper_plan::report::{self, UsageRecord};
use clap::Args;
use serde_json::json;

use crate::args::{PrometheusFlags, object_name};
use crate::exit::{Exit, Failure};
use crate::session::Session;
use crate::terminal::{Format, Text, count};
use crate::usage::Meter;

#[derive(Args)]
pub struct Report {
    /// Every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// What a GiB of a class costs for a month, such as gp3=0.08; may be repeated
    #[arg(long, value_name = "CLASS=PER_GIB_MONTH", value_parser = price)]
    price: Vec<(String, f64)>,
    #[command(flatten)]
    meter: Meter,
    #[command(flatten, next_help_heading = "For peaks and trends")]
    prometheus: PrometheusFlags,
}

/// A report, and what a reader must know to trust it.
struct Page {
    report: report::Report,
    /// Such as `namespace shop`.
    scope: String,
    notes: Vec<String>,
}

fn price(text: &str) -> Result<(String, f64), &'static str> {
    let (class, price) = text.split_once('=').ok_or("write a class and a price, such as gp3=0.08")?;
    let price = price.trim().parse().ok().filter(|price| (0.0..1e9).contains(price));
    Ok((
        object_name(class.trim())?,
        price.ok_or("a price is a number with a decimal point and no currency, such as 0.08")?,
    ))
}

impl Report {
    pub async fn run(self, session: &Session) -> Result<Exit, Failure> {
        let page = self.read(session).await?;
        let Page { report, notes, .. } = &page;
        let text = match session.format {
            Some(Format::Csv) => {
                notes.iter().for_each(crate::terminal::progress);
                Text::verbatim(csv::render(report))
            }
            Some(Format::Html) => Text::verbatim(html::render(&page)),
            Some(Format::Json | Format::Yaml) => {
                let document = json!({
                    "totals": report.totals(), "groups": report.groups(), "claims": report.claims, "volumes": report.volumes, "notes": notes,
                });
                Text::document(session.format, &document).unwrap_or_default()
            }
            None | Some(Format::Table | Format::Wide) => {
                table::render(&page, session.format == Some(Format::Wide))
            }
        };
        text.to_stdout();
        Ok(Exit::Done)
    }

    async fn read(mut self, session: &Session) -> Result<Page, Failure> {
        let (cluster, namespace) =
            (&session.cluster, if self.all_namespaces { "" } else { &session.namespace });
        let prometheus =
            self.prometheus.access()?.map(Prometheus::new).transpose().map_err(Failure::bad_input)?;
        let is_kept_here = |volume: &Volume| {
            volume
                .mark
                .as_ref()
                .is_some_and(|mark| namespace.is_empty() || mark.set_id().namespace == namespace)
        };
        let (here, everywhere) = (Query::namespace(namespace), Query::default());
        let (mut survey, mut users, pods, volumes) = futures::try_join!(
            cluster.survey(namespace, None),
            cluster.workload_users(namespace),
            cluster.list_where(Kind::PODS, &here, |pod: &Pod| !pod.claims.is_empty()),
            async { cluster.list_where(Kind::VOLUMES, &everywhere, is_kept_here).await.unless(403) },
        )?;
        cluster.add_policies(namespace, &mut survey).await?;
        let now = clock::now();
        let (records, trouble) = match prometheus {
            Some(prometheus) => {
                let failed = |cause| {
                    Failure::new(Exit::Failed, cause)
                        .next("put that right, or leave out --prometheus-url to ask the kubelets")
                };
                (
                    prometheus.records(namespace).await.map_err(failed)?,
                    Some("Prometheus has no current series for them".to_owned()),
                )
            }
            None => {
                let all: Vec<_> =
                    survey.namespaces.values().flat_map(|inventory| inventory.claims.values()).collect();
                let claims: Vec<&Claim> = all.iter().map(|claim| &**claim).collect();
                let readings = self.meter.read_claims(session, namespace, &claims, &pods).await;
                let record = |claim: &&Claim| {
                    Some((
                        claim.id.clone(),
                        UsageRecord::of(readings.get(&claim.version.uid)?, clock::now())?,
                    ))
                };
                (claims.iter().filter_map(record).collect::<BTreeMap<_, _>>(), self.meter.trouble)
            }
        };
        pods.into_iter().for_each(|pod| users.entry(pod.namespace.clone()).or_default().add_pod(pod));

        let mut report =
            report::Report { prices: self.price.into_iter().collect(), ..report::Report::default() };
        for (name, inventory) in &survey.namespaces {
            let users = users.remove(name).unwrap_or_default();
            report.add_namespace(inventory, &users, |claim| records.get(&claim.id).copied(), now);
        }
        volumes.iter().flatten().for_each(|volume| report.add_volume(volume));
        let mut notes = notes_on(&report, trouble.as_deref());
        notes.extend(
            volumes
                .is_none()
                .then(|| "Set-aside volumes are left out, since you may not list volumes.".to_owned()),
        );
        let scope = if namespace.is_empty() {
            "every namespace".to_owned()
        } else {
            format!("namespace {namespace}")
        };
        Ok(Page { report, scope, notes })
    }
}

fn notes_on(report: &report::Report, trouble: Option<&str>) -> Vec<String> {
    let (totals, mut notes) = (report.totals(), Vec::new());
    if totals.usage_not_read > 0 {
        let cause = trouble.map(|cause| format!(" Otherwise: {cause}.")).unwrap_or_default();
        notes.push(format!(
            "Usage was not read for {}, which count as neither used nor oversized. A claim has none while no pod mounts it, or if it is a block device or on a shared filesystem.{cause}",
            count(totals.usage_not_read, "claim")
        ));
    }
    if report.claims.iter().all(|claim| claim.days_to_full.is_none()) && totals.used_bytes > 0 {
        notes.push("No claim is known to be filling. Days to full take a trend, from --prometheus-url or from the operator.".to_owned());
    }
    let classes: BTreeSet<_> = report.totals_by(|_, class| class).into_keys().flatten().collect();
    let unpriced: Vec<_> =
        classes.iter().copied().filter(|class| !report.prices.contains_key(*class)).collect();
    if !report.prices.is_empty() && !unpriced.is_empty() {
        notes.push(format!("Costs leave out the classes that have no --price: {}.", unpriced.join(", ")));
    }
    let unused = report.prices.keys().filter(|class| !classes.contains(class.as_str()));
    notes.extend(unused.map(|class| format!("No claim has the class {class} that a --price names.")));
    notes
}

/// For people.
fn days(days: f64) -> String {
    if days > 999.0 { ">999".to_owned() } else { format!("{days:.*}", usize::from(days < 10.0)) }
}

fn size(bytes: u64) -> String {
    if bytes == 0 { "-".to_owned() } else { crate::usage::amount(bytes) }
}
