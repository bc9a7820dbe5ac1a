//! Random integer instructions.

use std::fmt::Write;

use super::{PtxWriter, VARIABLES};

impl PtxWriter<'_> {
    pub fn arithmetic(&mut self) {
        let to = if self.is_odd() {
            "%v0".to_owned()
        } else {
            format!("%v{}", self.random.usize(1..VARIABLES))
        };
        let a = if self.random.bool() {
            to.clone()
        } else {
            self.variable()
        };
        let (b, uniform, ty, bits) = (self.operand(), self.uniform(), self.ty(), self.bits);
        let (shift, length) = (
            self.pick(&[0, 1, 2, 3, 5, 8, 29, 31, 32, 63, 70]),
            self.pick(&[0, 1, 2, 4, 8, 31]),
        );
        let (guard, sign) = (self.guard(), &ty[..1]);
        match self.random.u8(..21) {
            0..3 => emit!(
                self,
                "{guard}{}.{ty} {to}, {a}, {b};",
                self.pick(&["add", "sub"])
            ),
            3 => emit!(
                self,
                "{guard}mul.{}.{ty} {to}, {a}, {b};",
                self.pick(&["lo", "lo", "hi"])
            ),
            4 => emit!(
                self,
                "{guard}mad.{}.{ty} {to}, {a}, {uniform}, {b};",
                self.pick(&["lo", "lo", "hi"])
            ),
            5 | 6 => emit!(
                self,
                "{guard}{}.{ty} {to}, {a}, {uniform};",
                self.pick(&["div", "rem"])
            ),
            7 => emit!(
                self,
                "{guard}{}.{ty} {to}, {a}, {b};",
                self.pick(&["min", "max"])
            ),
            8..11 => emit!(
                self,
                "{guard}{}.b{bits} {to}, {a}, {b};",
                self.pick(&["and", "or", "xor"])
            ),
            11 => emit!(self, "{guard}shl.b{bits} {to}, {a}, {shift};"),
            12 => emit!(self, "{guard}shr.{ty} {to}, {a}, {shift};"),
            13 => emit!(
                self,
                "{guard}{}{bits} {to}, {a};",
                self.pick(&["neg.s", "abs.s", "not.b", "mov.b"])
            ),
            14 => {
                self.condition();
                emit!(self, "selp.b{bits} {to}, {a}, {b}, %p;");
            }
            15 => emit!(self, "{guard}bfe.{ty} {to}, {a}, {shift}, {length};"),
            16 => emit!(
                self,
                "{guard}bfi.b{bits} {to}, {a}, {b}, {shift}, {length};"
            ),
            17 => {
                let [wide, narrow] = [self.pick(&[16, 32]), self.pick(&[8, 16, 32])];
                emit!(
                    self,
                    "{guard}cvt.{}{wide}.{sign}{narrow} {to}, {a};",
                    self.pick(&["s", "u"])
                );
            }
            18 if bits == 64 => emit!(
                self,
                "mov.b64 {{%r0, %r1}}, {a}; mov.b64 {to}, {{%r{}, %r1}};",
                self.pick(&[0, 1])
            ),
            18 => emit!(
                self,
                "mul.wide.{ty} %wide, {a}, {uniform}; shr.{sign}64 %wide, %wide, {shift}; cvt.u32.u64 {to}, %wide;"
            ),
            19 => {
                // Division by a reciprocal, which is exact only for small dividends.
                let divisor = self.pick(&[3_u64, 5, 7, 10]);
                let multiplier =
                    (1_u64 << 32).div_ceil(divisor) + self.pick(&[0, 0, 1 << 10, 1 << 24]);
                emit!(
                    self,
                    "cvt.u32.u{bits} %r0, {a}; mul.hi.u32 %r0, %r0, {multiplier}; cvt.u{bits}.u32 {to}, %r0;"
                );
            }
            _ => {
                let other = self.pick(&[&*uniform, &*b]).to_owned();
                emit!(
                    self,
                    "div.{ty} %x, {a}, {uniform}; rem.{ty} %y, {a}, {uniform}; mad.lo.{ty} {to}, %x, {other}, %y;"
                );
            }
        }
    }
}
