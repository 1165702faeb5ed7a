//! The note that tells the runtime about a kernel: a MessagePack map with sorted keys.

use rmp::encode;

use super::code::Body;
use super::{Library, PROBLEM_SIZE, stream};

const NT_AMDGPU_METADATA: u32 = 32;

/// Each argument's name, size and type. A problem type uses the first 16 to 20.
const ARGUMENTS: [(&str, u32, &str); 20] = [
    ("sizeC", 8, "u64"),
    ("sizeA", 8, "u64"),
    ("sizeB", 8, "u64"),
    ("D", 8, "struct"),
    ("C", 8, "struct"),
    ("A", 8, "struct"),
    ("B", 8, "struct"),
    ("OffsetD", 8, "u64"),
    ("OffsetC", 8, "u64"),
    ("alpha", 4, "f32"),
    ("beta", 4, "f32"),
    ("strideD0", 4, "u32"),
    ("strideC0", 4, "u32"),
    ("strideA0", 4, "u32"),
    ("SizesFree0", 4, "u32"),
    ("SizesSum0", 4, "u32"),
    ("OrigStaggerUIter", 4, "i32"),
    ("NumWorkGroups0", 4, "u32"),
    ("NumFullBlocks", 4, "u32"),
    ("MagicNumberWgmRemainder1", 4, "u32"),
];

enum Value<'a> {
    Number(u32),
    Text(&'a str),
    List(Vec<Value<'a>>),
    Map(Vec<(&'a str, Value<'a>)>),
}
use Value::{List, Map, Number, Text};

impl Value<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Number(number) => drop(encode::write_uint(out, u64::from(*number)).unwrap()),
            Text(text) => encode::write_str(out, text).unwrap(),
            List(items) => {
                encode::write_array_len(out, items.len() as u32).unwrap();
                items.iter().for_each(|item| item.encode(out));
            }
            Map(pairs) => {
                encode::write_map_len(out, pairs.len() as u32).unwrap();
                for (key, value) in pairs {
                    Text(key).encode(out);
                    value.encode(out);
                }
            }
        }
    }
}

pub fn note(library: &Library, index: usize, name: &str, body: &Body) -> Vec<u8> {
    let count = match library.tiny {
        true => 0,
        false => stream(library.seed, "arguments", index / PROBLEM_SIZE).usize(16..=20),
    };
    let mut offset = 0;
    let arguments = ARGUMENTS[..count].iter().map(|&(name, size, value_type)| {
        offset += size;
        Map(vec![
            (".name", Text(name)),
            (".offset", Number(offset - size)),
            (".size", Number(size)),
            (".value_kind", Text("by_value")),
            (".value_type", Text(value_type)),
        ])
    });
    let arguments = List(arguments.collect());
    let symbol = format!("{name}.kd");
    let kernel = Map(vec![
        (".args", arguments),
        (".group_segment_fixed_size", Number(body.shared_memory)),
        (".kernarg_segment_align", Number(8)),
        (".kernarg_segment_size", Number(offset.next_multiple_of(8))),
        (".language", Text("OpenCL C")),
        (".language_version", List(vec![Number(2), Number(0)])),
        (".max_flat_workgroup_size", Number(256)),
        (".name", Text(name)),
        (".private_segment_fixed_size", Number(0)),
        (".sgpr_count", Number(body.scalar_registers)),
        (".sgpr_spill_count", Number(0)),
        (".symbol", Text(&symbol)),
        (".vgpr_count", Number(body.vector_registers)),
        (".vgpr_spill_count", Number(0)),
        (".wavefront_size", Number(64)),
    ]);
    let target = format!("amdgcn-amd-amdhsa--{}", library.gpu.name);
    let version = library.metadata_version.map(|part| Number(part.into()));
    let mut description = Vec::new();
    Map(vec![
        ("amdhsa.kernels", List(vec![kernel])),
        ("amdhsa.target", Text(&target)),
        ("amdhsa.version", List(version.into())),
    ])
    .encode(&mut description);

    let header = [7, description.len() as u32, NT_AMDGPU_METADATA].map(u32::to_le_bytes);
    let mut note = [header.as_flattened(), b"AMDGPU\0\0", &description].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    note
}
