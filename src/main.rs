//! The `fatlink` program.

// Builds start us thousands of times, and loading libgcc_s is a tenth of a short run.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

#[global_allocator]
static ALLOCATOR: fatlink::Allocator = fatlink::Allocator;

fn main() -> std::process::ExitCode {
    fatlink::main()
}
