/* An open connection under real traffic, forged packets, calls, faults and clock jumps. */
#include "rig.h"

static move *const moves[] = {deliver_all,
                              deliver_all,
                              deliver_all,
                              deliver_one,
                              duplicate_one,
                              drop_one,
                              drop_all,
                              tamper,
                              trim_one,
                              bounce_one,
                              refuse_sends,
                              pass_time,
                              pass_time,
                              pass_time,
                              post,
                              post,
                              forge_pieces,
                              cancel,
                              toggle_region,
                              change_nic,
                              override,
                              inspect,
                              starve,
                              forge_write,
                              forge_feedback,
                              forge_feedback,
                              forge_record,
                              forge_setup,
                              acknowledge_all,
                              stranger_knocks,
                              close_connection,
                              release,
                              settle,
                              settle,
                              forge_ping,
                              forge_ping,
                              change_middlebox,
                              break_routing,
                              near_next_epoch,
                              alter_sealed};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input_start(data, size);
    rig_establish();
    rig_play(moves, COUNT(moves));
    return 0;
}
