// Lets the command ask each thread for its stack, just before it ends a program whose time is up.
//
// Little of this is safe in a signal's handler. A thread that is caught at a bad moment may hang or
// crash, but the program is about to be ended, and has no handler unless there is a timeout.
#include "recorder.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

static void answer(int signal) {
  (void)signal;
  if (self.writing) return;
  int saved_errno = errno;
  const char *call = self.runtime_call ? self.runtime_call : self.in_driver_call ? self.driver_call : "";
  uint64_t stack = stack_id();
  Line line;
  begin_line(&line);
  put(&line, "'thread':#,'call':$,'stack':#,'what':'interrupted'", thread_id(), U(call), stack);
  end_line(&line);
  // The signal has cut short any sleep. The thread should not run on before the program is ended.
  nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
  errno = saved_errno;
}

void answer_at_timeout(void) {
  int signal = SIGRTMAX - 3;
  struct sigaction before, action = {.sa_handler = answer, .sa_flags = SA_RESTART};
  if (!getenv("KERNGRAPH_DOCTOR_TIMEOUT") || sigaction(signal, NULL, &before) || before.sa_handler != SIG_DFL) return;
  if (!sigaction(signal, &action, NULL)) record(NULL, NO_STACK, "{'answers':{'signal':#}}", signal);
}
