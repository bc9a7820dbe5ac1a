//! Real library routines, which must give the bits that they give when called eagerly.
//!
//! With `--nocapture` each test prints its row of the table in `docs/libraries.md`.

use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use cudarc::cublas::{CudaBlas, sys as blas};
use cudarc::cufft::{CudaFft, sys as fft};
use cudarc::cusolver::{DnHandle, sys as solver};
use cudarc::cusparse::sys as sparse;
use cudarc::driver::sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC;
use kerngraph::*;

use crate::rig::*;

on_gpu!(
    trsm,
    gemm,
    dot,
    potrf,
    getrf,
    geqrf,
    transform,
    sparse_product,
    overlapping_lifetimes,
    syevd_is_eager
);

/// The elements of the workspace that each routine gets.
const WORK: usize = 1 << 22;
/// The elements after a routine's input, for its small results.
const EXTRA: usize = 2048;
const LOWER: solver::cublasFillMode_t = solver::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;

/// Works in place on its first pointer. The second is a workspace.
type Call = dyn Fn(&Stream, *mut f64, *mut f64) -> Result<()> + Send + Sync;

struct Routine {
    rig: &'static Rig,
    input: Buffer<f64>,
    call: Arc<Call>,
}

/// Symmetric and positive definite.
fn matrix(n: usize) -> Vec<f64> {
    let entry =
        |i: usize, j: usize| ((i * j + i + j) as f64).sin() + if i == j { n as f64 } else { 0.0 };
    (0..n * n).map(|at| entry(at / n, at % n)).collect()
}

impl Routine {
    fn new(
        rig: &'static Rig,
        mut input: Vec<f64>,
        call: impl Fn(&Stream, *mut f64, *mut f64) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        input.resize(input.len() + EXTRA, 0.0);
        Ok(Self {
            rig,
            input: rig.device.upload(&input)?,
            call: Arc::new(call),
        })
    }

    /// The routine on the input, called three deep.
    fn nested(&self, options: CaptureOptions) -> (Graph, Slot<f64>) {
        let (mut g, call) = (Graph::new("routine"), self.call.clone());
        let (mut x, work) = (g.slot("x", self.input.len()), g.temp::<f64>("work", WORK));
        g.copy(&x, &self.input);
        capture(
            &mut g,
            options,
            (update(&x), write(&work)),
            move |stream, (x, work)| call(stream, x.cast(), work.cast()),
        );
        for _ in 0..2 {
            let mut outer = Graph::new("level");
            let passed = outer.slot("x", self.input.len());
            outer.call(&g, [x.bind(&passed)]);
            (g, x) = (outer, passed);
        }
        (g, x)
    }

    /// Runs it twice in a row and in a branch in a loop, and only then eagerly.
    fn agrees(&self, options: CaptureOptions) -> Result<Executable> {
        let (rig, len) = (self.rig, self.input.len());
        let ((routine, x), mut g) = (self.nested(options), Graph::new("everywhere"));
        let [first, second, last, yes] =
            [len, len, len, 1].map(|len| rig.device.zeros::<f64>(len).unwrap());
        let sum = rig.device.zeros(len)?;
        g.fill(&sum, 0.0);
        g.call(&routine, [x.bind(&first)]);
        g.call(&routine, [x.bind(&second)]);
        rig.thrice(&mut g, |g| {
            g.fill(&last, -1.0);
            g.if_(yes.lt(1.0), |g| {
                g.call(&routine, [x.bind(&last)]);
            });
            g.if_(yes.gt(1.0), |g| {
                g.call(&routine, [x.bind(&sum)]);
            });
            rig.accumulate(g, &sum, &last);
        });
        let mut executable = rig.run(&g)?;
        executable.run()?;

        let (eager, work) = (
            rig.device.upload(&self.input.download()?)?,
            rig.device.zeros::<f64>(WORK)?,
        );
        let stream = rig.device.stream()?;
        (self.call)(&stream, whole(&eager).cast(), whole(&work).cast())?;
        stream.synchronize()?;
        let eager = eager.download()?;
        let same = |a: &[f64], b: &[f64]| {
            bytemuck::cast_slice::<_, u8>(a) == bytemuck::cast_slice::<_, u8>(b)
        };
        assert!(
            !same(&eager, &self.input.download()?),
            "the routine has done nothing"
        );
        for (name, got) in [("first", first), ("second", second), ("last", last)] {
            assert!(same(&got.download()?, &eager), "the {name} call differs");
        }
        let thrice: Vec<_> = eager.iter().map(|x| x + x + x).collect();
        assert!(sum.download()? == thrice, "the trips differ");
        Ok(executable)
    }

    /// Checks that it goes anywhere, and returns its number of allocation nodes.
    fn check(&self, name: &str) -> Result<usize> {
        let (rig, executable) = (self.rig, self.agrees(plain())?);
        assert_host_drives(&executable, !rig.has(12, 4));
        let work = rig.device.zeros::<f64>(WORK)?;
        let graph = rig
            .native(|stream| (self.call)(stream, whole(&self.input).cast(), whole(&work).cast()))?;
        let allocations = nodes_of(graph.0, Some(CU_GRAPH_NODE_TYPE_MEM_ALLOC))?.len();
        let apart = executable
            .plan()
            .to_string()
            .contains("a segment of its own");
        assert_eq!(apart, allocations > 0 && !rig.has(11, 6));
        let place = if apart {
            "a segment of its own"
        } else {
            "anywhere"
        };
        println!(
            "| {name} | {} | {allocations} | {place} |",
            nodes_of(graph.0, None)?.len()
        );
        // The planner's file tests take a capture in this form.
        print!("{}", graph.describe()?);
        Ok(allocations)
    }
}

fn with_blas(
    rig: &'static Rig,
    input: Vec<f64>,
    call: impl Fn(blas::cublasHandle_t, *mut f64) -> blas::cublasStatus_t + Send + Sync + 'static,
) -> Result<Routine> {
    let handle = CudaBlas::new(rig.context.default_stream())?;
    Routine::new(rig, input, move |stream, x, _| {
        // SAFETY: the handle and the stream are live.
        unsafe { blas::cublasSetStream_v2(*handle.handle(), stream.raw().cast()) }.result()?;
        Ok(call(*handle.handle(), x).result()?)
    })
}

/// The call gets the handle, the matrix, room for results, the workspace and a place for its status.
fn with_solver(
    rig: &'static Rig,
    n: usize,
    call: impl Fn(solver::cusolverDnHandle_t, [*mut f64; 3], *mut i32) -> solver::cusolverStatus_t
    + Send
    + Sync
    + 'static,
) -> Result<Routine> {
    let handle = DnHandle::new(rig.context.default_stream())?;
    Routine::new(rig, matrix(n), move |stream, a, work| {
        // SAFETY: the handle and the stream are live.
        unsafe { solver::cusolverDnSetStream(handle.cu(), stream.raw().cast()) }.result()?;
        let info = a.wrapping_add(n * n + EXTRA - 1).cast();
        Ok(call(handle.cu(), [a, a.wrapping_add(n * n), work], info).result()?)
    })
}

fn trsm(rig: &'static Rig) -> Result<()> {
    use blas::{
        cublasDiagType_t::*, cublasFillMode_t::*, cublasOperation_t::*, cublasSideMode_t::*,
    };
    let (side, half, diagonal) = (
        CUBLAS_SIDE_RIGHT,
        CUBLAS_FILL_MODE_LOWER,
        CUBLAS_DIAG_NON_UNIT,
    );
    // SAFETY: the input is two matrices of this order.
    let routine = with_blas(rig, matrix(256).repeat(2), move |handle, a| unsafe {
        let b = a.wrapping_add(256 * 256);
        blas::cublasDtrsm_v2(
            handle,
            side,
            half,
            CUBLAS_OP_N,
            diagonal,
            256,
            256,
            &1.0,
            a,
            256,
            b,
            256,
        )
    });
    routine?.check("`cublasDtrsm`, 256 × 256").map(drop)
}

fn gemm(rig: &'static Rig) -> Result<()> {
    let (n, as_is) = (256, blas::cublasOperation_t::CUBLAS_OP_N);
    // SAFETY: the input is two matrices of this order.
    let routine = with_blas(rig, matrix(256).repeat(2), move |handle, a| unsafe {
        let c = a.wrapping_add(256 * 256);
        blas::cublasDgemm_v2(handle, as_is, as_is, n, n, n, &1.0, a, n, a, n, &0.5, c, n)
    });
    routine?.check("`cublasDgemm`, 256 × 256").map(drop)
}

fn dot(rig: &'static Rig) -> Result<()> {
    // SAFETY: the input has this length, and there is room after it.
    let routine = with_blas(rig, matrix(256), |handle, x| unsafe {
        blas::cublasSetPointerMode_v2(
            handle,
            blas::cublasPointerMode_t::CUBLAS_POINTER_MODE_DEVICE,
        );
        blas::cublasDdot_v2(handle, 1 << 16, x, 1, x, 1, x.wrapping_add(1 << 16))
    });
    assert!(routine?.check("`cublasDdot`, 65,536")? > 0);
    Ok(())
}

fn potrf(rig: &'static Rig) -> Result<()> {
    // SAFETY: the matrix has this order, and the workspace is larger than it.
    let routine = with_solver(rig, 1024, |handle, [a, _, work], info| unsafe {
        solver::cusolverDnDpotrf(handle, LOWER, 1024, a, 1024, work, WORK as i32, info)
    });
    routine?.check("`cusolverDnDpotrf`, 1,024").map(drop)
}

fn getrf(rig: &'static Rig) -> Result<()> {
    // SAFETY: as for `potrf`.
    let routine = with_solver(rig, 512, |handle, [a, pivots, work], info| unsafe {
        solver::cusolverDnDgetrf(handle, 512, 512, a, 512, work, pivots.cast(), info)
    });
    routine?.check("`cusolverDnDgetrf`, 512").map(drop)
}

fn geqrf(rig: &'static Rig) -> Result<()> {
    // SAFETY: as for `potrf`.
    let routine = with_solver(rig, 256, |handle, [a, tau, work], info| unsafe {
        solver::cusolverDnDgeqrf(handle, 256, 256, a, 256, tau, work, WORK as i32, info)
    });
    routine?.check("`cusolverDnDgeqrf`, 256").map(drop)
}

fn syevd_is_eager(rig: &'static Rig) -> Result<()> {
    let vectors = solver::cusolverEigMode_t::CUSOLVER_EIG_MODE_VECTOR;
    // SAFETY: as for `potrf`.
    let routine = with_solver(rig, 128, move |handle, [a, values, work], info| unsafe {
        solver::cusolverDnDsyevd(
            handle,
            vectors,
            LOWER,
            128,
            a,
            128,
            values,
            work,
            WORK as i32,
            info,
        )
    })?;
    let ((nested, x), mut g) = (routine.nested(plain()), Graph::new("captured"));
    let result = g.temp("result", routine.input.len());
    g.call(&nested, [x.bind(&result)]);
    assert_fails(
        g.compile(&rig.device),
        ErrorKind::Capture,
        &["`piece`", "CaptureOptions::eager"],
    );
    assert_says(routine.agrees(plain().eager())?.plan(), &["it is eager"]);
    Ok(())
}

fn transform(rig: &'static Rig) -> Result<()> {
    let plan = CudaFft::plan_1d(
        1 << 15,
        fft::cufftType::CUFFT_Z2Z,
        1,
        rig.context.default_stream(),
    )?;
    // SAFETY: the input is as many complex numbers as the plan takes.
    let routine = Routine::new(rig, matrix(256), move |stream, x, _| unsafe {
        fft::cufftSetStream(plan.handle(), stream.raw().cast()).result()?;
        Ok(fft::cufftExecZ2Z(plan.handle(), x.cast(), x.cast(), -1).result()?)
    });
    routine?.check("`cufftExecZ2Z`, 32,768").map(drop)
}

fn sparse_product(rig: &'static Rig) -> Result<()> {
    use sparse::{cudaDataType::*, cusparseIndexBase_t::*, cusparseIndexType_t::*};
    const N: usize = 1 << 14;
    let ok =
        |status: sparse::cusparseStatus_t| status.result().map_err(|error| anyhow!("{error:?}"));
    let starts = rig
        .device
        .upload(&Vec::from_iter((0..=N as i32).map(|row| 2 * row)))?;
    let columns = rig.device.upload(&Vec::from_iter(
        (0..N as i32).flat_map(|row| [row / 2, (N as i32 + row) / 2]),
    ))?;
    let handle = cudarc::cusparse::result::create().map_err(|error| anyhow!("{error:?}"))? as usize;
    // SAFETY: the input is the matrix's 2N values and two vectors, and the workspace is larger.
    let routine = Routine::new(rig, matrix(256), move |stream, values, work| unsafe {
        let (handle, n, [mut x, mut y], mut a) =
            (handle as _, N as i64, [null_mut(); 2], null_mut());
        let (starts, columns, index) = (
            whole(&starts).cast(),
            whole(&columns).cast(),
            CUSPARSE_INDEX_32I,
        );
        let (base, real) = (CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F);
        ok(sparse::cusparseSetStream(handle, stream.raw().cast()))?;
        ok(sparse::cusparseCreateCsr(
            &mut a,
            n,
            n,
            2 * n,
            starts,
            columns,
            values.cast(),
            index,
            index,
            base,
            real,
        ))?;
        ok(sparse::cusparseCreateDnVec(
            &mut x,
            n,
            values.wrapping_add(2 * N).cast(),
            real,
        ))?;
        ok(sparse::cusparseCreateDnVec(
            &mut y,
            n,
            values.wrapping_add(3 * N).cast(),
            real,
        ))?;
        let (one, as_is) = (
            1.0_f64,
            sparse::cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE,
        );
        let (one, exact) = (
            (&raw const one).cast(),
            sparse::cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG2,
        );
        ok(sparse::cusparseSpMV(
            handle,
            as_is,
            one,
            a,
            x,
            one,
            y,
            real,
            exact,
            work.cast(),
        ))?;
        [x, y]
            .into_iter()
            .try_for_each(|vector| ok(sparse::cusparseDestroyDnVec(vector)))?;
        ok(sparse::cusparseDestroySpMat(a))
    });
    routine?.check("`cusparseSpMV`, 16,384 rows").map(drop)
}

fn overlapping_lifetimes(rig: &'static Rig) -> Result<()> {
    const N: usize = 1 << 18;
    let routine = Routine::new(rig, matrix(512), |stream, x, _| {
        let mut from = x as u64;
        for times in [1, 9, 5] {
            let to = allocate(stream, times * N * 8)?;
            rig.queue(stream, "twice", &[to, from, N as u64])?;
            if from != x as u64 {
                free(stream, from)?;
            }
            from = to;
        }
        copy(stream, x as u64, from, N * 8)?;
        free(stream, from)
    });
    assert_eq!(routine?.check("three `cudaMallocAsync` that overlap")?, 3);
    Ok(())
}
