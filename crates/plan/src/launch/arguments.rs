//! Whether the arguments of a launch match the kernel's parameters.

use crate::diagnostic::{Diagnostic, counted};
use crate::limits;
use crate::step::Arg;
use crate::target::KernelFacts;

pub fn argument_diagnostics<V>(kernel: &KernelFacts, args: &[Arg<V>]) -> Vec<Diagnostic> {
    let name = &kernel.name;
    let mut diagnostics = Vec::new();
    for (at, arg) in args
        .iter()
        .enumerate()
        .filter(|(_, arg)| arg.bytes() > limits::ARGUMENT)
    {
        diagnostics.push(Diagnostic::new(
            format!(
                "argument {} of `{name}` has {} bytes; the limit is {}",
                at + 1,
                arg.bytes(),
                limits::ARGUMENT
            ),
            "put the data in a buffer and pass that",
        ));
    }
    let Some(params) = &kernel.params else {
        return diagnostics;
    };
    if params.len() != args.len() {
        let sizes: Vec<_> = params.iter().map(|param| param.bytes).collect();
        diagnostics.push(Diagnostic::new(
            format!(
                "kernel `{name}` takes {}, but was given {}",
                counted(params.len(), "argument"),
                args.len()
            ),
            format!("pass one argument for each parameter; their sizes in bytes are {sizes:?}"),
        ));
        return diagnostics;
    }
    for (at, (param, arg)) in params.iter().zip(args).enumerate() {
        let float = match arg {
            // PTX declares a 16-bit float as an integer or as bytes.
            Arg::Scalar(operand) if operand.ty().bytes == 2 && operand.ty().is_float() => None,
            Arg::Scalar(operand) => Some(operand.ty().is_float()),
            Arg::Pointer(_) => Some(false),
            Arg::Bytes(_) | Arg::Built { .. } | Arg::Derived(_) => None,
        };
        if arg.bytes() == param.bytes as usize && float.zip(param.float).is_none_or(|(a, b)| a == b)
        {
            continue;
        }
        let given = match arg {
            Arg::Scalar(operand) => operand.ty().with_article(),
            Arg::Pointer(_) => "a pointer".into(),
            _ => counted(arg.bytes(), "byte"),
        };
        let wanted = match (param.float, param.bytes) {
            (Some(true), bytes) => format!("a {}-bit float", 8 * bytes),
            (Some(false), 8) => "a 64-bit integer or a pointer".into(),
            (Some(false), bytes) => format!("a {}-bit integer", 8 * bytes),
            (None, bytes) => counted(bytes, "byte"),
        };
        diagnostics.push(Diagnostic::new(
            format!(
                "argument {} of `{name}` is {given}, but the kernel takes {wanted}",
                at + 1
            ),
            format!("pass {wanted}; an unsuffixed Rust literal is an i32 or an f64"),
        ));
    }
    diagnostics
}
