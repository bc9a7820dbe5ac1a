// Prints the driver calls that the recorder watches, and those of its arguments that it does not know.
#include "recorder.h"

#include <stdio.h>

int main(int argc, char **argv) {
  for (const Watched *call = STREAM_CALLS; call->name; call++) printf("watched %s\n", call->name);
  for (const Watched *call = GRAPH_CALLS; call->name; call++) printf("watched %s\n", call->name);
  for (int at = 1; at < argc; at++)
    if (is_unknown(argv[at])) printf("unknown %s\n", argv[at]);
}
