//! The words of PTX that are known to be safe after a wait.
//!
//! A waiting variant starts while its producer still runs. That is sound only if none of its reads
//! can move above the wait or be served from a stale cache, and a later PTX version can add a read
//! that does: 9.4 added `ld.proxy::readonly`. So a kernel waits only if all its words are listed
//! here. Before adding one, read what the PTX ISA says of its caching and ordering.

use std::collections::HashSet;
use std::sync::LazyLock;

const OPCODES: &str = "
    abs add addc and bfe bfi bfind bmsk brev clmad clz cnot copysign cos cvt div dp2a dp4a ex2 fma
    fns lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp
    set setp shf shl shr sin slct sqrt sub subc szext tanh testp xor

    vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2
    vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4

    alloca applypriority atom cp createpolicy cvta discard getctarank isspacep ld ldu mapa multimem
    prefetch prefetchu red st stackrestore stacksave tensormap

    istypep suld suq sured sust tex tld4 txq

    activemask bar barrier elect fence match mbarrier membar redux shfl vote

    ldmatrix mma movmatrix stmatrix tcgen05 wgmma wmma

    bra brkpt brx call exit nanosleep pmevent ret setmaxnreg trap";

/// Without their dots. Those that are a letter and a number, and shapes, are in [`is_sized`].
const QUALIFIERS: &str = "
    pred bf16 bf16x2 tf32 e2m1 e2m3 e3m2 e4m3 e5m2 ue4m3 ue8m0 e2m1x2 e2m3x2 e3m2x2 e4m3x2 e5m2x2
    ue8m0x2 e2m1x4 e2m3x4 e3m2x4 e4m3x4 e5m2x4 s2f6x2 b4x16_p64 b6x16_p32 texref samplerref surfref

    rn rna rz rm rp rs rni rzi rmi rpi ftz noftz sat satfinite relu approx full lo hi wide cc oob
    NaN xorsign abs pack shiftamt clamp wrap l r po shr7 shr15 f4e b4e rc8 ecl ecr rc16
    scaled::n2::ue8m0 eq ne lt le gt ge ls hs equ neu ltu leu gtu geu num nan finite infinite number
    notanumber normal subnormal and or xor add inc dec min max exch cas popc

    const global local param param::entry param::func shared shared::cta shared::cluster to
    weak volatile relaxed acquire release acq_rel sc mmio cta cluster gpu gl sys
    ca cg cs lu cv wb wt L1 L2 L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last
    L1::no_allocate L2::evict_normal L2::evict_unchanged L2::evict_first L2::evict_last
    L2::cache_hint L2::64B L2::128B L2::256B fractional range cvt ld_reduce acc::f16 acc::f32

    async bulk tensor reduce prefetch commit_group wait_group wait_all bulk_group read cp_mask
    ignore_oob tile tile::gather4 tile::scatter4 im2col im2col::w im2col::w::128 im2col_no_offs
    multicast::cluster tensormap replace cp_fenceproxy global_address rank box_dim global_dim
    global_stride element_stride elemtype interleave_layout swizzle_mode swizzle_atomicity fill_mode

    proxy alias async::generic tensormap::generic mbarrier_init sync_restrict::shared::cta
    sync_restrict::shared::cluster mbarrier mbarrier::complete_tx::bytes mbarrier::arrive::one init
    inval arrive arrive_drop expect_tx complete_tx noComplete noinc test_wait try_wait parity
    pending_count sync aligned warp red wait uni idx up down bfly all any ballot mask

    1d 2d 3d 4d 5d a1d a2d 2dms a2dms cube acube base level grad trap zero a b c d g p width height
    depth channel_data_type channel_order normalized_coords array_size num_mipmap_levels num_samples
    force_unnormalized_coords filter_mode addr_mode_0 addr_mode_1 addr_mode_2 memory_layout

    load store mma mma_async fence row col trans sp sp::ordered_metadata block_scale scale_vec::1X
    scale_vec::2X scale_vec::4X block16 block32 kind::f16 kind::tf32 kind::i8 kind::f8f6f4
    kind::mxf8f6f4 kind::mxf4 kind::mxf4nvf4 alloc dealloc relinquish_alloc_permit commit ld st cp
    shift ws ashift cta_group::1 cta_group::2 wait::ld wait::st fence::before_thread_sync
    fence::after_thread_sync pack::16b unpack::16b 16x64b 16x128b 16x256b 32x32b 16x32bx2 4x256b
    32x128b 64x128b 128x128b 128x256b warpx4 warpx2::02_13 warpx2::01_23";

fn words(list: &'static str) -> HashSet<&'static str> {
    list.split_whitespace().collect()
}

/// Whether the opcode and all of the qualifiers, which have their dots, are known.
pub(crate) fn is_instruction<'q>(
    opcode: &str,
    mut qualifiers: impl Iterator<Item = &'q str>,
) -> bool {
    static KNOWN: LazyLock<[HashSet<&str>; 2]> = LazyLock::new(|| [OPCODES, QUALIFIERS].map(words));
    let [opcodes, known] = &*KNOWN;
    opcodes.contains(opcode)
        && qualifiers.all(|qualifier| match &qualifier[1..] {
            // A waiting variant drops it from `ld`, and from nothing else.
            "nc" => opcode == "ld",
            word => is_sized(word) || known.contains(word) || is_collector(word),
        })
}

/// Whether it is a type such as `u32` or `f16x2`, a count such as `v4` or `x2`, or a matrix shape
/// such as `m16n8k8`: single letters, each followed by a number.
fn is_sized(word: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut letters = word.split(is_digit).filter(|letters| !letters.is_empty());
    word.ends_with(is_digit)
        && !word.starts_with(is_digit)
        && letters.all(|it| matches!(it, "b" | "s" | "u" | "f" | "v" | "x" | "m" | "n" | "k"))
}

/// Whether it says how a matrix multiplication reuses one of its operand buffers.
fn is_collector(word: &str) -> bool {
    let rest = word.strip_prefix("collector::");
    let parts = rest.and_then(|rest| rest.split_once("::"));
    matches!(
        parts,
        Some((
            "a" | "b0" | "b1" | "b2" | "b3",
            "fill" | "use" | "lastuse" | "discard"
        ))
    )
}

/// Whether it is known as the first word of a statement in a body.
pub(crate) fn is_body_directive(word: &str) -> bool {
    matches!(
        word,
        ".reg"
            | ".local"
            | ".shared"
            | ".param"
            | ".global"
            | ".const"
            | ".pragma"
            | ".callprototype"
            | ".calltargets"
            | ".branchtargets"
    )
}

/// Whether it is known between a parameter list and a body, and makes no demand of a launch.
pub(crate) fn is_function_directive(word: &str) -> bool {
    matches!(
        word,
        ".maxnreg"
            | ".minnctapersm"
            | ".maxnctapersm"
            | ".noreturn"
            | ".abi_preserve"
            | ".abi_preserve_control"
            | ".language"
    )
}

/// Whether a pragma, given with its quotes, is a hint about the next statement or loop.
pub(crate) fn is_local_pragma(string: &str) -> bool {
    let word = string.trim_matches('"').split(' ').next();
    matches!(word, Some("nounroll" | "used_bytes_mask" | "frequency"))
}

/// Whether a variable has a name that compilers give to their own constants: string literals, the
/// tables of the maths library, and the initial values of local arrays. No program can write them.
pub(crate) fn is_compiler_constant(name: &str, initialized: bool) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match stem {
        // An empty string has no initialiser.
        "$str" | "$str$" | "_$_str" | "_$_str_$_" => true,
        "__unnamed_" | "__constant_" => initialized,
        // Triton's.
        "printfFormat_" | "printfPrefix_" | "assertMessage_" | "assertFile_" | "assertFunc_" => {
            initialized && stem != name
        }
        _ => {
            let prefixes = [
                "__cudart_",
                "__const_$_",
                "__PRETTY_FUNCTION___$_",
                "__func___$_",
            ];
            initialized && prefixes.iter().any(|prefix| name.starts_with(prefix))
        }
    }
}
