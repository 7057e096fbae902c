//! How full a claim's filesystem is, and how fast it is filling.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Kubelets refresh their numbers every one to two minutes, and repeat them in between.
const LONGEST_REFRESH: SignedDuration = SignedDuration::from_secs(150);
/// Three points give two rates, so that one burst of writes does not count as a trend.
const POINTS: usize = 3;

/// The trouble of a standalone claim that needs no sample. A claim that nothing writes to cannot fill.
pub const NOT_MOUNTED: &str = "no pod uses it";
pub const POD_NOT_STARTED: &str = "its pod has not started";

/// By the claim's UID.
pub type Readings = BTreeMap<String, Reading>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Timestamp,
    pub capacity: u64,
    pub bytes: Gauge,
    /// All zeros for a filesystem that has no limit on inodes.
    pub inodes: Gauge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub used: u64,
    /// What the workload can still use, which leaves out any reserve for root.
    pub free: u64,
}

/// What the operator found when it tried its source of usage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SourceCheck {
    Off,
    /// It names what answered.
    Answers(String),
    Fails(String),
}

/// What has been learnt of one claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub latest: Option<Sample>,
    /// Why the last try gave no sample.
    pub trouble: Option<Box<str>>,
    /// How many tries in a row have given none.
    pub failures: u8,
    /// The most free bytes, and the most free inodes, that a sample has shown at the present capacity.
    #[serde(default)]
    pub most_free: [u64; 2],
    /// Oldest first.
    points: Box<[Point]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    at: Timestamp,
    /// Bytes, then inodes.
    used: [u64; 2],
}

/// A [`Reading`] in a third of the memory, for the operator, which holds one for every managed claim.
#[derive(Default)]
pub struct PackedReading(Box<[u8]>);

/// A reading's fields in their order. Times are in nanoseconds, since as text they are long and slow to read.
type ReadingFields<'a> =
    (Option<(i128, u64, Gauge, Gauge)>, Option<&'a str>, u8, [u64; 2], Vec<(i128, [u64; 2])>);

impl PackedReading {
    pub fn pack(Reading { latest, trouble, failures, most_free, points }: &Reading) -> Self {
        let latest = latest
            .map(|Sample { at, capacity, bytes, inodes }| (at.as_nanosecond(), capacity, bytes, inodes));
        let points = points.iter().map(|Point { at, used }| (at.as_nanosecond(), *used)).collect();
        let fields: ReadingFields = (latest, trouble.as_deref(), *failures, *most_free, points);
        // Copied, so that the spare part of the buffer does not stay behind as a gap in the heap.
        Self(postcard::to_stdvec(&fields).unwrap_or_default().as_slice().into())
    }

    pub fn unpack(&self) -> Reading {
        let (latest, trouble, failures, most_free, points): ReadingFields =
            postcard::from_bytes(&self.0).unwrap_or_default();
        let time = |nanosecond| Timestamp::from_nanosecond(nanosecond).unwrap_or_default();
        Reading {
            latest: latest.map(|(at, capacity, bytes, inodes)| Sample {
                at: time(at),
                capacity,
                bytes,
                inodes,
            }),
            trouble: trouble.map(Box::from),
            failures,
            most_free,
            points: points.into_iter().map(|(at, used)| Point { at: time(at), used }).collect(),
        }
    }
}

impl Gauge {
    pub fn total(self) -> u64 {
        self.used.saturating_add(self.free)
    }

    pub fn is_above(self, percent: u32) -> bool {
        u128::from(self.used) * 100 > u128::from(self.total()) * u128::from(percent)
    }

    /// Rounded up, as `df` does.
    pub fn percent(self) -> Option<u8> {
        let total = Some(u128::from(self.total())).filter(|total| *total > 0)?;
        (u128::from(self.used) * 100).div_ceil(total).try_into().ok()
    }
}

impl Reading {
    pub fn is_unmounted(&self) -> bool {
        self.trouble.as_deref() == Some(NOT_MOUNTED)
    }

    pub fn take(&mut self, tried: Result<Sample, String>) {
        match tried.and_then(|sample| self.check_consistent(sample)) {
            Ok(sample) => {
                (self.trouble, self.failures) = (None, 0);
                self.add(sample);
            }
            Err(cause) => {
                // Digits are ignored when errors are compared. Otherwise a port number or an age would make each try
                // look like a new error.
                let words = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
                if self.trouble.as_deref().map(words) != Some(words(&cause)) {
                    self.trouble = Some(cause.into());
                }
                self.failures = self.failures.saturating_add(1);
            }
        }
    }

    fn check_consistent(&self, sample: Sample) -> Result<Sample, String> {
        let is_mixed = |last: Sample| {
            sample.capacity > last.capacity && sample.bytes.free == last.bytes.free && sample.bytes.free > 0
        };
        match self.latest.is_some_and(is_mixed) {
            true => Err("the sample has the new capacity and the old free bytes".to_owned()),
            false => Ok(sample),
        }
    }

    fn add(&mut self, sample: Sample) {
        let same_capacity = self.latest.is_some_and(|last| last.capacity == sample.capacity);
        let [bytes, inodes] = if same_capacity { self.most_free } else { [0; 2] };
        self.most_free = [bytes.max(sample.bytes.free), inodes.max(sample.inodes.free)];
        self.latest = Some(sample);
        let point = Point { at: sample.at, used: [sample.bytes.used, sample.inodes.used] };
        // A sample's time can go back when the volume moves to a node with another clock, and can jump ahead after an
        // outage.
        let is_apart =
            |last: &Point| last.at > point.at || point.at.duration_since(last.at) > 2 * LONGEST_REFRESH;
        let earlier = if self.points.last().is_some_and(is_apart) { &[] } else { &*self.points };
        let is_new_point = |last: &Point| {
            point.at > last.at
                && (point.used != last.used || point.at.duration_since(last.at) >= LONGEST_REFRESH)
        };
        if earlier.last().is_none_or(is_new_point) {
            self.points = [&earlier[earlier.len().saturating_sub(POINTS - 1)..], &[point]].concat().into();
        }
    }

    /// From the latest sample until bytes run out, and until inodes do, at the slower of the last two rates.
    pub fn times_to_full(&self) -> [Option<Duration>; 2] {
        let (Some(latest), [a, b, c]) = (self.latest, &*self.points) else { return [None; 2] };
        let time_left = |(kind, gauge): (usize, Gauge)| {
            let rate = |from: &Point, to: &Point| {
                to.used[kind].saturating_sub(from.used[kind]) as f64
                    / to.at.duration_since(from.at).as_secs_f64()
            };
            let seconds = gauge.free as f64 / rate(a, b).min(rate(b, c));
            Duration::try_from_secs_f64(seconds).ok().filter(|_| gauge.total() > 0)
        };
        [(0, latest.bytes), (1, latest.inodes)].map(time_left)
    }

    /// The interval between the last two points, which is how long the kubelet took to give new numbers.
    pub fn gap(&self) -> Duration {
        let [.., before, last] = &*self.points else { return Duration::ZERO };
        last.at.duration_since(before.at).unsigned_abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_reading_comes_back_the_same() {
        let mut reading = Reading::default();
        assert_eq!(PackedReading::default().unpack(), reading);
        for step in 1..5_u8 {
            let (at, gauge) =
                (Timestamp::new(step.into(), 7).unwrap(), Gauge { used: step.into(), free: u64::MAX });
            for tried in
                [Ok(Sample { at, capacity: 9, bytes: gauge, inodes: gauge }), Err("no answer".to_owned())]
            {
                reading.take(tried);
                assert_eq!(PackedReading::pack(&reading).unpack(), reading);
            }
        }
    }
}
