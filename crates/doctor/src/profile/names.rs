//! Reads from a stack which modules, which operator and which line made a kernel.

use std::path::Path;

use kerngraph_plan::diagnostic::Location;
use kerngraph_report::Provenance;

use crate::stack::{Frame, blamed};

/// The parts of a path that mark a framework itself, and not a model that is written with it.
const FRAMEWORKS: [&str; 6] = [
    "-packages/torch/",
    "-packages/triton/",
    "-packages/cupy",
    "-packages/jax/",
    "-packages/kerngraph/",
    "/torchinductor_",
];
/// The overloads of ATen's operators whose names do not begin with a capital.
const OVERLOADS: [&str; 7] = [
    "_out",
    "_dim",
    "_dtype_layout",
    "_dtype",
    "_int",
    "_self",
    "_start",
];

/// `ranges` are those of NVTX, outermost first.
pub fn provenance(frames: &[Frame], ranges: &[String]) -> Provenance {
    let python = || frames.iter().filter(|frame| frame.module.is_none());
    let mut scopes = Vec::from_iter(ranges.iter().map(|name| name.as_str().into()));
    scopes.extend(python().rev().filter_map(module_of).map(Into::into));
    let is_backward = |frame: &Frame| name_of(frame).starts_with("torch::autograd::Engine::");
    if frames.iter().any(is_backward) {
        scopes.push("backward".into());
    }
    // A model's own line says more than the line that called the model.
    let is_model = |frame: &&Frame| {
        let file = frame.file.as_deref().unwrap_or_default();
        let is_standard = file.contains("/lib/python3") && !file.contains("-packages/");
        !is_standard && !FRAMEWORKS.iter().any(|part| file.contains(part))
    };
    let own = python()
        .find(is_model)
        .or_else(|| frames.get(blamed(frames)?));
    let place = own.and_then(|frame| Some((frame.file.clone()?, frame.line?, 0)));
    Provenance {
        scopes,
        operator: frames.iter().rev().find_map(operator_of).map(Into::into),
        location: place.map(|place| Location::Given(place.into())),
    }
}

fn name_of(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or_default()
}

/// The class whose `forward` this is. Before Python 3.11 a frame does not tell that, and the file stands in.
fn module_of(frame: &Frame) -> Option<&str> {
    match name_of(frame) {
        "forward" => Path::new(frame.file.as_ref()?).file_stem()?.to_str(),
        name => name.strip_suffix(".forward")?.rsplit('.').next(),
    }
}

/// Each call of an ATen operator goes through `at::_ops::NAME_OVERLOAD::call`.
fn operator_of(frame: &Frame) -> Option<&str> {
    let (name, _) = name_of(frame)
        .strip_prefix("at::_ops::")?
        .split_once("::")?;
    let capital = name.find(|c: char| c.is_ascii_uppercase());
    let name = capital.map_or(name, |at| name[..at].strip_suffix('_').unwrap_or(name));
    let plain = OVERLOADS.iter().find_map(|it| name.strip_suffix(it));
    Some(plain.unwrap_or(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(function: &str, file: Option<&str>) -> Frame {
        Frame {
            function: Some(function.into()),
            file: file.map(Into::into),
            line: file.map(|_| 7),
            module: file.is_none().then(|| "libtorch_cpu.so".into()),
            offset: None,
        }
    }

    #[test]
    fn a_kernel_is_named_by_its_ranges_its_modules_and_its_outermost_operator() {
        let site = "/env/lib/python3.12/site-packages";
        let frames = [
            frame("at::_ops::mm::call", None),
            frame("at::_ops::linear::call", None),
            frame(
                "Linear.forward",
                Some(&format!("{site}/torch/nn/modules/linear.py")),
            ),
            frame(
                "Module._call_impl",
                Some(&format!("{site}/torch/nn/modules/module.py")),
            ),
            frame(
                "LlamaMLP.forward",
                Some(&format!("{site}/transformers/modeling_llama.py")),
            ),
            frame("main.<locals>.Model.forward", Some("train.py")),
        ];
        let from = provenance(&frames, &["decode".into()]);
        assert_eq!(
            from.scopes.join(" / "),
            "decode / Model / LlamaMLP / Linear"
        );
        assert_eq!(from.operator.as_deref(), Some("linear"));
        assert!(
            from.location
                .unwrap()
                .to_string()
                .ends_with("modeling_llama.py:7")
        );
    }

    #[test]
    fn an_operator_loses_its_overload() {
        for (symbol, name) in [
            ("mul_Tensor", "mul"),
            ("add__Tensor", "add_"),
            ("pow_Tensor_Scalar", "pow"),
            ("mean_dim", "mean"),
            ("_softmax", "_softmax"),
        ] {
            let frame = frame(&format!("at::_ops::{symbol}::call"), None);
            assert_eq!(operator_of(&frame), Some(name));
        }
    }
}
