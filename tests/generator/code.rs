//! Machine code that repeats itself as GEMM kernels do.
//!
//! Every kernel walks one shared list of blocks. It differs from the others in which version of a
//! block it takes, how often it unrolls it, and where its registers start. Random bytes and plain
//! copies would both mislead a compressor benchmark. The encodings are gfx9's on every GPU.

use fastrand::Rng;

use super::{FAMILY_SIZE, PROBLEM_SIZE, names, stream};

/// Stages of address set-up, main loop and tail loop, before the store epilogues.
const STAGES: usize = 40;
const EPILOGUE_STAGES: usize = 6;
const VERSIONS: usize = 6;
/// How many register ranges a kernel allocates.
const RANGES: usize = 24;
const UNROLL_COUNTS: [u64; 12] = [1, 2, 2, 3, 4, 4, 4, 6, 8, 8, 16, 24];
/// Instructions that no other kernel shares, as a scheduler's interleaving leaves them.
const OWN_INSTRUCTIONS: usize = 24;

#[derive(Clone, Copy)]
enum Operand {
    Vector,
    Scalar,
    Offset,
}
use Operand::{Offset, Scalar, Vector};

/// A share of the instruction mix, the fixed bits, and the position of each operand.
type Form = (u32, u64, &'static [(Operand, u32)]);

const FORMS: [Form; 16] = [
    (8, 0x1800_0100_d3d8_4000, &[(Vector, 0), (Vector, 32)]), // v_accvgpr_read_b32
    (8, 0x0002_0100_d100_0000, &[(Vector, 0), (Vector, 41), (Scalar, 50)]), // v_cndmask_b32
    (9, 0x6800_0100, &[(Vector, 0), (Vector, 9), (Vector, 17)]), // v_add_u32
    (7, 0x0206_0100_d1fe_0000, &[(Vector, 0), (Vector, 32), (Vector, 41)]), // v_add_lshl_u32
    (7, 0x0000_0100_d0c9_0000, &[(Scalar, 0), (Vector, 32), (Scalar, 41)]), // v_cmp_lt_u32
    (8, 0x0a00_0000, &[(Scalar, 0), (Vector, 9), (Vector, 17)]), // v_mul_f32
    (7, 0x0000_0100_d285_0000, &[(Vector, 0), (Vector, 32), (Scalar, 41)]), // v_mul_lo_u32
    (5, 0x0402_0100_d1cb_0000, &[(Vector, 0), (Vector, 32), (Vector, 41)]), // v_fma_f32
    (4, 0x0402_0100_d3cc_8000, &[(Vector, 32), (Vector, 41)]), // v_mfma_f32_32x32x8f16
    (9, 0x8000_0000, &[(Scalar, 0), (Scalar, 8), (Scalar, 16)]), // s_add_u32
    (7, 0xbe80_0000, &[(Scalar, 0), (Scalar, 16)]),           // s_mov_b32
    (8, 0xbf8c_c07f, &[]),                                    // s_waitcnt
    (4, 0xd8ec_0000, &[(Offset, 0), (Vector, 32), (Vector, 56)]), // ds_read_b64
    (3, 0xd89a_0000, &[(Offset, 0), (Vector, 32), (Vector, 40)]), // ds_write_b64
    (3, 0x8002_0000_e050_1000, &[(Offset, 0), (Vector, 32), (Vector, 40)]), // buffer_load_dword
    (3, 0x8004_0000_e070_1000, &[(Offset, 0), (Vector, 32), (Vector, 40)]), // buffer_store_dword
];
const S_ENDPGM: u32 = 0xbf81_0000;
const S_CBRANCH_SCC1: u32 = 0xbf85_0000;

/// An operand whose value is `start of range + first + step * round`.
struct Field {
    operand: Operand,
    shift: u32,
    range: usize,
    first: u64,
    step: u64,
}

struct Instruction {
    bits: u64,
    fields: Vec<Field>,
}

/// One kernel's code, with what its symbols and its note say about it.
pub struct Body {
    pub code: Vec<u8>,
    pub labels: Vec<(String, u64)>,
    pub constants: Vec<(String, u64)>,
    pub vector_registers: u32,
    pub scalar_registers: u32,
    pub shared_memory: u32,
}

impl Body {
    pub fn tiny(index: usize) -> Self {
        let load_index = [0xbe80_00ff, index as u32, S_ENDPGM];
        Self {
            code: load_index.map(u32::to_le_bytes).concat(),
            labels: vec![("KernelEnd".into(), 8)],
            constants: vec![(names::register_name(0), 0)],
            vector_registers: 8,
            scalar_registers: 16,
            shared_memory: 0,
        }
    }
}

/// The versions of each stage, from which a library's kernels draw.
pub struct Blocks {
    seed: u64,
    stages: Vec<[Vec<Instruction>; VERSIONS]>,
}

impl Blocks {
    pub fn new(seed: u64) -> Self {
        let random = &mut stream(seed, "blocks", 0);
        let stages = (0..STAGES + EPILOGUE_STAGES).map(|stage| {
            let length = if is_unrolled(stage) { 4..12 } else { 8..28 };
            [(); VERSIONS].map(|()| (0..random.usize(length.clone())).map(|_| instruction(random)).collect())
        });
        Self { seed, stages: stages.collect() }
    }

    pub fn body(&self, index: usize) -> Body {
        let mut problem = stream(self.seed, "problem code", index / PROBLEM_SIZE);
        let mut family = stream(self.seed, "family code", index / FAMILY_SIZE);
        let mut own = stream(self.seed, "code", index);
        // Most choices follow from the problem type, fewer from the tile, and few are the kernel's.
        let mut choose = |options: usize| {
            let choices = [problem.usize(..options), family.usize(..options), own.usize(..options)];
            let by_family = family.usize(..100) < 25;
            choices[if own.usize(..100) < 5 { 2 } else { usize::from(by_family) }]
        };
        // The first ranges are allocated before the tile's size has any say.
        let starts: [u64; RANGES] = std::array::from_fn(|range| (range * 6 + choose(1 + range / 6) * 2) as u64);
        let blocks: Vec<_> = self.stages.iter().map(|versions| &versions[choose(VERSIONS)]).collect();
        let constants = (0..130).filter(|&register| register < 40 || choose(2) == 0);
        let constants = constants
            .map(|register| (names::register_name(register), starts[register % RANGES] + register as u64 / 8))
            .collect();
        let mut tile = stream(self.seed, "tile size", index / FAMILY_SIZE);
        let unroll = UNROLL_COUNTS[tile.usize(..UNROLL_COUNTS.len())] << u32::from(tile.usize(..12) == 0);

        let mut body = Body {
            code: Vec::new(),
            labels: Vec::new(),
            constants,
            vector_registers: (48 + 8 * unroll as u32 + 4 * choose(16) as u32).min(256),
            scalar_registers: 58 + 2 * choose(8) as u32,
            shared_memory: 2048 << choose(5),
        };
        let epilogues = (0..4).flat_map(|_| STAGES..STAGES + EPILOGUE_STAGES);
        for (step, stage) in (0..STAGES).chain(epilogues).enumerate() {
            let start = body.code.len();
            let rounds = if is_unrolled(stage) { unroll } else { 1 };
            for round in 0..rounds {
                for instruction in blocks[stage] {
                    instruction.encode(&starts, round + (step / 52) as u64, &mut body.code);
                }
            }
            if step % 2 == 0 {
                body.labels.push((format!("label_{:04}", step + choose(2)), start as u64));
                let distance = ((body.code.len() - start) / 4) as u32;
                body.code.extend((S_CBRANCH_SCC1 | !distance & 0xffff).to_le_bytes());
            }
        }
        for _ in 0..OWN_INSTRUCTIONS {
            instruction(&mut own).encode(&starts, 0, &mut body.code);
        }
        body.code.extend(S_ENDPGM.to_le_bytes());
        body
    }
}

fn is_unrolled(stage: usize) -> bool {
    stage >= STAGES || stage % 3 == 2
}

fn instruction(random: &mut Rng) -> Instruction {
    let mut share = random.u32(..FORMS.iter().map(|form| form.0).sum::<u32>());
    let is_drawn = |form: &&Form| share.checked_sub(form.0).map(|rest| share = rest).is_none();
    let &(_, bits, operands) = FORMS.iter().find(is_drawn).unwrap();
    let fields = operands.iter().map(|&(operand, shift)| Field {
        operand,
        shift,
        // A few ranges hold the temporaries that most instructions use.
        range: random.usize(..RANGES).min(random.usize(..RANGES)),
        first: random.u64(..2),
        step: [0, 0, 0, 1, 2][random.usize(..5)],
    });
    Instruction { bits, fields: fields.collect() }
}

impl Instruction {
    fn encode(&self, starts: &[u64; RANGES], round: u64, code: &mut Vec<u8>) {
        let mut bits = self.bits;
        for field in &self.fields {
            let rising = starts[field.range] + field.first + field.step * round;
            let value = match field.operand {
                Vector => rising * 2 % 252,
                Scalar => field.range as u64 * 2,
                Offset => rising * 16 % 4096,
            };
            bits |= value << field.shift;
        }
        let is_wide = self.bits >> 30 & 3 == 3;
        code.extend(&bits.to_le_bytes()[..if is_wide { 8 } else { 4 }]);
    }
}
