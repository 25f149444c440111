/* NVIDIA's libnccl on a machine with no GPU. All of its host code runs; the CPU stands in for its kernel. */
#ifndef NO_GPU_H
#define NO_GPU_H

#include <stdbool.h>
#include <stddef.h>

/* Points the CUDA runtime that is linked into the library at doubles, in this process's memory only. */
void replace_cuda(void *library, const char *path);

/* Keeps a launch's arguments for run_kernel. */
int launch_kernel(const void *config, void *function, void **parameters, void **extra);

/* Runs the ring all-reduce of floats that was last launched. Calls `idle` while it waits, and gives up if
 * that returns false. */
bool run_kernel(bool low_latency, bool (*idle)(void));

#endif
