//! The decisions and warnings of a plan, as data.

use std::ffi::{CString, c_char};

use kerngraph::Decision;

use crate::executable::{kg_executable, using};
use crate::handle::{get, make};
use crate::pointer::{c_string, write_sized};
use crate::status::{MistakeTexts, kg_mistake, kg_site, kg_status};

/// How a loop, a branch or a library step runs, and why. The strings last as long as the explanation.
/// `docs/decisions.md` lists the codes. Each keeps its meaning, and later versions may add others.
#[repr(C)]
#[derive(Debug)]
pub struct kg_decision {
    struct_size: usize,
    /// A code, such as "while-node" or "host-driven".
    form: *const c_char,
    /// A code, such as "host-step" or "array-copy".
    reason: *const c_char,
    /// The label of the step or region inside it that the reason is about, or "".
    cause: *const c_char,
    /// The form and the reason in words, which may change.
    message: *const c_char,
    label: *const c_char,
    file: *const c_char,
    line: usize,
}

/// The decisions and the warnings of an executable at one moment.
#[derive(Debug)]
pub struct kg_explanation {
    decisions: Vec<([CString; 6], u32)>,
    warnings: Vec<MistakeTexts>,
}

/// Gives the decisions of its plan at present, and its warnings so far.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_explain_at(
    at: kg_site,
    executable: *mut kg_executable,
    out: Option<&mut *mut kg_explanation>,
) -> kg_status {
    let texts = |it: &Decision| {
        let cause = it.cause().unwrap_or_default();
        let texts = [
            it.form(),
            it.reason(),
            cause,
            it.message(),
            it.label(),
            it.file(),
        ];
        (texts.map(c_string), it.line())
    };
    make(at, out, || {
        using(executable, |executable, _| {
            Ok(kg_explanation {
                decisions: executable.decisions().iter().map(texts).collect(),
                warnings: executable.warnings().iter().map(MistakeTexts::of).collect(),
            })
        })
    })
}

/// Fills in one of the decisions, from 0 and in the order written. Returns false if there is no such.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_explanation_decision(
    explanation: *mut kg_explanation,
    index: usize,
    decision: *mut kg_decision,
) -> bool {
    let found = get(explanation, "explanation").ok().and_then(|it| {
        let (texts, line) = it.decisions.get(index)?;
        let [form, reason, cause, message, label, file] = texts.each_ref().map(|it| it.as_ptr());
        Some(kg_decision {
            struct_size: 0,
            form,
            reason,
            cause,
            message,
            label,
            file,
            line: *line as usize,
        })
    });
    // SAFETY: the caller vouches for the pointer.
    found.is_some_and(|found| unsafe { write_sized(decision, found, "decision") }.is_ok())
}

/// Fills in one of the warnings, from 0. Returns false if there is no such. The strings last as long as
/// the explanation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_explanation_warning(
    explanation: *mut kg_explanation,
    index: usize,
    warning: *mut kg_mistake,
) -> bool {
    let explanation = get(explanation, "explanation").ok();
    let found = explanation.and_then(|it| Some(it.warnings.get(index)?.view()));
    // SAFETY: the caller vouches for the pointer.
    found.is_some_and(|found| unsafe { write_sized(warning, found, "warning") }.is_ok())
}
