//! The crate as other programs use it. This is a process of its own, so that it can count its threads.

use std::fs;
use std::process::Command;

use fatlink::{BundleWriter, EntryId, Error, File};

fn written(entries: &[(&str, &[u8])], level: Option<i32>) -> Result<Vec<u8>, Error> {
    let (mut writer, mut file) = (BundleWriter::new(), Vec::new());
    for (gpu, code) in entries {
        writer.add(EntryId::hip(gpu)?, code);
    }
    if let Some(level) = level {
        writer.compress(level);
    }
    writer.write_to(&mut file).map(|()| file)
}

#[test]
fn what_is_written_is_read_by_llvm_and_by_us_on_one_thread() {
    let code = Vec::from_iter((0..2_000_000u32).flat_map(|word| (word % 5003).to_le_bytes()));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bundle");
    for level in [None, Some(3), Some(9)] {
        fs::write(&path, written(&[("gfx90a", &code), ("gfx942:xnack-", b"other")], level).unwrap()).unwrap();
        let file = File::open(&path).unwrap();
        let [bundle] = &file.bundles().unwrap()[..] else { panic!("there is one bundle") };
        assert_eq!(bundle.is_compressed(), level.is_some());
        assert_eq!(Vec::from_iter(bundle.entries().map(|entry| entry.entry_id().is_host())), [true, false, false]);
        let content = bundle.content().unwrap();
        assert!(content.code_for(&EntryId::hip("gfx90a:xnack+").unwrap()) == Some(&code));
        assert_eq!(content.code_for(&EntryId::hip("gfx942:xnack+").unwrap()), None);

        let mut llvm = Command::new("/usr/lib/llvm-22/bin/clang-offload-bundler");
        llvm.args(["--unbundle", "--type=o", "--targets=hipv4-amdgcn-amd-amdhsa--gfx90a", "--output=-", "--input"]);
        assert!(llvm.arg(&path).output().unwrap().stdout == code);
    }
    // A thread that we did not start through the test harness would have no name of a test, and rayon's never end.
    let names = fs::read_dir("/proc/self/task").unwrap().flat_map(|task| fs::read(task?.path().join("comm")));
    let own_name = fs::read("/proc/thread-self/comm").unwrap();
    assert_eq!(names.filter(|name| *name == own_name).count(), 1);
}

#[test]
fn embedded_code_is_found_and_a_carrier_is_named() {
    let module = include_bytes!("samples/embedded/spirv");
    let object = tempfile::NamedTempFile::new().unwrap();
    let mut objcopy = Command::new("objcopy");
    objcopy.args(["-Ibinary", "-Oelf64-little", "tests/samples/embedded/spirv"]).arg(object.path());
    assert!(objcopy.status().unwrap().success());
    let file = File::open(object.path()).unwrap();
    let [bundle] = &file.bundles().unwrap()[..] else { panic!("there is one module") };
    assert!(bundle.is_embedded() && !fatlink::bundles(module).unwrap()[0].is_embedded());
    assert!(bundle.content().unwrap().entries().map(|(_, code)| code).eq([module]));
    assert_eq!(fatlink::why_not_examined(&file), None);
    assert!(fatlink::why_not_examined(b"PK\x03\x04").unwrap().contains("zip"));
}

#[test]
fn each_failure_has_its_own_error() {
    assert!(matches!(File::open("/no/such/file"), Err(Error::Open { path, .. }) if path.ends_with("file")));
    for text in ["", "gfx90a", "hip-amdgcn-amd-amdhsa--gfx\n"] {
        assert!(matches!(text.parse::<EntryId>(), Err(Error::InvalidId(given)) if given == text));
    }
    for second in ["gfx90a", "gfx90a:xnack+"] {
        assert!(matches!(written(&[("gfx90a", b"a"), (second, b"b")], None), Err(Error::Conflict(..))));
    }
    let full = BundleWriter::new().write_to(&mut [0; 8][..]);
    assert!(matches!(full, Err(Error::Write(cause)) if cause.kind() == std::io::ErrorKind::WriteZero));

    let mut file = written(&[("gfx90a", &[7; 300_000])], Some(3)).unwrap();
    assert!(matches!(fatlink::bundles(&file[..30]), Err(Error::Damaged(_))));
    *file.last_mut().unwrap() ^= 1;
    let bundles = fatlink::bundles(&file).unwrap();
    assert!(matches!(bundles[0].content(), Err(Error::Damaged(_))));
    assert!(bundles[0].extract(|_, _| panic!("damaged code was handed out")).unwrap_err().is::<Error>());

    assert!(fatlink::bundles(b"!<thin>\n").unwrap().is_empty());
    assert!(fatlink::why_not_examined(b"!<thin>\n").unwrap().contains("thin archive"));
}

#[test]
fn a_split_library_names_the_keys_of_its_code_in_a_kpack_archive() {
    let sample = |name: &str| File::open(format!("{}/tests/samples/kpack/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (library, plain, compressed) = (sample("split.so"), sample("plain"), sample("compressed"));
    assert!(fatlink::why_not_examined(&library).unwrap().contains("kpack"));
    let bundles = library.bundles().unwrap();
    assert_eq!(bundles.len(), 2);
    for (number, bundle) in bundles.iter().enumerate() {
        let reference = bundle.reference().unwrap();
        assert_eq!(reference.key, format!("lib/libk.so#{number}").as_bytes());
        assert_eq!(reference.search_paths, [b"../.kpack/k_@GFXARCH@.kpack"]);
        let [plain, compressed] = [&plain, &compressed].map(|archive| {
            let members = archive.bundles().unwrap();
            let member = members.iter().find(|member| member.member() == Some(&reference.key)).unwrap();
            let request = "hip-amdgcn-amd-amdhsa--gfx90a".parse().unwrap();
            member.content().unwrap().code_for(&request).unwrap().to_vec()
        });
        assert!(plain == compressed && plain.windows(8).any(|name| name == format!("kernel_{number}").as_bytes()));
    }
}
