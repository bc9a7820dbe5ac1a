//! Reads a node of a native graph, in the form in which a `NativeGraph` prints it.

use kerngraph_plan::ids::NativeId;
use kerngraph_plan::native::*;
use kerngraph_plan::placement::NodeKind;
use kerngraph_plan::step::Shape;

use crate::words::Words;

pub fn node(mut words: Words<'_>) -> NativeNode {
    let work = match words.word() {
        "empty" => NativeWork::Empty,
        "kernel" => NativeWork::Kernel(kernel(&mut words)),
        "copy" => NativeWork::Copy(NativeCopy {
            bytes: words.number(),
            from_pageable: None,
            to_pageable: words.has("pageable"),
            array: words.has("array"),
            on_device: None,
        }),
        "fill" => NativeWork::Fill {
            address: words.address(),
            bytes: words.number(),
            pattern: Some(0),
        },
        "allocate" => {
            let start = words.address();
            NativeWork::Allocation(start..start + words.number::<u64>())
        }
        "free" => NativeWork::Free(words.address()),
        "other" => NativeWork::Other(match words.word() {
            "Host" => NodeKind::Host,
            "EventRecord" => NodeKind::EventRecord,
            "Conditional" => NodeKind::Conditional,
            "Unknown" => NodeKind::Unknown,
            _ => words.fail(),
        }),
        _ => words.fail(),
    };
    let mut after = Vec::new();
    while words.has("after") {
        let mut fields = words.word().split(':');
        let from = NativeId::new(words.parse(fields.next().unwrap()));
        after.push((
            from,
            EdgeData([(); 3].map(|()| fields.next().map_or(0, |field| words.parse(field)))),
        ));
    }
    words.end();
    NativeNode {
        handle: 0,
        work,
        after: after.into(),
    }
}

fn kernel(words: &mut Words<'_>) -> NativeKernel {
    let symbol = words.word();
    let shape = Shape {
        grid: words.sides(),
        block: words.sides(),
        shared_bytes: words.option("shared").unwrap_or(0),
        cluster: words.has("cluster").then(|| words.sides()),
        cooperative: words.has("cooperative"),
    };
    let may_need_cluster = words.has("needs-cluster");
    let mut arguments = Vec::<Vec<u8>>::new();
    while words.has("arg") {
        let digits = words.word();
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        arguments.push((0..digits.len()).step_by(2).map(byte).collect());
    }
    NativeKernel {
        function: symbol.bytes().map(usize::from).sum(),
        symbol: Some(symbol.into()),
        shape,
        arguments: Some(arguments.into_iter().collect()),
        attributes: Some(KernelAttributes::default()),
        may_need_cluster,
    }
}

pub fn graph(text: &str) -> NativeGraph {
    let nodes = text.lines().map(|line| node(Words::new(line))).collect();
    NativeGraph {
        nodes,
        edges_unknown: false,
    }
}

#[test]
fn a_graph_is_read_as_it_prints() {
    let text = "allocate 0x1000 512\nfill 0x1000 8 after 0\n\
        kernel sum 4x2 128 shared 64 cluster 2 cooperative arg 0010 arg ff after 1\n\
        copy 8 pageable array after 1 after 2:1:0:1\nfree 0x1000 after 3\nother Host\nempty after 5\n";
    assert_eq!(graph(text).to_string(), text);
}
