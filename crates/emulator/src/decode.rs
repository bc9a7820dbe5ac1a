//! Parses one instruction.

use crate::instruction::{Instruction, Modifier, Op, Operand, Rounding, Space, Special, Type};
use crate::parse::{LabelUse, Parser};
use crate::spaces::{LOCAL, SHARED};
use crate::{ErrorKind, Result, float};

/// Whether a modifier makes no difference when one thread runs at a time, or is the default.
fn is_ignored(modifier: &str) -> bool {
    const IGNORED: &str = "sync approx full volatile relaxed acquire release acq_rel weak mmio cta gpu sys \
        ca cg cs lu cv wb wt v2 v4 v8 noftz wrap r async";
    IGNORED.split(' ').any(|word| word == modifier)
        || modifier.starts_with("L1::")
        || modifier.starts_with("L2::")
}

/// Decodes a name with its modifiers, such as `ld.global.u32`.
pub(crate) fn opcode(name: &str, line: u32) -> Instruction {
    let mut parts = name.split('.');
    let stem = parts.next().unwrap_or(name);
    let mut instruction = Instruction {
        op: Op::named(stem).unwrap_or(Op::Unsupported),
        ty: Type::Unsigned(32),
        source: Type::Unsigned(32),
        space: Space::Generic,
        rounding: Rounding::Nearest,
        modifiers: 0,
        guard: None,
        outputs: Vec::new(),
        inputs: Vec::new(),
        line,
        name: name.into(),
    };
    match stem {
        "bar" => instruction.set(Modifier::Aligned),
        "ldu" => instruction.set(Modifier::ReadOnly),
        _ => {}
    }
    let mut first_type = None;
    for part in parts {
        if let Some(ty) = Type::named(part) {
            instruction.ty = *first_type.get_or_insert(ty);
            instruction.source = ty;
        } else if let Some(space) = Space::named(part) {
            instruction.space = space;
        } else if let Some(rounding) = Rounding::named(part) {
            instruction.rounding = rounding;
            if part.ends_with('i') {
                instruction.set(Modifier::Integral);
            }
        } else if let Some(modifier) = Modifier::named(part) {
            instruction.set(modifier);
        } else if !is_ignored(part) {
            instruction.op = match (instruction.op, part) {
                (Op::Bar, "warp") => Op::WarpSync,
                (Op::Nop, _) | (Op::Cp, "commit_group" | "wait_group" | "wait_all") => Op::Nop,
                (op @ (Op::Ld | Op::St | Op::Atom | Op::Red), "cluster") => op,
                _ => Op::Unsupported,
            };
        }
    }
    instruction
}

impl<'a> Parser<'a, '_> {
    pub fn instruction(&mut self) -> Result<Instruction> {
        let line = self.tokens.line();
        let guard = self
            .tokens
            .eat("@")
            .then(|| self.operand(Type::Pred))
            .transpose()?;
        let name = self.tokens.next()?;
        if !name.starts_with(|c: char| c.is_ascii_lowercase()) {
            return Err(self.tokens.error(format!("`{name}` is not an instruction")));
        }
        let mut instruction = Instruction {
            guard,
            ..opcode(name, line)
        };
        let start = self.tokens.position;
        match self.operands(&mut instruction) {
            Err(error) if error.kind == ErrorKind::Unsupported => instruction.op = Op::Unsupported,
            other => other?,
        }
        if matches!(instruction.op, Op::Unsupported | Op::Nop) {
            self.tokens.position = start;
            self.tokens.skip_past(";")?;
        } else {
            self.tokens.expect(";")?;
        }
        Ok(instruction)
    }

    fn operands(&mut self, instruction: &mut Instruction) -> Result<()> {
        let has_output = match instruction.op {
            Op::Unsupported | Op::Nop | Op::Ret | Op::Exit | Op::Trap => return Ok(()),
            Op::Bra | Op::Brx => return self.branch(instruction),
            Op::Call => return self.call(instruction),
            Op::St | Op::Red | Op::Cp | Op::Nanosleep | Op::WarpSync => false,
            Op::Bar => instruction.has(Modifier::Red),
            _ => true,
        };
        if has_output {
            self.list(["{", "}"], instruction.ty, &mut instruction.outputs)?;
            if self.tokens.eat("|") {
                instruction.outputs.push(self.operand(Type::Pred)?);
            }
            if !instruction
                .outputs
                .iter()
                .all(|output| matches!(output, Operand::Register(_) | Operand::Sink))
            {
                return Err(self.tokens.error("a result must go to a register"));
            }
            self.tokens.eat(",");
        }
        while self.tokens.peek() != ";" {
            if self.tokens.eat("[") {
                let base = self.operand(Type::Unsigned(64))?;
                let window = match (instruction.space, base) {
                    (Space::Generic, Operand::Shared(..)) => SHARED,
                    (Space::Generic, Operand::Frame(_)) => LOCAL,
                    _ => 0,
                };
                let offset = self.tokens.offset()?.wrapping_add(window);
                instruction
                    .inputs
                    .extend([base, Operand::Immediate(offset)]);
                self.tokens.expect("]")?;
            } else {
                self.list(["{", "}"], instruction.source, &mut instruction.inputs)?;
            }
            match self.tokens.next()? {
                "," => {}
                ";" => self.tokens.position -= 1,
                // An indexed variable, an expression or a suffix that is not known here.
                token if token.starts_with(['[', '(', '*', '/', '<', '>', '&', '|', '.']) => {
                    return self.unsupported();
                }
                token => return Err(self.tokens.error(format!("expected `;`, found `{token}`"))),
            }
        }
        if instruction.name.contains("L2::cache_hint") {
            instruction.inputs.pop();
        }
        Ok(())
    }

    fn unsupported<T>(&self) -> Result<T> {
        Err(crate::Error {
            kind: ErrorKind::Unsupported,
            ..self.tokens.error("an unsupported operand")
        })
    }

    /// One operand, or several between `brackets`.
    fn list(&mut self, brackets: [&str; 2], ty: Type, list: &mut Vec<Operand>) -> Result<()> {
        if !self.tokens.eat(brackets[0]) {
            list.push(self.operand(ty)?);
            return Ok(());
        }
        while !self.tokens.eat(brackets[1]) {
            list.push(self.operand(ty)?);
            self.tokens.eat(",");
        }
        Ok(())
    }

    /// The inputs are the index, for `brx`, and then the targets.
    fn branch(&mut self, instruction: &mut Instruction) -> Result<()> {
        let names = if instruction.op == Op::Brx {
            instruction.inputs.push(self.operand(instruction.ty)?);
            self.tokens.expect(",")?;
            let name = self.tokens.next()?;
            let targets = self
                .enclosing(self.scope)
                .find_map(|scope| scope.targets.get(name));
            targets.ok_or_else(|| self.undeclared(name))?.clone()
        } else {
            vec![self.tokens.next()?]
        };
        for name in names {
            let (scope, input) = (self.scope, instruction.inputs.len());
            self.label_uses.push(LabelUse {
                name,
                scope,
                instruction: self.module.code.len(),
                input,
            });
            instruction.inputs.push(Operand::Sink);
        }
        Ok(())
    }

    /// The inputs are the function, and then its arguments.
    fn call(&mut self, instruction: &mut Instruction) -> Result<()> {
        if self.tokens.peek() == "(" {
            self.list(["(", ")"], instruction.ty, &mut instruction.outputs)?;
            self.tokens.expect(",")?;
        }
        instruction.inputs.push(self.operand(instruction.ty)?);
        while self.tokens.eat(",") {
            match self.tokens.peek() {
                "(" => self.list(["(", ")"], instruction.ty, &mut instruction.inputs)?,
                _ => drop(self.tokens.next()?),
            }
        }
        Ok(())
    }

    /// A register, a literal of type `ty`, or the address of a variable with any offset.
    pub fn operand(&mut self, ty: Type) -> Result<Operand> {
        let token = self.tokens.peek();
        if token == "-" || token.starts_with(|c: char| c.is_ascii_digit()) {
            return Ok(Operand::Immediate(
                self.literal(ty)?.wrapping_add(self.tokens.offset()?),
            ));
        }
        self.tokens.next()?;
        Ok(match (token, self.lookup(token)) {
            (_, Some(Operand::Immediate(at))) => {
                Operand::Immediate(at.wrapping_add(self.tokens.offset()?))
            }
            (_, Some(Operand::Frame(at))) => Operand::Frame(at.wrapping_add(self.tokens.offset()?)),
            (_, Some(Operand::Shared(variable, _))) => {
                Operand::Shared(variable, self.tokens.offset()?)
            }
            (_, Some(operand)) => operand,
            ("_", _) => Operand::Sink,
            ("WARP_SZ", _) => Operand::Immediate(32),
            ("!", _) => match self.operand(ty)? {
                Operand::Register(register) => Operand::Negated(register),
                _ => return self.unsupported(),
            },
            _ => {
                let (name, component) = token.split_once('.').unwrap_or((token, "x"));
                let special = [
                    "%envreg",
                    "%pm",
                    "%cluster",
                    "%nwarpid",
                    "%total_",
                    "%aggr_",
                    "%reserved_",
                    "%current_",
                ];
                match Special::named(name).zip("xyz".find(component)) {
                    Some((special, component)) => Operand::Special(special, component as u8),
                    None if name != token || "(~".contains(token) => return self.unsupported(),
                    None if special.iter().any(|start| name.starts_with(start)) => {
                        return self.unsupported();
                    }
                    None => return Err(self.undeclared(token)),
                }
            }
        })
    }

    fn literal(&mut self, ty: Type) -> Result<u64> {
        let negative = self.tokens.eat("-");
        let token = self.tokens.peek();
        let hexadecimal = || u64::from_str_radix(&token[2..], 16).ok();
        let (bits, written) = match token.as_bytes() {
            [b'0', b'f' | b'F', ..] => (hexadecimal(), Type::F32),
            [b'0', b'd' | b'D', ..] => (hexadecimal(), Type::F64),
            _ if token.contains(['.', 'e']) && !token.contains(['x', 'X']) => {
                (token.parse().ok().map(f64::to_bits), Type::F64)
            }
            _ => {
                return self.tokens.integer().map(|value| {
                    if negative {
                        value.wrapping_neg()
                    } else {
                        value
                    }
                });
            }
        };
        let bits = bits.ok_or_else(|| self.tokens.error(format!("`{token}` is not a number")))?;
        let bits = bits ^ u64::from(negative) << (written.bits() - 1);
        self.tokens.next()?;
        Ok(match ty.is_float() && ty != written {
            true => float::round(ty, float::widen(written, bits), 0.0, Rounding::Nearest),
            false => bits,
        })
    }
}
