//! The benchmarks' results, each against its target.

use std::time::Duration;

use anyhow::{Result, ensure};

pub const MIB: u64 = 1 << 20;

pub struct Row {
    name: String,
    ours: String,
    baseline: String,
    ratio: String,
    target: String,
    missed: bool,
}

impl Row {
    pub fn ratio(name: &'static str, ours: Duration, baseline: Duration, highest: f64) -> Self {
        let ratio = ours.div_duration_f64(baseline);
        Self {
            name: name.into(),
            ours: format!("{ours:.1?}"),
            baseline: format!("{baseline:.1?}"),
            ratio: format!("{ratio:.3}"),
            target: format!("{highest:.1}"),
            missed: ratio > highest,
        }
    }

    /// Where the target is to be `times` as fast as the baseline.
    pub fn faster(name: &'static str, ours: Duration, baseline: Duration, times: f64) -> Self {
        Self { target: format!("{:.3}", 1.0 / times), ..Self::ratio(name, ours, baseline, 1.0 / times) }
    }

    /// A comparison that has no target.
    pub fn beside(name: &'static str, ours: Duration, baseline: Duration) -> Self {
        Self::ratio(name, ours, baseline, f64::INFINITY).without_target()
    }

    /// Shows a baseline beside a figure whose target is no ratio.
    pub fn with_baseline(self, ours: Duration, baseline: Duration) -> Self {
        let Self { baseline, ratio, .. } = Self::beside("", ours, baseline);
        Self { baseline, ratio, ..self }
    }

    pub fn without_target(self) -> Self {
        Self { target: "-".into(), missed: false, ..self }
    }

    pub fn under(self, heading: &str) -> Self {
        Self { name: format!("{heading}: {}", self.name), ..self }
    }

    pub fn percent(name: &'static str, ours: f64, limit: f64) -> Self {
        Self::limited(name, ours, limit, |share| format!("{:.2}%", share * 100.0))
    }

    pub fn bytes(name: &'static str, ours: u64, limit: u64) -> Self {
        Self::limited(name, ours, limit, |bytes| format!("{:.1} MiB", bytes as f64 / MIB as f64))
    }

    pub fn time(name: &'static str, ours: Duration, limit: Duration) -> Self {
        Self::limited(name, ours, limit, |time| format!("{time:.1?}"))
    }

    pub fn count(name: &'static str, ours: usize, limit: usize) -> Self {
        Self::limited(name, ours, limit, |count| count.to_string())
    }

    fn limited<T: PartialOrd>(name: &'static str, ours: T, limit: T, show: fn(T) -> String) -> Self {
        let missed = ours > limit;
        Self {
            name: name.into(),
            ours: show(ours),
            baseline: "-".into(),
            ratio: "-".into(),
            target: show(limit),
            missed,
        }
    }
}

fn line([name, ours, baseline, ratio, target]: [&str; 5]) -> String {
    format!("{name:<40} {ours:>12} {baseline:>12} {ratio:>7} {target:>9}")
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&line([&self.name, &self.ours, &self.baseline, &self.ratio, &self.target]))
    }
}

/// Prints the table, and fails if a row is over its target.
pub fn report(rows: &[Row]) -> Result<()> {
    println!("\n{}", line(["", "claimkeeper", "baseline", "ratio", "target"]));
    rows.iter().for_each(|row| println!("{row}"));
    let missed: Vec<_> = rows.iter().filter(|row| row.missed).map(|row| &*row.name).collect();
    ensure!(missed.is_empty(), "over target: {}", missed.join(", "));
    Ok(())
}
