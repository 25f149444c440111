/* Sums over every connection that an engine has had, so that a monitor misses none between two looks. */
#include "engine/totals.h"

#include "engine/missing_planes.h"
#include "util/address.h"

static void add_histogram(struct mrc_histogram *sum, const struct mrc_histogram *part) {
    sum->sum_ns += part->sum_ns;
    for (size_t bucket = 0; bucket < MRC_HISTOGRAM_BUCKETS; bucket++)
        sum->counts[bucket] += part->counts[bucket];
}

static void add_counts(struct mrc_connection_stats *sum, const struct mrc_connection_stats *part) {
    sum->bytes_sent += part->bytes_sent;
    sum->bytes_acknowledged += part->bytes_acknowledged;
    sum->bytes_received += part->bytes_received;
    sum->packets_sent += part->packets_sent;
    sum->packets_resent += part->packets_resent;
    sum->packets_lost += part->packets_lost;
    sum->packets_received += part->packets_received;
    sum->duplicates += part->duplicates;
    sum->spurious_losses += part->spurious_losses;
    sum->corrupt_packets += part->corrupt_packets;
    sum->foreign_packets += part->foreign_packets;
    sum->trimmed_packets += part->trimmed_packets;
    sum->probes_sent += part->probes_sent;
    sum->operations += part->operations;
    add_histogram(&sum->rtt_histogram, &part->rtt_histogram);
    add_histogram(&sum->completion_histogram, &part->completion_histogram);
}

/* Returns the entry that took the counts, or NULL if the table is full. */
static struct mrc_plane_totals *add_plane(struct mrc_totals *totals, const struct mrc_plane_stats *part) {
    struct mrc_plane_totals *plane = totals->planes, *end = plane + totals->plane_count;
    while (plane < end && (plane->sum.route.device != part->route.device ||
                           !mrc_address_equal(&plane->sum.route.local, &part->route.local)))
        plane++;
    if (plane == totals->planes + MRC_MAX_NICS)
        return NULL;
    totals->plane_count += plane == end;
    struct mrc_plane_stats *sum = &plane->sum;
    sum->route = part->route;
    sum->bytes_sent += part->bytes_sent;
    sum->bytes_acknowledged += part->bytes_acknowledged;
    sum->bytes_received += part->bytes_received;
    sum->packets_sent += part->packets_sent;
    sum->packets_resent += part->packets_resent;
    sum->packets_lost += part->packets_lost;
    sum->packets_marked += part->packets_marked;
    sum->packets_trimmed += part->packets_trimmed;
    sum->packets_received += part->packets_received;
    add_histogram(&sum->rtt_histogram, &part->rtt_histogram);
    return plane;
}

void mrc_totals_add(struct mrc_totals *totals, const struct mrc_conn *connection) {
    if (!connection->established)
        return;
    const struct mrc_paths *paths = &connection->qp.paths;
    bool open = connection->phase != MRC_ENDED;
    totals->opened++;
    totals->open += open;
    totals->sum.pending += open ? connection->channel.pending_count : 0;
    add_counts(&totals->sum, &connection->qp.stats);
    struct mrc_plane_stats missing[MRC_MAX_PLANES];
    unsigned known = paths->plane_count,
             count = known + (open ? mrc_missing_planes_list(connection, missing) : 0);
    for (unsigned index = 0; index < count; index++) {
        struct mrc_plane_stats part =
            index < known ? mrc_plane_get_stats(&paths->planes[index]) : missing[index - known];
        struct mrc_plane_totals *plane = add_plane(totals, &part);
        if (plane && open) {
            plane->states[part.state]++;
            plane->sum.in_flight += part.in_flight;
        }
    }
}

void mrc_engine_add_totals(const struct mrc_engine *engine, struct mrc_totals *totals) {
    const struct mrc_totals *destroyed = &engine->destroyed;
    totals->opened += destroyed->opened;
    add_counts(&totals->sum, &destroyed->sum);
    for (unsigned index = 0; index < destroyed->plane_count; index++)
        add_plane(totals, &destroyed->planes[index].sum);
    MRC_EACH(link, &engine->members)
        mrc_totals_add(totals, MRC_CONN_OF(link, member));
}
