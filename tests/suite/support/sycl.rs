//! Intel's real compiler and SYCL runtimes, which run kernels on the CPU.

use std::process::Command;
use std::sync::LazyLock;

use super::{Outcome, Run, Scratch, Snapshot, project, reference};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sycl {
    V2025_2,
    V2025_3,
}

impl Sycl {
    pub const ALL: [Self; 2] = [Self::V2025_2, Self::V2025_3];
    /// The ways in which the program of [`Sycl::link`] can use its images.
    pub const USES: [&str; 3] = ["kernels", "threads", "library"];

    /// A folder with `program.o`, which has 25 kernels, and `function.o`, which has a device function for one of them.
    pub fn objects() -> Scratch {
        static OBJECTS: LazyLock<Snapshot> = LazyLock::new(|| {
            let scratch = Scratch::new();
            let sources = ["program", "function"].map(|name| project(&format!("tests/suite/support/sycl/{name}.cpp")));
            Sycl::icpx(scratch.command("env")).words("-fPIC -O1 -c").args(sources).succeeds();
            scratch.snapshot()
        });
        OBJECTS.restore()
    }

    /// Links those objects as `FOLDER/program` and `FOLDER/libfunction.so`. `launcher` makes the command that runs
    /// icpx, such as `env` or `fatlink run --`.
    #[track_caller]
    pub fn link(scratch: &Scratch, folder: &str, flags: &str, launcher: impl Fn() -> Command) {
        std::fs::create_dir(scratch.path(folder)).unwrap();
        for rest in [
            format!("-shared function.o -o {folder}/libfunction.so"),
            format!("program.o -L{folder} -lfunction -o {folder}/program"),
        ] {
            let mut icpx = Self::icpx(launcher());
            icpx.words("-fsycl-allow-device-image-dependencies -fsycl-device-code-split=per_kernel");
            icpx.words(flags).words(&rest).succeeds();
        }
    }

    /// Has `launcher` run icpx 2025.2 for SYCL.
    pub fn icpx(mut launcher: Command) -> Command {
        launcher.arg(reference("icpx/bin/icpx")).arg("-fsycl").env("LD_LIBRARY_PATH", reference("icpx/lib"));
        launcher
    }

    /// Runs `FOLDER/program` on this runtime, with one of [`Sycl::USES`].
    pub fn run(self, scratch: &Scratch, folder: &str, usage: &str) -> Outcome {
        let runtime = reference(if self == Self::V2025_2 { "sycl-2025.2/lib" } else { "sycl-2025.3/lib" });
        let driver = reference("dpctl/lib");
        let libraries = std::env::join_paths([&scratch.path(folder), &runtime, &driver]).unwrap();
        let mut program = scratch.command(scratch.path(folder).join("program"));
        program.env("LD_LIBRARY_PATH", libraries).env("OCL_ICD_FILENAMES", driver.join("libintelocl.so"));
        program.arg(usage).outcome()
    }

    #[track_caller]
    pub fn assert_runs(self, scratch: &Scratch, folder: &str) {
        for usage in Self::USES {
            let outcome = self.run(scratch, folder, usage);
            assert_eq!(outcome.code, Some(0), "{folder}/program {usage} on {self:?}: {outcome:?}");
        }
    }
}
