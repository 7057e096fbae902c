//! The claims of one namespace.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use claimkeeper_api::model::{Claim, PackedClaim};

/// In the order of their names.
#[derive(Clone, Debug, Default)]
pub struct Claims(BTreeSet<ByName>);

/// With a map, each name would be stored twice.
#[derive(Clone, Debug)]
struct ByName(PackedClaim);

impl Claims {
    pub fn get(&self, name: &str) -> Option<Arc<Claim>> {
        self.packed(name).map(PackedClaim::unpack)
    }

    pub fn packed(&self, name: &str) -> Option<&PackedClaim> {
        self.0.get(name.as_bytes()).map(|it| &it.0)
    }

    /// Unpacks each. [`Self::all_packed`] is cheaper where the name, the UID or the volume is enough.
    pub fn values(&self) -> impl Iterator<Item = Arc<Claim>> {
        self.all_packed().map(PackedClaim::unpack)
    }

    pub fn all_packed(&self) -> impl Iterator<Item = &PackedClaim> {
        self.0.iter().map(|it| &it.0)
    }

    /// Those that are Pending or Lost.
    pub fn unbound(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.all_packed().filter_map(PackedClaim::unbound)
    }

    /// Those whose names are `prefix` and then a digit.
    pub fn numbered<'a>(&'a self, prefix: &str) -> impl Iterator<Item = &'a PackedClaim> + use<'a> {
        // ':' follows '9'.
        let (first, end) = (format!("{prefix}0"), format!("{prefix}:"));
        self.0.range::<[u8], _>((Included(first.as_bytes()), Excluded(end.as_bytes()))).map(|it| &it.0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In place of any claim of its name.
    pub fn insert(&mut self, mut claim: PackedClaim) {
        // The claims of a set are next to each other.
        let name = claim.name_bytes();
        let before = self.0.range::<[u8], _>((Unbounded, Excluded(name))).next_back();
        let after = self.0.range::<[u8], _>((Excluded(name), Unbounded)).next();
        [after, before].into_iter().flatten().for_each(|neighbour| claim.share_with(&neighbour.0));
        self.0.replace(ByName(claim));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name.as_bytes());
    }
}

impl FromIterator<Arc<Claim>> for Claims {
    fn from_iter<I: IntoIterator<Item = Arc<Claim>>>(claims: I) -> Self {
        Self(claims.into_iter().map(PackedClaim::whole).map(ByName).collect())
    }
}

impl Borrow<[u8]> for ByName {
    fn borrow(&self) -> &[u8] {
        self.0.name_bytes()
    }
}

impl Ord for ByName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.name_bytes().cmp(other.0.name_bytes())
    }
}

impl PartialOrd for ByName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByName {}
