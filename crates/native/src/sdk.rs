//! The files that a program needs in order to call `ebbtide.h`, or to be malleable.

/// The library's name at run time. Its number changes only if the API breaks.
pub const SONAME: &str = "libebbtide.so.1";

/// Paths under a prefix, and their contents.
pub const FILES: [(&str, &[u8]); 5] = [
    ("include/ebbtide.h", include_bytes!("../sdk/ebbtide.h")),
    ("include/ebbtide.f90", include_bytes!("../sdk/ebbtide.f90")),
    ("lib/libebbtide.so.1", include_bytes!(concat!(env!("OUT_DIR"), "/libebbtide.so"))),
    ("lib/pkgconfig/ebbtide.pc", PKG_CONFIG.as_bytes()),
    ("share/ebbtide/example.c", include_bytes!("../sdk/example.c")),
];

macro_rules! sources {
    ($dir:literal: $($name:literal)*) => { &[$(($name, include_str!(concat!($dir, $name))),)*] };
}

/// The malleability library, which each site's MPI compiles. Its public header comes first.
pub const MALLEABLE: &[(&str, &str)] = sources!("../malleable/": "ebbtide_malleable.h" "malleable.c"
    "job.h" "mailbox.h" "balance.c" "control.c" "data.c" "members.c" "orders.c" "setup.c");

pub const SOLVERS: &[(&str, &str)] =
    sources!("../malleable/examples/": "jacobi.c" "gradient.c" "solver.h");

/// It finds the prefix from its own place, so the files can be moved together.
const PKG_CONFIG: &str = concat!(
    "prefix=${pcfiledir}/../..\n",
    "fortran=${prefix}/include/ebbtide.f90\n\n",
    "Name: ebbtide\n",
    "Description: Coordinates a program's I/O with other jobs\n",
    "Version: ",
    env!("CARGO_PKG_VERSION"),
    "\nCflags: -I${prefix}/include\n",
    "Libs: -L${prefix}/lib -Wl,-rpath,${prefix}/lib -lebbtide\n",
);

/// Slurm's plugin, which each site compiles against its own Slurm.
pub const SPANK: &[(&str, &str)] = sources!("../slurm/": "spank.c" "helper.h");
