//! The kubeconfigs that people really have: behind a proxy, and with a plugin for credentials.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use serde_json::{Value, json};

use crate::support::{
    process::{Folder, Port},
    tools,
};

/// The error of a command that is given this cluster and user.
fn failure(cluster: &Value, user: &Value) -> String {
    let config = json!({
        "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
        "clusters": [{ "name": "a", "cluster": cluster }],
        "users": [{ "name": "a", "user": user }],
    });
    let folder = Folder::new();
    let mut command = tools::command(tools::slicekeeper());
    command.args(["ungate", "--kubeconfig", &folder.write("config", config.to_string())]);
    tools::run(&mut command).failure()
}

#[test]
fn a_socks5_proxy_carries_the_requests() {
    let (server, proxy) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("socks5://{}", proxy.local_addr().unwrap());
    // It answers for the server itself, and passes nothing on.
    let asked_for = thread::spawn(move || {
        let (mut tcp, _) = proxy.accept().unwrap();
        let (mut greeting, mut target) = ([0; 3], [0; 10]);
        tcp.read_exact(&mut greeting).unwrap();
        tcp.write_all(&[5, 0]).unwrap();
        tcp.read_exact(&mut target).unwrap();
        tcp.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).unwrap();
        assert_ne!(tcp.read(&mut [0; 4096]).unwrap(), 0);
        let status = r#"{"status":"Failure","code":418,"message":"through the proxy"}"#;
        write!(tcp, "HTTP/1.1 418 A\r\ncontent-length: {}\r\n\r\n{status}", status.len()).unwrap();
        u16::from_be_bytes([target[8], target[9]])
    });
    let error =
        failure(&json!({ "server": format!("http://{server}"), "proxy-url": url }), &json!({}));
    assert!(error.contains("answered 418: through the proxy"), "{error}");
    assert_eq!(asked_for.join().unwrap(), server.number());
}

#[test]
fn a_proxy_that_is_down_is_named_without_its_password() {
    let (server, proxy) = (Port::reserve(), Port::reserve());
    for scheme in ["socks5", "http"] {
        let url = format!("{scheme}://me:s3cret@{proxy}");
        let cluster = json!({ "server": format!("http://{server}"), "proxy-url": url });
        let error = failure(&cluster, &json!({}));
        assert!(error.contains(&format!("proxy {proxy}")) && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn a_plugin_that_is_missing_or_fails_is_named_with_its_own_words() {
    let port = Port::reserve();
    let cluster = json!({ "server": format!("http://{port}") });
    let failing = "echo s3cret; echo Please log in >&2; exit 3";
    for (command, script, mode, expected) in [
        (
            "no-such-plugin",
            "",
            "Never",
            &["\"no-such-plugin\" is not installed", "Run: get it"][..],
        ),
        ("/", "", "Never", &["\"/\" cannot be run"]),
        ("sh", failing, "Never", &["\"sh\" failed", "status: 3", "Please log in"]),
        ("sh", failing, "IfAvailable", &["\"sh\" failed", "Please log in"]),
        ("sh", "echo '{token: [s3cret'", "Never", &["\"sh\" printed no credentials"]),
        ("sh", "echo {}", "Never", &["\"sh\" printed no credentials"]),
    ] {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": command,
            "args": ["-c", script],
            "installHint": "Run:\n  get it",
            "interactiveMode": mode,
        });
        let error = failure(&cluster, &json!({ "exec": exec }));
        assert!(expected.iter().all(|words| error.contains(words)), "{script}: {error}");
        assert!(!error.contains("s3cret") && !error.contains("Output {"), "{error}");
    }
}
