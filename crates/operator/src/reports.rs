//! How each managed set and standalone claim stood at its last reconcile.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use claimkeeper_api::Reason;
use claimkeeper_api::model::{ObjectId, Subject};
use claimkeeper_plan::SetSummary;
use claimkeeper_plan::snapshot::Freshness;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Report {
    pub summary: SetSummary,
    pub claims: Box<[Reason]>,
    pub template: Option<Reason>,
    /// The percentage of its fullest claim.
    pub fullest: Option<u8>,
    /// How many of its claims have no current sample.
    pub unread: usize,
    /// Whether a rewrite has touched the set, which may so be terminating or absent.
    pub midway: bool,
    /// The key and generation of each policy that selected it.
    pub policies: Box<[(String, i64)]>,
    /// Set while its policy has a schedule of snapshots.
    pub freshness: Option<Freshness>,
}

#[derive(Default)]
pub struct Reports {
    /// The reports of each namespace's sets and then of its standalone claims, by name.
    by_namespace: BTreeMap<String, [ByName; 2]>,
    /// Objects at rest have only a few different reports between them, so each of those is stored once.
    distinct: HashSet<Arc<Report>>,
    count: usize,
}

type ByName = BTreeMap<Box<str>, Arc<Report>>;

const KINDS: [fn(ObjectId) -> Subject; 2] = [Subject::Set, Subject::Claim];

fn kind_of(subject: &Subject) -> usize {
    usize::from(matches!(subject, Subject::Claim(_)))
}

impl Reports {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn get(&self, subject: &Subject) -> Option<&Report> {
        self.by_namespace.get(&subject.id().namespace)?[kind_of(subject)]
            .get(subject.id().name.as_str())
            .map(|it| &**it)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.by_namespace.keys()
    }

    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (Subject, &'a Report)> {
        let kinds = self.by_namespace.get(namespace).into_iter().flatten().zip(KINDS);
        kinds.flat_map(move |(reports, kind)| {
            reports.iter().map(move |(name, report)| (kind(ObjectId::new(namespace, &**name)), &**report))
        })
    }

    pub fn insert(&mut self, subject: &Subject, report: Report) {
        if self.get(subject).is_some_and(|held| *held == report) {
            return;
        }
        let report = self.distinct.get(&report).cloned().unwrap_or_else(|| Arc::new(report));
        self.distinct.insert(report.clone());
        let reports =
            &mut self.by_namespace.entry(subject.id().namespace.clone()).or_default()[kind_of(subject)];
        match reports.insert(subject.id().name.as_str().into(), report) {
            Some(former) => self.release(former),
            None => self.count += 1,
        }
    }

    pub fn remove(&mut self, subject: &Subject) -> Option<Report> {
        let kinds = self.by_namespace.get_mut(&subject.id().namespace)?;
        let former = kinds[kind_of(subject)].remove(subject.id().name.as_str())?;
        if kinds.iter().all(BTreeMap::is_empty) {
            self.by_namespace.remove(&subject.id().namespace);
        }
        self.count -= 1;
        let report = Report::clone(&former);
        self.release(former);
        Some(report)
    }

    fn release(&mut self, report: Arc<Report>) {
        // This reference and the one in `distinct` are the last.
        if Arc::strong_count(&report) == 2 {
            self.distinct.remove(&report);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_reports_are_stored_once_and_none_outlives_its_objects() {
        let [set, claim] = KINDS.map(|kind| kind(ObjectId::new("shop", "db")));
        let (mut reports, full) =
            (Reports::default(), |percent| Report { fullest: Some(percent), ..Report::default() });
        reports.insert(&set, full(1));
        reports.insert(&claim, full(2));
        assert_eq!((reports.count(), reports.distinct.len()), (2, 2));
        reports.insert(&claim, full(1));
        assert_eq!((reports.count(), reports.distinct.len()), (2, 1));
        assert!(reports.within("shop").map(|(subject, _)| subject).eq([set.clone(), claim.clone()]));
        assert!(reports.remove(&set) == Some(full(1)) && reports.remove(&claim) == Some(full(1)));
        assert_eq!((reports.count(), reports.distinct.len(), reports.namespaces().count()), (0, 0, 0));
    }
}
