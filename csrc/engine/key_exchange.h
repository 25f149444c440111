/* The two messages that carry each end's parameters and give a connection its keys. */
#ifndef MRC_ENGINE_KEY_EXCHANGE_H
#define MRC_ENGINE_KEY_EXCHANGE_H

#include "engine/state.h"

/* The dialler's. It goes into the connection's opening. False if out of memory. */
bool mrc_exchange_write_first(struct mrc_conn *connection, const struct mrc_params *params);

/* For a CONNECT, before there is a connection. Returns the reason for refusing it, if there is one. */
enum mrc_close_reason mrc_exchange_read_first(const struct mrc_engine *engine, const struct mrc_setup *setup,
                                              struct mrc_noise *noise, struct mrc_params *params);

/* The listener's, once the opening has that state and the connection those parameters. */
bool mrc_exchange_write_second(struct mrc_conn *connection, const struct mrc_params *params);

/* Sets the peer's parameters. False if the ACCEPT is not genuine, which changes nothing, or if the connection
 * had to end. */
bool mrc_exchange_read_second(struct mrc_conn *connection, const struct mrc_setup *setup);

/* Ours, but for what only a dialler knows. */
struct mrc_params mrc_exchange_own_params(const struct mrc_conn *connection);

/* The route and the ports by which a handshake's packet came. */
void mrc_exchange_note_peer(struct mrc_conn *connection, const struct mrc_setup *setup,
                            const struct mrc_datagram *datagram);

static inline enum mrc_handshake_mode mrc_connect_mode(const struct mrc_setup *connect) {
    return connect->body[8];
}

#endif
