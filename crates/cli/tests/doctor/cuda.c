// A stand-in for the driver and CUPTI, with the scenes that the tests play in it. With CUPTI
// defined it is that library. Without, it is a program, `./app scene`, or a library for Python.
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abi.h"

enum { BEGIN_CAPTURE = 1, SYNCHRONIZE, HOST_FUNCTION, MEMSET, INSTANTIATE, LAUNCH, STREAM, CALLS };
static const char *NAMES[CALLS] = {0, "cuStreamBeginCapture_v2", "cuStreamSynchronize", "cuLaunchHostFunc",
    "cuMemsetD8Async", "cuGraphInstantiateWithFlags", "cuGraphLaunch", "cuStreamCreate"};
extern void (*subscriber)(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *);
extern atomic_int enabled[CALLS];

#ifdef CUPTI
__typeof__(subscriber) subscriber;
atomic_int enabled[CALLS];

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, __typeof__(subscriber) callback, void *data) {
  if (getenv("PROFILER")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber = callback;
  return 0;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) enabled[id] = on;
  return 0;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  return domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= CALLS || !(*name = NAMES[id]);
}

#else

// These are macros so that the caller's own line is the innermost one.
#define WORDS(...) ((uintptr_t[]){__VA_ARGS__})
#define TELL(id, site, params, code)                                              \
  (enabled[id] ? subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id,                 \
                            &(CUpti_CallbackData){site, NAMES[id], params, &(int){code}, NULL, (CUcontext)0x1000}) \
               : (void)0)
// CUPTI goes wrong if a callback is switched off in the middle of its call.
#define CALL(id, params, code)    \
  do {                            \
    int was_on = enabled[id];     \
    TELL(id, 0, params, 0);       \
    assert(enabled[id] >= was_on); \
    TELL(id, 1, params, code);    \
  } while (0)

void start(void) {
  int (*inject)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
  if (inject) inject();
}

void break_capture(void) {
  CALL(BEGIN_CAPTURE, WORDS(0x10, 0), 0);
  CALL(SYNCHRONIZE, WORDS(0x10), 900);  // the fault
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, answered;
static atomic_int returned;
static pthread_t worker;
static const char *scene;

static int is(const char *name) { return !strcmp(scene, name); }

static void wait_for(uintptr_t stream) {
  TELL(SYNCHRONIZE, 0, WORDS(stream), 0);
  while (!returned) usleep(1000);
  TELL(SYNCHRONIZE, 1, WORDS(stream), 0);
}

// Its stream is the legacy one, which takes turns with the host function's.
static void *work(void *unused) {
  pthread_mutex_lock(&mutex);
  sem_post(&answered);
  sem_wait(&asked);
  if (is("slow")) {
    sleep(3);
  } else {
    CALL(MEMSET, WORDS(0, 0, 0, 0), 0);
    wait_for(0);
  }
  sem_post(&answered);
  pthread_mutex_unlock(&mutex);
  return NULL;
}

static void host_function(void *unused) {
  sem_post(&asked);
  if (is("join")) pthread_join(worker, NULL);
  if (is("mutex")) pthread_mutex_lock(&mutex);
  if (is("semaphore") || is("slow")) sem_wait(&answered);
  if (is("long")) sleep(8);
}

static void *run_host_function(void *params) {
  ((cuLaunchHostFunc_params *)params)->fn(NULL);
  returned = 1;
  return NULL;
}

static void queue_host_function(void) {
  static cuLaunchHostFunc_params params = {(CUstream)0x10, host_function};
  pthread_t thread;
  CALL(STREAM, WORDS((uintptr_t)&params.hStream, 0), 0);
  CALL(HOST_FUNCTION, &params, 0);
  pthread_create(&thread, NULL, run_host_function, &params);
  wait_for(0x10);
}

static void replay(int launches) {
  uintptr_t exec = 0x20;
  CALL(INSTANTIATE, WORDS((uintptr_t)&exec, 0x30, 0), 0);
  while (launches--) CALL(LAUNCH, WORDS(exec, 0x10), 0);
}

int main(int argc, char **argv) {
  scene = argv[1];
  start();
  if (is("clean")) {
    replay(10000);
    printf("%s\n", enabled[LAUNCH] ? "watched" : "unwatched");
  } else if (is("fork")) {
    if (!fork()) exit((replay(1), 0));
    wait(NULL);
  } else if (is("fault") || is("crash") || is("stay")) {
    break_capture();
    if (is("crash")) abort();
    if (is("stay")) pause();
  } else if (is("million")) {
    queue_host_function();
    replay(1000000);
    break_capture();
    char command[64];
    snprintf(command, sizeof command, "grep VmHWM /proc/%d/status", getppid());
    return system(command);
  } else {
    pthread_create(&worker, NULL, work, NULL);
    sem_wait(&answered);
    queue_host_function();
  }
}
#endif
