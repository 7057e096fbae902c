//! The TLS session of each kubelet. Resuming one saves the kubelet a signature, and the operator the check of a certificate.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::NamedGroup;
use rustls::client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue};
use rustls::pki_types::ServerName;

/// A resumed session shows no certificate and gives a new ticket. So all sessions are dropped this often: a certificate
/// that has expired, or whose CA is no longer trusted, is then refused, and nodes that have gone are forgotten.
const LONGEST_TRUST: Duration = Duration::from_secs(3600);

/// One TLS 1.3 ticket for each host. The store of rustls has room for eight, which takes a kilobyte more for each node.
#[derive(Debug)]
pub(super) struct Sessions(Mutex<Tickets>);

#[derive(Debug)]
struct Tickets {
    since: Instant,
    by_host: BTreeMap<Box<str>, Box<Tls13ClientSessionValue>>,
}

impl Sessions {
    pub fn new() -> Self {
        Self(Mutex::new(Tickets { since: Instant::now(), by_host: BTreeMap::new() }))
    }
}

impl ClientSessionStore for Sessions {
    fn insert_tls13_ticket(&self, host: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        self.0.lock().by_host.insert(host.to_str().into(), Box::new(ticket));
    }

    fn take_tls13_ticket(&self, host: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let mut tickets = self.0.lock();
        if tickets.since.elapsed() > LONGEST_TRUST {
            *tickets = Tickets { since: Instant::now(), by_host: BTreeMap::new() };
        }
        tickets.by_host.remove(&*host.to_str()).map(|ticket| *ticket)
    }

    // Kubelets speak TLS 1.3, and accept the first key exchange that is offered.
    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        None
    }

    fn set_tls12_session(&self, _: ServerName<'static>, _: Tls12ClientSessionValue) {}

    fn tls12_session(&self, _: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        None
    }

    fn remove_tls12_session(&self, _: &ServerName<'static>) {}
}
