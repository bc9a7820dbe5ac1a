//! Decoded instructions.

/// A type of PTX. The integer types hold their width in bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Pred,
    Unsigned(u8),
    Signed(u8),
    F16,
    Bf16,
    F16x2,
    Bf16x2,
    F32,
    F64,
}

impl Type {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => Self::Pred,
            "b8" | "b16" | "b32" | "b64" | "u8" | "u16" | "u32" | "u64" => {
                Self::Unsigned(name[1..].parse().ok()?)
            }
            "s8" | "s16" | "s32" | "s64" => Self::Signed(name[1..].parse().ok()?),
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "f16x2" => Self::F16x2,
            "bf16x2" => Self::Bf16x2,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Pred => 1,
            Self::Unsigned(bits) | Self::Signed(bits) => bits.into(),
            Self::F16 | Self::Bf16 => 16,
            Self::F16x2 | Self::Bf16x2 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    pub fn bytes(self) -> u64 {
        self.bits().div_ceil(8).into()
    }

    pub fn is_float(self) -> bool {
        !matches!(self, Self::Pred | Self::Unsigned(_) | Self::Signed(_))
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_))
    }

    /// The type of each half of a packed pair.
    pub fn half(self) -> Option<Self> {
        match self {
            Self::F16x2 => Some(Self::F16),
            Self::Bf16x2 => Some(Self::Bf16),
            _ => None,
        }
    }

    /// Extends the low bits of a register to 64. The bits above a register's width mean nothing.
    pub fn extend(self, value: u64) -> u64 {
        let unused = 64 - self.bits();
        match self {
            Self::Signed(_) => ((value << unused) as i64 >> unused) as u64,
            _ => value << unused >> unused,
        }
    }

    /// The integer that a register holds.
    pub fn integer(self, value: u64) -> i128 {
        match self {
            Self::Signed(_) => (self.extend(value) as i64).into(),
            _ => self.extend(value).into(),
        }
    }

    /// The integer of this type that is nearest to `value`.
    pub fn saturate(self, value: i128) -> u64 {
        let limit = 1i128 << (self.bits() - u32::from(self.is_signed()));
        value.clamp(if self.is_signed() { -limit } else { 0 }, limit - 1) as u64
    }
}

/// Declares an enum whose variants are found by their spellings in PTX.
macro_rules! spelled {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $($spelling:literal)*),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name { $($variant),* }

        impl $name {
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($($spelling => Some(Self::$variant),)*)*
                    _ => None,
                }
            }
        }
    };
}

spelled!(Op {
    Abs "abs", Add "add", Addc "addc", And "and", Bfe "bfe", Bfi "bfi", Bfind "bfind", Bmsk "bmsk",
    Brev "brev", Clz "clz", Cnot "cnot", Copysign "copysign", Cos "cos", Cvt "cvt", Div "div",
    Dp4a "dp4a", Ex2 "ex2", Lg2 "lg2", Lop3 "lop3", Mad "mad" "fma", Mad24 "mad24", Madc "madc",
    Max "max", Min "min", Mul "mul", Mul24 "mul24", Neg "neg", Not "not", Or "or", Popc "popc",
    Prmt "prmt", Rcp "rcp", Rem "rem", Rsqrt "rsqrt", Sad "sad", Selp "selp", Set "set", Setp "setp",
    Shf "shf", Shl "shl", Shr "shr", Sin "sin", Slct "slct", Sqrt "sqrt", Sub "sub", Subc "subc",
    Szext "szext", Tanh "tanh", Testp "testp", Xor "xor",
    Mov "mov", Cvta "cvta", Isspacep "isspacep", Ld "ld" "ldu", St "st", Atom "atom", Red "red", Cp "cp",
    Bra "bra", Brx "brx", Call "call", Ret "ret", Exit "exit", Trap "trap" "brkpt", Nanosleep "nanosleep",
    Bar "bar" "barrier", WarpSync, Shfl "shfl", Vote "vote", Match "match", Redux "redux", Elect "elect",
    Activemask "activemask",
    Nop "membar" "fence" "griddepcontrol" "prefetch" "prefetchu" "pmevent" "createpolicy" "setmaxnreg",
    Unsupported,
});

spelled!(Space {
    Generic, Global "global", Const "const", Local "local", Shared "shared" "shared::cta",
    Param "param" "param::entry" "param::func",
});

spelled!(Rounding {
    Nearest "rn" "rni", Zero "rz" "rzi", Down "rm" "rmi", Up "rp" "rpi",
});

spelled!(
    /// A modifier that changes what an instruction computes.
    Modifier {
    Eq "eq", Ne "ne", Lt "lt", Le "le" "ls", Gt "gt", Ge "ge" "hs", Equ "equ", Neu "neu", Ltu "ltu",
    Leu "leu", Gtu "gtu", Geu "geu", Num "num", Nan "nan" "notanumber", Lo "lo", Hi "hi", Wide "wide",
    And "and", Or "or", Xor "xor", Add "add", Min "min", Max "max", Inc "inc", Dec "dec", Cas "cas",
    Exch "exch", Popc "popc", Sat "sat", Ftz "ftz", Relu "relu", PropagateNan "NaN", Carry "cc",
    Integral, ReadOnly "nc" "proxy::readonly", To "to", Left "l", Clamp "clamp", ShiftAmount "shiftamt",
    Up "up", Down "down", Bfly "bfly", Idx "idx", All "all", Any "any", Uni "uni", Ballot "ballot",
    Arrive "arrive", Red "red", Aligned "aligned", Finite "finite", Infinite "infinite",
    Number "number", Normal "normal", Subnormal "subnormal",
});

spelled!(
    /// A special register. The first four have three components.
    Special {
    Tid "%tid", Ntid "%ntid", Ctaid "%ctaid" "%clusterid", Nctaid "%nctaid" "%nclusterid",
    Lane "%laneid", Warp "%warpid", LanesEq "%lanemask_eq", LanesLt "%lanemask_lt",
    LanesLe "%lanemask_le", LanesGt "%lanemask_gt", LanesGe "%lanemask_ge",
    Timer "%globaltimer" "%globaltimer_lo", TimerHigh "%globaltimer_hi", Clock "%clock" "%clock64",
    DynamicShared "%dynamic_smem_size", WorkspaceHigh "%envreg1", WorkspaceLow "%envreg2",
    Zero "%smid" "%gridid" "%cluster_ctaid" "%cluster_ctarank" "%is_explicit_cluster",
    One "%nsmid" "%cluster_nctaid" "%cluster_nctarank",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Register(u32),
    /// A predicate register after `!`.
    Negated(u32),
    Immediate(u64),
    Special(Special, u8),
    /// The address at this offset in the function's frame of local memory.
    Frame(u64),
    /// The address of a shared variable, with an offset. Each entry has its own layout.
    Shared(u32, u64),
    /// The operand `_`.
    Sink,
}

#[derive(Debug)]
pub(crate) struct Instruction {
    pub op: Op,
    /// The first type, which is the result's.
    pub ty: Type,
    /// The last type. It differs from the first in `cvt`, `set`, `slct` and `dp4a`.
    pub source: Type,
    pub space: Space,
    pub rounding: Rounding,
    pub modifiers: u64,
    pub guard: Option<Operand>,
    pub outputs: Vec<Operand>,
    /// Vectors are flattened. An address is two inputs: its base and its offset.
    pub inputs: Vec<Operand>,
    pub line: u32,
    /// The instruction's name with its modifiers, for messages.
    pub name: Box<str>,
}

impl Instruction {
    pub fn has(&self, modifier: Modifier) -> bool {
        self.modifiers >> modifier as u32 & 1 != 0
    }

    pub fn set(&mut self, modifier: Modifier) {
        self.modifiers |= 1 << modifier as u32;
    }
}
