//! The baseline for a program that has to read the fleet: its lists, fetched all at once and not parsed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use claimkeeper_testbed::{Cluster, Request};

use crate::parallel::in_parallel;

/// A list's own metadata comes before its items.
const HEAD: usize = 1024;

/// The first page of each.
pub struct Lists(Vec<String>);

pub fn is_list(request: &Request) -> bool {
    request.method == "GET" && !request.resource.is_empty() && request.name.is_empty() && !request.is_watch()
}

impl Lists {
    /// Pods are listed for the first samples, which readiness does not wait for.
    pub fn at_start(requests: &[Request]) -> Self {
        Self::among(requests.iter().filter(|request| request.resource != "pods"))
    }

    pub fn among<'a>(requests: impl IntoIterator<Item = &'a Request>) -> Self {
        let lists = requests.into_iter().filter(|it| {
            is_list(it) && it.succeeded() && !it.uri.contains("continue=") && !it.uri.ends_with("limit=1")
        });
        Self(lists.map(|list| list.uri.clone()).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub fn fetch(&self, cluster: &Cluster) -> Duration {
        let start = Instant::now();
        in_parallel(self.0.len(), self.0.len(), |index| {
            let uri = &self.0[index];
            let mut page = cluster.fetch(uri);
            while let Some(token) = continuation(&page) {
                page = cluster.fetch(&format!("{uri}&continue={token}"));
            }
        });
        start.elapsed()
    }
}

fn continuation(page: &str) -> Option<&str> {
    let (_, rest) = page.get(..HEAD).unwrap_or(page).split_once(r#""continue":""#)?;
    rest.split('"').next().filter(|token| !token.is_empty())
}
