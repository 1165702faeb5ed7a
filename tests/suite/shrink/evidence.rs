//! Nothing is compressed unless its runtime is known to read it.

use super::fixtures::{Project, assert_shrinks, assert_skipped, bundle, code_for, llvm_compressed};
use crate::generator::GFX90A;
use crate::support::{Run, Scratch};

const LINK: &str = "main.o one.o two.o -o app";

#[test]
fn rocm_5_never_gets_compressed_code() {
    let project = Project::new((5, 7));
    project.link(LINK);
    assert_skipped(&project.scratch, "compress", "app", "libamdhip64.so.5");
    assert_skipped(&project.scratch, "compress --rocm 7.0", "app", "libamdhip64.so.5");
    let rename = "--replace-needed libamdhip64.so.5 libamdhip64-0a1b2c3d.so.5.7.1 app";
    project.scratch.command("patchelf").words(rename).succeeds();
    assert_skipped(&project.scratch, "compress --rocm 7.0", "app", "libamdhip64-0a1b2c3d.so.5.7.1");
}

#[test]
fn rocm_6_needs_a_symbol_version_or_the_users_word() {
    let project = Project::new((6, 3));
    let scratch = &project.scratch;
    project.link(LINK);
    assert_skipped(scratch, "compress", "app", "--rocm");
    assert_skipped(scratch, "compress --rocm 6.1.2", "app", "ROCm 6.1.2 cannot read");
    assert!(
        scratch.fatlink("compress -n app").env("FATLINK_ROCM", "6.2").succeeds().stdout.contains("1 file compressed")
    );
    assert_shrinks(scratch, "compress --rocm 6.2", "app");

    scratch.write("newer.c", "int hipGetFuncBySymbol(void); int newer(void) { return hipGetFuncBySymbol(); }");
    project.link(&format!("-x c newer.c -x none {LINK}"));
    assert_shrinks(scratch, "compress", "app");
}

#[test]
fn generic_and_spirv_code_waits_for_rocm_7() {
    let scratch = Scratch::new();
    for target in ["gfx11-generic", "hip-spirv64-amd-amdhsa--amdgcnspirv"] {
        scratch.write("bundle", bundle(&[("gfx90a", &[1; 9000]), (target, &[2; 9000])]));
        assert_skipped(&scratch, "compress --rocm 6.3", "bundle", "ROCm 7");
        assert_shrinks(&scratch, "compress --rocm 7.0", "bundle");
        scratch.fatlink("verify --rocm 7.0 bundle").succeeds();
        scratch.fatlink("verify --rocm 6.3 bundle").fails_with("generic or SPIR-V");
    }
}

#[test]
fn format_3_becomes_2_for_a_runtime_that_cannot_read_it() {
    let scratch = Scratch::new();
    scratch.write("kernels.co", llvm_compressed(22, "gfx90a", &code_for(GFX90A)));
    scratch.fatlink("verify kernels.co").succeeds();
    scratch.fatlink("verify --rocm 7.0 kernels.co").succeeds();
    scratch.fatlink("verify --rocm 6.3 kernels.co").fails_with("format 3");
    scratch.fatlink("compress --rocm 6.3 kernels.co").succeeds();
    scratch.fatlink("verify --rocm 6.3 kernels.co").succeeds();
}
