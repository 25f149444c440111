/* Intrusive doubly linked lists. */
#ifndef MRC_UTIL_LIST_H
#define MRC_UTIL_LIST_H

#include "util/base.h"

struct mrc_list {
    struct mrc_list *previous, *next;
};

/* Circular lists with a head node. A zeroed link is on no list. */
static inline void mrc_list_init(struct mrc_list *head) {
    head->previous = head->next = head;
}

static inline bool mrc_list_empty(const struct mrc_list *head) {
    return head->next == head;
}

static inline bool mrc_linked(const struct mrc_list *link) {
    return link->next != NULL;
}

/* With a head as `position`, this appends. */
static inline void mrc_link_before(struct mrc_list *position, struct mrc_list *link) {
    MRC_ASSERT(!mrc_linked(link));
    link->previous = position->previous;
    link->next = position;
    position->previous->next = link;
    position->previous = link;
}

static inline void mrc_unlink(struct mrc_list *link) {
    if (!mrc_linked(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->previous = link->next = NULL;
}

/* Removes and returns the first link, or NULL. */
static inline struct mrc_list *mrc_list_pop(struct mrc_list *head) {
    struct mrc_list *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->previous = head;
    first->previous = first->next = NULL;
    return first;
}

/* Safe against removal of the current link. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `link`
#define MRC_EACH(link, head)                                                                                 \
    for (struct mrc_list *link = (head)->next, *link##_next = (link)->next; (link) != (head);                \
         (link) = link##_next, link##_next = (link)->next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
