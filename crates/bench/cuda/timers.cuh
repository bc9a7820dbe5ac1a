// A chain in which each kernel lies between two event nodes that can be timed. Part of plain.cu.
struct EventNodes : Stencils {
  std::vector<cudaEvent_t> events;

  explicit EventNodes(const Bytes* inputs) : Stencils(inputs), events(2 * inputs[1].number()) {
    for (cudaEvent_t& event : events) CHECK(cudaEventCreate(&event));
    build([&] {
      for (size_t i = 0; i < events.size(); i += 2) {
        CHECK(cudaEventRecordWithFlags(events[i], stream, cudaEventRecordExternal));
        sweep(i / 2);
        CHECK(cudaEventRecordWithFlags(events[i + 1], stream, cudaEventRecordExternal));
      }
    });
  }

  ~EventNodes() override {
    destroy_graph();
    for (cudaEvent_t event : events) cudaEventDestroy(event);
  }

  // The result counts only if the last pair gives a time.
  void read(unsigned output, Bytes to) override {
    float milliseconds;
    CHECK(cudaEventElapsedTime(&milliseconds, events[events.size() - 2], events.back()));
    if (milliseconds <= 0) throw std::runtime_error("the events read no time");
    Bumps::read(output, to);
  }
};
EXPORT(EventNodes)
