#include "ops/pieces.h"

uint8_t *mrc_pieces_at(uint8_t *data, const struct mrc_pieces *pieces, uint64_t offset, uint64_t *size) {
    if (!pieces)
        return data + offset;
    uint64_t low = 0, high = pieces->count - 1;
    MRC_ASSERT(offset < pieces->all[high].end);
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (pieces->all[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    *size = mrc_min(*size, pieces->all[low].end - offset);
    return pieces->all[low].data + (offset - (low ? pieces->all[low - 1].end : 0));
}

bool mrc_scatter(mrc_copier *copy, uint8_t *data, const struct mrc_pieces *pieces, uint64_t offset,
                 const uint8_t *from, uint64_t size) {
    for (uint64_t done = 0, run; done < size; done += run) {
        run = size - done;
        uint8_t *to = mrc_pieces_at(data, pieces, offset + done, &run);
        if (!copy(to, from + done, run))
            return false;
    }
    return true;
}

bool mrc_gather(mrc_copier *copy, uint8_t *data, const struct mrc_pieces *pieces, uint64_t offset,
                uint8_t *to, uint64_t size) {
    for (uint64_t done = 0, run; done < size; done += run) {
        run = size - done;
        const uint8_t *from = mrc_pieces_at(data, pieces, offset + done, &run);
        if (!copy(to + done, from, run))
            return false;
    }
    return true;
}
