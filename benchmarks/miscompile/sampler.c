/* Notes where the process is, each millisecond of its CPU time. For x86-64. */

#define _GNU_SOURCE
#include <signal.h>
#include <stddef.h>
#include <sys/time.h>
#include <ucontext.h>

enum { MOST = 4096 };
unsigned long places[MOST];
int count;

static void note(int number, siginfo_t *info, void *context) {
    if (count < MOST) places[count++] = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
}

void sample(int microseconds) {
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    if (microseconds) count = 0;
    sigaction(SIGPROF, &action, NULL);
    setitimer(ITIMER_PROF, &timer, NULL);
}
