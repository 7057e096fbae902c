//! What a run last read of each set and around it. Kubernetes has no transaction across objects, so one can change
//! between that read and a write to another, and no program could know.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use hyper::body::Bytes;
use serde_json::Value;

use super::{CLAIMS, JOURNAL_PREFIX, NODES, PODS, SETS, VOLUMES, journalled_set, stem};
use crate::fault::Request;
use crate::object::Object;

/// The live reads about one set.
#[derive(Clone, Default)]
pub struct Look {
    pub name: String,
    /// When the set was asked for, to the second.
    pub at: String,
    /// The set, or the server's word that there is none.
    pub reply: Option<Bytes>,
    pub found_no_journal: bool,
    /// When the journal was last asked for and not found, to the second.
    pub no_journal_at: Option<String>,
    /// The journal, or the server's word that there is none.
    pub journal: Bytes,
    /// The reads of nodes and claims since that of the set, with their replies.
    pub since: Vec<(Request, Bytes)>,
}

impl Look {
    pub fn is_taken_by(request: &Request) -> bool {
        subject(request).is_some() || is_around_sets(request)
    }

    /// Whether a read that would have shown the node did not.
    pub fn missed_node(&self, node: &Value) -> bool {
        self.missed(node.uid(), |read| read.resource == NODES && ["", node.name()].contains(&&*read.name))
    }

    /// Whether a list of the claims showed none with this volume.
    pub fn missed_binding(&self, volume: &Value) -> bool {
        self.missed(volume.name(), |read| read.resource == CLAIMS && read.name.is_empty())
    }

    fn missed(&self, token: &str, would_show: impl Fn(&Request) -> bool) -> bool {
        self.since.iter().any(|(read, reply)| {
            let reply = String::from_utf8_lossy(reply);
            // Names and owners alone do not show a claim's volume.
            let is_bare = read.resource == CLAIMS && reply.contains("PartialObjectMetadata");
            would_show(read) && !is_bare && !reply.contains(token)
        })
    }

    pub fn set(&self) -> Option<Value> {
        serde_json::from_slice(self.reply.as_ref()?).ok()
    }
}

/// The set that a live read is about.
fn subject(read: &Request) -> Option<&str> {
    let set = match read.resource.as_str() {
        SETS => read.name.as_str(),
        "configmaps" => read.name.strip_prefix(JOURNAL_PREFIX)?,
        _ => return None,
    };
    (is_live(read) && !set.is_empty()).then_some(set)
}

fn is_live(read: &Request) -> bool {
    read.method == "GET" && !read.is_watch() && !read.uri.contains("resourceVersion=")
}

fn is_around_sets(read: &Request) -> bool {
    is_live(read) && [NODES, CLAIMS].contains(&read.resource.as_str()) && !read.uri.contains("Selector=")
}

/// A namespace and a name.
type SetId = (String, String);

#[derive(Default)]
pub struct Looks {
    by_set: Mutex<BTreeMap<SetId, Look>>,
    /// The sets whose journal the run found when it last asked, and has not deleted since.
    journalled: Mutex<BTreeSet<SetId>>,
    /// The sets that the run last patched in that belief. A create follows its patch with no read in between.
    patched: Mutex<BTreeSet<SetId>>,
}

impl Looks {
    pub fn record(&self, read: &Request, at: String, exists: bool, reply: Bytes) {
        let mut looks = self.by_set.lock().unwrap();
        let Some(name) = subject(read) else {
            let near = looks.iter_mut().filter(|(id, _)| ["", &id.0].contains(&read.namespace.as_str()));
            return near.for_each(|(_, look)| look.since.push((read.clone(), reply.clone())));
        };
        let id = (read.namespace.clone(), name.to_owned());
        let look = looks.entry(id.clone()).or_default();
        look.name = name.to_owned();
        if read.resource == SETS {
            (look.at, look.reply, look.since) = (at, Some(reply), Vec::new());
        } else {
            // Another worker of the operator may find the journal between one worker's read and its write.
            look.no_journal_at =
                if exists { look.no_journal_at.take().filter(|it| *it == at) } else { Some(at) };
            (look.found_no_journal, look.journal) = (look.no_journal_at.is_some(), reply);
            let mut journalled = self.journalled.lock().unwrap();
            if exists {
                journalled.insert(id)
            } else {
                journalled.remove(&id)
            };
        }
    }

    /// A write to a claim or its volume uses up the look at its set, so that each delete needs a fresh one.
    pub fn spend(&self, write: &Request, before: &Value) -> Option<Look> {
        let mut looks = self.by_set.lock().unwrap();
        let id = |set: &str| (write.namespace.clone(), set.to_owned());
        let (namespace, claim) = match write.resource.as_str() {
            CLAIMS => (write.namespace.as_str(), write.name.as_str()),
            VOLUMES => (before.text("/spec/claimRef/namespace"), before.text("/spec/claimRef/name")),
            SETS => return looks.get(&id(&write.name)).cloned(),
            PODS => return looks.get(&id(stem(&write.name)?)).cloned(),
            _ => return None,
        };
        let stem = stem(claim)?;
        stem.match_indices('-').find_map(|(at, _)| looks.remove(&(namespace.into(), stem[at + 1..].into())))
    }

    /// Whether the run writes to a set in the belief that its journal is open. Call it for every write.
    pub fn trusts_journal(&self, write: &Request) -> bool {
        let mut journalled = self.journalled.lock().unwrap();
        if let Some(set) = journalled_set(write).filter(|_| write.method == "DELETE") {
            journalled.remove(&(write.namespace.clone(), set.to_owned()));
        }
        if write.resource != SETS {
            return false;
        }
        let (id, mut patched) = ((write.namespace.clone(), write.name.clone()), self.patched.lock().unwrap());
        let follows_patch = patched.remove(&id) && write.method == "POST";
        let trusts = journalled.contains(&id);
        patched.extend((trusts && write.method == "PATCH").then_some(id));
        trusts || follows_patch
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(group: &str, object: &str) -> Request {
        Request::parse("GET", &format!("{group}/namespaces/ours/{object}"), "", Value::Null)
    }

    #[test]
    fn the_last_read_of_a_journal_counts_and_is_no_read_of_its_set() {
        let delete = Request { method: "DELETE".into(), ..read("/api/v1", &format!("{CLAIMS}/data-db-0")) };
        for exists in [false, true] {
            let (looks, journal) = (Looks::default(), read("/api/v1", "configmaps/claimkeeper-journal-db"));
            for (second, exists) in [("1", !exists), ("2", exists)] {
                looks.record(&journal, second.to_owned(), exists, "{}".into());
            }
            let look = looks.spend(&delete, &Value::Null).unwrap();
            assert_eq!((look.found_no_journal, look.set()), (!exists, None));
        }
    }

    #[test]
    fn a_look_covers_only_the_next_write_about_its_sets_claims() {
        let write = |uri: &str| Request::parse("PATCH", uri, "", Value::Null);
        let claim = |name: &str| write(&format!("/api/v1/namespaces/ours/{CLAIMS}/{name}"));
        let bound = json!({"spec": {"claimRef": {"namespace": "ours", "name": "data-my-db-1"}}});
        for first in [claim("data-my-db-1"), write("/api/v1/persistentvolumes/v")] {
            let looks = Looks::default();
            looks.record(&read("/apis/apps/v1", "statefulsets/my-db"), String::new(), true, Bytes::new());
            assert!(looks.spend(&claim("data-web-0"), &Value::Null).is_none());
            assert!(looks.spend(&first, &bound).is_some());
            assert!(looks.spend(&claim("data-my-db-0"), &Value::Null).is_none());
        }
    }

    #[test]
    fn only_reads_since_the_last_of_the_set_can_have_missed_a_node() {
        let (looks, set) = (Looks::default(), read("/apis/apps/v1", "statefulsets/db"));
        let node = json!({"metadata": {"name": "a", "uid": "its-uid"}});
        let delete = Request { method: "DELETE".into(), ..read("/api/v1", "pods/db-0") };
        for (path, reply, is_missed) in
            [("", "[]", true), ("", "[its-uid]", false), ("/a", "{}", true), ("/b", "{}", false)]
        {
            looks.record(&set, String::new(), true, Bytes::new());
            let nodes = Request::parse("GET", &format!("/api/v1/nodes{path}"), "", Value::Null);
            looks.record(&nodes, String::new(), true, reply.into());
            assert_eq!(looks.spend(&delete, &Value::Null).unwrap().missed_node(&node), is_missed, "{path}");
        }
    }

    #[test]
    fn a_journal_is_trusted_from_its_read_until_the_run_deletes_it() {
        let (looks, journal) = (Looks::default(), read("/api/v1", "configmaps/claimkeeper-journal-db"));
        let patch = Request { method: "PATCH".into(), ..read("/apis/apps/v1", "statefulsets/db") };
        for exists in [false, true] {
            looks.record(&journal, String::new(), exists, Bytes::new());
            assert_eq!(looks.trusts_journal(&patch), exists);
        }
        looks.trusts_journal(&Request { method: "DELETE".into(), ..journal });
        assert!(!looks.trusts_journal(&patch));
    }
}
