// The graph, and the calls that add to it.
#pragma once

#include <optional>

#include "device.hpp"
#include "executable.hpp"
#include "regions.hpp"

namespace kerngraph {

// A step, region or call that has just been added. Use it in the same expression.
class Step {
 public:
  // Names it in errors, plans and profiles.
  Step label(Name label, Site at = here()) && {
    return {graph_, kg_graph_label_at(at, graph_, label.c_str())};
  }

  // Declares memory that the step touches other than through its arguments.
  template <class T>
  Step uses(const Access<T>& access, Site at = here()) && {
    return {graph_, kg_graph_uses_at(at, graph_, access.raw())};
  }

  // Keeps it in order with the other steps that have this token.
  Step token(const Token& token, Site at = here()) && {
    return {graph_, kg_graph_token_at(at, graph_, token.handle())};
  }

 private:
  friend class Graph;
  Step(kg_graph* graph, kg_status status) : graph_(graph) { impl::check(status); }

  kg_graph* graph_;
};

// Steps, to be run in the order written. Edges follow from what each step reads and writes.
//
// The lambda of a region is called once, at once, to describe its steps. The lambda of a host, emit
// or library step is kept, so what it captures by reference must outlive the executable's runs.
class Graph : public Handle<kg_graph> {
 public:
  explicit Graph(Name name, Site at = here())
      : Handle(impl::make<kg_graph>(kg_graph_new_at, at, name.c_str())) {}

  // Throws all the graph's mistakes at once, each with its line.
  Executable compile(const Device& device, const Options& options = {}, Site at = here()) const {
    return Executable(impl::make<kg_executable>(kg_graph_compile_at, at, handle(), device.handle(),
                                                options.raw()));
  }

  // A number that can change between runs, or differ between calls.
  template <class T>
  Param<T> param(Name name, std::optional<impl::Exactly<T>> initial = {}, Site at = here()) {
    return Param<T>(impl::make<kg_param>(kg_graph_param_at, at, handle(), name.c_str(),
                                         impl::type_of<T>(), given(initial)));
  }

  // A parameter that refuses values outside a range, as one must that decides what a kernel
  // touches.
  template <class T>
  Param<T> param_in(Name name, impl::Exactly<T> least, impl::Exactly<T> most,
                    std::optional<impl::Exactly<T>> initial = {}, Site at = here()) {
    return Param<T>(impl::make<kg_param>(kg_graph_param_in_at, at, handle(), name.c_str(),
                                         impl::type_of<T>(), Arg(least).raw(), Arg(most).raw(),
                                         given(initial)));
  }

  // A buffer that each call, or the executable's owner, supplies.
  template <class T>
  Slot<T> slot(Name name, const Size& len, Site at = here()) {
    return Slot<T>(impl::make<kg_buffer>(kg_graph_slot_at, at, handle(), name.c_str(),
                                         impl::type_of<T>(), len.raw()));
  }

  // Memory that holds nothing until it is written, and lasts until its region or graph ends.
  template <class T>
  View<T> temp(Name name, const Size& len, Site at = here()) {
    return View<T>(impl::make<kg_buffer>(kg_graph_temp_at, at, handle(), name.c_str(),
                                         impl::type_of<T>(), len.raw()));
  }

  // A temporary that holds a value from here on, for kernels that take a number by pointer.
  template <class T>
  View<T> on_device(Name name, const Operand<impl::Exactly<T>>& value, Site at = here()) {
    View<T> element = temp<T>(name, 1, at);
    fill(element, value, at).label(name, at);
    return element;
  }

  // The index of the current trip of the innermost loop, from 0.
  View<uint64_t> trip_index(Site at = here()) {
    return View<uint64_t>(impl::make<kg_buffer>(kg_graph_trip_index_at, at, handle()));
  }

  // Launches a kernel, which must touch only the memory that the step declares.
  template <class K, class... A>
  Step launch(const K& kernel, const At<Shape>& shape, const A&... args) {
    static_assert(std::is_base_of_v<Kernel, K>,
                  "make a kernel of a __global__ function with Device::kernel");
    std::vector<Arg> kept = K::arguments(args...);
    kg_shape raw = shape.value.raw();
    return step(kg_graph_launch_at(shape.at, handle(), kernel.handle(), &raw,
                                   impl::raw(kept).data(), kept.size()));
  }

  template <class T>
  Step copy(const View<T>& to, const View<T>& from, Site at = here()) {
    return step(kg_graph_copy_at(at, handle(), to.handle(), from.handle()));
  }

  template <class T>
  Step fill(const View<T>& to, const Operand<impl::Exactly<T>>& value, Site at = here()) {
    return step(kg_graph_fill_at(at, handle(), impl::as_numbers(to, at).get(), value.raw()));
  }

  // `host("sum", read(x), write(y), n, [](Slice<const int> x, Slice<int> y, int n) { ... })`, where
  // `n` is a parameter. It runs on the thread that runs the graph, and may call any CUDA function.
  template <class... A>
  Step host(At<Name> label, A&&... args_then_lambda) {
    auto parts = impl::split(std::forward<A>(args_then_lambda)...);
    auto run = [with = std::move(parts.second)](kg_call& call) mutable {
      with(impl::OnHost(), call);
    };
    return step(impl::hand_over(parts.first, std::move(run), [&](auto... rest) {
      return kg_graph_host_at(label.at, handle(), label.value.c_str(), rest...);
    }));
  }

  // Hands a copy of up to 1 MiB to a lambda, without the device waiting for it.
  template <class T, class F>
  Step emit(Name label, const View<T>& values, F receive, Site at = here()) {
    auto run = [lambda = std::move(receive)](kg_call& call) mutable {
      lambda(Access<const T>::on_host(call.args[0], call.bytes[0]));
    };
    return step(impl::hand_over(std::move(run), [&](auto... function) {
      return kg_graph_emit_at(at, handle(), label.c_str(), values.handle(), function...);
    }));
  }

  // `capture("scale", update(x), [](cudaStream_t s, float* x) { scale<<<1, 32, 0, s>>>(x); })`
  // records what the lambda queues on the stream, when the graph is compiled. If it returns the
  // status of CUDA or of one of its libraries, any but 0 is an error.
  template <class... A>
  Step capture(At<Name> label, A&&... args_then_lambda) {
    return capture_with(label, {}, std::forward<A>(args_then_lambda)...);
  }

  template <class... A>
  Step capture_with(At<Name> label, const CaptureOptions& options, A&&... args_then_lambda) {
    auto parts = impl::split(std::forward<A>(args_then_lambda)...);
    auto run = [kept = options, with = std::move(parts.second)](kg_call& call) mutable {
      if constexpr (std::is_void_v<decltype(with(impl::OnDevice(), call, call.stream))>) {
        with(impl::OnDevice(), call, call.stream);
      } else if (int status = static_cast<int>(with(impl::OnDevice(), call, call.stream))) {
        throw impl::Refusal{"it returned the status " + std::to_string(status)};
      }
    };
    return step(impl::hand_over(parts.first, std::move(run), [&](auto... rest) {
      return kg_graph_capture_at(label.at, handle(), label.value.c_str(), options.raw(), rest...);
    }));
  }

  // Runs a cudaGraph_t. Declare what it touches with `Step::uses`.
  Step import(Name label, const Imported& graph, Site at = here()) {
    return step(kg_graph_import_at(at, handle(), label.c_str(), graph.handle()));
  }

  // Runs the steps that another graph has now, with temporaries of their own.
  Step call(const Graph& graph, const std::vector<Binding>& bindings = {}, Site at = here()) {
    std::vector<kg_binding*> handles;
    for (const Binding& binding : bindings) handles.push_back(binding.handle());
    return step(kg_graph_call_at(at, handle(), graph.handle(), handles.data(), handles.size()));
  }

  template <class F>
  Step if_(const Condition& condition, F&& then, Site at = here()) {
    return region(kg_graph_if_at(at, handle(), condition.handle()), then, at);
  }

  template <class F, class G>
  Step if_else(const Condition& condition, F&& then, G&& otherwise, Site at = here()) {
    auto arms = [&] {
      then();
      step(kg_graph_next_arm_at(at, handle()));
      otherwise();
    };
    return if_(condition, arms, at);
  }

  // Runs one of the arms, or none if the selector is out of range. `arm` is called with each
  // number.
  template <class F>
  Step switch_(const Selector& selector, std::size_t arms, F&& arm, Site at = here()) {
    auto all = [&] {
      // One arm past the limit of 1,024 is enough to have the switch refused.
      for (std::size_t index = 0; index < arms && index <= 1024; index++) {
        if (index > 0) step(kg_graph_next_arm_at(at, handle()));
        arm(index);
      }
    };
    return region(kg_graph_switch_at(at, handle(), selector.handle()), all, at);
  }

  template <class F>
  Step repeat(const Loop& how, F&& body, Site at = here()) {
    return region(kg_graph_loop_at(at, handle(), how.handle()), body, at);
  }

  template <class F>
  Step while_(const Condition& condition, F&& body, Site at = here()) {
    return repeat(Loop::while_(condition, at), body, at);
  }

  template <class F>
  Step do_while(const Condition& condition, F&& body, Site at = here()) {
    return repeat(Loop::do_while(condition, at), body, at);
  }

  // Ends the innermost loop, and skips the rest of its trip, which is counted. Put it in a branch.
  Step break_(Site at = here()) { return step(kg_graph_break_at(at, handle())); }

  // Times the steps on the device, each time that they run.
  template <class F>
  Step timed(Name label, F&& body, Site at = here()) {
    return region(kg_graph_timed_at(at, handle(), label.c_str()), body, at);
  }

 private:
  Step step(kg_status status) const { return {handle(), status}; }

  // If the body throws, the region stays open, so the graph cannot be compiled without its steps.
  template <class F>
  Step region(kg_status begun, F& body, Site at) {
    impl::check(begun);
    body();
    return step(kg_graph_end_at(at, handle()));
  }

  template <class T>
  static kg_arg given(const std::optional<T>& value) {
    return value ? Arg(*value).raw() : kg_none();
  }
};

// A conditional node of a native graph, the `cudaGraphNodeParams` that it was added with, and the default
// value of its handle if that was created with `cudaGraphCondAssignDefault`.
struct ConditionalNode : kg_conditional_node {
  template <class Params>
  ConditionalNode(void* added, const Params& added_with, int64_t handle_default = KG_NO_DEFAULT)
      : kg_conditional_node{added, &added_with, handle_default} {
    static_assert(sizeof(added_with.conditional) > 0, "pass the cudaGraphNodeParams");
  }
};

// An executable that does what a cudaGraph_t does, with nothing to declare: see `kg_device_optimize`.
inline Executable optimize(const Device& device, CUgraph_st* graph,
                           const std::vector<ConditionalNode>& conditionals = {},
                           const Options& options = {}, Site at = here()) {
  std::vector<kg_conditional_node> raw(conditionals.begin(), conditionals.end());
  return Executable(impl::make<kg_executable>(kg_device_optimize_at, at, device.handle(), graph,
                                              raw.data(), raw.size(), options.raw()));
}

}  // namespace kerngraph
