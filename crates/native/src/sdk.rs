//! The files that a program needs in order to call `ebbtide.h`.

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
