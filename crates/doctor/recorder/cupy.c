// Follows CuPy's memory pools, through a `cupy.cuda.MemoryHook` whose methods are C functions.
//
// A hook belongs to one thread. The interpreter runs the installation on its main thread, as a
// pending call, which may be asked for without the interpreter lock. All calls are of its stable ABI.
#include "recorder.h"

#include <dlfcn.h>

typedef void *Object;

#define PYTHON_CALLS(X)                                                                       \
  X(int, Py_AddPendingCall, int (*)(void *), void *) X(void, Py_DecRef, Object)               \
  X(Object, Py_BuildValue, const char *, ...) X(void, PyErr_Clear, void)                      \
  X(Object, PyImport_GetModuleDict, void) X(Object, PyDict_GetItemString, Object, const char *) \
  X(Object, PyObject_GetAttrString, Object, const char *)                                     \
  X(Object, PyObject_CallFunction, Object, const char *, ...)                                 \
  X(Object, PyObject_CallMethod, Object, const char *, const char *, ...)                     \
  X(Object, PyCFunction_NewEx, void *, Object, Object) X(unsigned long long, PyLong_AsUnsignedLongLong, Object)
#define X(result, name, ...) static result (*name)(__VA_ARGS__);
PYTHON_CALLS(X)
#undef X
static Object type_of_types;

static uint64_t number(Object keywords, const char *name) {
  Object value = keywords ? PyDict_GetItemString(keywords, name) : NULL;
  uint64_t found = value ? PyLong_AsUnsignedLongLong(value) : 0;
  if (found != UINT64_MAX) return found;
  PyErr_Clear();
  return 0;
}

// The address is 0 if the allocation has failed.
static Object taken(Object unbound, Object positional, Object keywords) {
  (void)unbound, (void)positional;
  uint64_t address = number(keywords, "mem_ptr");
  if (address) record_block_taken("cupy", address, number(keywords, "mem_size"));
  return Py_BuildValue("");
}

static Object released(Object unbound, Object positional, Object keywords) {
  (void)unbound, (void)positional;
  record_block_released(number(keywords, "mem_ptr"));
  return Py_BuildValue("");
}

// Returns 0 whatever happens, or the program would get an exception.
static int install(void *unused) {
  enum { TAKES_KEYWORDS = 3 };
  static struct {
    const char *name;
    Object (*function)(Object, Object, Object);
    int flags;
    const char *documentation;
  } methods[] = {{"malloc_postprocess", taken, TAKES_KEYWORDS}, {"free_preprocess", released, TAKES_KEYWORDS}};
  (void)unused;
  Object module = PyDict_GetItemString(PyImport_GetModuleDict(), "cupy.cuda.memory_hook");
  Object base = module ? PyObject_GetAttrString(module, "MemoryHook") : NULL, type = NULL;
  if (base)
    type = PyObject_CallFunction(type_of_types, "s(N){sssNsN}", "DoctorHook", base, "name", "kerngraph doctor",
                                 methods[0].name, PyCFunction_NewEx(&methods[0], NULL, NULL),
                                 methods[1].name, PyCFunction_NewEx(&methods[1], NULL, NULL));
  Object hook = type ? PyObject_CallFunction(type, NULL) : NULL;
  if (hook) Py_DecRef(PyObject_CallMethod(hook, "__enter__", NULL));
  PyErr_Clear();
  return 0;
}

bool follow_cupy(void) {
#define X(result, name, ...) if (!(name = dlsym(RTLD_DEFAULT, #name))) return false;
  PYTHON_CALLS(X)
#undef X
  type_of_types = dlsym(RTLD_DEFAULT, "PyType_Type");
  return type_of_types && !Py_AddPendingCall(install, NULL);
}
