"""Every fuzzer, how many inputs a short run tries, and what they must reach for it to mean anything."""

from tests.fuzz import copies, examinations, files, peers

# The goals are functions.
IN_C = {
    "decoder": (100_000, {"mrc_packet_append", "mrc_params_encode", "mrc_setup_encode"}),
    "handshake": (
        1000,
        {"mrc_noise_read_second", "mrc_conn_establish", "mrc_candidates_learn", "mrc_session_open"},
    ),
    "messages": (1500, {"mrc_tagged_placed", "mrc_read_serve", "mrc_read_answered", "mrc_lookup_handle"}),
    "live": (
        1200,
        {
            "mrc_requester_requeue",
            "mrc_responder_refuse",
            "mrc_recovery_nack",
            "mrc_health_lost",
            "mrc_addresses_handle",
            "mrc_traversal_renew_pinholes",
            "mrc_endpoint_ops_handle_port_status",
        },
    ),
    "interfaces": (20_000, {"visit_link", "visit_address", "visit_route", "mrc_selection_parse"}),
    "ring": (
        1200,
        {"mrc_ring_carrier_trim", "produce", "ring_by_network", "mrc_read_serve", "mrc_tagged_placed"},
    ),
    "groups": (
        1500,
        {"read_calls", "read_failure", "spread_loss", "mrc_comm_welcome", "mismatch", "check_size"},
    ),
    "fabric": (3000, {"announce", "answered", "establish", "judge", "reject"}),
    "text": (
        20_000,
        {
            "set_cpus",
            "set_quantity",
            "__wrap_freeaddrinfo",
            "mrc_psk_format",
            "handle_read",
            "mrc_endpoint_drain",
        },
    ),
}

# The goals are outcomes.
IN_PYTHON = {
    files.controller_files: (200, {"not TOML", "refused", "taken", "srv6"}),
    files.controller_state: (100, {"refused", "taken"}),
    files.host_lists: (200, {"too many", "refused", "taken"}),
    files.quantities: (300, {"refused", "taken"}),
    files.captures: (300, {"refused", "ignored", "decoded"}),
    files.wireshark: (1, {"decoded"}),
    examinations.examinations: (40, {"refused", "faults"}),
    peers.map_answers: (200, {"ignored", "taken"}),
    peers.rosters: (300, {"Error", "ConnectError", "taken"}),
    peers.manifests: (300, {"refused", "taken"}),
    peers.subscribers: (200, {"refused", "served"}),
    peers.dask_frames: (200, {"refused", "taken"}),
    peers.perf_messages: (200, {"refused", "taken"}),
    copies.cp_receiver: (200, {"unasked", "refused", "problems", "copied"}),
    copies.cp_sender: (200, {"refused", "problems", "copied"}),
    copies.cp_agent: (100, {"refused", "taken"}),
}
