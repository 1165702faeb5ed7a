//! ROCm's real HIP runtimes, on the GPU that `tests/mock-gpu` plays. They load code, but no kernel executes.

use std::path::{Path, PathBuf};

use super::{Run, Scratch, project, reference};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hip {
    V6_1,
    V6_3,
    V7,
}

impl Hip {
    pub const ALL: [Self; 3] = [Self::V6_1, Self::V6_3, Self::V7];

    fn prefix(self) -> PathBuf {
        reference(match self {
            Self::V6_1 => "hip-6.1",
            Self::V6_3 => "hip-6.3",
            Self::V7 => "hip-7",
        })
    }

    /// The file to link against.
    pub fn library(self) -> PathBuf {
        self.prefix().join(if self == Self::V7 { "lib/libamdhip64.so.7" } else { "lib/libamdhip64.so.6" })
    }

    /// Such as `6.3`, for `--rocm`. The library's whole name says which 7 is installed.
    pub fn release(self) -> String {
        let library = self.library().canonicalize().unwrap();
        let numbers = library.to_str().unwrap().rsplit_once(".so.").unwrap().1;
        numbers.split('.').take(2).collect::<Vec<_>>().join(".")
    }

    /// Has the runtime load a code object, bundle or shared library on a GPU such as `gfx90a:xnack+`, and queue each
    /// kernel. Returns a sorted line for each image, kernel and variable, or else how it refused.
    #[track_caller]
    pub fn load(self, gpu: &str, file: &Path) -> Result<Vec<String>, String> {
        let scratch = Scratch::new();
        let mut load = scratch.command(project("tests/mock-gpu/load"));
        let outcome = load.arg(self.prefix()).arg(gpu).arg(file).env("DRIVER_LAUNCH", "1").outcome();
        // A mock that does not start must not pass for a refusal.
        assert!(outcome.stderr.contains("init: ") && !matches!(outcome.code, Some(2 | 70)), "{self:?}: {outcome:?}");
        let mut lines: Vec<_> = outcome.stdout.lines().map(str::to_owned).collect();
        lines.sort();
        if outcome.code == Some(0) { Ok(lines) } else { Err(format!("{outcome:?}")) }
    }

    #[track_caller]
    pub fn assert_loads_alike(self, gpu: &str, before: &Path, after: &Path) {
        let expected = self.load(gpu, before).unwrap();
        assert_eq!(self.load(gpu, after), Ok(expected), "{} on {self:?}, {gpu}", after.display());
    }
}
