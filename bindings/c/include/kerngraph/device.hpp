// Devices, and what is made on them.
#pragma once

#include <string_view>

#include "kernels.hpp"
#include "reports.hpp"

namespace kerngraph {

class Device;

// A stream for programs with no CUDA runtime. It converts to the cudaStream_t that calls take.
class Stream : public Handle<kg_stream> {
 public:
  Stream(std::shared_ptr<kg_stream> made, CUstream_st* raw) : Handle(std::move(made)), raw_(raw) {}

  operator CUstream_st*() const { return raw_; }
  void synchronize(Site at = here()) const { impl::check(kg_stream_synchronize_at(at, handle())); }

 private:
  CUstream_st* raw_;
};

// What to do about a library's copy to or from pageable host memory.
enum class Pageable : uint32_t {
  Refuse = KG_PAGEABLE_REFUSE,
  Snapshot = KG_PAGEABLE_SNAPSHOT,
  Live = KG_PAGEABLE_LIVE,
};

// The owner of a communicator, such as an ncclComm_t. Exactly one of the two lambdas is called, and neither
// may throw. `destroy` comes when the last copy of this and all that has its steps are gone. `abort` comes in its
// place, on a thread of its own, if a run with such a step is cancelled, passes its time limit or fails.
class Communicator : public Handle<kg_communicator> {
 public:
  template <class Destroy, class Abort>
  Communicator(Destroy destroy, Abort abort, Site at = here())
      : Handle(impl::make<kg_communicator>(
            kg_communicator_new_at, at, new std::pair(std::move(destroy), std::move(abort)),
            end<0, std::pair<Destroy, Abort>>, end<1, std::pair<Destroy, Abort>>)) {}

  // Cancels the runs that use it, and has its `abort` called. It returns at once.
  void abort(Site at = here()) const { impl::check(kg_communicator_abort_at(at, handle())); }

 private:
  template <std::size_t which, class Pair>
  static void end(void* data) noexcept {
    std::get<which>(*std::unique_ptr<Pair>(static_cast<Pair*>(data)))();
  }
};

// How a library's work becomes a step. `kg_capture_options` explains each.
class CaptureOptions {
 public:
  CaptureOptions& warm_up() { return raw_.flags |= KG_CAPTURE_WARM_UP, *this; }
  CaptureOptions& eager() { return raw_.flags |= KG_CAPTURE_EAGER, *this; }
  CaptureOptions& allow_empty() { return raw_.flags |= KG_CAPTURE_ALLOW_EMPTY, *this; }
  CaptureOptions& allow_default_stream() {
    return raw_.flags |= KG_CAPTURE_ALLOW_DEFAULT_STREAM, *this;
  }
  CaptureOptions& pageable(Pageable policy) {
    return raw_.pageable = static_cast<uint32_t>(policy), *this;
  }
  CaptureOptions& lane(const Token& token) {
    return raw_.lane = token.handle(), keep(token.shared());
  }
  CaptureOptions& communicator(const Communicator& owner) {
    return raw_.communicator = owner.handle(), keep(owner.shared());
  }

  CaptureOptions& on_stream(const Handle<kg_device>& device, CUstream_st* stream) {
    raw_.stream = stream;
    raw_.stream_device = device.handle();
    return keep(device.shared());
  }

  // Keeps a handle or host data until the last graph, executable and run that has the step is gone.
  CaptureOptions& keep(std::shared_ptr<const void> value) {
    return kept_.push_back(std::move(value)), *this;
  }

  const kg_capture_options* raw() const { return &raw_; }

 private:
  kg_capture_options raw_ = KG_INIT(kg_capture_options);
  std::vector<std::shared_ptr<const void>> kept_;
};

// A cudaGraph_t that is ready to be a step of any number of graphs.
class Imported : public Handle<kg_imported> {
  using Handle::Handle;
};

// Which device to open, and how.
class DeviceOptions {
 public:
  static DeviceOptions cuda(std::size_t ordinal) { return {true, ordinal}; }
  static DeviceOptions reference() { return {false, 0}; }

  // Uses the driver as if it were no newer than this CUDA version.
  DeviceOptions& driver_cap(uint32_t major_version, uint32_t minor_version) {
    raw_.driver_major = major_version;
    raw_.driver_minor = minor_version;
    return *this;
  }

  // Seeds the order in which a reference device runs steps that no edge orders.
  DeviceOptions& seed(uint64_t seed) { return raw_.seed = seed, *this; }

  Device open(Site at = here()) const;

 private:
  DeviceOptions(bool is_gpu, std::size_t ordinal) : is_gpu_(is_gpu), ordinal_(ordinal) {}

  bool is_gpu_;
  std::size_t ordinal_;
  kg_device_options raw_ = KG_INIT(kg_device_options);
};

// A GPU in its primary context, or the reference device that runs plans on the CPU.
class Device : public Handle<kg_device> {
 public:
  Device() = default;

  static Device cuda(std::size_t ordinal, Site at = here()) {
    return DeviceOptions::cuda(ordinal).open(at);
  }
  static Device reference(Site at = here()) { return DeviceOptions::reference().open(at); }

  // Its name, its driver's version, its compute capability and its multiprocessors.
  kg_device_info info(Site at = here()) const {
    return impl::filled<kg_device_info>(kg_device_describe_at, at, handle());
  }

  template <class T>
  Buffer<T> zeros(std::size_t len, Name name = nullptr, Site at = here()) const {
    return Buffer<T>(impl::make<kg_buffer>(kg_buffer_zeros_at, at, handle(), name.c_str(),
                                           impl::type_of<T>(), len));
  }

  // Zeroed, page-locked host memory, which host steps use with no copy.
  template <class T>
  Buffer<T> pinned(std::size_t len, Name name = nullptr, Site at = here()) const {
    return Buffer<T>(impl::make<kg_buffer>(kg_buffer_pinned_at, at, handle(), name.c_str(),
                                           impl::type_of<T>(), len));
  }

  template <class T>
  Buffer<T> upload(const std::vector<T>& elements, Name name = nullptr, Site at = here()) const {
    Buffer<T> buffer = zeros<T>(elements.size(), name, at);
    buffer.upload_at(0, elements, at);
    return buffer;
  }

  // Uses memory from cudaMalloc or cudaMallocHost, which must outlive the executables that use it.
  // It may overlap other buffers.
  template <class T>
  Buffer<T> borrow(T* elements, std::size_t len, Name name = nullptr, Site at = here()) const {
    return borrow(std::shared_ptr<T>(std::shared_ptr<T>(), elements), len, name, at);
  }

  // The same for memory that is then kept for as long as anything uses it.
  template <class T>
  Buffer<T> borrow(std::shared_ptr<T> elements, std::size_t len, Name name = nullptr,
                   Site at = here()) const {
    void* start = elements.get();
    return Buffer<T>(impl::make<kg_buffer>(
        kg_buffer_borrow_at, at, handle(), name.c_str(), impl::type_of<T>(), start, len,
        new std::shared_ptr<T>(std::move(elements)), impl::destroy<std::shared_ptr<T>>));
  }

  Stream stream(Site at = here()) const {
    CUstream_st* raw = nullptr;
    auto made = impl::make<kg_stream>(kg_stream_new_at, at, handle(), &raw);
    return {std::move(made), raw};
  }

  // Compiles CUDA C++ with NVRTC. Its kernels have PTX, so they get the tuned loops.
  Module compile(const Source& source, Site at = here()) const {
    auto flags = impl::c_strings(source.options_), instances = impl::c_strings(source.instances_);
    kg_source_options options = KG_INIT(kg_source_options);
    options.name = source.name_.empty() ? nullptr : source.name_.c_str();
    options.architecture = source.architecture_.empty() ? nullptr : source.architecture_.c_str();
    options.options = flags.data();
    options.option_count = flags.size();
    options.instances = instances.data();
    options.instance_count = instances.size();
    return Module(
        impl::make<kg_module>(kg_module_compile_at, at, handle(), source.text_.c_str(), &options));
  }

  // Loads PTX, a cubin or a fatbin.
  Module load(std::string_view image, Site at = here()) const {
    return Module(
        impl::make<kg_module>(kg_module_load_at, at, handle(), image.data(), image.size()));
  }

  // Uses a CUfunction, which must stay loaded.
  Kernel borrow_kernel(Name name, CUfunc_st* function, Site at = here()) const {
    return Kernel(impl::make<kg_kernel>(kg_kernel_borrow_at, at, handle(), name.c_str(), function));
  }

#ifdef CUDART_VERSION
  // One of the program's own __global__ functions. It has no PTX, so loops and branches around it
  // are the driver's own. On the reference device it needs a twin.
  template <class... P>
  TypedKernel<P...> kernel(void (*global)(P...), Site at = here()) const {
    if (info(at).is_reference) {
      auto missing = [] {
        throw impl::Refusal{"a __global__ function needs `with_twin` on the reference device"};
      };
      return twin_kernel("kernel", missing, at).unmodified(at).typed(global);
    }
    const char* name = "kernel";
    cudaFunction_t function = nullptr;
    int current = 0;
    cudaGetDevice(&current);
    cudaError_t status = cudaSetDevice(static_cast<int>(ordinal_));
    if (status == cudaSuccess)
      status = cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(global));
#if CUDART_VERSION >= 12030
    if (status == cudaSuccess &&
        cudaFuncGetName(&name, reinterpret_cast<const void*>(global)) != cudaSuccess) {
      name = "kernel";
      cudaGetLastError();
    }
#endif
    cudaSetDevice(current);
    if (status != cudaSuccess) {
      cudaGetLastError();
      std::string message = std::string("the CUDA runtime cannot load this function (") +
                            cudaGetErrorString(status) +
                            "): pass a __global__ function that is compiled for this GPU\n  --> " +
                            at.file + ":" + std::to_string(at.line);
      kg_fail(message.c_str());
      throw Error(KG_COMPILE);
    }
    return borrow_kernel(name, function, at).typed(global);
  }
#endif

  // A kernel of the reference device that is only a twin: see `Kernel::with_twin`.
  template <class F>
  Kernel twin_kernel(Name name, F twin, Site at = here()) const {
    return Kernel(
        impl::hand_over(impl::twin_of(std::function(std::move(twin))), [&](auto... function) {
          return impl::make<kg_kernel>(kg_kernel_twin_at, at, handle(), name.c_str(), function...);
        }));
  }

  // Queues one kernel on a stream, under the same rules and opt-ins as `Graph::launch`.
  template <class K, class... A>
  void launch(CUstream_st* stream, const K& kernel, const At<Shape>& shape,
              const A&... args) const {
    std::vector<Arg> kept = K::arguments(args...);
    kg_shape raw = shape.value.raw();
    impl::check(kg_device_launch_at(shape.at, handle(), stream, kernel.handle(), &raw,
                                    impl::raw(kept).data(), kept.size()));
  }

  // How many clusters of a kernel run at once, for each cluster size that it allows.
  std::vector<kg_residency> residency(const Kernel& kernel, std::size_t threads,
                                      std::size_t shared_bytes, Site at = here()) const {
    std::vector<kg_residency> all;
    for (std::size_t sizes = 1; all.size() < sizes;) {
      kg_residency one = KG_INIT(kg_residency);
      impl::check(kg_device_residency_at(at, handle(), kernel.handle(), threads, shared_bytes,
                                         all.size(), &one, &sizes));
      all.push_back(one);
    }
    return all;
  }

  // Room for `capacity` samples. A kernel's span number is an index into `spans`.
  ProbeBuffer probe(const std::vector<std::string>& spans, std::size_t capacity,
                    Site at = here()) const {
    return ProbeBuffer(impl::make<kg_probe>(kg_probe_new_at, at, handle(),
                                            impl::c_strings(spans).data(), spans.size(), capacity));
  }

  // Takes the work of a cudaGraph_t as it is now. The graph stays yours.
  Imported import(CUgraph_st* graph, const CaptureOptions& options = {}, Site at = here()) const {
    return take(kg_device_import_at, graph, options, at);
  }

  // The same, but the graph is given away, so that its allocations can be hoisted.
  Imported adopt(CUgraph_st* graph, const CaptureOptions& options = {}, Site at = here()) const {
    return take(kg_device_adopt_at, graph, options, at);
  }

 private:
  friend class DeviceOptions;
  Device(std::shared_ptr<kg_device> made, std::size_t ordinal)
      : Handle(std::move(made)), ordinal_(ordinal) {}

  Imported take(decltype(&kg_device_import_at) how, CUgraph_st* graph,
                const CaptureOptions& options, Site at) const {
    return Imported(impl::make<kg_imported>(how, at, handle(), graph, options.raw(),
                                            new CaptureOptions(options),
                                            impl::destroy<CaptureOptions>));
  }

  std::size_t ordinal_ = 0;
};

inline Device DeviceOptions::open(Site at) const {
  return {is_gpu_ ? impl::make<kg_device>(kg_device_cuda_at, at, ordinal_, &raw_)
                  : impl::make<kg_device>(kg_device_reference_at, at, &raw_),
          ordinal_};
}

}  // namespace kerngraph
