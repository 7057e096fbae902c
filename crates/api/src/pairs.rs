//! Labels or annotations.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Sorted by key, in one piece of text. The operator holds those of every claim, and a map would cost half a kilobyte each.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Pairs {
    text: Box<str>,
    /// Where each key starts, and where its value does.
    starts: Box<[[u32; 2]]>,
}

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index =
            self.starts.binary_search_by(|[start, end]| self.part(*start, Some(*end)).cmp(key)).ok()?;
        self.pair(index).map(|(_, value)| value)
    }

    /// A value that holds JSON. One that does not parse counts as absent.
    pub fn json<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.get(key)?).ok()
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (0..self.starts.len()).filter_map(|index| self.pair(index))
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn keeping(&self, keep: impl Fn(&str) -> bool) -> Self {
        self.iter().filter(|(key, _)| keep(key)).collect()
    }

    fn pair(&self, index: usize) -> Option<(&str, &str)> {
        let [key, value] = *self.starts.get(index)?;
        Some((
            self.part(key, Some(value)),
            self.part(value, self.starts.get(index + 1).map(|[next, _]| *next)),
        ))
    }

    fn part(&self, start: u32, end: Option<u32>) -> &str {
        self.text.get(start as usize..end.map_or(self.text.len(), |end| end as usize)).unwrap_or_default()
    }
}

/// The last value given for a key wins.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut sorted: Vec<_> = pairs.into_iter().collect();
        sorted.reverse();
        sorted.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        sorted.dedup_by(|a, b| a.0.as_ref() == b.0.as_ref());
        let length = sorted.iter().map(|(key, value)| key.as_ref().len() + value.as_ref().len()).sum();
        let mut text = String::with_capacity(length);
        let mut append = |part: &str| {
            // No object or manifest that is read comes near 4 GiB.
            let start = u32::try_from(text.len()).unwrap_or(u32::MAX);
            text.push_str(part);
            start
        };
        let starts =
            sorted.iter().map(|(key, value)| [append(key.as_ref()), append(value.as_ref())]).collect();
        Self { text: text.into(), starts }
    }
}

impl fmt::Debug for Pairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Pairs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pairs = Option::<BTreeMap<String, Option<String>>>::deserialize(deserializer)?;
        Ok(pairs.into_iter().flatten().map(|(key, value)| (key, value.unwrap_or_default())).collect())
    }
}
