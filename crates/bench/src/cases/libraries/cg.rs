//! Conjugate gradient from cuBLAS and cuSPARSE calls, with no workspace set.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::{Result, anyhow, ensure};
use bytemuck::{bytes_of, cast_slice};
use cudarc::cusparse::sys as sparse;
use cudarc::driver::CudaContext;
use kerngraph::{Buffer, CaptureOptions, Device, Graph, Loop, Shape, View, read, update, write};

use super::blas::Handle;
use crate::cases::Outcome;
use crate::cases::cg::problem::{Matrix, dot, relative_distance};
use crate::measure::{alternate, burst};
use crate::setup::Bench;

/// Solves Poisson's equation on a grid, until it converges or for `limit` iterations.
pub fn library_loop(bench: &Bench, side: usize, limit: u32) -> Result<Outcome> {
    let (a, n, mut rng) = (
        Matrix::poisson(side)?,
        side * side,
        fastrand::Rng::with_seed(1),
    );
    let b = Vec::from_iter((0..n).map(|_| rng.f64() - 0.5));
    let small_enough = 1e-20 * dot(&b, &b);
    let inputs = [
        bytes_of(&limit),
        bytes_of(&small_enough),
        cast_slice(&b),
        cast_slice(&a.starts),
        cast_slice(&a.columns),
        cast_slice(&a.values),
    ];
    // SAFETY: the class reads these.
    let mut theirs = unsafe { super::baselines(bench)?.open("LibraryLoop", &inputs) }?;
    theirs.run(0)?;
    let expected = (theirs.read::<f64>(0, n)?, theirs.read::<u64>(2, 1)?);
    let (own, real) = (
        (theirs.read::<f64>(1, 1)?[0] / dot(&b, &b)).sqrt(),
        relative_distance(&a.times(&expected.0), &b),
    );
    ensure!(
        (real - own).abs() < 1e-10 && real < 1e-2,
        "wrong result: the baseline's residual is {real:e}, given as {own:e}"
    );

    let device = &bench.ours.device;
    let (x, trips) = (device.zeros(n)?, device.zeros(1)?);
    let how = |rr: &View<f64>| {
        Loop::do_while(rr.gt(small_enough))
            .max_trips(limit as usize)
            .count_into(&trips)
    };
    let mut ours = bench
        .ours
        .compile(&solver(device, &a, &device.upload(&b)?, &x, how)?)?;
    let same = |found| {
        ensure!(found == expected, "wrong result: the solutions differ");
        Ok(())
    };
    let times = alternate(
        || {
            let time = burst(1, || theirs.run(0))?;
            same((theirs.read(0, n)?, theirs.read(2, 1)?)).map(|()| time)
        },
        || {
            let time = burst(1, || Ok(ours.run()?))?;
            same((x.download()?, trips.download()?)).map(|()| time)
        },
    )?;
    bench.ours.show(&ours);
    Ok(Outcome::Times(times.per(expected.1[0] as u32)))
}

fn solver(
    device: &Device,
    a: &Matrix,
    b: &Buffer<f64>,
    x: &View<f64>,
    how: impl Fn(&View<f64>) -> Loop,
) -> Result<Graph> {
    let module = device.compile(include_str!("../../../cuda/scalars.cu"))?;
    let (step_length, turn) = (module.kernel("step_length")?, module.kernel("turn")?);
    let (p, q, one) = (
        device.zeros(b.len())?,
        device.zeros(b.len())?,
        device.upload(&[1.0])?,
    );
    let (product, main) = (Product::new(device, a, &p, &q)?, Handle::new()?);
    // Nothing in an iteration waits for the solution, so that gets a handle and a lane of its own.
    let aside = Handle::new()?;

    let mut g = Graph::new("conjugate gradient");
    let (r, steps) = (g.temp("r", b.len()), g.temp::<f64>("steps", 2));
    let [rr, next, pq, beta] = ["rr", "next", "pq", "beta"].map(|name| g.temp::<f64>(name, 1));
    g.fill(x, 0.0);
    g.copy(&r, b);
    g.copy(&p, b);
    main.dot(&mut g, &r, &r, &rr);
    g.repeat(how(&rr), |g| {
        product.step(g, main.lane.clone());
        main.dot(g, &p, &q, &pq);
        // SAFETY: the kernel reads two numbers and writes two.
        unsafe {
            g.launch(
                &step_length,
                Shape::single(),
                (read(&rr), read(&pq), write(&steps)),
            )
        };
        main.axpy(g, &steps.at(1), &q, &r);
        aside.axpy(g, &steps.at(0), &p, x);
        main.dot(g, &r, &r, &next);
        // SAFETY: the kernel touches one number of each.
        unsafe {
            g.launch(
                &turn,
                Shape::single(),
                (update(&rr), read(&next), write(&beta)),
            )
        };
        main.scale(g, &beta, &p);
        main.axpy(g, &one, &r, &p);
    });
    Ok(g)
}

/// `q = A p`, with cuSPARSE's descriptors of the three, which are never destroyed.
struct Product {
    /// The handle, and the descriptors of `A`, `p` and `q`.
    objects: [usize; 4],
    vectors: [Buffer<f64>; 2],
    /// The matrix, and what cuSPARSE has worked out about it.
    held: (Buffer<u32>, Buffer<u32>, Buffer<f64>, Buffer<u8>),
}

/// The signature of `cusparseSpMV` and of the two calls that prepare it.
type Routine<Last> = unsafe fn(
    sparse::cusparseHandle_t,
    sparse::cusparseOperation_t,
    *const c_void,
    sparse::cusparseConstSpMatDescr_t,
    sparse::cusparseConstDnVecDescr_t,
    *const c_void,
    sparse::cusparseDnVecDescr_t,
    sparse::cudaDataType,
    sparse::cusparseSpMVAlg_t,
    Last,
) -> sparse::cusparseStatus_t;

impl Product {
    fn new(device: &Device, a: &Matrix, p: &Buffer<f64>, q: &Buffer<f64>) -> Result<Self> {
        use sparse::{cudaDataType::*, cusparseIndexBase_t::*, cusparseIndexType_t::*};
        let (starts, columns, values) = (
            device.upload(&a.starts)?,
            device.upload(&a.columns)?,
            device.upload(&a.values)?,
        );
        let (mut handle, mut matrix, mut from, mut to, mut room) =
            (null_mut(), null_mut(), null_mut(), null_mut(), 0);
        let (n, count, index, real) = (
            p.len() as i64,
            values.len() as i64,
            CUSPARSE_INDEX_32I,
            CUDA_R_64F,
        );
        let at = [
            starts.address(),
            columns.address(),
            values.address(),
            p.address(),
            q.address(),
        ]
        .map(|at| at as *mut c_void);
        // SAFETY: the sizes are those of the buffers, which the result holds, and the work is waited for.
        unsafe {
            ok(sparse::cusparseCreate(&mut handle))?;
            ok(sparse::cusparseCreateCsr(
                &mut matrix,
                n,
                n,
                count,
                at[0],
                at[1],
                at[2],
                index,
                index,
                CUSPARSE_INDEX_BASE_ZERO,
                real,
            ))?;
            ok(sparse::cusparseCreateDnVec(&mut from, n, at[3], real))?;
            ok(sparse::cusparseCreateDnVec(&mut to, n, at[4], real))?;
            let objects = [handle as usize, matrix as usize, from as usize, to as usize];
            call(sparse::cusparseSpMV_bufferSize, objects, &raw mut room)?;
            let buffer = device.zeros(room + 1)?;
            call(
                sparse::cusparseSpMV_preprocess,
                objects,
                buffer.address() as _,
            )?;
            CudaContext::new(0)?.synchronize()?;
            Ok(Self {
                objects,
                vectors: [p.clone(), q.clone()],
                held: (starts, columns, values, buffer),
            })
        }
    }

    fn step(&self, g: &mut Graph, lane: CaptureOptions) {
        let (objects, [p, q]) = (self.objects, &self.vectors);
        let args = (read(p), write(q), update(&self.held.3));
        // SAFETY: the descriptors name the declared vectors, and a matrix that nothing writes.
        unsafe {
            g.capture_with(
                "spmv",
                lane.keep(self.held.clone()),
                args,
                move |stream, (_, _, buffer)| {
                    ok(sparse::cusparseSetStream(
                        objects[0] as _,
                        stream.raw().cast(),
                    ))?;
                    call(sparse::cusparseSpMV, objects, buffer.cast())
                },
            )
        };
    }
}

/// # Safety
/// The objects are a [`Product`]'s, and `last` suits the routine.
unsafe fn call<Last>(
    routine: Routine<Last>,
    [handle, a, p, q]: [usize; 4],
    last: Last,
) -> Result<()> {
    let [one, zero] = [&1.0_f64, &0.0].map(|scalar| std::ptr::from_ref(scalar).cast());
    let as_is = sparse::cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE;
    let (real, exact) = (
        sparse::cudaDataType::CUDA_R_64F,
        sparse::cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG2,
    );
    // SAFETY: the caller vouches for them.
    ok(unsafe {
        routine(
            handle as _,
            as_is,
            one,
            a as _,
            p as _,
            zero,
            q as _,
            real,
            exact,
            last,
        )
    })
}

fn ok(status: sparse::cusparseStatus_t) -> Result<()> {
    status
        .result()
        .map_err(|error| anyhow!("cuSPARSE failed: {error:?}"))
}
