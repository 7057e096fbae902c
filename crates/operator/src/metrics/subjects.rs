//! The gauges that have a series for every set and standalone claim. In a registry they would take more memory than
//! the claims do, so they are written one namespace at a time.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::iter::once;
use std::sync::Arc;

use claimkeeper_api::Reason;
use claimkeeper_api::model::{ObjectId, Subject};
use claimkeeper_cluster::clock;
use jiff::Timestamp;

use super::PREFIX;
use crate::reports::Report;
use crate::state::Operator;

/// The further labels of a series, each after a comma, and its value.
type Series = (String, String);

struct Gauge {
    name: &'static str,
    help: &'static str,
    series: fn(&Report) -> Vec<Series>,
}

const GAUGES: [Gauge; 6] = [
    Gauge {
        name: "claims",
        help: "Managed claims, by state and reason",
        series: |report| {
            let mut counts = BTreeMap::<Reason, usize>::new();
            report.claims.iter().for_each(|reason| *counts.entry(*reason).or_default() += 1);
            counts.into_iter().map(|(reason, count)| (labels_of(reason), count.to_string())).collect()
        },
    },
    Gauge {
        name: "templates",
        help: "Managed sets whose claim templates have something outstanding",
        series: |report| {
            let labels =
                report.template.map(|reason| format!(r#"{},midway="{}""#, labels_of(reason), report.midway));
            Vec::from_iter(labels.map(|labels| (labels, "1".to_owned())))
        },
    },
    Gauge {
        name: "usage_ratio",
        help: "How full a standalone claim, or the fullest claim of a set, is",
        series: |report| only(report.fullest.map(|percent| format!("{:?}", f64::from(percent) / 100.0))),
    },
    Gauge {
        name: "usage_unread_claims",
        help: "Managed claims that have no current sample",
        series: |report| only((report.unread > 0).then_some(report.unread)),
    },
    Gauge {
        name: "snapshot_age_seconds",
        help: "The age of the last whole, ready snapshot of a set that has a schedule; with none, the age of its policy",
        series: |report| only(report.freshness.map(|it| seconds_since(it.since))),
    },
    Gauge {
        name: "snapshot_overdue_seconds",
        help: "For how long a scheduled snapshot has been overdue",
        series: |report| only(report.freshness.map(|it| it.overdue_at.map_or(0, seconds_since))),
    },
];

fn only(value: Option<impl ToString>) -> Vec<Series> {
    Vec::from_iter(value.map(|value| (String::new(), value.to_string())))
}

fn labels_of(reason: Reason) -> String {
    format!(r#",state="{}",reason="{reason}""#, reason.state())
}

fn seconds_since(time: Timestamp) -> i64 {
    clock::now().duration_since(time).as_secs().max(0)
}

pub(super) fn render(operator: Arc<Operator>) -> impl Iterator<Item = String> + Send {
    GAUGES.into_iter().flat_map(move |gauge| {
        let namespaces: Vec<_> = operator.reports.lock().namespaces().cloned().collect();
        let operator = operator.clone();
        once(gauge.head())
            .chain(namespaces.into_iter().map(move |namespace| gauge.lines(&operator, &namespace)))
    })
}

impl Gauge {
    fn head(&self) -> String {
        let Self { name, help, .. } = self;
        let unit = if name.ends_with("_seconds") {
            format!("# UNIT {PREFIX}_{name} seconds\n")
        } else {
            String::new()
        };
        format!("# HELP {PREFIX}_{name} {help}.\n# TYPE {PREFIX}_{name} gauge\n{unit}")
    }

    fn lines(&self, operator: &Operator, namespace: &str) -> String {
        let mut text = String::new();
        for (subject, report) in operator.reports.lock().within(namespace) {
            let kind =
                if matches!(subject, Subject::Set(_)) { "statefulset" } else { "persistentvolumeclaim" };
            let (ObjectId { name, .. }, gauge) = (subject.id(), self.name);
            for (labels, value) in (self.series)(report) {
                // Writing to a String cannot fail.
                let _ = writeln!(
                    text,
                    r#"{PREFIX}_{gauge}{{namespace="{namespace}",{kind}="{name}"{labels}}} {value}"#
                );
            }
        }
        text
    }
}
