//! What a cluster's claims hold and waste, for `claimkeeper report`.

use std::collections::BTreeMap;

use claimkeeper_api::model::{Claim, Role, Set, Volume};
use claimkeeper_api::usage::{Gauge, Reading};
use claimkeeper_api::{Size, keys};
use jiff::Timestamp;
use serde::Serialize;

use crate::Inventory;
use crate::autoscale::evidence::{LARGEST_SHARE, is_stale};
use crate::pool::{self, PoolState};
use crate::unused::Users;

const DAY: f64 = 86_400.0;
/// The size that is suggested leaves a claim at most this full, in percent, which is well below the autoscaler's default.
const SUGGESTED_FULLNESS: u64 = 60;
/// It also has room for this many days of the present growth.
const DAYS_OF_GROWTH: f64 = 90.0;

/// What is known of one claim's usage, from any source.
#[derive(Clone, Copy, Debug)]
pub struct UsageRecord {
    /// That of its filesystem.
    pub capacity: u64,
    pub bytes: Gauge,
    pub inodes_percent: Option<u8>,
    pub bytes_per_day: Option<f64>,
    /// The most bytes used in 30 days, and since when there are samples, if that is at least some hours.
    pub peak: Option<(u64, Option<Timestamp>)>,
}

impl UsageRecord {
    pub fn of(reading: &Reading, now: Timestamp) -> Option<Self> {
        let sample = reading.latest.filter(|sample| !is_stale(sample, now))?;
        let seconds =
            reading.times_to_full()[0].map(|left| left.as_secs_f64()).filter(|seconds| *seconds > 0.0);
        Some(Self {
            capacity: sample.capacity,
            bytes: sample.bytes,
            inodes_percent: sample.inodes.percent(),
            bytes_per_day: seconds.map(|seconds| sample.bytes.free as f64 / seconds * DAY),
            peak: None,
        })
    }

    /// The smallest size that is safe for the claim.
    fn needs(&self, claim: &Claim) -> Size {
        let peak = self.peak.map_or(0, |(peak, _)| peak).max(self.bytes.used);
        let growth = (self.bytes_per_day.unwrap_or_default() * DAYS_OF_GROWTH) as u64;
        // A smaller filesystem has fewer inodes in proportion.
        let for_inodes = claim.capacity.unwrap_or_default().percent(self.inodes_percent.unwrap_or(0).into());
        let held = peak.saturating_add(growth).max(for_inodes.bytes());
        Size::from_bytes(held.saturating_mul(100) / SUGGESTED_FULLNESS).round_up_to(Size::GIB).max(Size::GIB)
    }

    fn basis(&self, now: Timestamp) -> String {
        let days = |since: Timestamp| (now.duration_since(since).as_secs_f64() / DAY).round() as u32;
        match self.peak.map(|(_, since)| since.map_or(0, days)) {
            None => "one sample, which may be far below the peak".to_owned(),
            Some(0 | 1) => "the peak of a day or less, which is all that Prometheus has".to_owned(),
            Some(days @ ..30) => format!("the peak of {days} days, which is all that Prometheus has"),
            Some(_) => "the peak of 30 days".to_owned(),
        }
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRow {
    pub namespace: String,
    pub name: String,
    pub storage_class_name: Option<String>,
    pub stateful_set: Option<String>,
    pub managed_by: Option<String>,
    pub provisioned_bytes: u64,
    pub used_bytes: Option<u64>,
    pub percent: Option<u8>,
    pub days_to_full: Option<f64>,
    /// No replica needs it, and no pod or workload names it.
    pub unused: bool,
    pub oversized: Option<Oversized>,
    pub monthly_cost: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Oversized {
    pub size: Size,
    pub excess_bytes: u64,
    /// What the size rests on.
    pub basis: String,
    pub next: String,
}

/// A volume that is set aside, or idle in a pool.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeRow {
    pub namespace: String,
    pub name: String,
    pub storage_class_name: Option<String>,
    pub provisioned_bytes: u64,
    pub pooled: bool,
    pub monthly_cost: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub claims: usize,
    pub provisioned_bytes: u64,
    /// Of the claims whose usage was read.
    pub used_bytes: u64,
    /// How many claims that are in use have no sample.
    pub usage_not_read: usize,
    /// That of the claim which fills first.
    pub days_to_full: Option<f64>,
    pub oversized_bytes: u64,
    pub unused_bytes: u64,
    /// With the idle volumes of pools.
    pub set_aside_bytes: u64,
    pub monthly_cost: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub namespace: String,
    pub storage_class_name: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub claims: Vec<ClaimRow>,
    pub volumes: Vec<VolumeRow>,
    /// The price of a GiB for a month, by class.
    #[serde(skip)]
    pub prices: BTreeMap<String, f64>,
}

impl Report {
    pub fn add_namespace(
        &mut self,
        inventory: &Inventory,
        users: &Users,
        usage: impl Fn(&Claim) -> Option<UsageRecord>,
        now: Timestamp,
    ) {
        // The figures of a shared filesystem are not the claim's.
        let usage = |claim: &Claim| {
            let largest = claim.capacity?.percent(LARGEST_SHARE as u32).bytes();
            usage(claim).filter(|record| record.capacity <= largest)
        };
        // A policy would grow a smaller claim back to its floor, or to the size of the claims that it is level with.
        let needs = |claim: &Claim| {
            let rule = inventory.rule_of(claim);
            let size = usage(claim).filter(|_| rule.is_none_or(|rule| rule.level_by.is_none()))?.needs(claim);
            Some(size.max(rule.and_then(|rule| rule.size).unwrap_or_default()))
        };
        let mut of_sets = BTreeMap::new();
        for set in inventory.sets.values() {
            let observed = inventory.observed_set(set, None);
            for template in &set.templates {
                let in_use: Vec<_> = observed.in_use().filter(|it| it.template == template.name).collect();
                // Any replica may come to hold as much as the fullest, and one that was not read may be that.

                let size = in_use
                    .iter()
                    .map(|it| needs(&it.claim))
                    .collect::<Option<Vec<_>>>()
                    .and_then(|all| all.into_iter().max());
                let is_opted_in = inventory.effective_policy(set).is_some();
                let advice = size.map(|size| (size, shrink_set(set, &template.name, size, is_opted_in)));
                of_sets.extend(in_use.iter().map(|it| (it.claim.id.name.clone(), advice.clone())));
            }
        }
        for claim in inventory.claims.values() {
            let claim = &*claim;
            let (name, record) = (&claim.id.name, usage(claim));
            let set = inventory.sets_naming(name).find(|set| set.has_claim(claim));
            let capacity = claim.capacity.unwrap_or_default();
            let alone = || {
                let size = (set.is_none() && !claim.is_temporary()).then(|| needs(claim))??;
                Some((
                    size,
                    format!(
                        "claimkeeper migrate pvc/{name} -n {} --size {size} --accept-downtime",
                        claim.id.namespace
                    ),
                ))
            };
            // A copy is worth its downtime only if it at least halves the claim.
            let advice = of_sets
                .remove(name)
                .flatten()
                .or_else(alone)
                .filter(|(size, _)| size.percent(200) <= capacity);
            let growth = record
                .and_then(|record| Some((record.bytes.free, record.bytes_per_day.filter(|it| *it > 0.0)?)));
            self.claims.push(ClaimRow {
                namespace: claim.id.namespace.clone(),
                name: name.clone(),
                storage_class_name: claim.class.clone(),
                stateful_set: set.map(|set| set.id.name.clone()),
                managed_by: set.map(|set| &set.manager).or(claim.manager.as_deref()).map(ToString::to_string),
                provisioned_bytes: capacity.bytes(),
                used_bytes: record.map(|record| record.bytes.used),
                percent: record.and_then(|record| record.bytes.percent()),
                days_to_full: growth.map(|(free, rate)| (free as f64 / rate * 10.0).round() / 10.0),
                unused: users.of(name).is_none()
                    && set.is_none_or(|set| !set.needs(name) && !set.ordinals.is_empty()),
                oversized: advice.zip(record).map(|((size, next), record)| Oversized {
                    size,
                    excess_bytes: capacity.saturating_sub(size).bytes(),
                    basis: record.basis(now),
                    next,
                }),
                monthly_cost: self.cost(claim.class.as_deref(), capacity),
            });
        }
    }

    /// Takes only a volume that Claimkeeper keeps with no claim.
    pub fn add_volume(&mut self, volume: &Volume) {
        let pooled = pool::state(volume) == Some(PoolState::Idle);
        let is_kept = pooled || (volume.role() == Some(Role::SetAside) && !volume.bound);
        let Some(mark) = volume.mark.as_ref().filter(|_| is_kept) else { return };
        self.volumes.push(VolumeRow {
            namespace: mark.set_id().namespace,
            name: volume.name.clone(),
            storage_class_name: volume.shape.class.as_deref().map(str::to_owned),
            provisioned_bytes: volume.shape.size.bytes(),
            pooled,
            monthly_cost: self.cost(volume.shape.class.as_deref(), volume.shape.size),
        });
    }

    fn cost(&self, class: Option<&str>, size: Size) -> Option<f64> {
        Some(self.prices.get(class?)? * size.bytes() as f64 / Size::GIB.bytes() as f64)
    }

    /// The totals of the rows that have each key, which is made from a namespace and a class.
    pub fn totals_by<'a, K: Ord>(
        &'a self,
        key: impl Fn(&'a str, Option<&'a str>) -> K,
    ) -> BTreeMap<K, Totals> {
        let mut all = BTreeMap::<K, Totals>::new();
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        let add_cost = |sum: &mut Option<f64>, more: Option<f64>| {
            *sum = sum.iter().copied().chain(more).reduce(|a, b| a + b)
        };
        for claim in &self.claims {
            let totals = all.entry(key(&claim.namespace, claim.storage_class_name.as_deref())).or_default();
            totals.claims += 1;
            totals.usage_not_read +=
                usize::from(claim.used_bytes.is_none() && !claim.unused && claim.provisioned_bytes > 0);
            totals.days_to_full = totals.days_to_full.into_iter().chain(claim.days_to_full).reduce(f64::min);
            add(&mut totals.provisioned_bytes, claim.provisioned_bytes);
            add(&mut totals.used_bytes, claim.used_bytes.unwrap_or(0));
            add(&mut totals.oversized_bytes, claim.oversized.as_ref().map_or(0, |it| it.excess_bytes));
            add(&mut totals.unused_bytes, if claim.unused { claim.provisioned_bytes } else { 0 });
            add_cost(&mut totals.monthly_cost, claim.monthly_cost);
        }
        for volume in &self.volumes {
            let totals = all.entry(key(&volume.namespace, volume.storage_class_name.as_deref())).or_default();
            add(&mut totals.set_aside_bytes, volume.provisioned_bytes);
            add_cost(&mut totals.monthly_cost, volume.monthly_cost);
        }
        all
    }

    pub fn groups(&self) -> Vec<Group> {
        let group = |((namespace, class), totals): ((&str, Option<&str>), Totals)| Group {
            namespace: namespace.to_owned(),
            storage_class_name: class.map(str::to_owned),
            totals,
        };
        self.totals_by(|namespace, class| (namespace, class)).into_iter().map(group).collect()
    }

    pub fn totals(&self) -> Totals {
        self.totals_by(|_, _| ()).remove(&()).unwrap_or_default()
    }

    /// The largest excess first.
    pub fn oversized(&self) -> Vec<(&ClaimRow, &Oversized)> {
        let mut all: Vec<_> =
            self.claims.iter().filter_map(|claim| Some((claim, claim.oversized.as_ref()?))).collect();
        all.sort_by_key(|(_, oversized)| std::cmp::Reverse(oversized.excess_bytes));
        all
    }

    /// Those that fill within a month, the soonest first.
    pub fn filling(&self) -> Vec<(&ClaimRow, f64)> {
        let days = |claim: &ClaimRow| if claim.percent == Some(100) { Some(0.0) } else { claim.days_to_full };
        let mut all: Vec<_> =
            self.claims.iter().filter_map(|it| Some((it, days(it).filter(|days| *days <= 30.0)?))).collect();
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
        all
    }
}

fn shrink_set(set: &Set, template: &str, size: Size, is_opted_in: bool) -> String {
    let opt_in = match is_opted_in {
        true => String::new(),
        false => format!("kubectl label --overwrite {} {}=true && ", set.for_kubectl(), keys::MANAGED),
    };
    let migrate = format!("{opt_in}claimkeeper migrate {} --template {template}", set.argument());
    match &set.manager {
        manager if manager.is_controller() => format!("move to {size} by the procedure of {manager}"),
        manager if manager.is_gitops() => {
            format!("put {size} in {}, and then: {migrate} --shrink", set.source())
        }
        _ => format!("{migrate} --size {size}"),
    }
}
