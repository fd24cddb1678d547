//! Compiles the shim and libebbtide into shared libraries, which the crate embeds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed=behind");
    println!("cargo::rerun-if-changed=stub");
    println!("cargo::rerun-if-changed=sdk");
    println!("cargo::rerun-if-changed=slurm/helper.h");
    println!("cargo::rerun-if-changed=malleable/mailbox.h");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let stub = out.join("libdl-stub.so");
    link(&stub, |cc| cc.args(["stub/libdl.c", "-Wl,-soname,libdl.so.2"]));
    link(&out.join("libebbtide.so"), |cc| {
        cc.args(["-std=gnu11", "sdk/ebbtide.c", "-Wl,-soname,libebbtide.so.1"])
    });

    let (shim, behind) = (sources("shim"), sources("behind"));
    std::thread::scope(|scope| {
        scope.spawn(|| link_shim(&out.join("shim.so"), &stub, &shim, &[]));
        link_shim(
            &out.join("shim-behind.so"),
            &stub,
            &[&shim[..], &behind].concat(),
            &["-DWRITES_BEHIND"],
        );
    });
}

fn sources(dir: &str) -> Vec<PathBuf> {
    let mut sources: Vec<PathBuf> = fs::read_dir(dir)
        .expect("the shim's sources are beside build.rs")
        .map(|entry| entry.expect("the folder can be listed").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "c"))
        .collect();
    sources.sort();
    sources
}

fn link_shim(output: &Path, stub: &Path, sources: &[PathBuf], flags: &[&str]) {
    link(output, |cc| {
        cc.args(["-std=gnu11", "-D_GNU_SOURCE", "-fvisibility=hidden", "-fno-plt"])
            // Fortified headers redefine the very functions that the shim defines.
            .arg("-U_FORTIFY_SOURCE")
            // Programs do pass null where headers say that they may not.
            .arg("-fno-delete-null-pointer-checks")
            // Thread cancellation unwinds through the wrappers.
            .arg("-fasynchronous-unwind-tables")
            .args(flags)
            .args(sources)
            .arg(stub)
            .args(["-Wl,-z,now", "-Wl,-z,defs", "-Wl,-z,noseparate-code", "-pthread"])
    });
}

fn link(output: &Path, add: impl FnOnce(&mut Command) -> &mut Command) {
    let mut cc = cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler().to_command();
    add(cc.args(["-shared", "-Wall", "-Wextra", "-Werror", "-o"]).arg(output));
    let status = cc.status().expect("Ebbtide needs a C compiler: install gcc or set CC");
    assert!(status.success(), "cannot build {}", output.display());
}
