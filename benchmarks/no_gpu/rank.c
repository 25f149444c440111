/* One rank: rank LIBNCCL RANK RANKS ID SECONDS [ELEMENTS...]
 *
 * ID is a file for NCCL's identifier. It repeats all-reduces of each size for SECONDS, and checks every
 * element. It prints a line of JSON at each stage, and keeps the communicator until its input ends. SIGUSR1
 * aborts. It rests for PAUSE_US microseconds after each round, if that is set. */
#include "no_gpu.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum {
    FLOAT = 7,
    SUM = 0,
    PERIOD = 4093 /* of the data: a prime, so that a misplaced piece shows */
};

struct id {
    char bytes[128];
};

static void *library, *communicator;
static int rank, ranks, (*get_error)(void *, int *);
static unsigned nap_us;
static volatile sig_atomic_t interrupted;

#define NCCL(name, parameters, ...) check(#name, ((int(*) parameters)dlsym(library, #name))(__VA_ARGS__))

static void check(const char *call, int result) {
    if (result) {
        printf("{\"stage\": \"failed\", \"call\": \"%s\", \"result\": %d}\n", call, result);
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void interrupt(int number) {
    interrupted = number;
}

/* A GPU would take no CPU time while it waits. Each wake-up does, so long transfers take longer naps. */
static bool idle(void) {
    int error;
    get_error(communicator, &error);
    usleep(nap_us);
    return !error && !interrupted;
}

static void give_up(void) {
    int error;
    get_error(communicator, &error);
    NCCL(ncclCommAbort, (void *), communicator);
    printf("{\"stage\": \"aborted\", \"result\": %d}\n", error);
    getchar(); /* packets for the freed buffers may still come */
    exit(0);
}

static void join(const char *path) {
    struct id id;
    if (rank == 0)
        NCCL(ncclGetUniqueId, (struct id *), &id);
    FILE *file = fopen(path, "r+");
    if (rank == 0)
        fwrite(&id, sizeof id, 1, file);
    for (; rank && fread(&id, sizeof id, 1, file) != 1; rewind(file))
        usleep(10000);
    fclose(file);
    NCCL(ncclCommInitRank, (void **, int, struct id, int), &communicator, ranks, id, rank);
}

static void fill(float *values, size_t count, int round, int factor) {
    for (size_t index = 0; index < count && index < PERIOD; index++)
        values[index] = (float)((index + round) % PERIOD * factor);
    for (size_t at = PERIOD; at < count; at += PERIOD)
        memcpy(values + at, values, (count - at < PERIOD ? count - at : PERIOD) * sizeof *values);
}

static bool is_right(const float *values, size_t count, int round) {
    float expected[PERIOD];
    fill(expected, PERIOD, round, ranks * (ranks + 1) / 2);
    for (size_t at = 0; at < count; at += PERIOD)
        if (memcmp(values + at, expected, (count - at < PERIOD ? count - at : PERIOD) * sizeof *values))
            return false;
    return true;
}

/* The first round connects, and is not timed. The last element says whether rank 0 wants another. */
static void repeat(size_t count, double seconds) {
    float *input = malloc(count * sizeof *input), *output = malloc(count * sizeof *output);
    const char *protocol = getenv("NCCL_PROTO"), *pause = getenv("PAUSE_US");
    double began = 0, total = 0, worst = 0;
    int round = 0;
    nap_us = count < 1 << 20 ? 20 : 200;
    do {
        fill(input, count, round, rank + 1);
        input[count - 1] = rank == 0 && (!round || now() < began + seconds);
        double start = now();
        NCCL(ncclAllReduce, (float *, float *, size_t, int, int, void *, void *), input, output, count, FLOAT,
             SUM, communicator, NULL);
        if (!run_kernel(protocol && strcmp(protocol, "LL") == 0, idle))
            give_up();
        double took = round ? now() - start : 0;
        total += took;
        worst = took > worst ? took : worst;
        check("the sum",
              !is_right(output, count - 1, round) || (output[count - 1] != 0 && output[count - 1] != 1));
        if (!round++) {
            puts("{\"stage\": \"running\"}");
            began = now();
        }
        if (pause)
            usleep(atoi(pause));
    } while (output[count - 1]);
    printf("{\"stage\": \"reduced\", \"rounds\": %d, \"mean\": %.9f, \"worst\": %.9f}\n", round,
           total / (round - 1), worst);
    free(input);
    free(output);
}

int main(int count, char **words) {
    setlinebuf(stdout);
    signal(SIGUSR1, interrupt);
    prctl(PR_SET_TIMERSLACK, 1);
    check("dlopen", count < 6 || !(library = dlopen(words[1], RTLD_NOW)));
    replace_cuda(library, words[1]);
    get_error = dlsym(library, "ncclCommGetAsyncError");
    rank = atoi(words[2]);
    ranks = atoi(words[3]);
    join(words[4]);
    puts("{\"stage\": \"joined\"}");
    for (int index = 6; index < count; index++)
        repeat(strtoul(words[index], NULL, 10), atof(words[5]));
    getchar();
    NCCL(ncclCommDestroy, (void *), communicator);
    usleep(50000); /* NCCL has unloaded the plugin, and a thread that is left in it would crash now */
    puts("{\"stage\": \"destroyed\"}");
    return 0;
}
