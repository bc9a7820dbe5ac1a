// Conjugate gradient for Poisson's equation, with the rows of the grid split over the ranks.
//
//     mpirun -n RANKS cg_ranks [FILE]
//
// The first rank writes the solution to FILE, as doubles.
#include <mpi.h>
#include <nccl.h>

#include <cub/block/block_reduce.cuh>
#include <fstream>
#include <iostream>
#include <kerngraph.hpp>

namespace kg = kerngraph;

constexpr int side = 48, threads = 256;

// `p` has a halo row before the rank's own rows, and one after them.
__global__ void stencil(const double* p, double* q, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, column = i % side;
  if (i >= n) return;
  const double* at = p + side + i;
  double beside = (column > 0 ? at[-1] : 0) + (column < side - 1 ? at[1] : 0);
  q[i] = 4 * *at - beside - at[-side] - at[side];
}

__global__ void dot(const double* a, const double* b, double* sum, int n) {
  double mine = 0;
  for (int i = threadIdx.x; i < n; i += threads) mine += a[i] * b[i];
  double all = cub::BlockReduce<double, threads>().Sum(mine);
  if (threadIdx.x == 0) *sum = all;
}

__global__ void descend(double* x, double* r, const double* p, const double* q, const double* rr,
                        const double* pq, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  x[i] += *rr / *pq * p[i];
  r[i] -= *rr / *pq * q[i];
}

__global__ void turn(double* p, const double* r, const double* next, const double* rr, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) p[i] = r[i] + *next / *rr * p[i];
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

// Returns this rank's rows of the solution.
std::vector<double> solve(int rank, int ranks) {
  if (side % ranks) throw std::runtime_error("the number of ranks must divide 48");
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) || cudaSetDevice(rank % gpus))
    throw std::runtime_error("there is no usable GPU");
  auto device = kg::Device::cuda(rank % gpus);

  ncclUniqueId id;
  if (rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t comm;
  check(ncclCommInitRank(&comm, ranks, id, rank));
  kg::Communicator owner([=] { ncclCommDestroy(comm); }, [=] { ncclCommAbort(comm); });
  auto collective = kg::CaptureOptions().communicator(owner).warm_up();

  const int n = side / ranks * side;
  std::vector<double> b(n);
  for (int i = 0; i < n; i++) b[i] = 1 + (rank * n + i) % 7;
  auto x = device.zeros<double>(n, "x"), r = device.upload(b, "r");
  auto padded = device.zeros<double>(n + 2 * side, "p");
  auto p = padded.slice(side, side + n);
  auto trips = device.zeros<uint64_t>(1, "trips");

  kg::Graph g("cg");
  auto q = g.temp<double>("q", n), part = g.temp<double>("part", 1);
  auto rr = g.temp<double>("rr", 1), pq = g.temp<double>("pq", 1), next = g.temp<double>("next", 1);
  auto rows = kg::Shape::linear(n);

  auto dot_over_ranks = [&](kg::View<double> a, kg::View<double> b, kg::View<double> sum) {
    g.launch(device.kernel(dot), kg::Shape::blocks(1, threads), kg::read(a), kg::read(b), kg::write(part), n);
    g.capture_with("all-reduce", collective, kg::read(part), kg::write(sum),
                   [=](cudaStream_t stream, const double* part, double* sum) {
                     return ncclAllReduce(part, sum, 1, ncclDouble, ncclSum, comm, stream);
                   });
  };
  auto exchange_halos = [=](cudaStream_t stream, double* p) {
    check(ncclGroupStart());
    if (rank > 0) {
      check(ncclSend(p + side, side, ncclDouble, rank - 1, comm, stream));
      check(ncclRecv(p, side, ncclDouble, rank - 1, comm, stream));
    }
    if (rank < ranks - 1) {
      check(ncclSend(p + n, side, ncclDouble, rank + 1, comm, stream));
      check(ncclRecv(p + n + side, side, ncclDouble, rank + 1, comm, stream));
    }
    check(ncclGroupEnd());
  };

  g.copy(p, r);
  dot_over_ranks(r, r, rr);
  // Every rank has the same residual, so they all make the same number of trips.
  g.repeat(kg::Loop::while_(rr.gt(1e-16)).max_trips(1000).count_into(trips), [&] {
    if (ranks > 1) g.capture_with("halos", collective, kg::update(padded), exchange_halos);
    g.launch(device.kernel(stencil), rows, kg::read(padded), kg::write(q), n);
    dot_over_ranks(p, q, pq);
    g.launch(device.kernel(descend), rows, kg::update(x), kg::update(r), kg::read(p), kg::read(q),
             kg::read(rr), kg::read(pq), n);
    dot_over_ranks(r, r, next);
    g.launch(device.kernel(turn), rows, kg::update(p), kg::read(r), kg::read(next), kg::read(rr), n);
    g.copy(rr, next);
  });

  // If a peer dies, the time limit ends the run with an error.
  g.compile(device).run_within(std::chrono::seconds(60));
  if (rank == 0) std::cout << trips.download()[0] << " iterations\n";
  return x.download();
}

int main(int count, char** arguments) {
  int rank, ranks;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    std::vector<double> mine = solve(rank, ranks), all(side * side);
    MPI_Gather(mine.data(), mine.size(), MPI_DOUBLE, all.data(), mine.size(), MPI_DOUBLE, 0,
               MPI_COMM_WORLD);
    if (rank == 0 && count > 1) {
      std::ofstream file(arguments[1], std::ios::binary);
      file.write(reinterpret_cast<const char*>(all.data()), all.size() * sizeof(double)).flush();
      if (!file) throw std::runtime_error(std::string("cannot write ") + arguments[1]);
    }
  } catch (const std::exception& error) {
    std::cerr << "error on rank " << rank << ": " << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
