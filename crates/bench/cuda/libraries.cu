// The baselines that call cuBLAS, cuSOLVER and cuSPARSE.
#include <cublas_v2.h>
#include <cusolverDn.h>
#include <cusparse.h>

#include "baseline.cuh"
#include "scalars.cu"

#define CALL(call)                                                                       \
  do {                                                                                   \
    if (int status = (call)) throw std::runtime_error(#call ": status " + std::to_string(status)); \
  } while (0)

// Inputs: the order and the matrix. Outputs: the factor and the status.
class Cholesky : public Baseline {
 public:
  explicit Cholesky(const Bytes* inputs) {
    int n = inputs[0].number(), room, *info = zeros<int>(1);
    double *matrix = upload<double>(inputs[1]), *factor = zeros<double>(n * n);
    CALL(cusolverDnCreate(&solver));
    CALL(cusolverDnSetStream(solver, stream));
    CALL(cusolverDnDpotrf_bufferSize(solver, CUBLAS_FILL_MODE_LOWER, n, factor, n, &room));
    double* work = zeros<double>(room);
    outputs = {factor, info};
    build([&] {
      CHECK(cudaMemcpyAsync(factor, matrix, inputs[1].size, cudaMemcpyDefault, stream));
      CALL(cusolverDnDpotrf(solver, CUBLAS_FILL_MODE_LOWER, n, factor, n, work, room, info));
    });
  }

  ~Cholesky() override { cusolverDnDestroy(solver); }

 private:
  cusolverDnHandle_t solver = nullptr;
};
EXPORT(Cholesky)

__global__ void goes_on_below(const double* y, double end, cudaGraphConditionalHandle handle) {
  cudaGraphSetConditional(handle, *y < end);
}

// Inputs: the sum at which the loop ends, and a vector of ones. Output: the sums.
class SmallLibraryLoop : public Baseline {
 public:
  explicit SmallLibraryLoop(const Bytes* inputs)
      : n(inputs[1].size / sizeof(double)), end(*static_cast<const double*>(inputs[0].data)),
        ones(upload<double>(inputs[1])), y(zeros<double>(n)) {
    outputs = {y};
    CALL(cublasCreate(&blas));
    CALL(cublasSetStream(blas, stream));
    CALL(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    build([&] {
      CHECK(cudaMemsetAsync(y, 0, inputs[1].size, stream));
      add_conditional(new_handle(1), cudaGraphCondTypeWhile);
    });
  }

  ~SmallLibraryLoop() override { cublasDestroy(blas); }

 private:
  void conditional_body(cudaGraphConditionalHandle handle) override {
    for (int call = 0; call < 3; call++) CALL(cublasDaxpy(blas, n, ones, ones, 1, y, 1));
    goes_on_below<<<1, 1, 0, stream>>>(y, end, handle);
  }

  int n;
  double end, *ones, *y;
  cublasHandle_t blas = nullptr;
};
EXPORT(SmallLibraryLoop)

__global__ void turn_and_decide(double* rr, const double* next, double* beta, unsigned long long* trips,
                                unsigned limit, double small_enough, cudaGraphConditionalHandle handle) {
  advance(rr, next, beta);
  cudaGraphSetConditional(handle, ++*trips < limit && *rr > small_enough);
}

// Inputs: the most iterations, the r·r that is small enough, the right-hand side, and the matrix's
// row starts, columns and values. Outputs: the solution, r·r and the iterations.
class LibraryLoop : public Baseline {
 public:
  explicit LibraryLoop(const Bytes* inputs)
      : n(inputs[2].size / sizeof(double)), limit(inputs[0].number()),
        small_enough(*static_cast<const double*>(inputs[1].data)) {
    const double* b = upload<double>(inputs[2]);
    for (double** vector : {&x, &r, &p, &q}) *vector = zeros<double>(n);
    for (double** scalar : {&rr, &next, &pq, &beta, &steps}) *scalar = zeros<double>(2);
    device_one = upload<double>({&one, sizeof one});
    trips = zeros<unsigned long long>(1);
    outputs = {x, rr, trips};

    // With no workspace cuBLAS would add allocation nodes, which a while node refuses.
    const size_t workspace = 32 << 20;
    CALL(cublasCreate(&blas));
    CALL(cublasSetStream(blas, stream));
    CALL(cublasSetWorkspace(blas, zeros<char>(workspace), workspace));
    CALL(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    CALL(cusparseCreate(&sparse));
    CALL(cusparseSetStream(sparse, stream));
    CALL(cusparseCreateCsr(&a, n, n, inputs[5].size / sizeof(double), upload<int>(inputs[3]), upload<int>(inputs[4]),
                           upload<double>(inputs[5]), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                           CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
    CALL(cusparseCreateDnVec(&from, n, p, CUDA_R_64F));
    CALL(cusparseCreateDnVec(&to, n, q, CUDA_R_64F));
    size_t room;
    product(cusparseSpMV_bufferSize, &room);
    buffer = zeros<char>(room + 1);
    product(cusparseSpMV_preprocess, buffer);

    build([&] {
      CHECK(cudaMemsetAsync(x, 0, inputs[2].size, stream));
      CHECK(cudaMemsetAsync(trips, 0, sizeof *trips, stream));
      for (double* vector : {r, p}) CHECK(cudaMemcpyAsync(vector, b, inputs[2].size, cudaMemcpyDefault, stream));
      CALL(cublasDdot(blas, n, r, 1, r, 1, rr));
      add_conditional(new_handle(1), cudaGraphCondTypeWhile);
    });
  }

  ~LibraryLoop() override {
    cusparseDestroyDnVec(from);
    cusparseDestroyDnVec(to);
    cusparseDestroySpMat(a);
    cusparseDestroy(sparse);
    cublasDestroy(blas);
  }

 private:
  template <class Routine, class Last> void product(Routine routine, Last last) {
    CALL(routine(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, a, from, &zero, to, CUDA_R_64F,
                 CUSPARSE_SPMV_CSR_ALG2, last));
  }

  void conditional_body(cudaGraphConditionalHandle handle) override {
    product(cusparseSpMV, buffer);
    CALL(cublasDdot(blas, n, p, 1, q, 1, pq));
    step_length<<<1, 1, 0, stream>>>(rr, pq, steps);
    CALL(cublasDaxpy(blas, n, steps, p, 1, x, 1));
    CALL(cublasDaxpy(blas, n, steps + 1, q, 1, r, 1));
    CALL(cublasDdot(blas, n, r, 1, r, 1, next));
    turn_and_decide<<<1, 1, 0, stream>>>(rr, next, beta, trips, limit, small_enough, handle);
    CALL(cublasDscal(blas, n, beta, p, 1));
    CALL(cublasDaxpy(blas, n, device_one, r, 1, p, 1));
  }

  int n;
  unsigned limit;
  double small_enough, one = 1, zero = 0;
  double *x, *r, *p, *q, *rr, *next, *pq, *beta, *steps, *device_one;
  unsigned long long* trips;
  void* buffer;
  cublasHandle_t blas = nullptr;
  cusparseHandle_t sparse = nullptr;
  cusparseSpMatDescr_t a = nullptr;
  cusparseDnVecDescr_t from = nullptr, to = nullptr;
};
EXPORT(LibraryLoop)
