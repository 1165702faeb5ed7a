//! A runtime that shows what a program registers with it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Run, Scratch, project, reference};

/// What clang's own code calls. Each does nothing and reports success.
const HIP_FUNCTIONS: &str = "__hipUnregisterFatBinary __hipRegisterFunction __hipRegisterVar \
    __hipPushCallConfiguration __hipPopCallConfiguration hipLaunchKernel";

pub struct StandIn {
    /// Holds the library under its soname and as `lib*.so`, for `-L`.
    pub directory: PathBuf,
    pub library: PathBuf,
}

impl StandIn {
    /// The `libamdhip64` of a ROCm release, with its soname and symbol versions, and with `more_functions`.
    pub fn hip(scratch: &Scratch, (major, minor): (u32, u32), more_functions: &[&str]) -> Self {
        let mut functions: Vec<_> =
            HIP_FUNCTIONS.split_ascii_whitespace().chain(more_functions.iter().copied()).collect();
        let mut versions = "hip_4.2 { global: *; };\n".to_owned();
        if (major, minor) >= (6, 2) {
            functions.push("hipGetFuncBySymbol");
            versions += "hip_6.2 { global: hipGetFuncBySymbol; } hip_4.2;\n";
        }
        Self::build(scratch, &format!("rocm-{major}.{minor}"), "amdhip64", major, &functions, &versions)
    }

    pub fn sycl(scratch: &Scratch, major: u32) -> Self {
        Self::build(scratch, &format!("sycl-{major}"), "sycl", major, &[], "{ global: *; };")
    }

    fn build(scratch: &Scratch, folder: &str, name: &str, major: u32, functions: &[&str], versions: &str) -> Self {
        let stubs: String =
            functions.iter().map(|function| format!("int {function}(void) {{ return 0; }}\n")).collect();
        let stubs = scratch.write(format!("{folder}/stubs.c"), stubs);
        scratch.write(format!("{folder}/versions.map"), versions);
        let (directory, soname) = (scratch.path(folder), format!("lib{name}.so.{major}"));
        let flags =
            format!("-shared -fPIC -Wl,-soname,{soname},--version-script={folder}/versions.map -o {folder}/{soname}");
        scratch.command("gcc").arg(project("tests/suite/shrink/runtime.c")).arg(stubs).words(&flags).succeeds();
        std::os::unix::fs::symlink(&soname, directory.join(format!("lib{name}.so"))).unwrap();
        Self { library: directory.join(soname), directory }
    }

    /// Runs `program` to success. Returns each bundle that it registers, as it is stored.
    #[track_caller]
    pub fn registered(&self, program: &mut Command) -> Vec<Vec<u8>> {
        let output = Scratch::new();
        let search_path = std::env::join_paths([&*self.directory, ".".as_ref()]).unwrap();
        program.env("LD_LIBRARY_PATH", search_path).env("STAND_IN_OUTPUT", output.root()).succeeds();
        output.names().iter().map(|name| fs::read(output.path(name)).unwrap()).collect()
    }

    /// As [`StandIn::registered`], with the code that the real comgr finds in each bundle for a GPU, or none.
    #[track_caller]
    pub fn code_objects(&self, program: &mut Command, gpu: &str) -> Vec<Vec<u8>> {
        program.env("STAND_IN_COMGR", reference("hip-6.3/lib/libamd_comgr.so.2"));
        self.registered(program.env("STAND_IN_ID", format!("hipv4-amdgcn-amd-amdhsa--{gpu}")))
    }
}
