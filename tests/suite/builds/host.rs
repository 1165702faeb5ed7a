//! Host links with no device code are the real linker's in every respect.

use super::{Builds, LOG, with_shim};
use crate::support::{Run, llvm};

#[test]
fn bytes_messages_and_status_are_the_real_linkers() {
    let scratch = with_shim();
    scratch.write("good.c", "int main(void) { return 0; }");
    scratch.write("bad.c", "int absent(void); int main(void) { return absent(); }");
    scratch.command("gcc").words("-c -fPIC good.c bad.c").succeeds();

    let drivers = [("gcc".into(), ["bfd", "gold", "mold"]), (llvm(19, "clang"), ["ld", "lld", "mold"])];
    let mut links = 0;
    for (driver, linkers) in drivers {
        for linker in linkers {
            for flags in ["good.o", "good.o -shared -Wl,--trace", "good.o -r", "bad.o"] {
                let line = format!("-fuse-ld={linker} {flags} -o out");
                let theirs = scratch.command(&driver).words(&line).outcome();
                let their_bytes = std::fs::read(scratch.path("out")).ok();
                assert_eq!(scratch.driver(&driver).words(&line).outcome(), theirs, "{line}");
                assert!(std::fs::read(scratch.path("out")).ok() == their_bytes, "{line}");
                links += 1;
            }
        }
    }
    assert_eq!(scratch.log(LOG).len(), links);
}

#[test]
fn probes_get_the_real_linkers_answer() {
    let scratch = with_shim();
    for name in ["ld", "ld.bfd", "ld.gold", "ld.mold", "ld.lld"] {
        for probe in ["-v", "-V", "--version", "--help", "-m elf_x86_64 --push-state --pop-state", "x.o --version", ""]
        {
            let ours = scratch.tool(name).words(probe).outcome();
            let real = scratch.last_call()["real_tool"].as_str().unwrap().to_owned();
            assert!(real.contains(name));
            assert_eq!(ours, scratch.command(real).words(probe).outcome(), "{name} {probe}");
        }
    }
}

#[test]
fn gccs_lto_may_start_the_linker_from_inside_the_linker() {
    let scratch = with_shim();
    scratch.write("a.c", "int b(void); int main(void) { return b(); }");
    scratch.write("b.c", "int b(void) { return 0; }");
    scratch.command("gcc").words("-c -g -flto a.c b.c").succeeds();
    scratch.driver("gcc").words("-g -flto a.o b.o").env("FATLINK_BATCH_SIZE", "2").succeeds();
    assert_eq!(scratch.last_call()["batches"], 0);
    scratch.command("./a.out").succeeds();
}

#[test]
fn fatlink_itself_can_be_the_linker() {
    let scratch = with_shim();
    scratch.write("data.txt", "some data");
    scratch.command("ld").words("-r -b binary data.txt -o theirs").succeeds();
    for call in ["", "ld"] {
        scratch.fatlink(call).words("-r -b binary data.txt -o ours").env("FATLINK_LOG", LOG).succeeds();
        scratch.assert_same("ours", "theirs");
    }
}

#[test]
fn a_code_object_that_is_embedded_as_data_makes_no_device_link() {
    let scratch = with_shim();
    scratch.write("kernel.hsaco", include_bytes!("../../samples/kernel/linked.co"));
    for format in ["-b binary", "-bbinary", "--format=binary"] {
        scratch.command("ld").words(format).words("-r kernel.hsaco -o theirs").succeeds();
        scratch.tool("ld").words(format).words("-r kernel.hsaco -o ours").succeeds();
        scratch.assert_same("ours", "theirs");
    }
}

#[test]
fn a_misplaced_command_is_no_link() {
    let scratch = with_shim();
    scratch.write("a.out", "precious");
    for line in ["-o a.out build kernels", "-n compress lib.so", "--rocm 6.2 verify lib.so", "list-all lib.so"] {
        assert_eq!(scratch.fatlink(line).outcome().code, Some(2), "{line}");
    }
    assert_eq!(scratch.text("a.out"), "precious");
}
