/* Connections being opened and closed, with any keys and options, among forgeries and strangers. */
#include "rig.h"

static move *const moves[] = {
    deliver_all,      deliver_all,   deliver_all,    deliver_one,     duplicate_one, drop_one,   drop_all,
    tamper,           bounce_one,    pass_time,      pass_time,       dial,          accept_one, forge_setup,
    forge_setup,      forge_write,   forge_feedback, stranger_knocks, change_nic,    override,   post,
    close_connection, release,       close_all,      inspect,         starve,        settle,     forge_ping,
    change_middlebox, break_routing, change_tunnels, alter_sealed};

static struct mrc_security security_from(uint64_t choice) {
    return security_of(choice % 4 % 3, choice & 4, choice & 8, choice & 16);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input_start(data, size);
    uint64_t choice = take(1);
    rig_start(security_from(choice), security_from(choice >= 192 ? take(1) : choice));
    if (choice & 32)
        change_middlebox(NULL);
    dial(&rig.sides[DIALLER]);
    rig_flush();
    rig_play(moves, COUNT(moves));
    return 0;
}
