#include "os/interfaces.h"

#include "os/named.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    SUBNETS_PER_DEVICE = 4, /* in each family */
    HOSTED_PER_FAMILY = 2,
    MOST_UNNUMBERED =
        8 /* devices with only a link-local address, each of which pairs with all of the peer's */
};

/* When there are more addresses than slots, those least likely to be planes are left out. */
enum priority {
    NAMED, /* loopback too */
    OUTWARD,
    HOSTED,
    VIRTUAL,
    FURTHER,
    BRIDGE,
    LINK_LOCAL,
    DOWN,
    PRIORITIES
};

struct pick {
    struct mrc_nic nic;
    const struct mrc_device *device;
    unsigned order;
};

/* What the selection says of each device, and what has been picked from it. */
struct tally {
    bool named, excluded, picked;
    uint8_t subnets[2];
};

struct chooser {
    const struct mrc_links *links;
    const struct mrc_selection *selection;
    struct tally *tallies;
    struct pick picks[MRC_MAX_NICS];
    unsigned count, hosted[2], unnumbered;
    bool includes_all;
};

static struct tally *tally_of(const struct chooser *chooser, const struct mrc_device *device) {
    return &chooser->tallies[device - chooser->links->devices];
}

/* The narrowest kind of entry that matches the address, or MRC_BY_NAME if none does. */
static enum mrc_selector_kind match_address(const struct mrc_selection *selection,
                                            const struct mrc_address *address, bool excludes) {
    enum mrc_selector_kind found = MRC_BY_NAME;
    for (const struct mrc_selector *entry = selection->entries; entry < selection->entries + selection->count;
         entry++)
        if (entry->excludes == excludes && found != MRC_BY_ADDRESS &&
            mrc_selector_matches_address(entry, address))
            found = entry->kind;
    return found;
}

/* To exclude an address is to exclude its NIC, which would otherwise be used by its other addresses. */
static void apply_selection(struct chooser *chooser) {
    const struct mrc_selection *selection = chooser->selection;
    chooser->includes_all = true;
    for (size_t index = 0; index < selection->count; index++)
        chooser->includes_all &= selection->entries[index].excludes;
    MRC_EACH_DEVICE(device, chooser->links) {
        struct tally *tally = tally_of(chooser, device);
        tally->named = chooser->includes_all;
        for (const struct mrc_selector *entry = selection->entries;
             entry < selection->entries + selection->count; entry++)
            if (mrc_selector_matches_name(entry, device->name))
                *(entry->excludes ? &tally->excluded : &tally->named) = true;
    }
    MRC_EACH_ADDRESS(entry, chooser->links) {
        const struct mrc_device *device = mrc_links_device(chooser->links, entry->device);
        if (!device)
            continue;
        if (!device->hosting && match_address(selection, &entry->address, true))
            tally_of(chooser, device)->excluded = true;
    }
}

static void pick(struct chooser *chooser, const struct mrc_device *device,
                 const struct mrc_device_address *entry, unsigned order) {
    const struct mrc_device *master = mrc_links_device(chooser->links, device->master);
    for (unsigned index = 0; index < chooser->count; index++)
        if (chooser->picks[index].device == device &&
            mrc_address_equal(&chooser->picks[index].nic.address, &entry->address))
            return;
    if (chooser->count == MRC_MAX_NICS)
        return;
    struct tally *tally = tally_of(chooser, device);
    bool hosted = device->hosting && !mrc_address_is_loopback(&entry->address);
    chooser->unnumbered += mrc_address_is_link_local(&entry->address);
    tally->picked = true;
    tally->subnets[mrc_address_is_v4(&entry->address)]++;
    chooser->hosted[mrc_address_is_v4(&entry->address)] += hosted;
    chooser->picks[chooser->count++] =
        (struct pick){.nic = {.address = entry->address,
                              .device = device->index,
                              .vrf = master && master->vrf ? master->index : 0,
                              .mtu = device->mtu,
                              .prefix = entry->prefix,
                              .up = device->running && !entry->tentative,
                              .hosted = hosted,
                              .uplink = device->gateway && chooser->links->has_hosted,
                              .whole = tally->named},
                      .device = device,
                      .order = order};
}

static unsigned picked_in_subnet(const struct chooser *chooser, const struct mrc_device_address *entry) {
    unsigned count = 0;
    for (unsigned index = 0; index < chooser->count; index++)
        count += chooser->picks[index].nic.device == entry->device &&
                 mrc_nic_is_on_link(&chooser->picks[index].nic, &entry->address);
    return count;
}

/* The host's end of a container's or virtual machine's cable. Only its name tells, unless the other end is
 * here too. */
static bool is_for_guest(const struct mrc_links *links, const struct mrc_device *device) {
    const struct mrc_device *other_end = mrc_links_device(links, device->lower);
    static const char *const prefixes[] = {"veth", "cali", "lxc", "tap", "vnet", "azv", "gke"};
    bool found = other_end && other_end != device && other_end->lower == device->index;
    for (size_t index = 0; index < sizeof prefixes / sizeof *prefixes; index++)
        found |= strncmp(device->name, prefixes[index], strlen(prefixes[index])) == 0;
    return found;
}

/* Whether the address gets a slot at this priority, given what has one already. */
static bool deserves(const struct chooser *chooser, const struct mrc_device *device,
                     const struct mrc_device_address *entry, enum priority priority) {
    const struct tally *tally = tally_of(chooser, device);
    bool v4 = mrc_address_is_v4(&entry->address), outward = device->physical || device->gateway;
    if (mrc_address_is_loopback(&entry->address))
        return priority == NAMED && picked_in_subnet(chooser, entry) == 0;
    if (mrc_address_is_link_local(&entry->address))
        return priority == (outward ? BRIDGE : LINK_LOCAL) && device->running && !device->addressed &&
               !device->hosting && !tally->subnets[0] &&
               (!chooser->includes_all || (!device->master && !is_for_guest(chooser->links, device) &&
                                           chooser->unnumbered < MOST_UNNUMBERED));
    if (device->hosting)
        return (priority == HOSTED || priority == FURTHER) && chooser->hosted[v4] < HOSTED_PER_FAMILY &&
               (entry->source || priority == FURTHER);
    if (!device->running)
        return priority == DOWN && !tally->subnets[v4];
    if (!tally->subnets[v4])
        return priority == (outward ? OUTWARD : device->bridge ? BRIDGE : VIRTUAL);
    /* IPv6 can be held to a device only with the source address that the kernel prefers, so it gets two. */
    return priority == FURTHER && tally->subnets[v4] < SUBNETS_PER_DEVICE &&
           picked_in_subnet(chooser, entry) < (v4 ? 1U : 2U);
}

static void pick_addresses(struct chooser *chooser, enum priority priority) {
    const struct mrc_selection *selection = chooser->selection;
    MRC_EACH_ADDRESS(entry, chooser->links) {
        const struct mrc_device *device = mrc_links_device(chooser->links, entry->device);
        unsigned order = (unsigned)(entry - chooser->links->addresses);
        if (!device || tally_of(chooser, device)->excluded || match_address(selection, &entry->address, true))
            continue;
        enum mrc_selector_kind kind = match_address(selection, &entry->address, false);
        if ((kind == MRC_BY_ADDRESS && priority == NAMED) ||
            ((kind || tally_of(chooser, device)->named) && deserves(chooser, device, entry, priority)))
            pick(chooser, device, entry, order);
        /* All of 127/8 is local, though only one address of it is listed. */
        for (size_t index = 0; priority == NAMED && index < selection->count; index++) {
            const struct mrc_selector *named = &selection->entries[index];
            struct mrc_device_address alias = {.address = named->address, .prefix = entry->prefix};
            if (named->kind == MRC_BY_ADDRESS && !named->excludes &&
                mrc_address_is_loopback(&entry->address) &&
                mrc_address_same_scope(&named->address, &entry->address))
                pick(chooser, device, &alias, order);
        }
    }
}

/* The host's own address and its uplinks are of no use without each other, so choosing one brings the other.
 */
static void pick_uplinks(struct chooser *chooser) {
    bool has_nics = false, has_uplinks = false;
    if (!chooser->links->has_hosted)
        return;
    MRC_EACH_DEVICE(device, chooser->links)
        has_nics |=
            !device->hosting && (tally_of(chooser, device)->named || tally_of(chooser, device)->picked);
    bool brings_uplinks = !has_nics && chooser->hosted[0] + chooser->hosted[1] > 0;
    MRC_EACH_DEVICE(device, chooser->links) {
        const struct tally *tally = tally_of(chooser, device);
        if (!device->gateway || tally->excluded || !(tally->named || brings_uplinks))
            continue;
        has_uplinks = true;
        if (!tally->picked && (!device->addressed || brings_uplinks))
            pick(chooser, device, &(struct mrc_device_address){.prefix = 128}, UINT32_MAX);
    }
    MRC_EACH_ADDRESS(entry, chooser->links) {
        const struct mrc_device *device = mrc_links_device(chooser->links, entry->device);
        if (has_uplinks && device && device->hosting && entry->source &&
            !match_address(chooser->selection, &entry->address, true))
            pick(chooser, device, entry, 0);
    }
}

/* Two hosts pair their NICs by this order. */
static int compare_picks(const void *first, const void *second) {
    const struct pick *both[] = {first, second};
    uint64_t keys[2];
    for (size_t index = 0; index < 2; index++) {
        const struct mrc_nic *nic = &both[index]->nic;
        uint64_t group = mrc_address_is_loopback(&nic->address) ? 0
                         : mrc_address_is_v4(&nic->address)     ? 1
                                                                : 2;
        keys[index] = group << 62 | (uint64_t)nic->device << 30 | (both[index]->order & 0x3FFFFFFF);
    }
    return keys[0] != keys[1]
               ? (keys[0] > keys[1]) - (keys[0] < keys[1])
               : memcmp(&both[0]->nic.address, &both[1]->nic.address, sizeof(struct mrc_address));
}

/* How well a slot suits a pick: its own, its address's from before a device was made again, an empty one, or
 * one whose address has gone. */
static unsigned fit(const struct mrc_interfaces *interfaces, unsigned slot, const struct pick *chosen) {
    const struct mrc_nic *old = &interfaces->nics[slot];
    if (old->device && mrc_address_equal(&old->address, &chosen->nic.address)) {
        if (old->device == chosen->nic.device)
            return 4;
        if (!mrc_address_is_link_local(&old->address) ||
            strcmp(interfaces->names[slot], chosen->device->name) == 0)
            return 3;
    }
    return old->device ? 1 : 2;
}

/* A vanished address keeps its slot while there is room, so that its plane is there when it returns. */
static void store(struct mrc_interfaces *interfaces, const struct chooser *chooser) {
    bool taken[MRC_MAX_NICS] = {0}, placed[MRC_MAX_NICS] = {0};
    for (unsigned wanted = 4; wanted > 0; wanted--)
        for (unsigned index = 0; index < chooser->count; index++)
            for (unsigned slot = 0; slot < MRC_MAX_NICS && !placed[index]; slot++) {
                const struct pick *chosen = &chooser->picks[index];
                if (taken[slot] || fit(interfaces, slot, chosen) != wanted)
                    continue;
                taken[slot] = placed[index] = true;
                interfaces->nics[slot] = chosen->nic;
                memcpy(interfaces->names[slot], chosen->device->name, MRC_INTERFACE_SIZE);
            }
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        struct mrc_nic *nic = &interfaces->nics[slot];
        nic->gone = nic->device && !taken[slot];
        nic->up &= taken[slot];
    }
}

static void list_tunnels(struct mrc_tunnels *tunnels, const struct mrc_links *links) {
    tunnels->count = 0;
    for (int addressed = 1; addressed >= 0; addressed--)
        MRC_EACH_DEVICE(device, links)
            if (device->tunnel && device->addressed == addressed && tunnels->count < MRC_MAX_TUNNELS)
                tunnels->devices[tunnels->count++] = device->index;
}

bool mrc_interfaces_choose(struct mrc_interfaces *interfaces, const struct mrc_links *links,
                           const struct mrc_selection *selection) {
    struct chooser chooser = {.links = links,
                              .selection = selection,
                              .tallies = calloc(links->device_count + 1, sizeof(struct tally))};
    if (!chooser.tallies)
        return false;
    apply_selection(&chooser);
    for (enum priority priority = NAMED; priority < PRIORITIES; priority++) {
        pick_addresses(&chooser, priority);
        if (priority == HOSTED)
            pick_uplinks(&chooser);
    }
    free(chooser.tallies);
    qsort(chooser.picks, chooser.count, sizeof *chooser.picks, compare_picks);
    store(interfaces, &chooser);
    mrc_interfaces_mark_named(interfaces, selection);
    list_tunnels(&interfaces->tunnels, links);
    return true;
}

unsigned mrc_interfaces_first_slot(const struct mrc_interfaces *interfaces, uint32_t device) {
    unsigned slot = 0;
    while (slot < MRC_MAX_NICS && (!device || interfaces->nics[slot].device != device))
        slot++;
    return slot;
}

void mrc_interfaces_name(const struct mrc_interfaces *interfaces, uint32_t device,
                         char name[MRC_INTERFACE_SIZE]) {
    unsigned slot = mrc_interfaces_first_slot(interfaces, device);
    if (slot < MRC_MAX_NICS)
        memcpy(name, interfaces->names[slot], MRC_INTERFACE_SIZE);
    else
        snprintf(name, MRC_INTERFACE_SIZE, device ? "#%u" : "lo", device);
}
