// Kernels, the shapes of their launches, and the checks of their arguments.
#pragma once

#include <array>
#include <functional>

#include "values.hpp"

namespace kerngraph {

// The device's side of a `ProbeBuffer`, from <kerngraph/probe.cuh>.
struct Probe;
class ProbeBuffer;

// The sides of a grid or a block: one size, `{x, y}`, `{x, y, z}` or a dim3.
struct Extent {
  template <class S, std::enable_if_t<std::is_convertible_v<const S&, Size>, int> = 0>
  Extent(const S& x) : Extent(x, 1) {}
  template <class D, class = decltype(std::declval<D>().z)>
  Extent(const D& sides) : Extent(sides.x, sides.y, sides.z) {}
  Extent(const Size& x, const Size& y, const Size& z = 1) : sizes{x, y, z} {}

  std::array<Size, 3> sizes;
};

// How a kernel is launched. The opt-ins for much shared memory and large clusters are made for you.
class Shape {
 public:
  using Sides = std::array<uint32_t, 3>;

  static Shape blocks(const Extent& grid, const Extent& threads) {
    return {grid, threads, KG_GRID_BLOCKS};
  }
  // A grid of this many clusters, each with these sides in blocks.
  static Shape clusters(const Extent& grid, Sides sides, const Extent& threads) {
    return Shape(grid, threads, KG_GRID_CLUSTERS).in_clusters(sides);
  }
  // At least this many threads, in blocks of 256.
  static Shape linear(const Size& threads) { return {threads, 256, KG_GRID_THREADS}; }
  static Shape single() { return blocks(1, 1); }
  // A grid of one side, whose blocks or threads are counted on the device. The kernel must have PTX,
  // and be launched neither in clusters nor cooperatively.
  static Shape blocks_from(const DeviceSize& grid, const Extent& threads) {
    return blocks(1, threads).with_grid(grid);
  }
  static Shape linear_from(const DeviceSize& threads) { return linear(1).with_grid(threads); }

  [[nodiscard]] Shape shared_bytes(const Size& bytes) const {
    Shape shape = *this;
    shape.shared_bytes_ = bytes;
    return shape;
  }

  [[nodiscard]] Shape in_clusters(Sides sides) const {
    Shape shape = *this;
    for (std::size_t axis = 0; axis < 3; axis++) shape.rest_.cluster[axis] = sides[axis];
    return shape;
  }

  [[nodiscard]] Shape cooperative() const {
    Shape shape = *this;
    shape.rest_.flags |= KG_SHAPE_COOPERATIVE;
    return shape;
  }

  kg_shape raw() const {
    kg_shape shape = rest_;
    for (std::size_t axis = 0; axis < 3; axis++) {
      shape.grid[axis] = grid_.sizes[axis].raw();
      shape.block[axis] = block_.sizes[axis].raw();
    }
    shape.shared_bytes = shared_bytes_.raw();
    shape.device_grid = device_grid_.handle();
    return shape;
  }

 private:
  Shape(const Extent& grid, const Extent& block, uint32_t unit)
      : grid_(grid), block_(block), rest_(kg_blocks(1, 1)) {
    rest_.grid_unit = unit;
  }

  Shape with_grid(const DeviceSize& grid) const {
    Shape shape = *this;
    shape.device_grid_ = grid;
    return shape;
  }

  Extent grid_, block_;
  DeviceSize device_grid_;
  Size shared_bytes_ = 0;
  kg_shape rest_;
};

// The sides of a launch, which a twin can take as its first parameter.
struct Launch {
  std::array<std::size_t, 3> grid, block;
};

namespace impl {

template <class T>
struct TwinArgument {
  static T get(const kg_call& call, std::size_t index) {
    if (index >= call.count || call.bytes[index] != sizeof(T))
      throw Refusal{"argument " + std::to_string(index) + " does not fit the twin's parameter"};
    return *static_cast<const T*>(call.args[index]);
  }
};

template <class T>
struct TwinArgument<Slice<T>> {
  static Slice<T> get(const kg_call& call, std::size_t index) {
    if (index >= call.count)
      throw Refusal{"the twin has more parameters than the launch has arguments"};
    return {static_cast<T*>(call.args[index]), call.bytes[index] / sizeof(T)};
  }
};

template <class... P, class F, std::size_t... I>
void call_twin(F&& twin, [[maybe_unused]] const kg_call& call, std::index_sequence<I...>) {
  twin(TwinArgument<std::decay_t<P>>::get(call, I)...);
}

template <class... P>
auto twin_of(std::function<void(P...)> twin) {
  return [twin](kg_call& call) { call_twin<P...>(twin, call, std::index_sequence_for<P...>()); };
}

template <class... P>
auto twin_of(std::function<void(Launch, P...)> twin) {
  return [twin](kg_call& call) {
    Launch launch{{call.grid[0], call.grid[1], call.grid[2]},
                  {call.block[0], call.block[1], call.block[2]}};
    call_twin<P...>([&](auto... rest) { twin(launch, rest...); }, call,
                    std::index_sequence_for<P...>());
  };
}

}  // namespace impl

template <class... P>
class TypedKernel;

namespace impl {

// A buffer that is passed as it is has its access inferred from the kernel's PTX.
template <class A>
Arg argument(const A& given) {
  if constexpr (std::is_base_of_v<Handle<kg_buffer>, A>)
    return {kg_buffer_arg(given.handle()), given.shared()};
  else
    return Arg(given);
}

}  // namespace impl

// A kernel. The number and sizes of its arguments are checked when the graph is compiled.
class Kernel : public Handle<kg_kernel> {
 public:
  using Handle::Handle;

  std::string name(Site at = here()) const { return impl::text(kg_kernel_name_at, at, handle()); }

  // The kernel with a lambda that does the work of a whole launch on the reference device. That
  // takes a `Slice` for each buffer and the value of each other argument, after a `Launch` if it
  // needs one.
  template <class F>
  [[nodiscard]] Kernel with_twin(F twin, Site at = here()) const {
    return Kernel(
        impl::hand_over(impl::twin_of(std::function(std::move(twin))), [&](auto... function) {
          return impl::make<kg_kernel>(kg_kernel_with_twin_at, at, handle(), function...);
        }));
  }

  // The kernel, always launched exactly as it was compiled.
  [[nodiscard]] Kernel unmodified(Site at = here()) const {
    return Kernel(impl::make<kg_kernel>(kg_kernel_unmodified_at, at, handle()));
  }

  // The kernel with these parameter types, or with those of a __global__ function.
  template <class... P>
  TypedKernel<P...> typed(void (*)(P...) = nullptr) const {
    return TypedKernel<P...>(shared());
  }

  template <class... A>
  static std::vector<Arg> arguments(const A&... args) {
    static_assert(
        ((std::is_convertible_v<const A&, Arg> || std::is_base_of_v<Handle<kg_buffer>, A>) && ...),
        "pass a buffer as it is or as read(x), write(x) or update(x), a Size as size.to<int>(), and "
        "a struct as Arg::value(s)");
    return {impl::argument(args)...};
  }
  static std::vector<Arg> arguments(const std::vector<Arg>& args) { return args; }
};

namespace impl {

// Makes an argument for a parameter of type `P`, or says why it does not fit.
template <class P>
struct Pass {
  static Arg argument(const Arg& unchecked) { return unchecked; }

  template <class T>
  static Arg argument(const Access<T>& memory) {
    // Many kernels do not declare their inputs const, so `read` fits a `T*` too.
    static_assert(std::is_pointer_v<P> && std::is_convertible_v<std::remove_const_t<T>*, P>,
                  "the kernel's parameter is not a pointer to this buffer's elements");
    return memory;
  }

  template <
      template <class> class Of, class T,
      class = std::enable_if_t<std::is_same_v<Of<T>, Param<T>> || std::is_base_of_v<Arg, Of<T>>>>
  static Arg argument(const Of<T>& value) {
    static_assert(std::is_same_v<T, P>,
                  "the kernel's parameter has another type than this argument");
    return value;
  }

  template <class T>
  static Arg inferred(const View<T>& memory) {
    static_assert(std::is_pointer_v<P> && std::is_convertible_v<T*, P>,
                  "the kernel's parameter is not a pointer to this buffer's elements");
    return impl::argument(memory);
  }

  static Arg argument(const Size& size) { return size.to<P>(); }

  template <class A>
  static Arg of(const A& given) {
    if constexpr (std::is_same_v<A, ProbeBuffer>) {
      static_assert(std::is_same_v<P, Probe>, "the kernel's parameter is not a kerngraph::Probe");
      return given;
    } else if constexpr (std::is_base_of_v<Arg, A> || std::is_base_of_v<Handle<kg_param>, A> ||
                         std::is_same_v<A, Size>) {
      return argument(given);
    } else if constexpr (std::is_base_of_v<Handle<kg_buffer>, A>) {
      return inferred(given);
    } else if constexpr (std::is_pointer_v<P> && !std::is_null_pointer_v<A>) {
      static_assert(
          sizeof(A) == 0,
          "pass memory as read(x), write(x) or update(x); Device::borrow makes x of a pointer");
      return 0;
    } else {
      static_assert(std::is_convertible_v<const A&, P>,
                    "this argument does not convert to the kernel's parameter");
      if constexpr (is_number<P>)
        return static_cast<P>(given);
      else
        return Arg::value<P>(given);
    }
  }
};

}  // namespace impl

// A kernel whose arguments the C++ compiler checks, and converts as `<<<...>>>` does.
template <class... P>
class TypedKernel : public Kernel {
 public:
  using Kernel::Kernel;

  template <class F>
  [[nodiscard]] TypedKernel with_twin(F twin, Site at = here()) const {
    return TypedKernel(Kernel::with_twin(std::move(twin), at).shared());
  }

  [[nodiscard]] TypedKernel unmodified(Site at = here()) const {
    return TypedKernel(Kernel::unmodified(at).shared());
  }

  template <class... A>
  static std::vector<Arg> arguments(const A&... args) {
    static_assert(sizeof...(A) == sizeof...(P), "the kernel takes another number of arguments");
    if constexpr (sizeof...(A) == sizeof...(P))
      return {impl::Pass<P>::of(args)...};
    else
      return {};
  }
};

// Kernels and their variables.
class Module : public Handle<kg_module> {
 public:
  using Handle::Handle;

  // By its name in the source, such as `solver::scale<float>`, or by its symbol.
  Kernel kernel(Name name, Site at = here()) const {
    return Kernel(impl::make<kg_kernel>(kg_module_kernel_at, at, handle(), name.c_str()));
  }

  // A __device__ or __constant__ variable. A step that touches it says so with `Step::uses`.
  template <class T>
  Buffer<T> variable(Name name, Site at = here()) const {
    return Buffer<T>(impl::make<kg_buffer>(kg_module_variable_at, at, handle(), name.c_str(),
                                           impl::type_of<T>()));
  }
};

// CUDA C++, and how NVRTC is to compile it.
class Source {
 public:
  Source(std::string text) : text_(std::move(text)) {}
  Source(const char* text) : text_(text ? text : "") {}

  Source& name(std::string file) { return name_ = std::move(file), *this; }
  Source& architecture(std::string name) { return architecture_ = std::move(name), *this; }
  Source& option(std::string option) { return options_.push_back(std::move(option)), *this; }
  Source& define(const std::string& name, const std::string& value) {
    return option("-D" + name + "=" + value);
  }
  Source& include_dir(const std::string& folder) { return option("-I" + folder); }
  Source& instantiate(std::string kernel) { return instances_.push_back(std::move(kernel)), *this; }

 private:
  friend class Device;
  std::string text_, name_, architecture_;
  std::vector<std::string> options_, instances_;
};

}  // namespace kerngraph
