#include "coll/call.h"

#include <stdio.h>
#include <stdlib.h>

static const size_t LARGEST = (size_t)1 << 48; /* so that no sum of sizes overflows */

static const struct kind {
    const char *name;
    bool rooted, reduces, has_sources, has_targets;
} kinds[] = {[MRC_BARRIER] = {"barrier", false, false, false, false},
             [MRC_ALL_REDUCE] = {"all_reduce", false, true, false, false},
             [MRC_BROADCAST] = {"broadcast", true, false, false, false},
             [MRC_REDUCE] = {"reduce", true, true, false, false},
             [MRC_REDUCE_SCATTER] = {"reduce_scatter", false, true, true, false},
             [MRC_ALL_GATHER] = {"all_gather", false, false, false, true},
             [MRC_GATHER] = {"gather", true, false, false, true},
             [MRC_SCATTER] = {"scatter", true, false, true, false},
             [MRC_ALL_TO_ALL] = {"all_to_all", false, false, true, true}};

bool mrc_call_is_rooted(const struct mrc_call *call) {
    return kinds[call->given.kind].rooted;
}

static int check_choices(const struct mrc_collective *given, uint32_t ranks, struct mrc_words *why) {
    if ((size_t)given->kind >= sizeof kinds / sizeof *kinds || !mrc_type_info(given->type) ||
        !mrc_reduce_op_name(given->op) || (size_t)given->algorithm > MRC_FEWEST_BYTES)
        return mrc_say(why, MRC_E_INVALID, "the kind (%d), type (%d), op (%d) or algorithm (%d) is unknown",
                       (int)given->kind, (int)given->type, (int)given->op, (int)given->algorithm);
    if (kinds[given->kind].rooted && given->root >= ranks)
        return mrc_say(why, MRC_E_INVALID, "root is %u, but the ranks are 0 to %u", given->root, ranks - 1);
    if (kinds[given->kind].reduces &&
        !mrc_reduction_init(&(struct mrc_reduction){0}, given->type, given->op, false))
        return mrc_say(why, MRC_E_INVALID, "op %s is not defined for %s", mrc_reduce_op_name(given->op),
                       mrc_type_info(given->type)->name);
    return MRC_OK;
}

/* Clears what the kind, or this rank, has no use for. */
static struct mrc_collective normalised(struct mrc_collective given, uint32_t rank) {
    const struct kind *kind = &kinds[given.kind];
    bool has_lists = !kind->rooted || given.root == rank;
    given.sources = kind->has_sources && has_lists ? given.sources : NULL;
    given.targets = kind->has_targets && has_lists ? given.targets : NULL;
    given.root = kind->rooted ? given.root : 0;
    given.op = kind->reduces ? given.op : MRC_SUM;
    given.uneven &= given.kind == MRC_ALL_TO_ALL;
    if (given.kind == MRC_BARRIER || given.kind == MRC_ALL_TO_ALL)
        given.own = (struct mrc_part){0};
    return given;
}

static int check_part(const struct mrc_collective *given, struct mrc_part part, struct mrc_words *why) {
    const char *name = kinds[given->kind].name;
    const struct mrc_type_info *type = mrc_type_info(given->type);
    if (part.size && !part.data)
        return mrc_say(why, MRC_E_INVALID, "%s was given NULL for %zu bytes", name, part.size);
    if (part.size > LARGEST || part.size % type->size)
        return mrc_say(why, MRC_E_INVALID, "%s was given %zu bytes, which no array of %s has", name,
                       part.size, type->name);
    return MRC_OK;
}

static int check_list(const struct mrc_collective *given, const struct mrc_part *parts, size_t own,
                      const struct mrc_topology *topology, struct mrc_words *why) {
    const struct kind *kind = &kinds[given->kind];
    bool even = kind->rooted || (given->kind == MRC_ALL_TO_ALL && !given->uneven);
    for (uint32_t rank = 0; rank < topology->size; rank++) {
        if (check_part(given, parts[rank], why) != MRC_OK)
            return MRC_E_INVALID;
        if ((even || rank == topology->rank) && parts[rank].size != own)
            return mrc_say(why, MRC_E_INVALID, "%s needs %zu bytes in the part of rank %u, not %zu",
                           kind->name, own, rank, parts[rank].size);
    }
    return MRC_OK;
}

static int check_buffers(const struct mrc_collective *given, const struct mrc_topology *topology,
                         struct mrc_words *why) {
    const struct kind *kind = &kinds[given->kind];
    if ((!kind->rooted || given->root == topology->rank) &&
        ((kind->has_sources && !given->sources) || (kind->has_targets && !given->targets)))
        return mrc_say(why, MRC_E_INVALID, "%s needs a part for each rank, but was given NULL", kind->name);
    size_t own = given->sources && given->targets ? given->sources[topology->rank].size : given->own.size;
    if (check_part(given, given->own, why) != MRC_OK ||
        (given->sources && check_list(given, given->sources, own, topology, why) != MRC_OK))
        return MRC_E_INVALID;
    return given->targets ? check_list(given, given->targets, own, topology, why) : MRC_OK;
}

static void absorb(uint64_t *digest, uint64_t value) {
    *digest = mrc_mix(*digest + 1) ^ value;
}

/* Sets the size of the whole, and returns that of every part, or SIZE_MAX if they may differ. */
static size_t measure(struct mrc_call *call, uint32_t ranks) {
    const struct mrc_collective *given = &call->given;
    const struct kind *kind = &kinds[given->kind];
    const struct mrc_part *parts = given->sources ? given->sources : given->targets;
    if (kind->rooted || !parts) {
        call->size = given->own.size * (kind->has_sources || kind->has_targets ? ranks : 1);
        absorb(&call->digest, call->size);
        return given->own.size;
    }
    bool even = !given->uneven;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        call->size += parts[rank].size;
        even &= parts[rank].size == parts[0].size;
        if (!given->uneven)
            absorb(&call->digest, parts[rank].size);
    }
    return even ? parts[0].size : SIZE_MAX;
}

static void describe(struct mrc_call *call, size_t each) {
    const struct mrc_collective *given = &call->given;
    const struct kind *kind = &kinds[given->kind];
    const struct mrc_type_info *type = mrc_type_info(given->type);
    char count[32] = "", root[32] = "";
    if (each != SIZE_MAX)
        snprintf(count, sizeof count, "%zu x ", each / type->size);
    if (kind->rooted)
        snprintf(root, sizeof root, ", root %u", given->root);
    if (given->kind == MRC_BARRIER)
        snprintf(call->description, sizeof call->description, "barrier()");
    else
        snprintf(call->description, sizeof call->description, "%s(%s%s%s%s%s%s)", kind->name, count,
                 type->name, count[0] && (kind->has_sources || kind->has_targets) ? " per rank" : "",
                 kind->reduces ? ", " : "", kind->reduces ? mrc_reduce_op_name(given->op) : "", root);
}

static const struct mrc_part *keep(struct mrc_part *room, const struct mrc_part *parts, uint32_t count) {
    return parts ? memcpy(room, parts, count * sizeof *parts) : NULL;
}

int mrc_call_create(const struct mrc_collective *given, const struct mrc_topology *topology,
                    struct mrc_call **call, struct mrc_words *why) {
    if (check_choices(given, topology->size, why) != MRC_OK)
        return MRC_E_INVALID;
    struct mrc_collective used = normalised(*given, topology->rank);
    if (check_buffers(&used, topology, why) != MRC_OK)
        return MRC_E_INVALID;
    size_t sources = used.sources ? topology->size : 0, targets = used.targets ? topology->size : 0;
    struct mrc_call *made = *call = calloc(1, sizeof *made + (sources + targets) * sizeof *made->parts);
    if (!made)
        return mrc_say(why, MRC_E_MEMORY, "cannot post a collective: out of memory");
    made->given = used;
    made->given.sources = keep(made->parts, used.sources, topology->size);
    made->given.targets = keep(made->parts + sources, used.targets, topology->size);
    made->given.description = NULL;
    const uint64_t choices[] = {used.kind, used.type,    used.op,     used.algorithm,
                                used.root, used.swapped, used.uneven, used.chunk_size};
    for (size_t index = 0; index < sizeof choices / sizeof *choices; index++)
        absorb(&made->digest, choices[index]);
    size_t each = measure(made, topology->size);
    if (used.description)
        mrc_escape(made->description, sizeof made->description, used.description, strlen(used.description));
    else
        describe(made, each);
    for (const char *letter = used.description; letter && *letter; letter++)
        absorb(&made->digest, (uint8_t)*letter);
    return MRC_OK;
}
