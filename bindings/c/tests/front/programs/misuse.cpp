// Launches that must not compile. Each comment gives words that the compiler must say about its
// line.
#include <kerngraph.hpp>

using namespace kerngraph;

struct Pair {
  int a, b;
};

void misuse(Graph& g, Kernel k, Shape s, Buffer<float> x, Param<int> n, float* raw) {
  g.launch(k.typed<float*, int>(), s, update(x));  // another number of arguments
  g.launch(k.typed<double*>(), s, update(x));      // not a pointer to this buffer's elements
  g.launch(k.typed<int*>(), s, read(x));           // not a pointer to this buffer's elements
  g.launch(k.typed<long>(), s, n);                 // has another type than this argument
  g.launch(k.typed<const int*>(), s, x);           // not a pointer to this buffer's elements
  g.launch(k.typed<void*>(), s, raw);              // pass memory as read(x)
  g.launch(k.typed<Pair>(), s, 1.5);               // does not convert to the kernel's parameter
  g.launch(k, s, x.size());                        // a Size as size.to<int>()
}
