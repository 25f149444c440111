/* The message layer, against a peer whose packets are sound and whose records are anything. */
#include "rig.h"

static move *const moves[] = {forge_record,
                              forge_record,
                              forge_record,
                              forge_record,
                              forge_rendezvous,
                              forge_rendezvous,
                              acknowledge_all,
                              post,
                              post,
                              post,
                              acknowledge_all,
                              cancel,
                              pass_time,
                              toggle_region,
                              close_connection,
                              starve};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input_start(data, size);
    rig_establish();
    rig.listener_only = true;
    rig_play(moves, COUNT(moves));
    return 0;
}
