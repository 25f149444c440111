/* Connections being opened and closed, with and without secrets, among forgeries and strangers. */
#include "rig.h"

static move *const moves[] = {
    deliver_all,      deliver_all, deliver_all,    deliver_one,     duplicate_one, drop_one,   drop_all,
    tamper,           bounce_one,  pass_time,      pass_time,       dial,          accept_one, forge_setup,
    forge_setup,      forge_write, forge_feedback, stranger_knocks, change_nic,    override,   post,
    close_connection, release,     close_all,      inspect,         starve};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input_start(data, size);
    uint64_t secrets = take(1);
    rig_start(secrets % 3, secrets / 3 % 3);
    dial(&rig.sides[DIALLER]);
    rig_flush();
    rig_play(moves, COUNT(moves));
    return 0;
}
