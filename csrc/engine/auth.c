#include "engine/auth.h"

#include "engine/connection.h"
#include "engine/control_queue.h"

enum {
    HALF_TRANSCRIPT = MRC_NONCE_SIZE + 8
};

/* The roles differ, so that neither end's proof can be reflected back to it. */
static bool compute(const struct mrc_conn *connection, bool as_dialler, uint8_t *proof) {
    static const char dialler[] = "mrc 1 dialler", listener[] = "mrc 1 listener";
    uint8_t message[sizeof listener + HALF_TRANSCRIPT + HALF_TRANSCRIPT];
    size_t role = (as_dialler ? sizeof dialler : sizeof listener) - 1;
    uint8_t *ours = message + role + (connection->dialled ? 0 : HALF_TRANSCRIPT);
    uint8_t *theirs = message + role + (connection->dialled ? HALF_TRANSCRIPT : 0);
    memcpy(message, as_dialler ? dialler : listener, role);
    memcpy(ours, connection->handshake.nonce, MRC_NONCE_SIZE);
    mrc_put64(ours + MRC_NONCE_SIZE, connection->tag);
    memcpy(theirs, connection->peer_params.nonce, MRC_NONCE_SIZE);
    mrc_put64(theirs + MRC_NONCE_SIZE, connection->peer_tag);
    const struct mrc_engine_hooks *hooks = &connection->engine->hooks;
    return hooks->hmac(hooks->owner, message, role + HALF_TRANSCRIPT + HALF_TRANSCRIPT, proof);
}

void mrc_auth_start(struct mrc_conn *connection) {
    struct mrc_handshake *handshake = &connection->handshake;
    MRC_ASSERT(connection->phase < MRC_PROVING && mrc_engine_has_secret(connection->engine));
    connection->phase = MRC_PROVING;
    if (!compute(connection, connection->dialled, handshake->our_proof) ||
        !compute(connection, !connection->dialled, handshake->expected_proof))
        mrc_conn_end(connection, MRC_END_MEMORY, MRC_END_QUIETLY);
    else if (connection->dialled)
        handshake->retry_at = mrc_conn_now(connection);
}

void mrc_auth_send_proof(struct mrc_conn *connection, uint8_t attempt, const struct mrc_route *route) {
    mrc_control_send_to_peer(connection,
                             (struct mrc_setup){.type = MRC_SETUP_PROOF,
                                                .attempt = attempt,
                                                .body = connection->handshake.our_proof,
                                                .body_size = MRC_PROOF_SIZE},
                             route);
}

/* In constant time. Only the first proof received is ever compared, so a challenge allows one guess. */
static bool proof_is_right(const struct mrc_handshake *handshake) {
    uint8_t difference = 0;
    for (size_t index = 0; index < MRC_PROOF_SIZE; index++)
        difference |= handshake->expected_proof[index] ^ handshake->received_proof[index];
    return difference == 0;
}

void mrc_auth_handle_proof(struct mrc_conn *connection, const struct mrc_setup *proof,
                           const struct mrc_route *route) {
    struct mrc_handshake *handshake = &connection->handshake;
    MRC_ASSERT(connection->phase >= MRC_PROVING);
    uint8_t attempt = proof->attempt;
    if (!handshake->has_received_proof)
        memcpy(handshake->received_proof, proof->body, MRC_PROOF_SIZE);
    handshake->has_received_proof = true;
    if (proof_is_right(handshake)) {
        if (!connection->dialled)
            mrc_auth_send_proof(connection, attempt, route);
        if (connection->phase == MRC_PROVING)
            mrc_conn_trust(connection);
    } else if (connection->dialled) {
        mrc_conn_end(connection, MRC_END_WRONG_SECRET, MRC_END_QUIETLY);
    } else {
        connection->engine->stats.refused_connections += handshake->refusal != MRC_END_WRONG_SECRET;
        handshake->refusal = MRC_END_WRONG_SECRET;
        mrc_control_send_to_peer(
            connection,
            (struct mrc_setup){.type = MRC_SETUP_REFUSE, .reason = MRC_END_WRONG_SECRET, .attempt = attempt},
            route);
    }
}
