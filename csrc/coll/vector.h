/* Has the compiler vectorise the loops of the file that includes this first. */
#ifndef MRC_COLL_VECTOR_H
#define MRC_COLL_VECTOR_H

/* A loop after MRC_INDEPENDENT may write to an array that it reads, but only at the same index. */
#ifdef __clang__
#define MRC_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#pragma clang fp contract(off)
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define MRC_INDEPENDENT _Pragma("GCC ivdep")
#pragma GCC optimize("O3", "fp-contract=off", "no-trapping-math")
#endif

/* A user's array need not be aligned. */
#define MRC_ANYWHERE __attribute__((aligned(1), may_alias))

#endif
