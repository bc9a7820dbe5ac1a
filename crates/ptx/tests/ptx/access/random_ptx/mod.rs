//! Random kernels in PTX that take two pointers and two integers.

use std::fmt::Write;

use fastrand::Rng;

const CONSTANTS: [i64; 24] = [
    0,
    1,
    1,
    2,
    2,
    3,
    4,
    5,
    7,
    8,
    12,
    16,
    24,
    31,
    255,
    -1,
    -2,
    -4,
    -16,
    1 << 28,
    1 << 30,
    1 << 31,
    (1 << 31) - 3,
    0x5555_5556,
];
const RELATIONS: [&str; 6] = ["lt", "le", "gt", "ge", "eq", "ne"];

/// `%v0` is the index that most accesses use. The other three hold anything.
const VARIABLES: usize = 4;

struct PtxWriter<'r> {
    random: &'r mut Rng,
    text: String,
    /// The size of the variables.
    bits: u32,
    /// The chance in 16 that a choice departs from the usual way to write a kernel.
    oddity: u8,
    names: usize,
}

macro_rules! emit {
    ($writer:ident, $($text:tt)*) => {{
        let line = format!($($text)*);
        writeln!($writer.text, "{line}").unwrap()
    }};
}

mod arithmetic;

/// A kernel with branches and loops.
pub fn kernel(random: &mut Rng, name: &str) -> String {
    let oddity = [0, 1, 3, 8][random.usize(..4)];
    let mut w = begin(random, name, oddity);
    w.statements(0);
    w.access(true);
    w.text + "}\n"
}

/// A kernel with one store, whose index goes through a few instructions.
pub fn expression(random: &mut Rng, name: &str) -> String {
    let mut w = begin(random, name, 14);
    let (factor, start) = (w.uniform(), w.uniform());
    emit!(
        w,
        "mad.lo.s{0} %v2, %v0, {factor}, %t; sub.s{0} %v0, %v0, {start};",
        w.bits
    );
    for _ in 0..w.random.u8(1..4) {
        w.arithmetic();
    }
    w.oddity = 0;
    w.access(true);
    w.text + "}\n"
}

fn begin<'r>(random: &'r mut Rng, name: &str, oddity: u8) -> PtxWriter<'r> {
    let bits = [32, 32, 64][random.usize(..3)];
    let mut w = PtxWriter {
        random,
        text: String::new(),
        bits,
        oddity,
        names: 0,
    };
    emit!(
        w,
        ".entry {name}(.param .u64 out, .param .u64 in, .param .u32 n, .param .u32 m) {{"
    );
    emit!(
        w,
        ".reg .b{bits} %v<{VARIABLES}>, %c<999>, %n, %m, %t, %b, %w, %all, %x, %y;"
    );
    emit!(
        w,
        ".reg .b64 %out, %in, %at, %wide, %d<999>; .reg .b32 %r<4>; .reg .pred %p, %q;"
    );
    emit!(
        w,
        "ld.param.u64 %out, [out]; ld.param.u64 %in, [in]; ld.param.s32 %n, [n]; ld.param.s32 %m, [m];"
    );
    for (register, special) in [
        ("t", "tid.x"),
        ("b", "ctaid.x"),
        ("w", "ntid.x"),
        ("all", "nctaid.x"),
        ("v1", "tid.y"),
        ("v2", "ctaid.y"),
        ("v3", "ntid.y"),
    ] {
        emit!(
            w,
            "mov.u32 %r0, %{special}; cvt.u{bits}.u32 %{register}, %r0;"
        );
    }
    emit!(
        w,
        "mul.lo.s{bits} %all, %all, %w; mad.lo.s{bits} %v0, %b, %w, %t; mad.lo.s{bits} %v1, %v2, %v3, %v1;"
    );
    if w.random.u8(..4) == 0 {
        emit!(
            w,
            "setp.ge.s{bits} %p, %v0, %m; @%p ret; mad.lo.s{bits} %v0, %v1, %m, %v0;"
        );
    }
    w
}

impl PtxWriter<'_> {
    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.random.usize(..all.len())]
    }

    fn is_odd(&mut self) -> bool {
        self.random.u8(..16) < self.oddity
    }

    fn name(&mut self) -> usize {
        self.names += 1;
        self.names
    }

    fn ty(&mut self) -> String {
        format!("{}{}", self.pick(&["s", "u"]), self.bits)
    }

    fn variable(&mut self) -> String {
        format!("%v{}", self.random.usize(..VARIABLES))
    }

    fn uniform(&mut self) -> String {
        match self.random.u8(..12) {
            0..3 => self.pick(&["%n", "%m", "%w", "%all"]).to_owned(),
            3 if self.bits == 64 => (self.pick(&CONSTANTS) << 32).to_string(),
            _ => self.pick(&CONSTANTS).to_string(),
        }
    }

    fn operand(&mut self) -> String {
        match self.random.u8(..6) {
            0 => self.pick(&["%t", "%b"]).to_owned(),
            1 => self.variable(),
            _ => self.uniform(),
        }
    }

    /// Sets `%p`.
    fn condition(&mut self) {
        let comparison = |w: &mut Self| (w.pick(&RELATIONS), w.ty(), w.variable(), w.operand());
        let (relation, ty, a, b) = comparison(self);
        emit!(self, "setp.{relation}.{ty} %p, {a}, {b};");
        let (relation, ty, a, b) = comparison(self);
        match self.random.u8(..10) {
            0 | 1 => emit!(
                self,
                "setp.{relation}.{ty} %q, {a}, {b}; {}.pred %p, %p, %q;",
                self.pick(&["and", "or", "xor"])
            ),
            2 => emit!(
                self,
                "setp.{relation}.{}.{ty} %q, {a}, {b}, !%p; not.pred %p, %q;",
                self.pick(&["and", "or"])
            ),
            3 => emit!(self, "setp.{relation}.{ty} %q|%p, {a}, {b};"),
            _ => {}
        }
    }

    fn guard(&mut self) -> &'static str {
        if self.random.u8(..4) > 0 {
            return "";
        }
        self.condition();
        self.pick(&["@%p ", "@!%p "])
    }

    /// Sets `%at` to the address of an element.
    fn address(&mut self, pointer: &str, bytes: i64) {
        let index = if self.is_odd() {
            self.variable()
        } else {
            "%v0".to_owned()
        };
        match self.bits {
            32 => emit!(
                self,
                "mad.wide.{} %at, {index}, {bytes}, {pointer};",
                self.ty()
            ),
            _ => emit!(self, "mad.lo.s64 %at, {index}, {bytes}, {pointer};"),
        }
    }

    fn access(&mut self, write: bool) {
        let usual = if write { "%out" } else { "%in" };
        let pointer = if self.is_odd() {
            self.pick(&["%out", "%in"])
        } else {
            usual
        };
        let bytes = if self.is_odd() {
            self.pick(&[1, 2, 8, 16])
        } else {
            4
        };
        self.address(pointer, bytes);
        let offset = if self.is_odd() {
            bytes * self.random.i64(-2..=2)
        } else {
            0
        };
        let (guard, space) = (self.guard(), self.pick(&[".global", ".global", ""]));
        let (ty, value) = match bytes {
            16 => ("v4.b32".to_owned(), "{%r0, %r1, %r2, %r3}".to_owned()),
            8 => ("b64".to_owned(), "%wide".to_owned()),
            _ if !write && self.is_odd() => (
                format!("{}{}", self.pick(&["s", "u"]), 8 * bytes),
                self.variable(),
            ),
            _ => (format!("b{}", 8 * bytes), "%r0".to_owned()),
        };
        match write {
            true if bytes == 4 && self.is_odd() => {
                emit!(self, "{guard}atom{space}.add.u32 %r0, [%at+{offset}], 1;")
            }
            true => emit!(self, "{guard}st{space}.{ty} [%at+{offset}], {value};"),
            false => emit!(self, "{guard}ld{space}.{ty} {value}, [%at+{offset}];"),
        }
    }

    fn branch(&mut self, depth: u32) {
        let name = self.name();
        self.condition();
        emit!(self, "@%p bra else{name};");
        self.statements(depth + 1);
        emit!(self, "bra end{name}; else{name}:");
        if self.random.bool() {
            self.statements(depth + 1);
        }
        emit!(self, "end{name}:");
    }

    fn repeat(&mut self, depth: u32) {
        let (name, bits, ty) = (self.name(), self.bits, self.ty());
        let (mut step, mut relation) = ("%all".to_owned(), "lt");
        if self.is_odd() {
            (step, relation) = (self.operand(), self.pick(&RELATIONS));
        }
        let (test, advance) = match self.random.u8(..3) {
            0 => {
                let limit = if self.is_odd() {
                    self.operand()
                } else {
                    "%n".to_owned()
                };
                (
                    format!("setp.{relation}.{ty} %p, %v0, {limit};"),
                    String::new(),
                )
            }
            kind => {
                if kind == 2 {
                    emit!(self, "mul.lo.s{bits} %v0, %v0, %m;");
                    step = if self.is_odd() {
                        self.uniform()
                    } else {
                        "1".to_owned()
                    };
                }
                let count = if self.is_odd() {
                    self.variable()
                } else {
                    "%m".to_owned()
                };
                let by = if self.is_odd() { self.pick(&[2, 4]) } else { 1 };
                emit!(self, "and.b{bits} %c{name}, {count}, 15;");
                let test = format!("setp.{}.{ty} %p, %c{name}, 0;", self.pick(&["ne", "gt"]));
                (test, format!("sub.s{bits} %c{name}, %c{name}, {by};"))
            }
        };
        let (tests_first, has_pointer) = (self.random.u8(..4) == 0, self.random.u8(..3) == 0);
        if has_pointer {
            self.address("%out", 4);
            emit!(self, "mov.b64 %d{name}, %at;");
        }
        let entry = if self.is_odd() {
            String::new()
        } else {
            format!("{test} @!%p bra end{name};")
        };
        match tests_first {
            true => emit!(self, "loop{name}: {test} @!%p bra end{name};"),
            false => emit!(self, "{entry} loop{name}:"),
        }
        self.statements(depth + 1);
        if self.is_odd() {
            self.condition();
            emit!(self, "@%p bra {}{name};", self.pick(&["end", "next"]));
        }
        if has_pointer {
            emit!(self, "st.global.b32 [%d{name}], 0;");
            emit!(
                self,
                "mad.{} %d{name}, {step}, 4, %d{name};",
                if bits == 32 { "wide.s32" } else { "lo.s64" }
            );
        }
        emit!(self, "next{name}: add.s{bits} %v0, %v0, {step}; {advance}");
        match tests_first {
            true => emit!(self, "bra loop{name}; end{name}:"),
            false => emit!(self, "{test} @%p bra loop{name}; end{name}:"),
        }
        if self.random.bool() {
            emit!(self, "mad.lo.s{bits} %v0, %b, %w, %t;");
        }
    }

    fn statements(&mut self, depth: u32) {
        for _ in 0..self.random.u32(1..8 - 2 * depth.min(2)) {
            match self.random.u8(..16) {
                0 | 1 if depth < 2 => self.branch(depth),
                2 | 3 if depth < 2 => self.repeat(depth),
                4 => {
                    self.condition();
                    emit!(self, "@%p ret;");
                }
                5 if self.is_odd() => {
                    self.condition();
                    emit!(self, "selp.b64 %out, %out, %in, %p;");
                }
                6..10 => {
                    let write = self.random.bool();
                    self.access(write);
                }
                _ => self.arithmetic(),
            }
        }
    }
}
