// Source lines, errors, handles, and the passing of lambdas to C.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "../kerngraph.h"

struct __half;
struct __nv_bfloat16;

namespace kerngraph {

// A place in your source. Every call takes its caller's by default.
using Site = kg_site;

inline Site here(const char* file = __builtin_FILE(), unsigned line = __builtin_LINE()) {
  return {file, line, 0};
}

// A `T` and its caller's place, for calls that cannot end in a default argument.
template <class T>
struct At {
  template <class U, class = std::enable_if_t<std::is_convertible_v<U, T>>>
  At(U&& given, Site site = here()) : value(std::forward<U>(given)), at(site) {}

  T value;
  Site at;
};

// Something wrong with one step.
struct Mistake {
  std::string message, help, label, file;
  std::size_t line;
  // What kind of mistake it is, or empty. Every warning has a code.
  std::string code{};
};

// A failure. Its text names the step, the value, the limit and the way out.
class Error : public std::runtime_error {
 public:
  // This thread's latest failure.
  explicit Error(kg_status status) : std::runtime_error(kg_error_message()), status_(status) {
    kg_mistake it = KG_INIT(kg_mistake);
    while (kg_error_mistake(mistakes_.size(), &it))
      mistakes_.push_back({it.message, it.help, it.label, it.file, it.line, it.code});
  }

  kg_status status() const { return status_; }
  const std::vector<Mistake>& mistakes() const { return mistakes_; }

 private:
  kg_status status_;
  std::vector<Mistake> mistakes_;
};

// Elements on the host, for as long as the lambda that gets them runs.
template <class T>
class Slice {
 public:
  Slice(T* data, std::size_t size) : data_(data), size_(size) {}
  template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
  Slice(Slice<U> other) : Slice(other.data(), other.size()) {}

  T* data() const { return data_; }
  std::size_t size() const { return size_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](std::size_t index) const { return data_[index]; }

 private:
  T* data_;
  std::size_t size_;
};

namespace impl {

template <class T>
inline constexpr bool is_number = std::is_arithmetic_v<T> && sizeof(T) <= 8;

template <class T>
constexpr kg_type type_of() {
  static_assert(std::is_trivially_destructible_v<T>, "an element must be plain data");
  constexpr kg_type width = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  if constexpr (!is_number<T>)
    return KG_STRUCT(T);
  else if constexpr (std::is_floating_point_v<T>)
    return sizeof(T) == 4 ? KG_F32 : KG_F64;
  else
    return (std::is_signed_v<T> ? KG_I8 : KG_U8) + width;
}

// Buffers hold these as structs. They are numbers where they are compared or filled in.
template <class T>
inline constexpr bool is_half = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

template <class T>
constexpr kg_type number_type_of() {
  return !is_half<T> ? type_of<T>() : std::is_same_v<T, __half> ? KG_F16 : KG_BF16;
}

// Keeps a parameter out of template argument deduction.
template <class T>
using Exactly = std::enable_if_t<true, T>;

template <class T>
void destroy(void* data) noexcept {
  delete static_cast<T*>(data);
}

// Takes the place of Thrust's private kind of std::bad_alloc, whose text cannot be changed.
class ExplainedBadAlloc : public std::bad_alloc {
 public:
  explicit ExplainedBadAlloc(const std::string& text) : text_(text) {}
  const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;  // It can be copied without throwing, which a std::string cannot.
};

// Rethrows what a lambda threw after it had broken its capture. Such an exception says only that a
// CUDA call failed, so the diagnosis is put in front of its text. Its type stays, for the handlers
// that programs have for it.
[[noreturn]] inline void rethrow_explained(const std::exception_ptr& thrown,
                                           const std::string& diagnosis) {
  const std::string lead = diagnosis + "\nthe lambda threw: ";
  try {
    std::rethrow_exception(thrown);
  } catch (std::runtime_error& error) {
    error = std::runtime_error(lead + error.std::runtime_error::what());
    throw;
#ifdef __cpp_rtti
  } catch (const std::bad_alloc& error) {
    if (std::string(typeid(error).name()).find("thrust") == std::string::npos) throw;
    throw ExplainedBadAlloc(lead + error.what());
#endif
  }
}

inline void check(kg_status status) {
  if (status == KG_OK) return;
  if (void* cause = kg_error_cause(destroy<std::exception_ptr>)) {
    std::exception_ptr thrown = *static_cast<std::exception_ptr*>(cause);
    if (status == KG_CAPTURE) rethrow_explained(thrown, kg_error_message());
    kg_error_clear();
    std::rethrow_exception(thrown);
  }
  throw Error(status);
}

inline kg_status fail(const char* message) noexcept {
  auto* thrown = new (std::nothrow) std::exception_ptr(std::current_exception());
  return kg_fail_with(message, thrown, destroy<std::exception_ptr>);
}

// A failure of the header's own inside a step. It comes out as an `Error` that names the step.
struct Refusal {
  std::string message;
};

template <class F>
kg_status invoke(void* data, kg_call* call) noexcept {
  try {
    (*static_cast<F*>(data))(*call);
    return KG_OK;
  } catch (const Refusal& refusal) {
    return kg_fail(refusal.message.c_str());
  } catch (const std::runtime_error& thrown) {
    // Thrust's own `what` keeps its first result, which would hide what `rethrow_explained` adds.
    return fail(thrown.std::runtime_error::what());
  } catch (const std::exception& thrown) {
    return fail(thrown.what());
  } catch (...) {
    return fail("it threw something that is not a std::exception");
  }
}

// Calls `take` with a lambda as C's function, data and destructor.
template <class F, class Take>
auto hand_over(F lambda, Take take) {
  return take(invoke<F>, new F(std::move(lambda)), destroy<F>);
}

// Calls a C function whose last argument receives a handle.
template <class T, class F, class... A>
std::shared_ptr<T> make(F function, A... args) {
  T* made = nullptr;
  check(function(args..., &made));
  return {made, [](T* handle) { kg_release(handle); }};
}

template <class F, class... A>
std::string text(F function, A... args) {
  return kg_text_chars(make<kg_text>(function, args...).get());
}

inline std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  for (const std::string& each : strings) pointers.push_back(each.c_str());
  return pointers;
}

}  // namespace impl

// What each class that stands for a handle of the C interface has.
template <class T>
class Handle {
 public:
  // Empty, so that every call on it throws.
  Handle() = default;
  explicit Handle(std::shared_ptr<T> handle) : handle_(std::move(handle)) {}

  // For the C interface. It stays this object's to release.
  T* handle() const { return handle_.get(); }
  const std::shared_ptr<T>& shared() const { return handle_; }

 private:
  std::shared_ptr<T> handle_;
};

// A name or a label: a literal or a std::string, for the length of a call.
class Name {
 public:
  Name(const char* text) : text_(text) {}
  Name(const std::string& text) : text_(text.c_str()) {}

  const char* c_str() const { return text_; }

 private:
  const char* text_;
};

}  // namespace kerngraph
