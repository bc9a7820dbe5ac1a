//! Kernels that take the first side of their grid from memory.

use kerngraph_emulator::{Launch, Memory, Module};
use kerngraph_ptx::{CannotResize, Generator};

use crate::toolkit;

const SOURCE: &str = r#"
__constant__ unsigned step;
extern "C" __global__ void __launch_bounds__(64) stride(unsigned char* x, unsigned n) {
  __syncthreads();
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += (size_t)gridDim.x * blockDim.x)
    x[i] += step * gridDim.x + blockIdx.x + 100 * gridDim.y;
}
extern "C" __global__ void bare() {}
__device__ __noinline__ unsigned blocks() { return gridDim.x; }
extern "C" __global__ void calls(unsigned* x) { *x = blocks(); }
"#;

#[test]
fn a_copy_does_what_the_original_does_in_a_grid_of_that_size() {
    let (source, memory) = (toolkit::compile_source(SOURCE), Memory::default());
    let generator = Generator::for_loaded(&source, true).unwrap();
    let step = memory.upload(&[10, 0, 0, 0]);
    let resized = |name: &str| {
        let entry = (generator.module().entries().iter()).position(|it| it.name == name);
        generator.with_grid_in_memory(entry.unwrap(), |_| Some(step))
    };
    assert_eq!(resized("calls"), Err(CannotResize::InFunction));
    toolkit::accept(&resized("bare").unwrap()).unwrap();
    let text = resized("stride").unwrap();
    toolkit::accept(&text).unwrap();
    let again = Generator::new(&text, true).unwrap();
    assert!(again.support(0).is_ok());
    assert_eq!(again.module().entries()[0].max_threads, Some(64));

    let module = Module::load(&text, &memory).unwrap();
    for blocks in [0_u8, 1, 3, 5] {
        let (x, grid) = (memory.upload(&[0; 9]), memory.upload(&[blocks, 0, 0, 0]));
        let launch = Launch::new([5, 1, 1], [2, 1, 1]).arg(x.to_le_bytes());
        let launch = launch.arg([9, 0, 0, 0]).arg(grid.to_le_bytes());
        module.launch("stride", &launch).unwrap();
        let element = |i: u8| {
            (i / 2)
                .checked_rem(blocks)
                .map_or(0, |block| 100 + 10 * blocks + block)
        };
        assert_eq!(memory.download(x, 9), Vec::from_iter((0..9).map(element)));
    }
}
