//! Kernels that set conditional handles, rewritten to store to memory.

use kerngraph_emulator::{Launch, Memory, Module};
use kerngraph_ptx::{Generator, RequestError};

use crate::toolkit;

const SOURCE: &str = r#"
__device__ unsigned bonus;
extern "C" __global__ void steer(const cudaGraphConditionalHandle* handle, unsigned value) {
  cudaGraphSetConditional(*handle, value + bonus);
}
extern "C" __global__ void other(unsigned* x) { *x = 1; }
"#;

#[test]
fn setting_a_handle_stores_to_its_word_and_to_no_other() {
    let generator = Generator::for_loaded(&toolkit::compile_source(SOURCE), true).unwrap();
    let memory = Memory::default();
    let (words, bonus) = (
        memory.upload(&[7, 0, 0, 0, 7, 0, 0, 0]),
        memory.upload(&[100, 0, 0, 0]),
    );
    let handles = [(0xffff_0000_0000_0001, words), (22, words + 4)];
    let rewritten = |entry| {
        let text =
            generator.with_handles_in_memory(entry, &handles, |_| Ok::<_, RequestError>(bonus));
        text.unwrap()
    };
    assert_eq!(rewritten(1), None);
    let text = rewritten(0).unwrap();
    assert!(!text.contains("cudaGraphSetConditional"), "{text}");
    toolkit::accept(&text).unwrap();
    let again = Generator::new(&text, true).unwrap();
    assert!(again.support(0).is_ok() && again.fusable(0).is_ok());

    let module = Module::load(&text, &memory).unwrap();
    for (handle, [first, second]) in [(5, [7, 7]), (22, [7, 103]), (handles[0].0, [103, 103])] {
        let handle = memory.upload(&u64::to_le_bytes(handle));
        let launch = Launch::new([1; 3], [1; 3]).arg(handle.to_le_bytes());
        module.launch("steer", &launch.arg([3, 0, 0, 0])).unwrap();
        assert_eq!(memory.download(words, 8), [first, 0, 0, 0, second, 0, 0, 0]);
    }
}
