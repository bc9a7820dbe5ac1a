// The C interface at work: on the reference device, or with the argument `gpu` on a GPU.
#include "expect.h"

// add(unsigned* x, unsigned n, unsigned amount)
static const char ADD[] =
    ".version 7.4\n.target sm_70\n.address_size 64\n"
    ".visible .entry add(.param .u64 x, .param .u32 n, .param .u32 amount) {\n"
    "  .reg .u32 i, count, v, step; .reg .u64 at; .reg .pred inside;\n"
    "  ld.param.u64 at, [x]; ld.param.u32 count, [n]; ld.param.u32 step, [amount];\n"
    "  mov.u32 i, %tid.x; setp.lt.u32 inside, i, count; mad.wide.u32 at, i, 4, at;\n"
    "  @inside ld.u32 v, [at]; add.u32 v, v, step; @inside st.u32 [at], v;\n"
    "  ret;\n}\n";

static kg_device *device;
static kg_kernel *add;

static kg_status add_twin(void *data, kg_call *call) {
  uint32_t *x = call->args[0], n = *(uint32_t *)call->args[1];
  (void)data;
  EXPECT(call->count == 3 && call->bytes[0] == 4 * n && call->grid[0] == 1 &&
         call->block[0] == 256);
  for (uint32_t i = 0; i < n; i++) x[i] += *(uint32_t *)call->args[2];
  return KG_OK;
}

static void launch_add(kg_graph *g, kg_buffer *x, kg_arg amount) {
  kg_formula *len;
  OK(kg_buffer_size(x, &len));
  kg_shape shape = kg_linear(kg_formula_size(len));
  kg_arg args[] = {kg_update(x), kg_size_arg(kg_formula_size(len), KG_U32), amount};
  OK(kg_graph_launch(g, add, &shape, args, 3));
  RELEASE(len);
}

static kg_buffer *words(size_t count) {
  kg_buffer *made;
  OK(kg_buffer_zeros(device, "words", KG_U32, count, &made));
  return made;
}

static uint32_t word(kg_buffer *buffer, size_t index) {
  uint32_t value;
  OK(kg_buffer_download(buffer, index, &value, 1));
  return value;
}

static kg_status append(void *data, kg_call *call) {
  *(uint32_t *)data = *(uint32_t *)data * 10 + *(uint32_t *)call->args[0];
  return KG_OK;
}

static void a_loop_tests_a_parameter_and_is_timed(void) {
  kg_buffer *x = words(1), *hit = words(1), *trips;
  kg_graph *g;
  kg_param *bound;
  kg_condition *below;
  kg_loop *how;
  kg_executable *count;
  uint32_t emitted = 0;
  OK(kg_buffer_pinned(device, NULL, KG_U64, 1, &trips));
  OK(kg_graph_new("count", &g));
  OK(kg_graph_param(g, "bound", KG_U32, kg_u32(3), &bound));
  OK(kg_condition_compare(x, KG_LT, kg_param_arg(bound), &below));
  OK(kg_loop_while(below, &how));
  kg_loop_max_trips(how, 4);
  kg_loop_expect_trips(how, 3);
  kg_loop_count_into(how, trips);
  kg_loop_hit_limit_into(how, hit);
  kg_graph_loop(g, how);
  kg_graph_timed(g, "bump");
  launch_add(g, x, kg_u32(1));
  kg_graph_end(g);
  kg_graph_emit(g, "log", x, append, &emitted, NULL);
  kg_graph_end(g);
  kg_graph_label(g, "climb");
  OK(kg_graph_compile(g, device, NULL, &count));
  RELEASE(g, how, below);

  OK(kg_executable_run(count, NULL, KG_NO_LIMIT));
  EXPECT(word(x, 0) == 3 && word(hit, 0) == 0 && emitted == 123);
  kg_run *run;
  OK(kg_executable_set(count, bound, kg_u32(100)));
  OK(kg_executable_launch(count, NULL, &run));
  OK(kg_run_wait(run, 30));
  EXPECT(word(x, 0) == 7 && word(hit, 0) == 1 && emitted == 1234567);
  void *pinned;
  size_t len;
  OK(kg_buffer_memory(trips, &pinned, &len));
  EXPECT(*(uint64_t *)pinned == 4 && len == 1);

  kg_timings *timings;
  kg_statistics it = KG_INIT(kg_statistics);
  OK(kg_executable_timings(count, &timings));
  OK(kg_timings_find(timings, KG_TIMINGS_REGIONS, "bump", &it));
  EXPECT(it.count == 7 && it.least <= it.median && it.median <= it.most && it.most < it.total);
  EXPECT(it.min == it.least && it.max == it.most);
  OK(kg_timings_get(timings, KG_TIMINGS_LOOPS, 0, &it));
  EXPECT(!strcmp(it.label, "climb") && it.recent_count == 2 && it.recent[0] == 3 &&
         it.recent[1] == 4);
  RELEASE(timings, run, count, bound, x, hit, trips);
}

static void a_call_binds_slots_and_parameters(void) {
  kg_graph *inner, *g;
  kg_param *amount, *n;
  kg_buffer *target, *x = words(4), *whole, *front;
  kg_formula *twice;
  kg_binding *bindings[2];
  kg_executable *outer;
  OK(kg_graph_new("inner", &inner));
  OK(kg_graph_param(inner, "amount", KG_U32, kg_none(), &amount));
  OK(kg_graph_slot(inner, "target", KG_U32, 4, &target));
  launch_add(inner, target, kg_param_arg(amount));

  OK(kg_graph_new("outer", &g));
  OK(kg_graph_slot(g, "whole", KG_U32, 4, &whole));
  OK(kg_graph_param_in(g, "n", KG_I32, kg_i32(0), kg_i32(2), kg_i32(1), &n));
  OK(kg_formula_new(kg_param_size(n), KG_MULTIPLY, 2, &twice));
  OK(kg_buffer_slice(whole, 0, kg_formula_size(twice), &front));
  OK(kg_binding_slot(target, whole, &bindings[0]));
  OK(kg_binding_param(amount, kg_u32(10), &bindings[1]));
  kg_graph_call(g, inner, bindings, 2);
  launch_add(g, front, kg_u32(1));
  kg_options plain = KG_INIT(kg_options);
  plain.disabled = KG_OPTIMIZE_ALL;
  OK(kg_graph_compile(g, device, &plain, &outer));
  OK(kg_executable_bind(outer, whole, x));
  OK(kg_executable_launch(outer, NULL, NULL));
  EXPECT(word(x, 1) == 11 && word(x, 2) == 10);
  EXPECT(kg_executable_set(outer, n, kg_i32(3)) == KG_INVALID_INPUT);
  RELEASE(inner, g, amount, n, target, x, whole, front, twice, bindings[0], bindings[1], outer);
}

// Gets a parameter, a buffer to write and one to read, which is not the order that Rust gets them
// in.
static kg_status scale_and_choose(void *data, kg_call *call) {
  (void)data;
  EXPECT(call->count == 3 && call->bytes[0] == sizeof(double) && call->bytes[2] == 4);
  *(uint32_t *)call->args[1] = (uint32_t)(*(double *)call->args[0] * *(uint32_t *)call->args[2]);
  call->result = 2;
  return KG_OK;
}

static void the_host_picks_an_arm_and_its_data_lives_as_long_as_the_executable(void) {
  kg_buffer *from = words(1), *to = words(1);
  kg_graph *g;
  kg_param *factor;
  kg_condition *pick;
  kg_executable *choose;
  int destroyed = 0;
  OK(kg_buffer_upload(from, 0, &(uint32_t){4}, 1));
  OK(kg_graph_new("choose", &g));
  OK(kg_graph_param(g, "factor", KG_F64, kg_f64(2.5), &factor));
  kg_arg args[] = {kg_param_arg(factor), kg_write(to), kg_read(from)};
  OK(kg_condition_host("pick", args, 3, scale_and_choose, &destroyed, count_call, &pick));
  kg_graph_switch(g, pick);
  for (uint32_t arm = 0; arm < 4; arm++) {
    if (arm > 0) kg_graph_next_arm(g);
    launch_add(g, to, kg_u32(100 * arm));
  }
  kg_graph_end(g);
  OK(kg_graph_compile(g, device, NULL, &choose));
  RELEASE(g, pick, factor, from);
  OK(kg_executable_run(choose, NULL, KG_NO_LIMIT));
  EXPECT(word(to, 0) == 210 && destroyed == 0);
  RELEASE(choose, to);
  EXPECT(destroyed == 1);
}

static void overlapping_borrows_are_ordered_and_their_owners_released(void) {
  kg_buffer *x = words(3), *parts[2];
  kg_graph *g;
  kg_executable *overlap;
  void *start;
  size_t len;
  int released = 0;
  OK(kg_buffer_memory(x, &start, &len));
  OK(kg_graph_new("overlap", &g));
  for (uint32_t i = 0; i < 2; i++)
    OK(kg_buffer_borrow(device, NULL, KG_U32, (uint32_t *)start + i, 2, &released, count_call,
                        &parts[i]));
  for (uint32_t i = 0; i < 20; i++) {
    kg_graph_fill(g, parts[0], kg_u32(i));
    launch_add(g, parts[1], kg_u32(1));
  }
  OK(kg_graph_compile(g, device, NULL, &overlap));
  RELEASE(g, parts[0], parts[1]);
  OK(kg_executable_run(overlap, NULL, KG_NO_LIMIT));
  EXPECT(word(x, 0) == 19 && word(x, 1) == 20 && word(x, 2) == 20 && released == 0);
  RELEASE(overlap, x);
  EXPECT(released == 2);
}

static void structs_are_sliced_by_element_and_transferred_on_a_stream(void) {
  typedef struct {
    double weight;
    uint32_t from, to;
  } edge;
  edge edges[3] = {{0.5, 1, 2}, {1.5, 3, 4}, {2.5, 5, 6}}, back[3];
  kg_buffer *all, *first, *last;
  kg_stream *stream;
  CUstream_st *raw;
  kg_graph *g;
  kg_executable *move;
  kg_download *download;
  OK(kg_stream_new(device, &raw, &stream));
  OK(kg_buffer_zeros(device, "edges", KG_STRUCT(edge), 3, &all));
  OK(kg_buffer_slice(all, 0, 1, &first));
  OK(kg_buffer_slice(all, 2, 3, &last));
  OK(kg_graph_new("move", &g));
  kg_graph_copy(g, first, last);
  OK(kg_graph_compile(g, device, NULL, &move));
  OK(kg_buffer_queue_upload(all, raw, edges, 3));
  OK(kg_executable_launch(move, raw, NULL));
  OK(kg_buffer_queue_download(all, raw, &download));
  OK(kg_stream_synchronize(stream));
  bool done = false;
  OK(kg_download_poll(download, &done));
  OK(kg_download_wait(download, back, 3));
  EXPECT(done && back[0].weight == 2.5 && back[0].to == 6 && back[1].from == 3);
  EXPECT(kg_download_wait(download, back, 3) == KG_INVALID_INPUT);
  RELEASE(download, move, g, all, first, last, stream);
}

int main(int argc, char **argv) {
  bool on_gpu = argc > 1 && !strcmp(argv[1], "gpu");
  for (uint32_t old = 0; old < 2; old++) {
    kg_device_options options = KG_INIT(kg_device_options);
    options.driver_major = 11 * old;
    options.driver_minor = 4 * old;
    OK(on_gpu ? kg_device_cuda(0, &options, &device) : kg_device_reference(&options, &device));
    kg_device_info info = KG_INIT(kg_device_info);
    OK(kg_device_describe(device, &info));
    EXPECT(info.is_reference == !on_gpu && (!old || info.driver_major == 11) &&
           info.multiprocessors > 0);
    kg_module *module;
    kg_kernel *bare;
    OK(kg_module_load(device, ADD, sizeof ADD, &module));
    OK(kg_module_kernel(module, "add", &bare));
    OK(kg_kernel_with_twin(bare, add_twin, NULL, NULL, &add));
    RELEASE(module, bare);

    a_loop_tests_a_parameter_and_is_timed();
    a_call_binds_slots_and_parameters();
    the_host_picks_an_arm_and_its_data_lives_as_long_as_the_executable();
    overlapping_borrows_are_ordered_and_their_owners_released();
    structs_are_sliced_by_element_and_transferred_on_a_stream();
    refusals(device, add);
    RELEASE(add, device);
  }
  printf("kerngraph %s: passed\n", kg_version());
  return 0;
}
