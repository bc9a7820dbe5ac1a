// One rank of a test. Usage: peers CASE RANK RANKS FILE, where FILE passes NCCL's identifier on.
#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "expect.hpp"

using namespace std::chrono_literals;

int rank, ranks;
ncclComm_t comm;
std::atomic<int> destroyed, aborted;

__global__ void advance(const int* from, int* to) { *to = *from + 1; }

// Every rank has counted equally far, unless the collectives were paired wrongly.
__global__ void compare(const int* mine, const int* sum, const int* least, int ranks, int* wrong) {
  *wrong += *sum != ranks * *mine || *least != *mine;
}

kg::Communicator join(const std::string& file) {
  ncclUniqueId id;
  if (rank == 0) {
    EXPECT(ncclGetUniqueId(&id) == ncclSuccess);
    std::ofstream(file + ".draft").write(id.internal, sizeof id);
    EXPECT(rename((file + ".draft").c_str(), file.c_str()) == 0);
  }
  while (!std::ifstream(file).read(id.internal, sizeof id)) std::this_thread::sleep_for(10ms);
  EXPECT(ncclCommInitRank(&comm, ranks, id, rank) == ncclSuccess);
  return {[] { destroyed += ncclCommDestroy(comm) == ncclSuccess; },
          [] { aborted += ncclCommAbort(comm) == ncclSuccess; }};
}

// A loop over rotating buffers, with two collectives that no buffer or lane keeps in order.
struct Counting {
  Counting(const kg::Device& device, const kg::Communicator& owner)
      : count(device.zeros<int>(1)), wrong(device.zeros<int>(1)), g("counting") {
    auto next = device.zeros<int>(1);
    auto sum = g.temp<int>("sum", 1), least = g.temp<int>("least", 1);
    auto reduce = [&](ncclRedOp_t op, const kg::View<int>& result) {
      auto options = kg::CaptureOptions().communicator(owner).lane(kg::Token()).warm_up();
      g.capture_with("reduce", options, kg::read(next), kg::write(result), tag,
                     [op](cudaStream_t stream, const int* mine, int* result, int) {
                       return ncclAllReduce(mine, result, 1, ncclInt, op, comm, stream);
                     });
    };
    g.repeat(kg::Loop::times(trips).rotate({count, next}), [&] {
      g.launch(device.kernel(advance), kg::Shape::single(), kg::read(count), kg::write(next));
      reduce(ncclSum, sum);
      reduce(ncclMin, least);
      g.launch(device.kernel(compare), kg::Shape::single(), kg::read(next), kg::read(sum),
               kg::read(least), ranks, kg::update(wrong));
    });
  }

  kg::Buffer<int> count, wrong;
  kg::Graph g;
  kg::Param<int> trips = g.param<int>("trips", 1), tag = g.param<int>("tag", 0);
};

// The ranks plan differently, and only one has to record again.
void in_step(const kg::Device& device, kg::Communicator owner) {
  Counting counting(device, owner);
  auto options = rank == 0 ? kg::Options::unoptimized() : kg::Options();
  auto executable = counting.g.compile(device, options.quiet());
  owner = {[] {}, [] {}}, counting.g = kg::Graph("none");
  int total = 0;
  for (int run = 0; run < 40; run++) {
    int trips = run < 20 ? run % 3 : 4;
    executable.set(counting.trips, trips);
    executable.set(counting.tag, rank * (run / 8));
    executable.run_within(20s);
    total += trips;
  }
  EXPECT(counting.count.download()[0] == total && counting.wrong.download()[0] == 0);
  EXPECT(destroyed == 0);
}

// The last rank dies or is cancelled during a run that would not end.
void interrupted(const kg::Device& device, kg::Communicator owner, bool dies) {
  Counting counting(device, owner);
  auto executable = counting.g.compile(device, kg::Options().quiet());
  executable.run_within(20s);
  std::thread other([&] {
    if (rank < ranks - 1) return;
    std::this_thread::sleep_for(300ms);
    if (dies) std::cout << "passed" << std::endl, _exit(0);
    executable.cancel();
  });
  executable.set(counting.trips, 1 << 30);
  auto start = std::chrono::steady_clock::now();
  auto error = thrown_by([&] { executable.run_within(2s); });
  EXPECT(std::chrono::steady_clock::now() - start < 4s);
  EXPECT(error.status() == KG_CANCELLED && says(error.what(), "communicator has been aborted"));
  EXPECT(says(thrown_by([&] { executable.run(); }).what(), "has been aborted"));
  other.join();
}

// One rank sends to itself, for which NCCL needs no host node.
void alone(const kg::Device& device, kg::Communicator owner) {
  auto x = device.zeros<int>(1);
  kg::Graph g("shift");
  auto sent = g.temp<int>("sent", 1);
  g.while_(x.lt(1000), [&] {
    g.launch(device.kernel(advance), kg::Shape::single(), kg::read(x), kg::write(sent));
    g.capture_with("shift", kg::CaptureOptions().communicator(owner).warm_up(), kg::read(sent),
                   kg::write(x), [](cudaStream_t stream, const int* from, int* to) {
                     ncclGroupStart();
                     ncclSend(from, 1, ncclInt, 0, comm, stream);
                     ncclRecv(to, 1, ncclInt, 0, comm, stream);
                     return ncclGroupEnd();
                   });
  });
  auto executable = g.compile(device, kg::Options().quiet());
  for (int run = 0; run < 20; run++) {
    x.upload_at(0, std::vector<int>{run});
    executable.run_within(20s);
    EXPECT(x.download()[0] == 1000);
  }
  auto loop = executable.decisions().at(0);
  std::cout << loop.form << ' ' << loop.reason << '\n' << executable.plan();
}

int main(int, char** arguments) try {
  alarm(60);
  const std::string name = arguments[1];
  rank = std::stoi(arguments[2]), ranks = std::stoi(arguments[3]);
  auto device = kg::Device::cuda(0);
  bool ends_early = name == "dies" || name == "cancelled";
  if (ends_early)
    interrupted(device, join(arguments[4]), name == "dies");
  else
    (name == "alone" ? alone : in_step)(device, join(arguments[4]));
  EXPECT(destroyed == !ends_early && aborted == ends_early);
  std::cout << "passed\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
