//! What each disk holds, so that a run can say that acknowledged data was lost.
//!
//! A workload writes as its pod starts and as it stops, and a disk remembers only the last write. That tells a whole copy
//! from a stale or half-made one. A disk has the name of its volume.

use std::collections::{BTreeMap, BTreeSet};

use claimkeeper_testbed::Object;
use serde_json::Value;

/// The state of one replica's data.
#[derive(Clone, Debug, PartialEq)]
struct Content {
    claim: String,
    /// The first write. A replica that starts on an empty disk begins other data, and a copy does not.
    origin: u64,
    last_write: u64,
}

pub struct Mount {
    pub claim: String,
    pub disk: String,
}

/// What a user or the world has given up for a claim. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiver {
    /// The replica may start on an empty disk, as after its node is lost. The old disk must stay.
    EmptyStart,
    /// It may also start on an older state, as after a rollback.
    OlderState,
    /// Its disks may also be destroyed, as under a retention policy of Delete.
    Destruction,
}

#[derive(Default)]
pub struct Disks {
    writes: u64,
    contents: BTreeMap<String, Content>,
    destroyed: BTreeSet<String>,
    used_bytes: BTreeMap<String, u64>,
    /// By claim.
    acknowledged: BTreeMap<String, Content>,
    waivers: BTreeMap<String, Waiver>,
    /// The mounts of each running pod, by its UID.
    running: BTreeMap<String, Vec<Mount>>,
    /// What each running mover has read, by its UID.
    copying: BTreeMap<String, Option<Content>>,
    /// What each snapshot holds, by its UID.
    snapshots: BTreeMap<String, Option<Content>>,
    /// The UID of the snapshot that a disk was made from.
    restored: BTreeMap<String, String>,
}

impl Disks {
    pub fn waive(&mut self, claim: &str, waiver: Waiver) {
        let held = self.waivers.entry(claim.to_owned()).or_insert(waiver);
        *held = waiver.max(*held);
    }

    fn is_waived(&self, claim: &str, waiver: Waiver) -> bool {
        self.waivers.get(claim).is_some_and(|given| *given >= waiver)
    }

    /// An error if the pod starts without its last acknowledged write.
    pub fn start_pod(&mut self, pod: &Value, mounts: Vec<Mount>) -> Result<(), String> {
        let lacks_data = |Mount { claim, disk }: &&Mount| {
            let (expected, found) = (self.acknowledged.get(claim), self.contents.get(disk));
            let waiver = if found.is_none() { Waiver::EmptyStart } else { Waiver::OlderState };
            let is_stale_copy =
                expected.zip(found).is_none_or(|(expected, found)| expected.origin == found.origin);
            expected.is_some()
                && expected != found
                && !self.is_waived(claim, if is_stale_copy { waiver } else { Waiver::EmptyStart })
        };
        let loss = mounts.iter().find(lacks_data).map(|Mount { claim, disk }| {
            format!(
                "acknowledged data was lost: pod {} started on {disk}, which lacks the last write to {claim}",
                pod.name()
            )
        });
        self.write(&mounts);
        self.running.insert(pod.uid().to_owned(), mounts);
        loss.map_or(Ok(()), Err)
    }

    pub fn stop_pod(&mut self, pod: &Value) {
        if let Some(mounts) = self.running.remove(pod.uid()) {
            self.write(&mounts);
        }
    }

    /// For a pod that is removed with no kubelet to stop it.
    pub fn forget_pod(&mut self, pod: &Value) {
        self.running.remove(pod.uid());
    }

    pub fn mounts_of(&self, pod: &Value) -> Option<&[Mount]> {
        self.running.get(pod.uid()).map(Vec::as_slice)
    }

    pub fn write(&mut self, mounts: &[Mount]) {
        for Mount { claim, disk } in mounts.iter().filter(|mount| !self.destroyed.contains(&mount.disk)) {
            self.writes += 1;
            let origin = self.contents.get(disk).map_or(self.writes, |content| content.origin);
            let content = Content { claim: claim.clone(), origin, last_write: self.writes };
            self.contents.insert(disk.clone(), content.clone());
            self.acknowledged.insert(claim.clone(), content);
        }
    }

    pub fn begin_copy(&mut self, mover: &str, source: &str, destination: &str) {
        self.copying.insert(mover.to_owned(), self.contents.get(source).cloned());
        self.contents.remove(destination);
    }

    pub fn end_copy(&mut self, mover: &str, destination: &str) {
        self.contents
            .extend(self.copying.remove(mover).flatten().map(|content| (destination.to_owned(), content)));
    }

    pub fn cut(&mut self, disk: &str, snapshot: &str) {
        self.snapshots.entry(snapshot.to_owned()).or_insert_with(|| self.contents.get(disk).cloned());
    }

    pub fn restore(&mut self, snapshot: &str, disk: &str) {
        if self.restored.insert(disk.to_owned(), snapshot.to_owned()).is_none() {
            self.contents.extend(
                self.snapshots.get(snapshot).cloned().flatten().map(|content| (disk.to_owned(), content)),
            );
        }
    }

    pub fn restored_from(&self, disk: &str) -> Option<&str> {
        self.restored.get(disk).map(String::as_str)
    }

    /// An error if no other disk has its data.
    pub fn destroy(&mut self, disk: &str) -> Result<(), String> {
        self.destroyed.insert(disk.to_owned());
        let Some(lost) = self.contents.remove(disk) else { return Ok(()) };
        let source = self.restored.get(disk).and_then(|snapshot| self.snapshots.get(snapshot)?.as_ref());
        let has_copy = self
            .contents
            .values()
            .chain(source)
            .any(|it| it.origin == lost.origin && it.last_write >= lost.last_write);
        match has_copy || self.is_waived(&lost.claim, Waiver::Destruction) {
            true => Ok(()),
            false => Err(format!("acknowledged data was lost: disk {disk} of {} was destroyed", lost.claim)),
        }
    }

    pub fn has_data(&self, disk: &str) -> bool {
        self.contents.contains_key(disk)
    }

    pub fn destroyed(&self) -> &BTreeSet<String> {
        &self.destroyed
    }

    pub fn used_bytes(&self, disk: &str) -> u64 {
        self.used_bytes.get(disk).copied().unwrap_or(1 << 30)
    }

    pub fn fill(&mut self, disk: &str, bytes: u64) {
        self.used_bytes.insert(disk.to_owned(), bytes);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run_on(disks: &mut Disks, disk: &str) -> Result<(), String> {
        let pod = json!({"metadata": {"name": "db-0", "uid": "u"}});
        let started = disks.start_pod(&pod, vec![Mount { claim: "data".into(), disk: disk.into() }]);
        disks.stop_pod(&pod);
        started
    }

    fn copy(disks: &mut Disks, source: &str, destination: &str) {
        disks.begin_copy("mover", source, destination);
        disks.end_copy("mover", destination);
    }

    #[test]
    fn a_stale_copy_is_a_loss_even_where_an_empty_start_is_waived() {
        let mut disks = Disks::default();
        run_on(&mut disks, "a").unwrap();
        copy(&mut disks, "a", "b");
        run_on(&mut disks, "b").unwrap();
        disks.waive("data", Waiver::EmptyStart);
        assert!(run_on(&mut disks, "a").is_err());
        assert!(run_on(&mut disks, "empty").is_ok());
    }

    #[test]
    fn only_a_disk_with_a_whole_copy_may_be_destroyed() {
        let mut disks = Disks::default();
        run_on(&mut disks, "a").unwrap();
        assert!(run_on(&mut disks, "empty").is_err());
        copy(&mut disks, "a", "b");
        assert!(disks.destroy("a").is_ok() && disks.destroy("b").is_err());
    }
}
