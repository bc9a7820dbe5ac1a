// What the C interface says to mistakes.
#include "expect.h"

// The call fails with this status, and its message has these words and this line.
#define FAILS(call, status, words) EXPECT((call) == (status) && says(words) && says_line(__LINE__))
#define REFUSED(call, words) FAILS(call, KG_INVALID_INPUT, words)

static bool says(const char *words) { return strstr(kg_error_message(), words) != NULL; }

static bool says_line(int line) {
  char place[32];
  snprintf(place, sizeof place, "refusals.c:%d,", line);
  return says(place);
}

static kg_device *device;
static kg_buffer *x;

static void bad_handles(void) {
  kg_buffer *made = x, *gone;
  int local;
  REFUSED(kg_buffer_zeros(NULL, "x", KG_U8, 1, &made), "`device` is null: pass a live kg_device");
  EXPECT(made == NULL && says("in kg_buffer_zeros"));
  REFUSED(kg_buffer_zeros((kg_device *)x, "x", KG_U8, 1, &made), "`device` is a kg_buffer");
  REFUSED(kg_buffer_zeros((kg_device *)&local, "x", KG_U8, 1, &made), "is not a handle");
  REFUSED(kg_buffer_zeros(device, "x", KG_U8, 1, NULL), "`out` is null");
  OK(kg_buffer_zeros(device, NULL, KG_U8, 0, &gone));
  RELEASE(gone, NULL);
  REFUSED(kg_buffer_slice(gone, 0, 0, &made), "`buffer` has been released");
  REFUSED(kg_release(gone), "release each handle once");
  EXPECT(!*kg_text_chars((kg_text *)x));
}

static void bad_values(void) {
  kg_buffer *made;
  kg_condition *condition;
  kg_graph *g;
  kg_module *module;
  uint32_t two[2];
  REFUSED(kg_buffer_zeros(device, NULL, 99, 1, &made), "is not a kg_type");
  FAILS(kg_buffer_zeros(device, NULL, KG_F64, SIZE_MAX, &made), KG_OUT_OF_MEMORY, "use fewer");
  REFUSED(kg_buffer_slice(x, 0, (kg_size)-3, &made), "`end` is -3");
  REFUSED(kg_buffer_slice(x, 0, kg_param_size(NULL), &made), "`end` is null");
  REFUSED(kg_buffer_cast(x, KG_F64, &made), "not whole elements of 8 bytes");
  REFUSED(kg_buffer_download(x, 0, two, 2), "out of bounds for a buffer of 1");
  REFUSED(kg_buffer_download(x, SIZE_MAX, two, 2), "out of bounds");
  REFUSED(kg_buffer_upload(x, 0, NULL, 1), "`from` is null");
  REFUSED(kg_buffer_borrow(device, NULL, KG_U8, NULL, 4, NULL, NULL, &made), "not null");
  REFUSED(kg_condition_compare(x, KG_GT, kg_f32(1), &condition), "is KG_F32: it must be KG_U32");
  REFUSED(kg_condition_compare(x, 77, kg_u32(1), &condition), "77 is not known");
  REFUSED(kg_condition_compare(x, KG_GT, kg_read(x), &condition), "`bound` is a buffer");
  REFUSED(kg_graph_new(NULL, &g), "`name` is null");
  FAILS(kg_module_load(device, "nonsense", 8, &module), KG_COMPILE, ".version");
}

static void transfers_within_a_buffer(void) {
  kg_buffer *pinned;
  void *start;
  size_t count;
  OK(kg_buffer_pinned(device, NULL, KG_U32, 4, &pinned));
  OK(kg_buffer_memory(pinned, &start, &count));
  uint32_t *own = start;
  REFUSED(kg_buffer_upload(pinned, 1, own, 2), "`from` overlaps the 2 elements");
  REFUSED(kg_buffer_download(pinned, 0, own + 1, 2), "`to` overlaps the 2 elements");
  REFUSED(kg_buffer_queue_upload(pinned, NULL, own, count), "`from` overlaps the 4 elements");
  own[1] = 7;
  OK(kg_buffer_upload(pinned, 2, own, 2));
  EXPECT(own[3] == 7);
  RELEASE(pinned);
}

static void structs_of_other_versions(void) {
  kg_device *other;
  struct {
    kg_device_options known;
    uint64_t later;
  } newer = {{sizeof newer, 12, 2, 0}, 0};
  OK(kg_device_reference(&newer.known, &other));
  struct {
    kg_device_info known;
    uint64_t later;
  } info = {{.struct_size = sizeof info}, 7};
  OK(kg_device_describe(other, &info.known));
  EXPECT(info.known.driver_minor == 2 && info.later == 0 && info.known.struct_size == sizeof info);
  info.known.struct_size = offsetof(kg_device_info, driver_major);
  OK(kg_device_describe(device, &info.known));
  EXPECT(info.known.driver_minor == 2 && *info.known.name);
  RELEASE(other);
  newer.later = 1;
  REFUSED(kg_device_reference(&newer.known, &other), "this version of the library lacks");
  newer.known.struct_size = 0;
  REFUSED(kg_device_reference(&newer.known, &other), "set it to the `sizeof`");
}

static kg_status fail_with_cause(void *data, kg_call *call) {
  (void)call;
  return kg_fail_with("the disk is full", data, count_call);
}

static void an_ignored_failure_is_not_a_lost_step(void) {
  kg_graph *g, *outer;
  kg_executable *made;
  int destroyed = 0;
  OK(kg_graph_new("lossy", &g));
  OK(kg_graph_new("outer", &outer));
  const int line = __LINE__ + 1;
  kg_graph_host(g, "step", (kg_arg[]){kg_read(NULL)}, 1, fail_with_cause, &destroyed, count_call);
  kg_graph_host(NULL, "step", NULL, 0, fail_with_cause, &destroyed, count_call);
  REFUSED(kg_graph_host(g, "step", NULL, 0, NULL, &destroyed, count_call), "`function` is null");
  EXPECT(destroyed == 3);
  REFUSED(kg_graph_compile(g, device, NULL, &made), "`args[0]` is null");
  EXPECT(says_line(line));
  REFUSED(kg_graph_call(outer, g, NULL, 0), "`called` is incomplete");
  RELEASE(g, outer);
}

static void mistakes_have_their_lines(kg_kernel *add) {
  kg_graph *g;
  kg_executable *made;
  kg_shape wide = kg_blocks(1, 2048), one = kg_blocks(1, 1);
  kg_arg args[] = {kg_update(x), kg_u32(1), kg_u32(1)};
  OK(kg_graph_new("wrong", &g));
  const size_t line = __LINE__ + 1;
  OK(kg_graph_launch(g, add, &one, args, 2));
  OK(kg_graph_launch(g, add, &wide, args, 3));
  OK(kg_graph_label(g, "wide"));
  EXPECT(kg_graph_compile(g, device, NULL, &made) == KG_GRAPH);
  kg_mistake it = KG_INIT(kg_mistake);
  EXPECT(kg_error_mistake(0, &it) && it.line == line && strstr(it.file, "refusals.c"));
  EXPECT(kg_error_mistake(1, &it) && it.line == line + 1 && !strcmp(it.label, "wide"));
  EXPECT(strstr(it.message, "2048") && *it.help && !kg_error_mistake(9, &it));
  REFUSED(kg_device_launch(device, NULL, add, &wide, args, 3), "2048");
  REFUSED(kg_device_launch(device, NULL, add, NULL, args, 3), "`shape` is null");
  RELEASE(g);
}

static kg_status run_again(void *data, kg_call *call) {
  (void)call;
  return kg_executable_run(*(kg_executable **)data, NULL, KG_NO_LIMIT);
}

static kg_status release_own_executable(void *data, kg_call *call) {
  (void)call;
  return kg_release(*(kg_executable **)data);
}

static kg_status just_fail(void *data, kg_call *call) {
  (void)data, (void)call;
  return 42;
}

// Runs a graph of one host step, whose data is the executable unless it is given.
static kg_status run_step(kg_function function, void *data) {
  kg_graph *g;
  kg_executable *own;
  OK(kg_graph_new("one step", &g));
  kg_graph_host(g, "step", NULL, 0, function, data ? data : &own, NULL);
  OK(kg_graph_compile(g, device, NULL, &own));
  kg_status status = kg_executable_run(own, NULL, KG_NO_LIMIT);
  RELEASE(g, function == release_own_executable ? NULL : own);
  return status;
}

static void host_steps_that_misbehave(void) {
  int destroyed = 0;
  EXPECT(run_step(fail_with_cause, &destroyed) == KG_CALLBACK &&
         says("`step` failed: the disk is full"));
  EXPECT(kg_error_cause(count_call) == &destroyed && kg_error_cause(free) == NULL &&
         destroyed == 0);
  kg_error_clear();
  EXPECT(destroyed == 1 && !*kg_error_message());
  EXPECT(run_step(just_fail, NULL) == KG_CALLBACK && says("it returned 42"));
  EXPECT(run_step(run_again, NULL) == KG_CALLBACK && says("is in use by another call"));
  OK(run_step(release_own_executable, NULL));
}

void refusals(kg_device *on, kg_kernel *add) {
  device = on;
  OK(kg_buffer_zeros(device, "x", KG_U32, 1, &x));
  bad_handles();
  bad_values();
  transfers_within_a_buffer();
  structs_of_other_versions();
  an_ignored_failure_is_not_a_lost_step();
  mistakes_have_their_lines(add);
  host_steps_that_misbehave();
  RELEASE(x);
}
