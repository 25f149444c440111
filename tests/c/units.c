/* The small structures, each against a plain model or known values. */
#include "engine/fragments.h"
#include "ops/hazards.h"
#include "ops/region.h"
#include "sim/agenda.h"
#include "sim/packet.h"
#include "target.h"
#include "util/address.h"
#include "util/list.h"
#include "util/psn.h"
#include "util/ring.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__, #condition))

static void failed(int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s\n", __FILE__, line, condition);
    _Exit(1);
}

static uint64_t below(uint64_t bound) {
    static uint64_t state = 1;
    return mrc_random_next(&state) % bound;
}

static void sequence_numbers_extend_to_the_nearest(void) {
    const int64_t half = 1 << 23, distances[] = {-half, -half + 1, -4096, -1, 0, 1, 4096, half - 1};
    const uint32_t starts[] = {0, 1, 0x7FFFFF, 0x800000, 0xFFFFFE, 0xFFFFFF};
    for (size_t start = 0; start < sizeof starts / sizeof *starts; start++)
        for (size_t distance = 0; distance < sizeof distances / sizeof *distances; distance++)
            for (uint64_t wraps = 0; wraps <= 512; wraps += 128) { /* past 2^32 too */
                uint64_t near = mrc_psn_first(starts[start]) + (wraps << 24);
                uint64_t wanted = near + distances[distance];
                CHECK(mrc_psn_extend(near, wanted & MRC_PSN_MASK) == wanted);
            }
    CHECK((mrc_psn_first(0xAB123456) & MRC_PSN_MASK) == 0x123456);
}

static void ranges_fit_without_overflow(void) {
    CHECK(mrc_fits(0, 0, 0) && mrc_fits(10, 0, 10) && mrc_fits(3, 7, 10));
    CHECK(!mrc_fits(11, 0, 10) && !mrc_fits(3, 8, 10));
    CHECK(!mrc_fits(UINT64_MAX, 2, 10) && !mrc_fits(2, UINT64_MAX, 10));
}

static void histogram_buckets_end_at_powers_of_two(void) {
    struct mrc_histogram histogram = {0};
    const uint64_t durations[] = {999, 1000, 1999, 2000, 3999, 4000, 1000 * MRC_SECOND};
    for (size_t index = 0; index < sizeof durations / sizeof *durations; index++)
        mrc_histogram_add(&histogram, durations[index]);
    CHECK(memcmp(histogram.counts, (uint32_t[]){1, 2, 2, 1, 0}, 5 * sizeof(uint32_t)) == 0);
    CHECK(histogram.counts[MRC_HISTOGRAM_BUCKETS - 1] == 1);
}

static void lists_survive_removal_while_visited(void) {
    struct mrc_list head, links[4] = {0};
    mrc_list_init(&head);
    for (int index = 0; index < 4; index++)
        mrc_link_before(&head, &links[index]);
    MRC_EACH(link, &head) {
        if ((link - links) % 2 == 0)
            mrc_unlink(link);
    }
    mrc_unlink(&links[0]);
    CHECK(!mrc_linked(&links[0]) && mrc_linked(&links[1]));
    CHECK(mrc_list_pop(&head) == &links[1]);
    CHECK(mrc_list_pop(&head) == &links[3]);
    CHECK(mrc_list_pop(&head) == NULL && mrc_list_empty(&head));
}

static void prefixes_may_end_inside_a_byte(void) {
    struct mrc_nic nic = {.address = mrc_address_from_v4((uint8_t[]){10, 0, 16, 1}), .prefix = 96 + 20};
    struct mrc_address inside = mrc_address_from_v4((uint8_t[]){10, 0, 31, 255});
    struct mrc_address outside = mrc_address_from_v4((uint8_t[]){10, 0, 32, 0});
    CHECK(mrc_nic_is_on_link(&nic, &inside) && !mrc_nic_is_on_link(&nic, &outside));
    nic.prefix = 128;
    CHECK(mrc_nic_is_on_link(&nic, &nic.address) && !mrc_nic_is_on_link(&nic, &inside));
}

static void a_ring_keeps_its_span_as_it_grows(void) {
    struct mrc_ring ring = {0};
    uint64_t first = mrc_psn_first(0xFFFF00), end = first;
    for (int step = 0; step < 20000; step++) {
        CHECK(mrc_ring_reserve(&ring, sizeof end, end, end - first + 1));
        *(uint64_t *)mrc_ring_at(&ring, sizeof end, end) = end;
        end++;
        for (; first < end && below(5) < 2; first++)
            CHECK(*(uint64_t *)mrc_ring_at(&ring, sizeof end, first) == first);
    }
    CHECK(ring.capacity == 8192);
    for (; first < end; first++)
        CHECK(*(uint64_t *)mrc_ring_at(&ring, sizeof end, first) == first);
    mrc_ring_free(&ring);
}

static void a_table_agrees_with_an_array(void) {
    for (uint64_t salt = 0; salt < 200; salt++) {
        struct mrc_table table = {.salt = salt};
        bool present[64] = {0};
        uint32_t count = 0, cursor = 0;
        for (int step = 0; step < 500; step++) {
            uint64_t key = below(1 + salt % 64);
            void *wanted = present[key] ? &present[key] : NULL;
            CHECK(mrc_table_find(&table, key) == wanted);
            if (wanted || below(4) == 0)
                CHECK(mrc_table_remove(&table, key) == wanted);
            else if ((present[key] = mrc_table_insert(&table, key, &present[key])))
                count++;
            if (wanted) {
                present[key] = false;
                count--;
            }
        }
        CHECK(table.count == count);
        for (bool *value; (value = mrc_table_next(&table, &cursor)); *value = false)
            CHECK(*value);
        CHECK(!memchr(present, true, sizeof present));
        mrc_table_free(&table);
    }
}

static void regions_are_found_by_key_access_and_name(void) {
    struct mrc_regions regions = {0};
    uint8_t data[8], long_name[MRC_MAX_NAME + 1] = {0};
    const uint32_t key = MRC_FIRST_REGION_KEY;
    CHECK(mrc_regions_add(&regions, key - 1, data, 8, MRC_ACCESS_WRITE, "", 0) == MRC_E_INVALID);
    CHECK(mrc_regions_add(&regions, key, data, 8, MRC_ACCESS_WRITE, "a", 1) == MRC_OK);
    CHECK(mrc_regions_add(&regions, key, data, 8, MRC_ACCESS_WRITE, "b", 1) == MRC_E_INVALID);
    CHECK(mrc_regions_add(&regions, key + 1, data, 8, MRC_ACCESS_READ, "a", 1) == MRC_E_EXISTS);
    CHECK(mrc_regions_add(&regions, key + 1, data, 8, 1, long_name, sizeof long_name) == MRC_E_LIMIT);
    CHECK(mrc_regions_find(&regions, key, MRC_ACCESS_WRITE)->data == data);
    CHECK(!mrc_regions_find(&regions, key, MRC_ACCESS_READ));
    CHECK(mrc_regions_named(&regions, "a", 1)->key == key);
    CHECK(!mrc_regions_named(&regions, "a", 2) && !mrc_regions_named(&regions, "b", 1));
    mrc_regions_remove(&regions, key);
    mrc_regions_remove(&regions, key);
    CHECK(!mrc_regions_find(&regions, key, MRC_ACCESS_WRITE) && !mrc_regions_named(&regions, "a", 1));
    for (uint32_t index = 0; index < MRC_MAX_REGIONS; index++)
        CHECK(mrc_regions_add(&regions, key + index, data, 8, 1, &index, sizeof index) == MRC_OK);
    CHECK(mrc_regions_add(&regions, UINT32_MAX, data, 8, 1, "", 0) == MRC_E_LIMIT);
    mrc_regions_free(&regions);
}

static void the_agenda_is_ordered_by_time_and_then_arrival(void) {
    struct mrc_agenda agenda = {0};
    struct mrc_agenda_entry last = {0};
    for (int step = 0; step < 3000 || agenda.count; step++) {
        for (uint64_t more = step < 3000 ? 1 + below(2) : 0; more; more--)
            CHECK(mrc_agenda_add(&agenda, last.time + below(20), 0, NULL));
        struct mrc_agenda_entry next = mrc_agenda_take(&agenda);
        CHECK(next.time > last.time || (next.time == last.time && next.serial >= last.serial));
        last = next;
    }
    CHECK(mrc_agenda_next_time(&agenda) == MRC_NEVER);
    mrc_agenda_free(&agenda);
}

static void leaving_out_zeros_loses_nothing(void) {
    for (size_t size = 1; size <= 80; size++)
        for (size_t set = 0; set < size; set++) {
            uint8_t data[80] = {0}, unpacked[80];
            data[set] = 7;
            struct mrc_sim_packet *packet = mrc_sim_packet_pack(&(struct mrc_sim_packet){0}, data, size);
            CHECK(size < 80 || (packet->zeros > 0) == (set < MRC_SIM_HEAD_SIZE || set >= 76));
            mrc_sim_packet_unpack(packet, memset(unpacked, 1, sizeof unpacked));
            CHECK(memcmp(data, unpacked, size) == 0);
            free(packet);
        }
}

static bool says(const char *fault, const char *words) {
    return fault && strstr(fault, words);
}

/* The seeds prove nothing unless their checker can fail. */
static void the_checker_notices_each_misdeed(void) {
    const uint8_t data[2] = {0x81, 0x82};
    struct target target;
    target_init(&target, sizeof data);
    target_expect(&target, 0, data, sizeof data);
    CHECK(!target_is_whole(&target) && says(target_seal(&target, true), "not landed"));
    target_data(&target)[1] = data[1];
    CHECK(says(target_seal(&target, true), "taken it back"));
    target_reset(&target);
    memcpy(target_data(&target), data, sizeof data);
    CHECK(!target_sample(&target) && target_is_whole(&target));
    memcpy(target_data(&target), data, sizeof data);
    CHECK(says(target_sample(&target), "twice") && says(target_seal(&target, true), "twice"));
    target_reset(&target);
    target_data(&target)[1] = data[0];
    CHECK(says(target_seal(&target, false), "wrong"));
    target_reset(&target);
    target_data(&target)[2] = data[1];
    CHECK(says(target_seal(&target, false), "guard"));
    target_free(&target);
}

static struct mrc_range any_range(uint64_t space) {
    uint64_t from = below(space), length = 1 + below(UINT64_C(1) << below(below(24) + 1));
    uint32_t key = MRC_FIRST_REGION_KEY + (uint32_t)below(2);
    return (struct mrc_range){from, from + length, below(300) ? key : key | MRC_KEY_ALIASED};
}

static void hazards_agree_with_comparing_every_pair(void) {
    enum {
        STEPS = 4000
    };
    static struct mrc_range ranges[STEPS];
    unsigned outcomes[2] = {0};
    for (uint64_t space = 1 << 10; space <= UINT64_C(1) << 34; space <<= 4) {
        struct mrc_hazards hazards = {0};
        size_t first = 0, end = 0;
        for (unsigned step = 0; step < STEPS; step++) {
            struct mrc_range range = any_range(space);
            bool conflicts = false;
            for (size_t index = first; index < end; index++)
                conflicts |= mrc_ranges_conflict(ranges[index], range);
            CHECK(mrc_hazards_conflict(&hazards, range) == conflicts);
            outcomes[conflicts]++;
            CHECK(mrc_hazards_add(&hazards, ranges[end++] = range, true));
            for (; first < end && below(100) < (step / 500 % 2 ? 55 : 45); first++)
                mrc_hazards_retire(&hazards);
        }
        mrc_hazards_free(&hazards);
    }
    CHECK(outcomes[false] > STEPS && outcomes[true] > STEPS);
}

/* Offers the fragments from `from` on. True if one of them completes the packet. */
static bool offer_fragments(struct mrc_conn *connection, const uint8_t *packet, size_t size, size_t step,
                            size_t from) {
    uint8_t body[MRC_FRAGMENT_HEADER_SIZE + MRC_MAX_PACKET] = {0};
    for (size_t offset = from, length, joined_size; offset < size; offset += length) {
        length = mrc_min(step, size - offset);
        mrc_put16(body + 4, (uint16_t)offset);
        mrc_put16(body + 6, (uint16_t)size);
        memcpy(body + MRC_FRAGMENT_HEADER_SIZE, packet + offset, length);
        struct mrc_setup fragment = {.body = body, .body_size = MRC_FRAGMENT_HEADER_SIZE + length};
        const uint8_t *joined = mrc_fragments_join(connection, &fragment, &joined_size);
        if (joined && joined_size == size && memcmp(joined, packet, size) == 0)
            return true;
    }
    return false;
}

static void a_packet_joins_after_part_of_it_came_cut_differently(void) {
    static struct mrc_conn connection;
    uint8_t packet[MRC_MAX_PAYLOAD] = {MRC_WRITE_ONLY};
    for (size_t at = 1; at < sizeof packet; at++)
        packet[at] = (uint8_t)below(256);
    for (size_t size = 2100; size <= sizeof packet; size += 7) {
        CHECK(!offer_fragments(&connection, packet, size, 2012, 2012));
        unsigned resends = 1;
        for (; !offer_fragments(&connection, packet, size, 988, 0); resends++)
            CHECK(resends < 3);
        mrc_fragments_free(&connection);
    }
}

int main(void) {
    sequence_numbers_extend_to_the_nearest();
    ranges_fit_without_overflow();
    histogram_buckets_end_at_powers_of_two();
    lists_survive_removal_while_visited();
    prefixes_may_end_inside_a_byte();
    a_ring_keeps_its_span_as_it_grows();
    a_table_agrees_with_an_array();
    regions_are_found_by_key_access_and_name();
    hazards_agree_with_comparing_every_pair();
    the_agenda_is_ordered_by_time_and_then_arrival();
    leaving_out_zeros_loses_nothing();
    a_packet_joins_after_part_of_it_came_cut_differently();
    the_checker_notices_each_misdeed();
    puts("ok");
    return 0;
}
