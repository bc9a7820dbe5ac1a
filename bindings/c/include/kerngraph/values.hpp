// Parameters, sizes, memory, and the arguments that are made of them.
#pragma once

#include <tuple>

#include "base.hpp"

namespace kerngraph {

template <class T>
class Param;
template <class T>
class Operand;
class Condition;

// What a call gives to a slot or a parameter of the called graph.
class Binding : public Handle<kg_binding> {
  using Handle::Handle;
};

// A length, offset, launch size or count: a number, or arithmetic on integer parameters.
class Size {
 public:
  template <class T, class = std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>>>
  Size(T number) : size_(static_cast<kg_size>(number)) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Size(const Param<T>& param) : size_(kg_param_size(param.handle())), kept_(param.shared()) {}
  explicit Size(const std::shared_ptr<kg_formula>& formula)
      : size_(kg_formula_size(formula.get())), kept_(formula) {}

  // The quotient, rounded up.
  Size div_ceil(const At<Size>& divisor) const;
  Size min(const At<Size>& other) const;
  // It as an integer of the width that a kernel takes.
  template <class T>
  Operand<T> to() const {
    return *this;
  }

  kg_size raw() const { return size_; }
  const std::shared_ptr<void>& shared() const { return kept_; }

 private:
  kg_size size_;
  std::shared_ptr<void> kept_;
};

namespace impl {

inline Size apply(const Size& left, uint32_t operation, const At<Size>& right) {
  return Size(
      make<kg_formula>(kg_formula_new_at, right.at, left.raw(), operation, right.value.raw()));
}

}  // namespace impl

inline Size Size::div_ceil(const At<Size>& divisor) const {
  return impl::apply(*this, KG_DIVIDE_UP, divisor);
}
inline Size Size::min(const At<Size>& other) const { return impl::apply(*this, KG_MINIMUM, other); }
inline Size operator+(const Size& a, const At<Size>& b) { return impl::apply(a, KG_ADD, b); }
inline Size operator-(const Size& a, const At<Size>& b) { return impl::apply(a, KG_SUBTRACT, b); }
inline Size operator*(const Size& a, const At<Size>& b) { return impl::apply(a, KG_MULTIPLY, b); }

// One argument of a kernel, of any type. Wrap an argument in it to pass it with no check of its
// type.
class Arg {
 public:
  template <class T, std::enable_if_t<impl::is_number<T>, int> = 0>
  Arg(T number) : arg_(kg_number(impl::type_of<T>(), &number)) {}
  template <class T>
  Arg(const Param<T>& param) : Arg(kg_param_arg(param.handle()), param.shared()) {}
  Arg(kg_arg arg, std::shared_ptr<const void> kept) : arg_(arg), kept_(std::move(kept)) {}

  // A struct by value. Pointers in it are not seen: declare their memory with `Step::uses`.
  template <class T>
  static Arg value(const T& value) {
    auto copy = std::make_shared<T>(value);
    return {kg_bytes(copy.get(), sizeof(T)), copy};
  }

  kg_arg raw() const { return arg_; }

 private:
  kg_arg arg_;
  std::shared_ptr<const void> kept_;
};

// A constant, a parameter or a size, as a `T`.
template <class T>
class Operand : public Arg {
  static_assert(impl::is_number<T> || impl::is_half<T>,
                "only numbers can be parameters, filled in or compared");

 public:
  Operand(T constant) : Arg(kg_number(impl::number_type_of<T>(), &constant), nullptr) {}
  Operand(const Param<T>& param) : Arg(param) {}
  template <class S, class = std::enable_if_t<std::is_same_v<S, Size> && std::is_integral_v<T>>>
  Operand(const S& size) : Arg(kg_size_arg(size.raw(), impl::type_of<T>()), size.shared()) {}
};

// A named number of a graph, from `Graph::param`.
template <class T>
class Param : public Handle<kg_param> {
 public:
  using Handle::Handle;

  // Gives it a value for one call of its graph.
  Binding bind(const Operand<T>& to, Site at = here()) const {
    return Binding(impl::make<kg_binding>(kg_binding_param_at, at, handle(), to.raw()));
  }

  Arg declare() const { return *this; }
  static T on_host(void* value, std::size_t) { return *static_cast<T*>(value); }
  static T on_device(void* value) { return *static_cast<T*>(value); }
};

// Memory that a step declares: from `read`, with `T` const, or from `write` or `update`.
template <class T>
class Access : public Arg {
 public:
  using Arg::Arg;

  Arg declare() const { return *this; }
  static Slice<T> on_host(void* start, std::size_t bytes) {
    return {on_device(start), bytes / sizeof(T)};
  }
  static T* on_device(void* start) { return static_cast<T*>(start); }
};

namespace impl {

// Splits a call's arguments into those that a step declares, and the lambda that comes last.
template <class... A, std::size_t... I>
auto split(std::tuple<A...> all, std::index_sequence<I...>) {
  std::vector<Arg> args{std::get<I>(all).declare()...};
  auto with = [lambda = std::get<sizeof...(I)>(std::move(all))](auto open, kg_call& call,
                                                                auto... first) mutable {
    (void)open, (void)call;
    return lambda(first..., open(static_cast<std::tuple_element_t<I, std::tuple<A...>>*>(nullptr),
                                 call.args[I], call.bytes[I])...);
  };
  return std::make_pair(std::move(args), std::move(with));
}

template <class... A>
auto split(A&&... all) {
  static_assert(sizeof...(A) > 0, "the last argument is the lambda");
  return split(std::tuple<std::decay_t<A>...>(std::forward<A>(all)...),
               std::make_index_sequence<sizeof...(A) - 1>());
}

struct OnHost {
  template <class A>
  auto operator()(A*, void* start, std::size_t bytes) const {
    return A::on_host(start, bytes);
  }
};

struct OnDevice {
  template <class A>
  auto operator()(A*, void* start, std::size_t) const {
    return A::on_device(start);
  }
};

inline std::vector<kg_arg> raw(const std::vector<Arg>& args) {
  std::vector<kg_arg> all;
  for (const Arg& arg : args) all.push_back(arg.raw());
  return all;
}

// Calls `take` with the five arguments by which C takes declared memory and a function.
template <class F, class Take>
auto hand_over(const std::vector<Arg>& declared, F lambda, Take take) {
  std::vector<kg_arg> args = raw(declared);
  return hand_over(std::move(lambda),
                   [&](auto... function) { return take(args.data(), args.size(), function...); });
}

}  // namespace impl

// An argument of type `T` that holds addresses, such as a struct of pointers or a CUtensorMap.
template <class T>
class Built : public Arg {
 public:
  using Arg::Arg;
};

// `built<Pair>(read(x), write(y), [](const float* x, float* y) { return Pair{x, y}; })`. The lambda
// is called again wherever those addresses can differ, so it should do nothing else.
template <class T, class First, class... A>
Built<T> built(const Access<First>& first, A&&... rest_then_lambda) {
  auto parts = impl::split(first, std::forward<A>(rest_then_lambda)...);
  auto build = [with = std::move(parts.second)](kg_call& call) mutable {
    new (call.output) T(with(impl::OnDevice(), call));
  };
  auto made = impl::hand_over(parts.first, std::move(build), [&](auto... rest) {
    return impl::make<kg_built>(kg_built_new_at, here(), sizeof(T), rest...);
  });
  return {kg_built_arg(made.get()), made};
}

// Elements that steps can use: of a buffer, a temporary or a slot. A range out of bounds is
// reported when the graph is compiled, with the step that uses it.
template <class T>
class View : public Handle<kg_buffer> {
 public:
  using Handle::Handle;

  Size size(Site at = here()) const {
    return Size(impl::make<kg_formula>(kg_buffer_size_at, at, handle()));
  }

  // The elements from `start` up to `end`.
  View slice(const Size& start, const Size& end, Site at = here()) const {
    return View(impl::make<kg_buffer>(kg_buffer_slice_at, at, handle(), start.raw(), end.raw()));
  }

  View at(const Size& index, Site site = here()) const {
    return slice(index, index + At<Size>(1, site), site);
  }

  // The same bytes as another type.
  template <class U>
  View<U> cast(Site at = here()) const {
    return View<U>(impl::make<kg_buffer>(kg_buffer_cast_at, at, handle(), impl::type_of<U>()));
  }

  // Comparisons, for a view of one element. Only `ne` holds for a NaN.
  Condition eq(const At<Operand<T>>& bound) const;
  Condition ne(const At<Operand<T>>& bound) const;
  Condition lt(const At<Operand<T>>& bound) const;
  Condition le(const At<Operand<T>>& bound) const;
  Condition gt(const At<Operand<T>>& bound) const;
  Condition ge(const At<Operand<T>>& bound) const;
  Condition eq(const View& other, Site at = here()) const;
  Condition ne(const View& other, Site at = here()) const;
  Condition lt(const View& other, Site at = here()) const;
  Condition le(const View& other, Site at = here()) const;
  Condition gt(const View& other, Site at = here()) const;
  Condition ge(const View& other, Site at = here()) const;
};

namespace impl {

// The same view, with the type that the library computes with.
template <class T>
std::shared_ptr<kg_buffer> as_numbers(const View<T>& view, Site at) {
  if (!is_half<T>) return view.shared();
  return make<kg_buffer>(kg_buffer_cast_at, at, view.handle(), number_type_of<T>());
}

}  // namespace impl

// The size of a grid or the trips of a loop, read from one element each time that either begins.
class DeviceSize : public Handle<kg_device_size> {
 public:
  using Handle::Handle;

  // The element, divided by `divisor` and rounded up. With zero, nothing runs. An element below zero or
  // above `maximum` ends the run with an error.
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  DeviceSize(const View<T>& element, const Size& maximum, const Size& divisor = 1, Site at = here())
      : Handle(impl::make<kg_device_size>(kg_device_size_new_at, at, element.handle(),
                                          maximum.raw(), divisor.raw())) {}
};

template <class T>
Access<const T> read(const View<T>& view) {
  return {kg_read(view.handle()), view.shared()};
}

// The step writes this memory, or a part of it; the rest keeps its contents.
template <class T>
Access<T> write(const View<T>& view) {
  return {kg_write(view.handle()), view.shared()};
}

template <class T>
Access<T> update(const View<T>& view) {
  return {kg_update(view.handle()), view.shared()};
}

// A buffer that a graph takes as a parameter, from `Graph::slot`.
template <class T>
class Slot : public View<T> {
 public:
  using View<T>::View;

  // Gives it memory for one call of its graph.
  Binding bind(const View<T>& to, Site at = here()) const {
    return Binding(impl::make<kg_binding>(kg_binding_slot_at, at, this->handle(), to.handle()));
  }
};

// A download that has been queued.
template <class T>
class Download : public Handle<kg_download> {
 public:
  Download(std::shared_ptr<kg_download> made, std::size_t len)
      : Handle(std::move(made)), len_(len) {}

  bool poll(Site at = here()) const {
    bool done = false;
    impl::check(kg_download_poll_at(at, handle(), &done));
    return done;
  }

  // It can be called once.
  std::vector<T> wait(Site at = here()) const {
    std::vector<T> elements(len_);
    impl::check(kg_download_wait_at(at, handle(), elements.data(), len_));
    return elements;
  }

 private:
  std::size_t len_;
};

// Elements in device or pinned memory. Transfers are ordered with kerngraph's runs, on any stream,
// but not with work that you queue yourself.
template <class T>
class Buffer : public View<T> {
 public:
  using View<T>::View;

  // The device address of its first element.
  T* data(Site at = here()) const { return static_cast<T*>(memory(at).first); }
  std::size_t len(Site at = here()) const { return memory(at).second; }

  void upload_at(std::size_t first, const T* from, std::size_t count, Site at = here()) const {
    impl::check(kg_buffer_upload_at(at, this->handle(), first, from, count));
  }

  void upload_at(std::size_t first, const std::vector<T>& elements, Site at = here()) const {
    upload_at(first, elements.data(), elements.size(), at);
  }

  void download_into(std::size_t first, T* to, std::size_t count, Site at = here()) const {
    impl::check(kg_buffer_download_at(at, this->handle(), first, to, count));
  }

  std::vector<T> download(Site at = here()) const {
    std::vector<T> elements(len(at));
    download_into(0, elements.data(), elements.size(), at);
    return elements;
  }

  void queue_upload(CUstream_st* stream, const std::vector<T>& elements, Site at = here()) const {
    impl::check(
        kg_buffer_queue_upload_at(at, this->handle(), stream, elements.data(), elements.size()));
  }

  Download<T> queue_download(CUstream_st* stream, Site at = here()) const {
    return {impl::make<kg_download>(kg_buffer_queue_download_at, at, this->handle(), stream),
            len(at)};
  }

 private:
  std::pair<void*, std::size_t> memory(Site at) const {
    std::pair<void*, std::size_t> found;
    impl::check(kg_buffer_memory_at(at, this->handle(), &found.first, &found.second));
    return found;
  }
};

// Keeps steps in the order written though they share no memory.
class Token : public Handle<kg_token> {
 public:
  explicit Token(Site at = here()) : Handle(impl::make<kg_token>(kg_token_new_at, at)) {}
};

}  // namespace kerngraph
