/* The listener's half of a handshake. A dialler costs it no state until it has returned a cookie and shown
 * the key. */
#ifndef MRC_ENGINE_LISTENER_H
#define MRC_ENGINE_LISTENER_H

#include "engine/state.h"

/* HELLO or CONNECT, of any version. */
void mrc_listener_handle(struct mrc_engine *engine, const struct mrc_setup *setup,
                         const struct mrc_datagram *datagram);

#endif
