/* Circular lists, on POSIX's insque and remque. An element starts with its link. */
#ifndef MRC_PLUGINS_LIST_H
#define MRC_PLUGINS_LIST_H

#include <search.h>
#include <stddef.h>

struct link {
    struct link *next, *previous;
};

#define EMPTY_LIST(list)                                                                                     \
    { &(list), &(list) }

/* The body may remove the element that it is given, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a variable
#define FOR_EACH(type, each, list)                                                                           \
    for (type *each = (void *)(list)->next, *each##_next;                                                    \
         each##_next = (void *)((struct link *)(each))->next, (void *)(each) != (list);                      \
         (each) = each##_next)
// NOLINTEND(bugprone-macro-parentheses)

static inline void list_init(struct link *list) {
    list->next = list->previous = list;
}

static inline void list_append(struct link *list, void *element) {
    insque(element, list->previous);
}

/* NULL if it is empty. */
static inline void *list_first(const struct link *list) {
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see what remque does
    return list->next == list ? NULL : list->next;
}

#endif
