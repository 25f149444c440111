#include "ops/window.h"

#include "ops/send_queue.h"

enum {
    ROUND_TRIPS = 4,     /* one for a request, one for its data, and as much again for the rate to grow */
    COPIED_PER_NS = 2,   /* bytes, into fresh pages */
    PRESSURE = 256 << 20 /* unread in the whole engine; above it, windows go back to their first size */
};

static const uint64_t NEAR = 200 * MRC_MICROSECOND;

bool mrc_window_admit(struct mrc_channel *channel, uint64_t cost) {
    struct mrc_window *window = &channel->window;
    if (window->received + cost > window->granted)
        return false;
    window->received += cost;
    channel->shared->unread += cost;
    return true;
}

void mrc_window_release(struct mrc_channel *channel, uint64_t cost) {
    MRC_ASSERT(channel->window.read + cost <= channel->window.received);
    channel->window.read += cost;
    channel->shared->unread -= cost;
}

/* A large message that is fetched ahead cannot land in its receive's buffer. */
static bool copy_beats_round_trip(uint64_t size, uint64_t round_trip) {
    return size <= MRC_MAX_EAGER || (round_trip >= NEAR && size / COPIED_PER_NS <= round_trip);
}

void mrc_window_tune(struct mrc_channel *channel, uint64_t size) {
    struct mrc_window *window = &channel->window;
    uint64_t now = *channel->shared->now, round_trip = channel->carrier->ops->round_trip(channel->carrier);
    if (now - window->round_began_at > round_trip) {
        window->round_began_at = now;
        window->read_in_round = 0;
    }
    if (copy_beats_round_trip(size, round_trip))
        window->read_in_round += size + MRC_EAGER_OVERHEAD;
    window->size = channel->shared->unread > PRESSURE
                       ? MRC_FIRST_WINDOW
                       : mrc_clamp(ROUND_TRIPS * window->read_in_round, window->size, MRC_MAX_WINDOW);
}

bool mrc_window_wants_ahead(const struct mrc_channel *channel) {
    return !channel->closing && channel->window.ahead + channel->window.size / 16 <= channel->window.size;
}

uint64_t mrc_window_admit_ahead(struct mrc_channel *channel, uint64_t size) {
    struct mrc_window *window = &channel->window;
    if (!mrc_fits(window->ahead, size, window->size) ||
        !copy_beats_round_trip(size, channel->carrier->ops->round_trip(channel->carrier)))
        return 0;
    uint64_t cost = size + MRC_EAGER_OVERHEAD;
    window->ahead += cost;
    channel->shared->unread += cost;
    return cost;
}

void mrc_window_release_ahead(struct mrc_channel *channel, uint64_t cost) {
    MRC_ASSERT(channel->window.ahead >= cost);
    channel->window.ahead -= cost;
    channel->shared->unread -= cost;
}

void mrc_window_send_credit(struct mrc_channel *channel) {
    struct mrc_window *window = &channel->window;
    struct mrc_notifications *notifications = &channel->notifications;
    if (window->read + window->size < window->granted + window->size / 8 &&
        notifications->read - notifications->credited < MRC_MAX_NOTIFICATIONS / 4)
        return;
    window->granted = mrc_max(window->granted, window->read + window->size);
    window->segments = (uint32_t)mrc_max(window->segments, window->size / MRC_MAILBOX_SEGMENT);
    notifications->credited = notifications->read;
    mrc_send_queue_control(channel, &(struct mrc_record){.type = MRC_RECORD_CREDIT,
                                                         .subject = notifications->read,
                                                         .size = window->granted,
                                                         .key = window->segments});
}
