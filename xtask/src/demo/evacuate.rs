//! A replica's local volume leaves a node, so that the node can be drained.

use anyhow::{Context, Result, ensure};
use claimkeeper_testbed::SetBuilder;
use serde_json::json;

use super::terminal::Terminal;
use crate::policies::policy;

pub fn play(terminal: &Terminal) -> Result<()> {
    let namespace = &terminal.namespace;
    terminal.say("A local volume keeps its pod on one node. Claimkeeper can copy it to another.");
    terminal.start_operator()?;
    ["a", "b", "c", "d"].into_iter().for_each(|suffix| drop(namespace.add_node(suffix)));
    namespace.create(policy("db", json!({"settle": "0s"})));
    namespace.create(SetBuilder::new("db").on_private_nodes(namespace).build());
    namespace.wait_ready("db");
    let node_of_replica = || namespace.get("pods", "db-1")["spec"]["nodeName"].as_str().map(str::to_owned);
    let node = node_of_replica().context("db-1 has no node")?;

    terminal.run(&format!("kubectl cordon {node}"))?;
    terminal.run(&format!("claimkeeper evacuate node/{node} -n {} --yes", namespace.name()))?;
    terminal.run("kubectl get pods -o wide")?;
    let losses = namespace.lost_writes();
    ensure!(
        node_of_replica() != Some(node) && losses.is_empty(),
        "db-1 has not moved, or {losses:?} lost writes"
    );
    Ok(())
}
