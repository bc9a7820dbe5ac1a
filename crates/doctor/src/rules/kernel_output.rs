//! Tells from a kernel's symbol which of its arguments is its output. The doctor does not read its code.

use crate::record::Kernel;
use crate::symbols::{parameter_types, readable};

/// PyTorch's kernels that take their tensors as an array, the output first, and the array's position.
const ELEMENTWISE: [&str; 2] = [
    "at::native::vectorized_elementwise_kernel<",
    "at::native::unrolled_elementwise_kernel<",
];
const TENSORS: usize = 2;
/// With this PyTorch sets a generator's seed and offset, on the stream of a capture and again before
/// each launch. It does not order the two.
const GENERATOR_FILL: &str = "FillFunctor<long>";

/// The address that a launch writes to, if there is little doubt of it.
pub fn output_address(kernel: &Kernel) -> Option<u64> {
    let (name, mut words) = (readable(&kernel.name), kernel.addresses.iter());
    let output = if ELEMENTWISE.iter().any(|start| name.starts_with(start)) {
        words.find(|word| word.argument == TENSORS && !name.contains(GENERATOR_FILL))
    } else if name.starts_with("cupy_") && name.contains("__") {
        // A universal function of CuPy's takes its outputs last, and each array begins with its address.
        let last = words.clone().next_back()?.argument;
        words.find(|word| word.argument == last)
    } else {
        // A kernel writes somewhere, so one that can write through only one argument does.
        let types = parameter_types(&kernel.name);
        let ends = |at: usize, end| types.get(at).is_some_and(|it| it.ends_with(end));
        let mut writable = words.filter(|word| !ends(word.argument, "const*"));
        let only = writable.next().filter(|_| writable.next().is_none());
        only.filter(|word| ends(word.argument, "*"))
    };
    Some(output?.address)
}

#[test]
fn an_output_is_named_only_where_the_symbol_tells() {
    let elementwise = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_";
    for (name, arguments, output) in [
        ("_Z5scalePKfPfi", &[0, 1][..], Some(1)),
        ("_Z5scalePfS_i", &[0, 1], None),
        ("_Z5scalePKfS0_i", &[0, 1], None),
        ("_Z5applyISt4pairIiiEEvT_Pf", &[1], Some(0)),
        ("_Z5apply4ViewPf", &[0, 1], None),
        ("_Z5apply4View", &[0], None),
        ("scale", &[0], None),
        (elementwise, &[1, 2, 2], Some(1)),
        (&elementwise.replace("FunctorIf", "FunctorIl"), &[2], None),
        ("cupy_add__float32_float32_float32", &[0, 1, 2], Some(2)),
        ("cupy_sum", &[0, 1], None),
    ] {
        let addresses = arguments
            .iter()
            .zip(0..)
            .map(|(argument, address)| serde_json::json!([argument, true, address, false]));
        let kernel = serde_json::json!({
            "name": name, "cooperative": false, "addresses": Vec::from_iter(addresses)
        });
        let kernel = serde_json::from_value(kernel).unwrap();
        assert_eq!(output_address(&kernel), output, "{name}");
    }
}
