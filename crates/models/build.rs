//! Compiles the libtorch calls that tch lacks, and sets the RUNPATH of this crate's tests.

fn main() {
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    println!("cargo::rerun-if-changed=src/cuda/libtorch.cpp");
    let libtorch =
        std::env::var("LIBTORCH").expect("LIBTORCH must name the torch wheel's directory: see docs/install.md");
    cc::Build::new()
        .cpp(true)
        .std("c++20")
        .warnings(false)
        .include(format!("{libtorch}/include"))
        .file("src/cuda/libtorch.cpp")
        .compile("adscope_libtorch");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{libtorch}/lib");
}
