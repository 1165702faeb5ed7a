//! The `fatlink` program.

fn main() -> std::process::ExitCode {
    fatlink::cli::main()
}
