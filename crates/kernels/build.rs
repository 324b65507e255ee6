//! Sets one `cfg` for each instruction set of the build host, so that tests that need another set are ignored.
//! The library itself detects instruction sets at run time and does not read these.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(host_avx2, host_avx512_vnni, host_avx512_bf16)");
    #[cfg(target_arch = "x86_64")]
    for (name, is_detected) in [
        ("host_avx2", is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
        ("host_avx512_vnni", is_x86_feature_detected!("avx512vnni")),
        ("host_avx512_bf16", is_x86_feature_detected!("avx512bf16")),
    ] {
        if is_detected {
            println!("cargo::rustc-cfg={name}");
        }
    }
}
