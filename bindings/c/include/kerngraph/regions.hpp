// What decides branches and loops.
#pragma once

#include "values.hpp"

namespace kerngraph {

// One integer element, a comparison such as `residual.gt(tolerance)`, or a lambda on the host.
class Condition : public Handle<kg_condition> {
 public:
  using Handle::Handle;

  // It holds if the element is not zero. For a switch, that is the number of the arm.
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Condition(const View<T>& element, Site at = here())
      : Handle(impl::make<kg_condition>(kg_condition_element_at, at, element.handle())) {}

  // As `Graph::host`, with a lambda that returns a bool, or the number of an arm.
  template <class... A>
  static Condition host(At<Name> label, A&&... args_then_lambda) {
    auto parts = impl::split(std::forward<A>(args_then_lambda)...);
    auto decide = [with = std::move(parts.second)](kg_call& call) mutable {
      auto result = with(impl::OnHost(), call);
      static_assert(!std::is_floating_point_v<decltype(result)>, "return a bool or an integer");
      call.result = static_cast<std::size_t>(result);
    };
    return Condition(impl::hand_over(parts.first, std::move(decide), [&](auto... rest) {
      return impl::make<kg_condition>(kg_condition_host_at, label.at, label.value.c_str(), rest...);
    }));
  }
};

using Selector = Condition;

// Both sides are always worked out.
inline Condition operator&(const Condition& a, const At<Condition>& b) {
  return Condition(impl::make<kg_condition>(kg_condition_and_at, b.at, a.handle(), b.value.handle()));
}
inline Condition operator|(const Condition& a, const At<Condition>& b) {
  return Condition(impl::make<kg_condition>(kg_condition_or_at, b.at, a.handle(), b.value.handle()));
}
inline Condition operator!(const At<Condition>& it) {
  return Condition(impl::make<kg_condition>(kg_condition_not_at, it.at, it.value.handle()));
}

#define KERNGRAPH_COMPARISON(method, comparison)                                           \
  template <class T>                                                                       \
  Condition View<T>::method(const At<Operand<T>>& bound) const {                           \
    return Condition(impl::make<kg_condition>(kg_condition_compare_at, bound.at,           \
                                              impl::as_numbers(*this, bound.at).get(),     \
                                              uint32_t{comparison}, bound.value.raw()));   \
  }                                                                                        \
  template <class T>                                                                       \
  Condition View<T>::method(const View& other, Site at) const {                            \
    return Condition(impl::make<kg_condition>(                                             \
        kg_condition_compare_elements_at, at, impl::as_numbers(*this, at).get(),           \
        uint32_t{comparison}, impl::as_numbers(other, at).get()));                         \
  }
KERNGRAPH_COMPARISON(eq, KG_EQ)
KERNGRAPH_COMPARISON(ne, KG_NE)
KERNGRAPH_COMPARISON(lt, KG_LT)
KERNGRAPH_COMPARISON(le, KG_LE)
KERNGRAPH_COMPARISON(gt, KG_GT)
KERNGRAPH_COMPARISON(ge, KG_GE)
#undef KERNGRAPH_COMPARISON

// How a loop runs. A count or a `DeviceSize` converts to a loop of that many trips. The options
// change it in place.
class Loop : public Handle<kg_loop> {
 public:
  using Handle::Handle;

  template <class S, class = std::enable_if_t<std::is_convertible_v<const S&, Size>>>
  Loop(const S& trips, Site at = here()) : Loop(times(trips, at)) {}

  Loop(const DeviceSize& trips, Site at = here())
      : Handle(impl::make<kg_loop>(kg_loop_times_from_at, at, trips.handle())) {}

  static Loop times(const Size& trips, Site at = here()) {
    return Loop(impl::make<kg_loop>(kg_loop_times_at, at, trips.raw()));
  }

  // Tests the condition before each trip.
  static Loop while_(const Condition& condition, Site at = here()) {
    return Loop(impl::make<kg_loop>(kg_loop_while_at, at, condition.handle()));
  }

  // Runs a first trip, and tests the condition before each further one.
  static Loop do_while(const Condition& condition, Site at = here()) {
    return Loop(impl::make<kg_loop>(kg_loop_do_while_at, at, condition.handle()));
  }

  Loop max_trips(const Size& limit, Site at = here()) {
    return after(kg_loop_max_trips_at(at, handle(), limit.raw()));
  }

  Loop expect_trips(uint64_t trips, Site at = here()) {
    return after(kg_loop_expect_trips_at(at, handle(), trips));
  }

  // After each trip, each of these holds what the next one held, and the last what the first held.
  Loop rotate(const std::vector<Handle<kg_buffer>>& buffers, Site at = here()) {
    std::vector<kg_buffer*> handles;
    for (const auto& buffer : buffers) handles.push_back(buffer.handle());
    return after(kg_loop_rotate_at(at, handle(), handles.data(), handles.size()));
  }

  Loop count_into(const View<uint64_t>& count, Site at = here()) {
    return after(kg_loop_count_into_at(at, handle(), count.handle()));
  }

  Loop hit_limit_into(const View<uint32_t>& hit, Site at = here()) {
    return after(kg_loop_hit_limit_into_at(at, handle(), hit.handle()));
  }

 private:
  Loop after(kg_status status) const {
    impl::check(status);
    return *this;
  }
};

}  // namespace kerngraph
