//! cuBLAS calls as steps.

use std::sync::Arc;

use anyhow::Result;
use cudarc::cublas::{CudaBlas, sys as blas};
use cudarc::driver::CudaContext;
use kerngraph::{CaptureOptions, Graph, HostArgs, Token, View, read, update, write};

/// A cuBLAS handle whose scalars are on the device, and its lane. Vectors have one length.
#[derive(Clone)]
pub struct Handle {
    blas: Arc<CudaBlas>,
    pub lane: CaptureOptions,
}

impl Handle {
    pub fn new() -> Result<Self> {
        let blas = Arc::new(CudaBlas::new(CudaContext::new(0)?.default_stream())?);
        blas.set_pointer_mode(blas::cublasPointerMode_t::CUBLAS_POINTER_MODE_DEVICE)?;
        let lane = CaptureOptions::default().lane(Token::new());
        Ok(Self { blas, lane })
    }

    /// # Safety
    /// The call touches only what is declared.
    unsafe fn step<A: HostArgs>(
        &self,
        g: &mut Graph,
        label: &str,
        args: A,
        call: fn(blas::cublasHandle_t, A::Pointers) -> blas::cublasStatus_t,
    ) {
        let handle = self.blas.clone();
        // SAFETY: the caller vouches for the call, and the handle is this lane's.
        unsafe {
            g.capture_with(label, self.lane.clone(), args, move |stream, pointers| {
                blas::cublasSetStream_v2(*handle.handle(), stream.raw().cast()).result()?;
                call(*handle.handle(), pointers).result()
            })
        };
    }

    pub fn dot(&self, g: &mut Graph, x: &View<f64>, y: &View<f64>, to: &View<f64>) {
        // SAFETY: it reads both vectors and writes one number.
        unsafe {
            self.step(
                g,
                "dot",
                (read(x), read(y), write(to)),
                |handle, (x, y, to)| {
                    blas::cublasDdot_v2(handle, x.len() as i32, x.cast(), 1, y.cast(), 1, to.cast())
                },
            )
        }
    }

    pub fn axpy(&self, g: &mut Graph, a: &View<f64>, x: &View<f64>, y: &View<f64>) {
        // SAFETY: it reads one number and `x`, and updates `y`.
        unsafe {
            self.step(
                g,
                "axpy",
                (read(a), read(x), update(y)),
                |handle, (a, x, y)| {
                    blas::cublasDaxpy_v2(handle, x.len() as i32, a.cast(), x.cast(), 1, y.cast(), 1)
                },
            )
        }
    }

    pub fn scale(&self, g: &mut Graph, a: &View<f64>, x: &View<f64>) {
        // SAFETY: it reads one number, and updates `x`.
        unsafe {
            self.step(g, "scal", (read(a), update(x)), |handle, (a, x)| {
                blas::cublasDscal_v2(handle, x.len() as i32, a.cast(), x.cast(), 1)
            })
        }
    }
}
