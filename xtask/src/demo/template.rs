//! A set gets another claim template by an ordinary upgrade.

use anyhow::{Result, ensure};
use serde_json::json;

use super::terminal::Terminal;
use crate::policies::policy;

pub fn play(terminal: &Terminal) -> Result<()> {
    let namespace = &terminal.namespace;
    terminal.say(
        "With a policy's consent, a deploy can add, remove or rename a claim template. This one allows wal.",
    );
    terminal.start_operator()?;
    terminal.run("helm install db ./chart")?;
    namespace.wait_ready("db");
    namespace.create(policy("db", json!({"settle": "0s", "templates": {"add": ["wal"]}})));
    namespace
        .wait_for("the policy's status", || namespace.get("volumepolicies", "db")["status"]["sets"] == 1);
    let pods = namespace.watch("pods");

    terminal.run_warned("helm upgrade db ./chart --reuse-values --set wal=true")?;
    terminal.run("claimkeeper wait db")?;
    terminal.run("claimkeeper status")?;
    let (claims, down) = (namespace.list("persistentvolumeclaims").len(), pods.most_down("db"));
    ensure!(claims == 6 && down == 1, "there are {claims} claims, and {down} pods were down at once");
    terminal.say("The pods restarted one at a time, and each has its new claim.");
    Ok(())
}
