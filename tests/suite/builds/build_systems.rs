//! Unmodified projects under CMake, Meson and ccache, and the example that asks for fatlink.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Builds, LOG, SHIM, with_shim};
use crate::shrink::runtime::StandIn;
use crate::support::{FATLINK, Run, Scratch, comgr_unbundle, hip_flags, llvm, project, reference};

const GPUS: [&str; 2] = ["gfx906", "gfx90a"];

const ROCPRIM_PROGRAM: &str = r#"
#include <hip/hip_runtime.h>
#include <rocprim/functional.hpp>
#include <rocprim/block/block_radix_sort.hpp>

__global__ void sort_keys(int (*keys)[4]) {
    using Sort = rocprim::block_radix_sort<int, 256, 4>;
    __shared__ Sort::storage_type storage;
    Sort().sort(keys[threadIdx.x], storage);
}

int main() { sort_keys<<<1, 256>>>(nullptr); }
"#;

fn cmakes() -> [(PathBuf, &'static str); 2] {
    [("/usr/bin/cmake".into(), "Ninja"), (reference("tools/bin/cmake"), "Unix Makefiles")]
}

fn configure(scratch: &Scratch, cmake: &Path, generator: &str, source: &Path, build: &str) -> Command {
    let mut command = scratch.command(cmake);
    command.args(["-G", generator, "-B", build, "-S"]).arg(source);
    command
}

fn build(scratch: &Scratch, cmake: &Path, folder: &str) -> Command {
    let mut command = scratch.command(cmake);
    command.args(["--build", folder, "-j2"]).env("FATLINK_LOG", scratch.path(LOG));
    command
}

fn linker_override(scratch: &Scratch) -> [String; 2] {
    let include = scratch.path(SHIM).join("Fatlink.cmake");
    [format!("-DCMAKE_LINKER={FATLINK}"), format!("-DCMAKE_PROJECT_INCLUDE={}", include.display())]
}

/// Sets up CMake's HIP language for Debian's headers and the stand-in, as an installed ROCm would.
fn hip_settings(scratch: &Scratch, runtime: &StandIn) -> [String; 4] {
    let package = format!(
        "if(NOT TARGET hip-lang::device)
           add_library(hip-lang::device INTERFACE IMPORTED)
           set_property(TARGET hip-lang::device PROPERTY INTERFACE_LINK_LIBRARIES \"{}\")
         endif()
         set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)",
        runtime.library.display()
    );
    scratch.write("rocm/lib/cmake/hip-lang/hip-lang-config.cmake", package);
    [
        format!("-DCMAKE_HIP_COMPILER={}", llvm(19, "clang++").display()),
        format!("-DCMAKE_HIP_COMPILER_ROCM_ROOT={}", scratch.path("rocm").display()),
        format!("-DCMAKE_HIP_FLAGS=-O2 -no-hip-rt {}", hip_flags(19).join(" ")),
        format!("-DCMAKE_HIP_ARCHITECTURES={}", GPUS.join(";")),
    ]
}

/// Checks that `program` is compressed, and holds the code of a stock link of `object`.
fn assert_like_stock(scratch: &Scratch, runtime: &StandIn, program: &str, object: &str) {
    scratch.command("g++").arg(object).arg(&runtime.library).words("-no-pie -o stock").succeeds();
    let program = || scratch.command(scratch.path(program));
    assert!(runtime.registered(&mut program())[0].starts_with(b"CCOB"), "{}", scratch.last_call());
    for gpu in GPUS {
        let code = runtime.code_objects(&mut program(), gpu);
        assert!(code[0].starts_with(b"\x7fELF") && code == runtime.code_objects(&mut scratch.command("./stock"), gpu));
    }
}

#[test]
fn cmake_routes_every_link_of_an_unmodified_project() {
    let scratch = with_shim();
    scratch.write("my project/main.c", "int part(void); int main(void) { return part(); }");
    scratch.write("my project/inner/part.c", "int part(void) { return 0; }");
    let top = "cmake_minimum_required(VERSION 3.10)\nproject(outer C)\nset(CMAKE_EXE_LINKER_FLAGS \"\")\n\
               add_subdirectory(inner)\nadd_executable(app main.c)\ntarget_link_libraries(app part)\n";
    scratch.write("my project/CMakeLists.txt", top);
    let inner = "project(inner C)\nadd_library(part SHARED part.c)\nadd_library(plugin MODULE part.c)\n";
    scratch.write("my project/inner/CMakeLists.txt", inner);

    for (cmake, _) in cmakes() {
        for (compiler, linker) in [("gcc".into(), "gold"), (llvm(22, "clang"), "lld")] {
            let toolchain = format!(
                "set(CMAKE_C_COMPILER {})\nset(CMAKE_C_FLAGS_INIT -fuse-ld={linker})\nset(CMAKE_LINKER /usr/bin/ld)\n",
                compiler.display()
            );
            let toolchain = scratch.write("toolchain.cmake", toolchain);
            let mut configure = configure(&scratch, &cmake, "Ninja", "my project".as_ref(), "my build");
            assert_eq!(
                configure.arg("--toolchain").arg(toolchain).args(linker_override(&scratch)).succeeds().stderr,
                ""
            );

            scratch.write(LOG, "");
            build(&scratch, &cmake, "my build").succeeds();
            scratch.command("my build/app").succeeds();
            let calls = scratch.log(LOG);
            assert!(calls.len() == 3 && calls.iter().all(|call| call["real_tool"].as_str().unwrap().ends_with(linker)));
            assert!(build(&scratch, &cmake, "my build").succeeds().stdout.contains("no work to do"));
            fs::remove_dir_all(scratch.path("my build")).unwrap();
        }
    }
}

#[test]
fn ninja_has_nothing_to_do_after_a_batched_link_until_an_input_changes() {
    let scratch = with_shim();
    let mut sources = String::new();
    for index in 0..4 {
        scratch.write(
            format!("project/{index}.c"),
            format!("int {}(void) {{ return 0; }}", ["main", "a", "b", "c"][index]),
        );
        sources += &format!("{index}.c ");
    }
    let lists = format!("cmake_minimum_required(VERSION 3.25)\nproject(p C)\nadd_executable(app {sources})\n");
    scratch.write("project/CMakeLists.txt", lists);
    let cmake = reference("tools/bin/cmake");
    let mut configure = configure(&scratch, &cmake, "Ninja", "project".as_ref(), "build");
    configure.env("CC", llvm(22, "clang")).env("LDFLAGS", "-fuse-ld=lld").args(linker_override(&scratch));
    // CMake identifies the compiler's linker, and asks it for dependencies, only if CMAKE_LINKER has `ld` in its name.
    configure.arg(format!("-DCMAKE_LINKER={}", scratch.path(SHIM).join("ld").display())).succeeds();
    assert!(scratch.text("build/build.ninja").contains("--dependency-file"));

    let build = || build(&scratch, &cmake, "build").env("FATLINK_BATCH_SIZE", "2").succeeds().stdout;
    build();
    assert_eq!(scratch.last_call()["batches"], 2);
    assert!(build().contains("no work to do"));
    scratch.write("project/2.c", "");
    assert!(build().contains("Linking"));
}

#[test]
fn rocprim_through_cmake() {
    let scratch = with_shim();
    let runtime = StandIn::hip(&scratch, (7, 0), &[]);
    scratch.write("my project/sort.hip", ROCPRIM_PROGRAM);
    let lists = "cmake_minimum_required(VERSION 3.25)\nproject(sort HIP)\nadd_executable(sort sort.hip)\n";
    scratch.write("my project/CMakeLists.txt", lists);
    for (cmake, generator) in cmakes() {
        let mut configure = configure(&scratch, &cmake, generator, "my project".as_ref(), generator);
        configure.args(hip_settings(&scratch, &runtime)).args(linker_override(&scratch)).succeeds();
        build(&scratch, &cmake, generator).succeeds();
        let object = format!("{generator}/CMakeFiles/sort.dir/sort.hip.o");
        assert_like_stock(&scratch, &runtime, &format!("{generator}/sort"), &object);
    }
}

#[test]
fn rocprim_through_meson_twice_under_ccache() {
    let scratch = Scratch::new();
    let runtime = StandIn::hip(&scratch, (7, 0), &[]);
    scratch.write("my project/sort.cpp", ROCPRIM_PROGRAM);
    let flags =
        [&["-xhip", "--offload-arch=gfx906", "--offload-arch=gfx90a"], &hip_flags(19)[..]].concat().join("', '");
    let library = runtime.library.display();
    let build = format!(
        "project('sort', 'cpp')\nexecutable('sort', 'sort.cpp', cpp_args: ['{flags}'], link_args: '{library}')"
    );
    scratch.write("my project/meson.build", build);

    let run = |program: &Path| {
        let mut command = scratch.fatlink("run");
        command.arg(program).env("XDG_CACHE_HOME", scratch.path("cache")).env("CCACHE_DIR", scratch.path("ccache"));
        command.env("CXX", format!("ccache {}", llvm(19, "clang++").display())).env("FATLINK_LOG", scratch.path(LOG));
        command
    };
    run(&reference("tools/bin/meson")).args(["setup", "--buildtype=release", "my build", "my project"]).succeeds();
    let ninja = |target| run("ninja".as_ref()).args(["-C", "my build", target]).succeeds();
    assert!(ninja("all").stderr.contains("bundler  native"));
    assert_like_stock(&scratch, &runtime, "my build/sort", "my build/sort.p/sort.cpp.o");

    let first = scratch.read("my build/sort");
    ninja("clean");
    run("ccache".as_ref()).arg("--zero-stats").succeeds();
    ninja("all");
    assert!(run("ccache".as_ref()).arg("--print-stats").succeeds().stdout.contains("direct_cache_hit\t1\n"));
    assert!(scratch.read("my build/sort") == first);
}

#[test]
fn the_example_project_builds() {
    let scratch = with_shim();
    let runtime = StandIn::hip(&scratch, (7, 0), &["hipMalloc", "hipDeviceSynchronize"]);
    let cmake = reference("tools/bin/cmake");
    let mut configure = configure(&scratch, &cmake, "Ninja", &project("cmake/example"), "my build");
    configure.args(hip_settings(&scratch, &runtime)).env("CMAKE_PREFIX_PATH", scratch.path(SHIM)).succeeds();
    build(&scratch, &cmake, "my build").succeeds();

    assert!(runtime.registered(&mut scratch.command("my build/scale"))[0].starts_with(b"CCOB"));
    for gpu in GPUS {
        let code = comgr_unbundle(&scratch.path("my build/kernels.co"), &format!("hipv4-amdgcn-amd-amdhsa--{gpu}"));
        assert!(memchr::memmem::find(&code.unwrap(), b"fill.kd").is_some());
    }
    assert!(build(&scratch, &cmake, "my build").succeeds().stdout.contains("no work to do"));
}

#[test]
fn a_fat_binary_follows_its_object_library() {
    let scratch = with_shim();
    let lists = "cmake_minimum_required(VERSION 3.25)\nproject(p ASM)\nfind_package(Fatlink REQUIRED)\n\
                 add_library(parts OBJECT \"a kernel.s\")\n\
                 fatlink_add_fat_binary(fat OUTPUT out/fat.co OBJECTS $<TARGET_OBJECTS:parts> ready.o OPTIONS --no-compress)\n";
    scratch.write("my project/CMakeLists.txt", lists);
    scratch.write("my project/ready.s", ".globl ready\nready: s_endpgm\n");
    let target = "-target amdgcn-amd-amdhsa -mcpu=gfx90a";
    scratch
        .command(llvm(22, "clang"))
        .words(target)
        .args(["-c", "my project/ready.s", "-o", "my project/ready.o"])
        .succeeds();

    let cmake = Path::new("/usr/bin/cmake");
    for name in ["first_kernel", "second_kernel"] {
        scratch.write("my project/a kernel.s", format!(".globl {name}\n{name}: s_endpgm\n"));
        let mut configure = configure(&scratch, cmake, "Unix Makefiles", "my project".as_ref(), "my build");
        configure
            .env("ASM", llvm(22, "clang"))
            .env("ASMFLAGS", target)
            .env("Fatlink_DIR", scratch.path(SHIM))
            .succeeds();
        build(&scratch, cmake, "my build").succeeds();
        let fat_binary = scratch.read("my build/out/fat.co");
        assert!([name, "ready"].iter().all(|name| memchr::memmem::find(&fat_binary, name.as_bytes()).is_some()));
    }
}
