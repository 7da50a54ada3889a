// Runs a grid on one host thread. A block's threads are coroutines, which take turns from barrier to barrier.

#include <ucontext.h>

struct Index { unsigned x; };
typedef void Kernel(void**);

static const int MOST = 1024, STACK = 1 << 18;
static ucontext_t scheduler, contexts[MOST];
static char stacks[MOST][STACK];
static bool finished[MOST], as_coroutine, diverged;
static Kernel* kernel;
static void** arguments;

extern "C" {
Index threadIdx, blockIdx;
double (*scipy_callback)(const char*, double);
double from_scipy(const char* name, double x) { return scipy_callback(name, x); }

void __syncthreads() {
    if (as_coroutine) swapcontext(&contexts[threadIdx.x], &scheduler);
    else diverged = true;
}
}

static void thread_main() {
    kernel(arguments);
    finished[threadIdx.x] = true;
}

static void resume(unsigned thread) {
    threadIdx.x = thread;
    swapcontext(&scheduler, &contexts[thread]);
}

static void start(unsigned thread) {
    getcontext(&contexts[thread]);
    contexts[thread].uc_stack.ss_sp = stacks[thread];
    contexts[thread].uc_stack.ss_size = STACK;
    contexts[thread].uc_link = &scheduler;
    makecontext(&contexts[thread], thread_main, 0);
    finished[thread] = false;
    resume(thread);
}

// Whether every thread met every barrier. Turns go up and down in alternation, so a missing barrier changes the result.
extern "C" bool launch(Kernel* function, void** pointers, unsigned blocks, unsigned threads) {
    kernel = function, arguments = pointers, diverged = false;
    for (blockIdx.x = blocks; blockIdx.x-- && !diverged;) {
        as_coroutine = true;
        start(0);
        as_coroutine = !finished[0];
        for (unsigned thread = 1; thread < threads; thread++)
            if (as_coroutine) start(thread);
            else threadIdx.x = thread, kernel(arguments);
        for (bool down = true; as_coroutine; down = !down) {
            for (unsigned thread = 0; thread < threads; thread++) diverged |= finished[thread] != finished[0];
            if (diverged || finished[0]) break;
            for (unsigned turn = 0; turn < threads; turn++) resume(down ? threads - 1 - turn : turn);
        }
    }
    return !diverged;
}
