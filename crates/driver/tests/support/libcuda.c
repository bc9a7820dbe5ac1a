// A stand-in for libcuda, with just enough to open a context and to fail in chosen ways.
// The test that builds it sets its behaviour with -D.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef VERSION
#define VERSION 13000
#endif
#ifndef VERSION_CODE
#define VERSION_CODE 0
#endif
#ifndef INIT_CODE
#define INIT_CODE 0
#endif
#ifndef LOAD_CODE
#define LOAD_CODE 0
#endif
// Whether a cubin loads in spite of LOAD_CODE.
#ifndef TAKES_CUBINS
#define TAKES_CUBINS 0
#endif
// A module that holds this text does not compile.
#ifndef REFUSED_TEXT
#define REFUSED_TEXT "no module holds this"
#endif
#ifndef UPDATE_CODE
#define UPDATE_CODE 0
#endif
#ifndef FAULT_CODE
#define FAULT_CODE 700
#endif
// How much of MEMORY the pool of graphs holds until it is trimmed.
#ifndef POOLED
#define POOLED 0
#endif
#ifndef MEMORY
#define MEMORY 1000
#endif
// Whether it prints what it is asked for, the code that it loads and the graphs that it builds.
#ifndef TRACE
#define TRACE 0
#endif

// What the tests read back.
int latest_asked, retains, pushes;
_Thread_local int depth;
_Atomic int trims, trims_during_frees, destroyed, frees_after_destroy;

static char context;
static char messages[1024];

static int succeed(void) { return 0; }
static int init(unsigned flags) { return INIT_CODE; }
static int count(int *n) { *n = 2; return 0; }
static int name(char *text, int size, int device) { snprintf(text, size, "Mock"); return 0; }
static int retain(void **out, int device) { *out = &context; retains++; return 0; }
static int release(int device) { retains--; return 0; }
static int current(void **out) { *out = depth ? &context : NULL; return 0; }
static int push(void *in) { pushes++; depth++; return 0; }
static int pop(void **out) { depth--; return 0; }
static int memory(size_t *free, size_t *total) { *free = MEMORY; *total = 4 * MEMORY; return 0; }
static int error_name(int code, const char **text) { *text = "CUDA_ERROR_MOCK"; return 0; }
static int error_text(int code, const char **text) { *text = "mock failure"; return 0; }
static int update(void) { return UPDATE_CODE; }

// Compute capability 9.0, and limits that admit a small launch.
static int attribute(int *value, int which, int device) {
  *value = which == 75 ? 9 : which == 76 ? 0 : 1024;
  return 0;
}

static int function_attribute(int *value, int which, void *function) {
  *value = which == 0 ? 1024 : 0;
  return 0;
}

static int allocate_pinned(void **memory, size_t bytes, unsigned flags) {
  return bytes > MEMORY || posix_memalign(memory, 4096, bytes) ? 2 : 0;
}

static int instantiate(void) {
  if (TRACE) fputs("mock instantiates\n", stderr);
  return 0;
}

static int allocate(unsigned long long *address, size_t bytes) {
  *address = 256;
  return !depth ? 201 : bytes == 0 ? 1 : bytes > MEMORY - (trims ? 0 : POOLED) ? 2 : 0;
}

// A free of address 1 is slow.
static _Atomic int freeing;
static int free_memory(unsigned long long address) {
  freeing++;
  frees_after_destroy += destroyed > 0;
  if (address == 1) usleep(2000);
  freeing--;
  return 0;
}

static int destroy(void) { destroyed++; return 0; }

static int trim(void) {
  trims++;
  trims_during_frees += freeing;
  return 0;
}

// An address of 0x1000 to 0x6fff is, by its page: this GPU's, another's, a peer's, pinned, and the
// host's and the device's address for memory that has two. From MANAGED on, memory is managed.
#define MANAGED 0x100000
static int pointer(unsigned n, int *which, void **values, unsigned long long address) {
  unsigned long long page = address >> 12, on_host = page == 4 || page == 5 ? address : 0;
  unsigned long long on_device = page == 2 ? 0 : page == 5 ? address + 0x1000 : address;
  if (page == 6) on_host = address - 0x1000;
  for (unsigned i = 0; i < n; i++) {
    if (which[i] == 2) *(unsigned *)values[i] = page > 6 ? 0 : on_host ? 1 : 2;
    if (which[i] == 3) *(unsigned long long *)values[i] = on_device;
    if (which[i] == 4) *(unsigned long long *)values[i] = on_host;
    if (which[i] == 8) *(unsigned *)values[i] = address >= MANAGED;
    if (which[i] == 9) *(int *)values[i] = page == 2 || page == 3;
  }
  return 0;
}

// The start of a CUDA_MEMCPY3D.
struct end { size_t place[4]; int type; void *host; unsigned long long device; void *unused[2]; size_t sides[2]; };

// As a system without concurrent managed access does, it refuses managed memory as "unified".
static int check_copy(const struct end ends[2]) {
  for (int i = 0; i < 2; i++)
    if (ends[i].type != (ends[i].device >= MANAGED ? 2 : 4)) return 1;
  return 0;
}

static int add_copy(void **node, void *graph, void *deps, size_t n, const struct end *ends) { return check_copy(ends); }
static int set_copy(void *executable, void *node, const struct end *ends) { return check_copy(ends); }

static int load(void **module, const void *image, unsigned n, int *options, void **values) {
  if (TRACE) fprintf(stderr, "mock loads\n%s\n", (const char *)image);
  if (TAKES_CUBINS && *(const char *)image == 0x7f) return 0;
  int code = strstr(image, REFUSED_TEXT) ? 218 : LOAD_CODE;
  if (code) snprintf(values[0], (size_t)values[1], "line 1: mock complaint");
  return code;
}

static int synchronize(void) {
  unsigned long thread = pthread_self();
  snprintf(messages, sizeof messages,
           "[10:00:00.000][%lu][CUDA][E] the mock's reason\n"
           "[10:00:00.000][%lu][CUDA][E] Returning %d (CUDA_ERROR_MOCK) from cuCtxSynchronize\n",
           thread, thread, FAULT_CODE);
  return FAULT_CODE;
}

static int dump(unsigned *iterator, char *buffer, size_t *size, unsigned flags) {
  *size = snprintf(buffer, *size, "%s", messages);
  return 0;
}

static const struct { const char *name; void *function; } entries[] = {
    {"cuInit", init}, {"cuDeviceGetCount", count}, {"cuDeviceGetName", name},
    {"cuDeviceGetAttribute", attribute}, {"cuDevicePrimaryCtxRetain", retain},
    {"cuDevicePrimaryCtxRelease", release}, {"cuCtxGetCurrent", current},
    {"cuCtxPushCurrent", push}, {"cuCtxPopCurrent", pop}, {"cuMemGetInfo", memory},
    {"cuGetErrorName", error_name}, {"cuGetErrorString", error_text}, {"cuMemAlloc", allocate},
    {"cuModuleLoadDataEx", load}, {"cuCtxSynchronize", synchronize}, {"cuLogsDumpToMemory", dump},
    {"cuFuncGetAttribute", function_attribute}, {"cuMemHostAlloc", allocate_pinned},
    {"cuGraphInstantiateWithFlags", instantiate}, {"cuGraphExecKernelNodeSetParams", update},
    {"cuPointerGetAttributes", pointer}, {"cuMemFree", free_memory}, {"cuDeviceGraphMemTrim", trim},
    {"cuGraphExecDestroy", destroy}, {"cuGraphAddMemcpyNode", add_copy},
    {"cuGraphExecMemcpyNodeSetParams", set_copy},
};

int cuDriverGetVersion(int *version) { *version = VERSION; return VERSION_CODE; }

int cuGetProcAddress(const char *symbol, void **function, int version, unsigned long long flags) {
  if (TRACE) fprintf(stderr, "mock resolves %d %s\n", version, symbol);
  if (version > latest_asked) latest_asked = version;
  *function = succeed;
  for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
    if (!strcmp(symbol, entries[i].name)) *function = entries[i].function;
  return 0;
}
