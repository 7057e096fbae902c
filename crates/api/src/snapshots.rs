//! The part of a policy that says when snapshots are taken, and how long they are kept.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Span;
use crate::window::time_zone;

/// The schedule and its zone stay text, since a policy that cannot be read selects nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshots {
    pub class_name: Option<String>,
    pub before: Vec<Step>,
    pub schedule: Option<String>,
    pub time_zone: Option<String>,
    pub keep: Limits,
    /// How long a snapshot may take to become ready.
    pub timeout: Span,
}

/// What can be made to wait for a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Delete,
    Migrate,
    Restore,
}

/// A snapshot is pruned once it is beyond either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub count: Option<usize>,
    #[serde(rename = "for")]
    pub age: Option<Span>,
}

#[derive(Debug, PartialEq)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Default for Snapshots {
    fn default() -> Self {
        let (class_name, before, schedule, time_zone, keep) = Default::default();
        Self { class_name, before, schedule, time_zone, keep, timeout: Span::minutes(60) }
    }
}

impl Snapshots {
    pub fn takes_any(&self) -> bool {
        self.schedule.is_some() || !self.before.is_empty()
    }

    /// `None` unless one is to be taken before this step.
    pub fn before(&self, step: Step) -> Option<&Self> {
        self.before.contains(&step).then_some(self)
    }

    /// An error names the field that cannot be used, and why.
    pub fn schedule(&self) -> Result<Option<Schedule>, String> {
        let Some(text) = &self.schedule else { return Ok(None) };
        // As in a CronJob: five fields, and steps such as 5/15.
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .build();
        let cron = parser.parse(text.trim()).map_err(|error| {
            format!("snapshots.schedule: {text:?} is not a schedule such as \"0 3 * * *\" ({error})")
        })?;
        let zone = time_zone(self.time_zone.as_deref().unwrap_or("UTC"))
            .map_err(|fault| format!("snapshots.{fault}"))?;
        let schedule = Schedule { cron, zone };
        match schedule.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(Some(schedule)),
            None => Err(format!("snapshots.schedule: {text:?} names no time that exists")),
        }
    }
}

impl Schedule {
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole = Timestamp::from_second(time.as_second()).ok()?;
        Some(self.cron.find_next_occurrence(&whole.to_zoned(self.zone.clone()), false).ok()?.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(schedule: &str, zone: &str) -> Result<Schedule, String> {
        let (schedule, time_zone) = (Some(schedule.to_owned()), Some(zone.to_owned()));
        Snapshots { schedule, time_zone, ..Snapshots::default() }.schedule().map(Option::unwrap)
    }

    #[test]
    fn a_daily_run_happens_once_on_each_day_that_the_clocks_change() {
        let schedule = read(" 30 2 * * * ", "Europe/Berlin").unwrap();
        let runs = |from: &str| -> Vec<String> {
            let all = std::iter::successors(from.parse().ok(), |time| schedule.next_after(*time));
            all.skip(1).take(2).map(|time| time.to_string()).collect()
        };
        assert_eq!(runs("2027-03-27T12:00:00.5Z"), ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]);
        assert_eq!(runs("2027-10-30T12:00:00Z"), ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]);
    }

    #[test]
    fn what_a_cron_job_takes_is_taken_and_the_rest_is_named() {
        for good in ["@daily", "5/15 * * * *", "0 3 * * SUN", "0  3 * * 0"] {
            assert_eq!(read(good, "UTC").err(), None, "{good}");
        }
        for bad in ["", "0 0 3 * * *", "61 * * * *", "nightly", "0 0 30 2 *"] {
            assert!(read(bad, "UTC").is_err_and(|fault| fault.starts_with("snapshots.schedule")), "{bad}");
        }
        assert!(read("@daily", "Mars/Base").is_err_and(|fault| fault.starts_with("snapshots.timeZone")));
    }
}
