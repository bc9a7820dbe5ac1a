// Records the blocks that a framework's memory pool gives out and takes back, of which CUDA hears
// nothing.
#include "recorder.h"

#include <errno.h>
#include <link.h>

static atomic_bool follows_pytorch, follows_cupy;

static int look_at(struct dl_phdr_info *module, size_t size, void *has_cupy) {
  (void)size;
  if (!follows_pytorch && strstr(module->dlpi_name, "/libc10_cuda")) follows_pytorch = follow_pytorch(module);
  if (!follows_cupy && strstr(module->dlpi_name, "/cupy/cuda/memory.")) *(bool *)has_cupy = true;
  return 0;
}

void follow_frameworks(uint64_t address, size_t bytes) {
  bool has_cupy = false;
  dl_iterate_phdr(look_at, &has_cupy);
  if (!has_cupy || !python_stack_id(1) || atomic_exchange(&follows_cupy, true)) return;
  // The hook comes too late for CuPy's first block, which is all of this allocation.
  if (follow_cupy()) record_block_taken("cupy", address, bytes);
}

// Every operation on tensors takes and releases blocks, so most of them get a short stack or none.
static uint64_t short_stack(Rate *rate) {
  bool rare = is_rare(rate);
  uint64_t stack = python_stack_id(rare ? PYTHON_DEPTH : 6);
  return stack || !rare ? stack : stack_id();
}

static void record_block(Rate *rate, const char *pattern, uint64_t address, uint64_t bytes, const char *framework) {
  if (!recording) return;
  int saved_errno = errno;
  uint64_t stack = rate ? short_stack(rate) : 0;
  Line line;
  begin_line(&line);
  put(&line, "'thread':#,'stack':#,'what':", thread_id(), stack);
  put(&line, pattern, address, bytes, U(framework));
  end_line(&line);
  launches_matter_again();
  errno = saved_errno;
}

void record_block_taken(const char *framework, uint64_t address, uint64_t bytes) {
  static Rate rate;
  record_block(&rate, "{'block_taken':{'address':#,'bytes':#,'framework':$}}", address, bytes, framework);
}

void record_block_released(uint64_t address) {
  static Rate rate;
  record_block(captures > 0 || has_executables() ? &rate : NULL, "{'block_released':{'address':#}}", address, 0, NULL);
}
