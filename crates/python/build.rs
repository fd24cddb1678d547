//! Compiles libebbtide into the module.

fn main() {
    println!("cargo::rerun-if-changed=../native/sdk");
    let mut build = cc::Build::new();
    build
        .std("gnu11")
        .warnings_into_errors(true)
        .file("../native/sdk/ebbtide.c")
        .compile("ebbtide-sdk");
}
