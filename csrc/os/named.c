#include "os/named.h"

static bool matches(const struct mrc_interfaces *interfaces, unsigned slot,
                    const struct mrc_selector *entry) {
    const struct mrc_nic *nic = &interfaces->nics[slot];
    return nic->device && (mrc_selector_matches_name(entry, interfaces->names[slot]) ||
                           mrc_selector_matches_address(entry, &nic->address));
}

/* Its address if it has one, else the one that it had, else an empty slot; or MRC_MAX_NICS. */
static unsigned slot_for(const struct mrc_interfaces *interfaces, const struct mrc_selector *entry) {
    for (int gone = 0; gone <= 1; gone++)
        for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
            if (interfaces->nics[slot].gone == gone && matches(interfaces, slot, entry))
                return slot;
    unsigned slot = 0;
    while (slot < MRC_MAX_NICS && interfaces->nics[slot].device)
        slot++;
    return slot;
}

static bool is_excluded(const struct mrc_selection *selection, const char *name) {
    for (size_t index = 0; index < selection->count; index++)
        if (selection->entries[index].excludes && mrc_selector_matches_name(&selection->entries[index], name))
            return true;
    return false;
}

void mrc_interfaces_mark_named(struct mrc_interfaces *interfaces, const struct mrc_selection *selection) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        interfaces->nics[slot].named = false;
    for (const struct mrc_selector *entry = selection->entries; entry < selection->entries + selection->count;
         entry++) {
        if ((entry->kind != MRC_BY_NAME && entry->kind != MRC_BY_ADDRESS) || entry->excludes ||
            is_excluded(selection, entry->text))
            continue;
        unsigned slot = slot_for(interfaces, entry);
        if (slot == MRC_MAX_NICS)
            continue;
        struct mrc_nic *nic = &interfaces->nics[slot];
        if (!nic->device && entry->kind == MRC_BY_NAME) {
            *nic = (struct mrc_nic){.device = UINT32_MAX - slot, .gone = true};
            memcpy(interfaces->names[slot], entry->text, MRC_INTERFACE_SIZE - 1);
        }
        nic->named = nic->device && !nic->hosted && !mrc_address_is_loopback(&nic->address);
    }
}
