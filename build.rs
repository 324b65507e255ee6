//! Sets the RUNPATH, so that the binary finds libtorch and ONNX Runtime without `LD_LIBRARY_PATH`, and a `cfg` that
//! tells the tests whether this host supports network namespaces.

use std::process::Command;

/// The directories of the runtime libraries, relative to `site-packages` or to an installation's `lib/adscope`.
const LIBRARY_DIRECTORIES: [&str; 2] = ["torch/lib", "onnxruntime/capi"];

fn supports_network_namespaces() -> bool {
    let script = "ip link add name switch type bridge && ip link add name veth0 type veth peer name eth0";
    let probe = Command::new("unshare").args(["--user", "--map-root-user", "--net", "sh", "-c", script]).output();
    probe.is_ok_and(|output| output.status.success())
}

fn main() {
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let libtorch =
        std::env::var("LIBTORCH").expect("LIBTORCH must be the torch wheel's directory: see docs/install.md");
    let site_packages = std::path::Path::new(&libtorch).parent().expect("LIBTORCH must have a parent directory");
    // An installation's own libraries (scripts/stage.sh) take precedence over those of the build.
    for root in ["$ORIGIN/../lib/adscope".to_owned(), site_packages.display().to_string()] {
        for directory in LIBRARY_DIRECTORIES {
            println!("cargo::rustc-link-arg=-Wl,-rpath,{root}/{directory}");
        }
    }

    println!("cargo::rustc-check-cfg=cfg(has_network_namespaces)");
    if supports_network_namespaces() {
        println!("cargo::rustc-cfg=has_network_namespaces");
    }
}
