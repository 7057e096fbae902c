//! Storing objects straight in etcd, which is many times as fast as creating them.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};

/// What etcd allows in one transaction by default is 128.
const AT_ONCE: usize = 100;

/// Each entry is a key below `/registry/` and an object as JSON, which the API server reads whatever format it writes.
pub(crate) fn store(etcd: SocketAddr, entries: &[(String, String)]) -> Result<()> {
    for entries in entries.chunks(AT_ONCE) {
        let mut puts = String::new();
        for (key, object) in entries {
            let [key, value] = [&format!("/registry/{key}"), object].map(|text| BASE64_STANDARD.encode(text));
            write!(puts, r#",{{"requestPut":{{"key":"{key}","value":"{value}"}}}}"#)?;
        }
        let body = format!(r#"{{"success":[{}]}}"#, &puts[1..]);
        let (mut stream, mut reply) = (TcpStream::connect(etcd)?, String::new());
        stream.write_all(
            format!("POST /v3/kv/txn HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        stream.read_to_string(&mut reply)?;
        ensure!(reply.contains(r#""succeeded":true"#), "etcd answered {reply}");
    }
    Ok(())
}
