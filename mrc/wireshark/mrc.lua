-- Wireshark dissector for OCP MRC 1.0 and mrc's set-up packets, on any UDP port.
-- Load it with `-X lua_script:mrc.lua`, or copy it to the personal Lua plugins folder.

local mrc = Proto("mrc", "Multipath Reliable Connection")
mrc.prefs.verify = Pref.bool("Verify CRCs", true, "Check each ICRC and set-up CRC. Slow on large captures.")

local DEFAULT_PORT = 4971
local BTH_SIZE, CRC_SIZE, UDP_SIZE = 12, 4, 8
local PSN_MODULUS = 0x1000000
local PMTUS = { 256, 512, 1024, 2048, 4096 }
local FIRST, MIDDLE, LAST, LAST_IMMEDIATE, ONLY, ONLY_IMMEDIATE = 0xC6, 0xC7, 0xC8, 0xC9, 0xCA, 0xCB
local SETUP, MAILBOX_KEY = 0xF0, 1
local SETUP_VERSION, BARE = 3, 2
local SETUP_VERSIONS = { true, true, true } -- stored captures hold the older two, which share a layout
local TAG_SIZE, SEAL_SIZE = 16, 24
local DEFAULT_KEY, TRANSLATED_KEY, SEALED_KEY = "\xFF\xFF", "\x7E\x41", "\x5E\xA1" -- partition keys
local OWN_KEYS = { [DEFAULT_KEY] = true, [TRANSLATED_KEY] = true, [SEALED_KEY] = true }

local OPCODES = {
    [FIRST] = "WRITE_FIRST", [MIDDLE] = "WRITE_MIDDLE", [LAST] = "WRITE_LAST",
    [LAST_IMMEDIATE] = "WRITE_LAST_IMMEDIATE", [ONLY] = "WRITE_ONLY", [ONLY_IMMEDIATE] = "WRITE_ONLY_IMMEDIATE",
    [0xD1] = "ACK", [0xD8] = "ENDPOINT_REQUEST", [0xD9] = "ENDPOINT_RESPONSE",
    [0xDC] = "SACK", [0xDD] = "NACK", [0xDE] = "PROBE",
}
local SYNDROMES = {
    [0x1F] = "ACK", [0x61] = "INVALID_REQUEST", [0x62] = "REMOTE_ACCESS", [0x63] = "REMOTE_OPERATION",
}
local NACK_REASONS = {
    [0x01] = "TRIMMED", [0x02] = "TRIMMED_LASTHOP", [0x06] = "NO_BITMAP", [0x07] = "NO_PKT_BUFFER",
    [0x0A] = "NO_RESOURCE", [0x0B] = "PSN_OOR_WINDOW", [0x19] = "UNEXP_EVENT",
}
local MARKS = { [0] = "NONE", "SKIP", "ALWAYS_SKIP" }
local OPERATIONS = { [0] = "PORT_STATUS", "EV_PROBE" }
local SETUP_TYPES = {
    "HELLO", "COOKIE", "CONNECT", "ACCEPT", "REFUSE", "PROOF", "PING", "PONG", "CLOSE", "CLOSED", "RESET",
    "PIECE", "ADDRESSES", "PORT_STATUS",
}
local MODES = { [0] = "KEYED", "PUBLIC", "BARE" }
local REASONS = {
    [0] = "NONE", "CLOSED", "ABORTED", "REMOTE_ACCESS", "PROTOCOL_ERROR", "OUT_OF_MEMORY", "SILENCE",
    "NO_DATA_GETS_THROUGH", "PORT_UNREACHABLE", "RESET", "NO_ANSWER", "NO_WORKING_PLANE", "WRONG_SECRET",
    "ONE_SIDED_SECRET", "ADDRESS_TRANSLATION", "TOO_MANY_CONNECTIONS", "UNKNOWN_VERSION", "NOT_LISTENING",
    "WRONG_ENDPOINT", "MEMORY_FAULT", "PUBLIC_PEER", "ONE_SIDED_ENCRYPTION",
}
local RECORD_TYPES = {
    "EAGER", "OFFER", "CLEAR", "READ", "LOOKUP", "FOUND", "REGIONS_CHANGED", "CREDIT", "NOTIFY_SIZE",
    "RELEASED",
}

---- Layouts

local fields = {}

local function declare(field)
    fields[#fields + 1] = field
    return field
end

local function make_field(filter, row, size, shift)
    local width, label, style = row[2], row[3], row[4]
    if style == "bytes" or style == "ipv6" then
        return ProtoField[style](filter, label)
    elseif style == "signed" then
        return ProtoField.int16(filter, label)
    end
    local mask = width < size * 8 and bit.lshift(bit.lshift(1, width) - 1, shift) or nil
    local names = type(style) == "table" and style or nil
    return ProtoField["uint" .. size * 8](filter, label, style == "hex" and base.HEX or base.DEC, names, mask)
end

-- Rows run from the most significant bit: { name, bits, label, style or value names }, or reserved bits.
local function header(name, title, rows)
    local layout = { name = name, title = title, field = declare(ProtoField.none("mrc." .. name, title)) }
    local position = 0
    for _, row in ipairs(rows) do
        if type(row) == "table" then
            local skip, width = position % 8, row[2]
            local size = math.ceil((skip + width) / 8)
            local field = make_field("mrc." .. name .. "." .. row[1], row, size, size * 8 - skip - width)
            layout[#layout + 1] = {
                name = row[1], field = declare(field), signed = row[4] == "signed",
                offset = math.floor(position / 8), size = size, skip = skip, width = width,
            }
        end
        position = position + (type(row) == "table" and row[2] or row)
    end
    layout.size = math.floor(position / 8)
    return layout
end

local TIMESTAMP = { "tx_timestamp", 16, "Timestamp" }
local TSR, FTYPE = { "tsr", 1, "Private timestamp unit" }, { "ftype", 4, "Field type" }
local SPDCID, DPDCID = { "spdcid", 16, "Requester queue pair" }, { "dpdcid", 16, "Responder queue pair" }
local ENTROPY, VENDOR = { "entropy", 32, "Entropy", "hex" }, { "vendor_info", 8, "Vendor info", "hex" }
local CC_TYPE, CC_FLAGS = { "cc_type", 4, "Congestion control type" }, { "cc_fl", 4, "Congestion flags" }
local OPERATION = { "op", 2, "Operation", OPERATIONS }

local BTH = header("bth", "Base Transport Header", {
    { "opcode", 8, "Opcode", OPCODES }, { "se", 1, "Solicited event" }, { "migreq", 1, "Migration request" },
    { "pad", 2, "Pad count" }, { "tver", 4, "Header version" }, { "p_key", 16, "Partition key", "hex" },
    8, { "dqp", 24, "Destination queue pair" },
    { "ackreq", 1, "ACK request" }, 1, { "rtx", 1, "Retransmission" }, { "ts", 1, "Has a timestamp" }, 4,
    { "psn", 24, "PSN" },
})
local METH = header("meth", "Message Header (METH)", {
    { "rqmsn", 16, "Receive queue message number" }, { "msn", 16, "Message number" },
})
local TSETH = header("tseth", "Timestamp Header (TSETH)", { TIMESTAMP, TSR, 11, FTYPE })
local RETH = header("reth", "RDMA Header (RETH)", {
    { "va", 64, "Address", "hex" }, { "r_key", 32, "Key", "hex" }, { "dmalen", 32, "Message length" },
})
local IMMDT = header("immdt", "Immediate Data", { { "immediate", 32, "Immediate", "hex" } })
local AETH = header("aeth", "Acknowledgement Header (AETH)", {
    { "syndrome", 8, "Syndrome", SYNDROMES }, { "msn", 24, "Message number" },
})
local SETH = header("seth", "SACK Header (SETH)", {
    9, { "m", 2, "Path mark", MARKS }, 3, { "pr", 1, "Probe reply" }, 1,
    { "ack_psn_offset", 16, "Triggering PSN offset", "signed" }, ENTROPY, SPDCID, DPDCID,
    8, { "cack_psn", 24, "Cumulative PSN" }, CC_TYPE, CC_FLAGS, { "mpr", 8, "Window (128 packets)" },
    { "sack_offset", 16, "Bitmap offset", "signed" }, { "sack_bitmap", 64, "Bitmap", "hex" },
})
local CC_STATE = header("ccstate", "Congestion State", {
    TIMESTAMP, 1, { "ooo_count", 15, "Packets out of order" }, { "restore_cwnd", 1, "Restore window" },
    { "rcv_cwnd_pen", 7, "Window penalty" }, { "rcvd_bytes", 24, "Received (256 bytes)" },
})
local NETH = header("neth", "NACK Header (NETH)", {
    16, { "nack_reason", 8, "Reason", NACK_REASONS }, VENDOR, ENTROPY, SPDCID, DPDCID,
    8, { "nack_psn", 24, "Refused PSN" }, CC_TYPE, CC_FLAGS, 8, TIMESTAMP,
})
local PETH = header("peth", "Probe Header (PETH)", {
    24, VENDOR, { "probe_id", 16, "Probe" }, 16, SPDCID, DPDCID, TIMESTAMP, TSR, 11, FTYPE,
})
local ERTH = header("erth", "Endpoint Request Header (ERTH)", {
    14, OPERATION, 8, VENDOR, { "port_status_mask", 32, "Reachable ports", "hex" }, 32,
    TIMESTAMP, TSR, 11, FTYPE,
})
local EETH = header("eeth", "Endpoint Response Header (EETH)", { 12, OPERATION, 18 + 6 * 32, TIMESTAMP, 48 })

local SETUP_HEADER = header("setup", "Set-up Header", {
    { "marker", 8, "Marker", "hex" }, { "version", 8, "Version" }, { "type", 8, "Type", SETUP_TYPES },
    { "reason", 8, "Reason", REASONS }, { "attempt", 8, "Attempt" }, { "dqp", 24, "Destination queue pair" },
    7, { "sealed", 1, "Sealed" }, { "sqp", 24, "Source queue pair" }, { "reply_port", 16, "Reply port" },
    { "source_port", 16, "Source port as sent" }, { "destination_tag", 64, "Destination tag", "hex" },
    { "source_tag", 64, "Source tag", "hex" }, { "source_address", 128, "Source as sent", "ipv6" },
    { "destination_address", 128, "Destination as sent", "ipv6" },
    { "destination_port", 16, "Destination port as sent" }, 16,
})
local COOKIE = header("cookie", "Cookie", { { "cookie", 64, "Cookie", "hex" } })
local OFFER = header("offer", "Offer", {
    { "nonce", 128, "Nonce", "bytes" }, { "instance", 64, "Instance", "hex" }, { "first_psn", 32, "First PSN" },
    { "receive_buffer", 32, "Receive buffer" }, { "mpr", 8, "Window (128 packets)" },
    2, { "unconfined", 1, "Other ways named" }, { "confined", 1, "Confined to the route" },
    { "service_time", 1, "Service time" }, { "trim_nacks", 1, "Trim NACKs" },
    { "dynamic_mpr", 1, "Dynamic MPR" }, { "secret", 1, "Secret" }, { "write_imm_limit", 16, "WriteIMM limit" },
    { "thread", 8, "Engine thread" }, { "address_count", 8, "Addresses" }, 16,
})
local OFFER_ADDRESS = header("offeraddress", "Offered Address", {
    { "address", 128, "Address", "ipv6" }, { "port_number", 8, "Port number" }, { "device", 8, "Device" },
    { "mtu", 16, "MTU" },
})
local PROOF = header("proof", "Proof", { { "hmac", 256, "HMAC", "bytes" } })
local PING = header("ping", "Ping", {
    { "sent_at", 64, "Sent at" }, { "payload_size", 16, "Payload under test" }, { "pair", 8, "Address pair" },
    1, { "translated", 1, "Arrived translated" }, { "stalled", 1, "Stalled" },
    { "wants_pinholes", 1, "Wants pinholes" }, { "opens_pinhole", 1, "Opens a pinhole" },
    { "to_new_address", 1, "To a new address" }, { "to_pinhole", 1, "To a pinhole" }, { "sprayed", 1, "From an EV" },
})
local TRIAL = header("trial", "Trial", {
    { "traffic_class", 8, "Traffic class", "hex" }, { "pinhole", 8, "Pinhole" },
    { "generation", 8, "Generation of addresses" }, { "port_number", 8, "Port number" }, { "device", 8, "Device" }, 24,
})
local HELLO = header("hello", "Hello", {
    { "sent_at", 64, "Sent at" }, { "ev", 16, "EV" }, { "nic", 8, "NIC" }, 7, { "public", 1, "Public listener" },
})
local MODE = header("mode", "Handshake Mode", { { "mode", 8, "Mode", MODES }, 24 })
local NOISE = header("noise", "Noise Message", { { "ephemeral", 256, "Ephemeral key", "bytes" } })
local PARAMETERS = header("parameters", "Parameters", {
    { "instance", 64, "Instance", "hex" }, { "first_psn", 32, "First PSN" }, { "receive_buffer", 32, "Receive buffer" },
    { "rtt_us", 32, "Round trip (microseconds)" }, { "mpr", 8, "Window (128 packets)" },
    1, { "aegis", 1, "AEGIS" }, { "unconfined", 1, "Other ways named" }, { "confined", 1, "Confined to the route" },
    { "service_time", 1, "Service time" }, { "trim_nacks", 1, "Trim NACKs" }, { "dynamic_mpr", 1, "Dynamic MPR" },
    { "encrypts", 1, "Encrypts" }, { "write_imm_limit", 16, "WriteIMM limit" }, { "thread", 8, "Engine thread" }, 24,
})
local ADDRESSES = header("addresses", "Addresses", {
    { "generation", 8, "Generation" }, { "address_count", 8, "Addresses" }, 16,
})
local PORT_STATUS = header("portstatus", "Port Status", { { "port_status_mask", 32, "Reachable ports", "hex" } })
local CLOSE = header("close", "Close", { 8, { "psn", 24, "Placed up to PSN" } })
local PIECE = header("piece", "Piece", {
    8, { "psn", 24, "PSN" }, { "offset", 16, "Offset" }, { "size", 16, "Size of the packet" },
})
local RECORD = header("record", "Mailbox Record", {
    { "subject", 64, "Subject" }, { "size", 64, "Size" }, { "id", 32, "Identifier" }, { "key", 32, "Key", "hex" },
})

local CONTROL = {
    [0xD1] = { BTH, AETH }, [0xD8] = { BTH, ERTH }, [0xD9] = { BTH, EETH },
    [0xDC] = { BTH, SETH, CC_STATE }, [0xDD] = { BTH, NETH }, [0xDE] = { BTH, PETH },
}
local SETUP_BODIES = {
    { COOKIE, HELLO }, { COOKIE, HELLO }, { COOKIE, MODE, NOISE }, { NOISE }, {}, { PROOF },
    { PING, TRIAL }, { PING, TRIAL }, { CLOSE }, { CLOSE }, {}, { PIECE }, { ADDRESSES }, { PORT_STATUS },
}
local OLD_SETUP_BODIES = {
    { COOKIE }, { COOKIE }, { COOKIE, OFFER }, { COOKIE, OFFER }, {}, { PROOF },
    { PING }, { PING }, { CLOSE }, { CLOSE }, {}, { PIECE },
}

local derived = {
    payload = declare(ProtoField.bytes("mrc.payload", "Payload")),
    payload_size = declare(ProtoField.uint32("mrc.payload_size", "Payload size")),
    sealed = declare(ProtoField.none("mrc.sealed", "Sealed")),
    ciphertext = declare(ProtoField.bytes("mrc.sealed.ciphertext", "Ciphertext")),
    tag = declare(ProtoField.bytes("mrc.sealed.tag", "Tag")),
    counter = declare(ProtoField.uint64("mrc.sealed.counter", "Counter")),
    noise_ciphertext = declare(ProtoField.bytes("mrc.noise.ciphertext", "Encrypted parameters")),
    icrc = declare(ProtoField.bytes("mrc.icrc", "CRC")),
    icrc_ok = declare(ProtoField.bool("mrc.icrc_ok", "CRC is right")),
    ack_psn = declare(ProtoField.uint24("mrc.seth.ack_psn", "Triggering PSN")),
    probe_id = declare(ProtoField.uint16("mrc.seth.probe_id", "Answers probe")),
    sacked_psn = declare(ProtoField.uint24("mrc.seth.sacked_psn", "Received PSN")),
    echoed_port = declare(ProtoField.uint16("mrc.echoed_port", "Echoed source port")),
    echoed_label = declare(ProtoField.uint16("mrc.echoed_label", "Echoed flow label, low bits", base.HEX)),
    record_type = declare(ProtoField.uint32("mrc.record.type", "Record type", base.DEC, RECORD_TYPES)),
}
mrc.fields = fields

local group, severity = expert.group, expert.severity
local notes = {
    bad_crc = ProtoExpert.new("mrc.bad_crc", "Wrong CRC", group.CHECKSUM, severity.ERROR),
    malformed = ProtoExpert.new("mrc.malformed", "Ends inside its headers", group.MALFORMED, severity.ERROR),
    unknown = ProtoExpert.new("mrc.unknown", "Unknown opcode, type or version", group.UNDECODED, severity.WARN),
    refusal = ProtoExpert.new("mrc.refusal", "NAK, NACK, REFUSE or RESET", group.RESPONSE_CODE, severity.WARN),
    resent = ProtoExpert.new("mrc.resent", "Retransmission", group.SEQUENCE, severity.NOTE),
}
mrc.experts = { notes.bad_crc, notes.malformed, notes.unknown, notes.refusal, notes.resent }

---- CRCs. The `bit` library's results are signed, so they are compared only with each other.

local band, bxor, rshift = bit.band, bit.bxor, bit.rshift
local CRC_START, CRC_RESIDUE = -1, bit.bnot(0x2144DF1C) -- the state after any bytes and their own CRC
local CRC_TABLE = {}
for index = 0, 255 do
    local value = index
    for _ = 1, 8 do
        value = bxor(rshift(value, 1), band(value, 1) == 1 and 0xEDB88320 or 0)
    end
    CRC_TABLE[index] = value
end

local function crc(state, data, first, last)
    for index = first or 1, last or #data do
        state = bxor(CRC_TABLE[band(bxor(state, data:byte(index)), 0xFF)], rshift(state, 8))
    end
    return state
end

local function big_endian16(value)
    return string.char(band(rshift(value, 8), 0xFF), band(value, 0xFF))
end

local below = {}
for _, name in ipairs({
    "ip.src", "ip.dst", "ipv6.src", "ipv6.dst", "ipv6.routing.srh.addr",
    "udp.srcport", "udp.dstport", "udp.length", "udp.payload",
}) do
    below[name] = Field.new(name)
end

local function innermost(name)
    local found = { below[name]() }
    return found[#found]
end

-- Source and final destination as bytes. With SRv6 only the inner packet counts.
local function addresses()
    local v4, v6 = innermost("ip.src"), innermost("ipv6.src")
    if v4 and not (v6 and v6.offset > v4.offset) then
        return v4.range:raw() .. innermost("ip.dst").range:raw()
    elseif not v6 then
        return nil
    end
    for _, segment in ipairs({ below["ipv6.routing.srh.addr"]() }) do
        if segment.offset > v6.offset then
            return v6.range:raw() .. segment.range:raw()
        end
    end
    return v6.range:raw() .. innermost("ipv6.dst").range:raw()
end

-- Nil if there is no IP header to check against. IPv4's identification counts as zero and DF as set.
local function crc_matches(packet)
    if packet:byte(1) == SETUP then
        return crc(CRC_START, packet) == CRC_RESIDUE
    elseif packet:sub(3, 4) == TRANSLATED_KEY then
        return crc(crc(CRC_START, packet:sub(1, 4) .. "\xFF"), packet, 6) == CRC_RESIDUE
    end
    local ends, source_port = addresses(), innermost("udp.srcport")
    if not (ends and source_port) then
        return nil
    end
    local length = big_endian16(UDP_SIZE + #packet)
    local ip = #ends == 32 and "\x6F\xFF\xFF\xFF" .. length .. "\x11\xFF"
        or "\x45\xFF" .. big_endian16(20 + UDP_SIZE + #packet) .. "\x00\x00\x40\x00\xFF\x11\xFF\xFF"
    local udp = source_port.range:raw() .. innermost("udp.dstport").range:raw() .. length .. "\xFF\xFF"
    local masked = ("\xFF"):rep(8) .. ip .. ends .. udp .. packet:sub(1, 4) .. "\xFF"
    return crc(crc(CRC_START, masked), packet, 6) == CRC_RESIDUE
end

---- Recognising packets, and finding their ends in a GSO or GRO burst. `data` holds at least a BTH.

local function is_write(opcode)
    return opcode >= FIRST and opcode <= ONLY_IMMEDIATE
end

local function is_sealed(data)
    if data:byte(1) == SETUP then
        return SETUP_VERSIONS[data:byte(2)] and band(data:byte(9), 1) == 1
    end
    return data:sub(3, 4) == SEALED_KEY
end

local function setup_body(data)
    local version, kind, body = data:byte(2), data:byte(3), data:sub(SETUP_HEADER.size + 1)
    if version ~= SETUP_VERSION then
        return SETUP_VERSIONS[version] and OLD_SETUP_BODIES[kind] or {}
    elseif SETUP_TYPES[kind] == "CONNECT" and body:byte(9) == BARE then
        return { COOKIE, MODE, PARAMETERS, ADDRESSES }
    -- An ACCEPT does not repeat the mode, but ciphertext will not have the parameters' reserved zeros.
    elseif SETUP_TYPES[kind] == "ACCEPT"
        and body:sub(9, 9) .. body:sub(26, 28) .. body:sub(31, 32) == ("\0"):rep(6) then
        return { PARAMETERS, ADDRESSES }
    end
    return SETUP_BODIES[kind] or {}
end

local function layouts_of(data)
    local opcode = data:byte(1)
    if is_sealed(data) then
        return { opcode == SETUP and SETUP_HEADER or BTH }
    elseif opcode == SETUP then
        local body = setup_body(data)
        return { SETUP_HEADER, body[1], body[2], body[3], body[4] }
    elseif not is_write(opcode) then
        return CONTROL[opcode] or { BTH }
    end
    local layouts = band(data:byte(9), 0x10) ~= 0 and { BTH, METH, TSETH, RETH } or { BTH, METH, RETH }
    if opcode == LAST_IMMEDIATE or opcode == ONLY_IMMEDIATE then
        layouts[#layouts + 1] = IMMDT
    end
    return layouts
end

local function starts_with_bth(data)
    return #data >= BTH_SIZE and OPCODES[data:byte(1)] ~= nil
        and band(data:byte(2), 0x0F) == 0 and band(data:byte(9), 0x4F) == 0
end

local function starts_with_setup(data)
    return #data >= BTH_SIZE and data:byte(1) == SETUP and SETUP_VERSIONS[data:byte(2)]
        and SETUP_TYPES[data:byte(3)] ~= nil and data:byte(9) <= 1 and not data:sub(67, 68):find("[^\0]")
end

-- The sizes that the headers allow, smallest first. The PMTU is not on the wire.
local function possible_sizes(data)
    local opcode, overhead, dmalen = data:byte(1), 0, 0
    for _, layout in ipairs(layouts_of(data)) do
        overhead = overhead + layout.size
        if layout == RETH and #data >= overhead then
            local a, b, c, d = data:byte(overhead - 3, overhead)
            dmalen = ((a * 256 + b) * 256 + c) * 256 + d
        end
    end
    if not is_write(opcode) then
        return { CONTROL[opcode] and overhead + CRC_SIZE }
    end
    local sizes = {}
    for _, pmtu in ipairs(PMTUS) do
        local payload = opcode >= ONLY and dmalen or opcode >= LAST and (dmalen - 1) % pmtu + 1 or pmtu
        local size = overhead + payload + -payload % 4 + CRC_SIZE
        if payload <= pmtu and size ~= sizes[#sizes] then
            sizes[#sizes + 1] = size
        end
    end
    return sizes
end

-- The possible sizes that end the datagram, or that another packet follows.
local function fitting_sizes(data, length)
    local sizes = {}
    for _, size in ipairs(possible_sizes(data)) do
        local rest = data:sub(size + 1, size + SETUP_HEADER.size)
        local same_partition = rest:sub(3, 4) == data:sub(3, 4)
        if size == length or starts_with_setup(rest) or starts_with_bth(rest) and same_partition then
            sizes[#sizes + 1] = size
        end
    end
    return sizes
end

local function looks_like_mrc(data, length)
    if starts_with_setup(data) then
        return length >= SETUP_HEADER.size + CRC_SIZE
    elseif not starts_with_bth(data) then
        return false
    elseif is_sealed(data) then
        return length % 4 == 0
    elseif #data < length then
        return length % 4 == 0 and (possible_sizes(data)[1] or math.huge) <= length
    end
    return #fitting_sizes(data, length) > 0
end

-- A set-up packet states no length, so only its CRC shows where it ends.
local function setup_size(data, length)
    local state = crc(CRC_START, data:sub(1, SETUP_HEADER.size))
    for size = SETUP_HEADER.size + CRC_SIZE, #data, 4 do
        state = crc(state, data, size - 3, size)
        if state == CRC_RESIDUE then
            return size
        end
    end
    return length
end

-- Nothing readable gives the length, but ciphertext will not pass for the next packet's header.
local function sealed_size(data, length)
    for size = layouts_of(data)[1].size + SEAL_SIZE, #data - BTH_SIZE, 4 do
        local first = data:byte(size + 1)
        local rest = (first == SETUP or OPCODES[first]) and data:sub(size + 1, size + SETUP_HEADER.size) or ""
        if starts_with_setup(rest) or starts_with_bth(rest) and OWN_KEYS[rest:sub(3, 4)] and rest:byte(5) == 0 then
            return size
        end
    end
    return length
end

-- Where the first packet ends in a datagram of `length` bytes, of which `data` was captured.
local function first_size(data, length)
    if is_sealed(data) then
        return sealed_size(data, length)
    elseif data:byte(1) == SETUP then
        return setup_size(data, length)
    end
    local fitting = fitting_sizes(data, length)
    if #fitting == 1 then
        return fitting[1]
    end
    -- Either the payload resembles a header or the next header is damaged: the ICRC knows.
    for _, size in ipairs(possible_sizes(data)) do
        if size <= #data and crc_matches(data:sub(1, size)) then
            return size
        end
    end
    return fitting[1] or length
end

---- Showing one packet. `packet` has its bytes (`range`), its `tree`, and the values of each header by name.

local function add_header(packet, layout, offset)
    local range = packet.range:range(offset, layout.size)
    local values = { range = range, tree = packet.tree:add(layout.field, range) }
    for _, row in ipairs(layout) do
        local bytes = range:range(row.offset, row.size)
        values.tree:add(row.field, bytes)
        if row.width <= 32 then
            values[row.name] = row.signed and bytes:int()
                or row.width % 8 == 0 and bytes:uint() or bytes:bitfield(row.skip, row.width)
        end
    end
    packet[layout.name] = values
end

-- Returns where the headers end, or nil if they do not fit in `room` bytes.
local function add_headers(packet, layouts, room)
    local offset, index = 0, 1
    while layouts[index] do
        local layout = layouts[index]
        if offset + layout.size > room then
            return nil
        end
        add_header(packet, layout, offset)
        for _ = 1, packet[layout.name].address_count or 0 do
            layouts[#layouts + 1] = OFFER_ADDRESS
        end
        offset, index = offset + layout.size, index + 1
    end
    return offset
end

local function add_derived(values, field, value)
    values.tree:add(field, values.range, value):set_generated()
end

local function add_echo(values)
    add_derived(values, derived.echoed_port, math.floor(values.entropy / 0x10000))
    add_derived(values, derived.echoed_label, values.entropy % 0x10000)
end

local function name_of(names, value)
    return names[value] or string.format("0x%02X", value)
end

local function describe_sack(seth)
    add_echo(seth)
    local trigger = seth.pr == 1 and seth.ack_psn_offset % 0x10000
        or (seth.cack_psn + seth.ack_psn_offset) % PSN_MODULUS
    add_derived(seth, seth.pr == 1 and derived.probe_id or derived.ack_psn, trigger)
    local bitmap = seth.range:range(SETH.size - 8, 8)
    for index = 0, 63 do
        if bitmap:bitfield(63 - index, 1) == 1 then
            add_derived(seth, derived.sacked_psn, (seth.cack_psn + seth.sack_offset + index) % PSN_MODULUS)
        end
    end
    return (seth.pr == 1 and " probe=" or " for=") .. trigger
        .. (seth.m ~= 0 and " " .. name_of(MARKS, seth.m) or "")
end

local function describe_write(packet)
    local va = packet.reth.range:range(0, 8):uint64()
    local text = string.format(" msn=%d va=%s", packet.meth.msn, tostring(va))
    if packet.immdt and packet.reth.r_key == MAILBOX_KEY then
        add_derived(packet.immdt, derived.record_type, packet.immdt.immediate)
        return text .. " " .. name_of(RECORD_TYPES, packet.immdt.immediate)
    end
    return text .. (packet.immdt and " immediate=" .. packet.immdt.immediate or "")
end

local function describe_setup(packet)
    local setup = packet.setup
    local name = SETUP_VERSIONS[setup.version] and SETUP_TYPES[setup.type]
    if not name or name == "REFUSE" or name == "RESET" then
        packet.tree:add_proto_expert_info(name and notes.refusal or notes.unknown)
    end
    return string.format("%s sqp=%d dqp=%d", name or "Unknown set-up packet", setup.sqp, setup.dqp)
        .. (setup.reason ~= 0 and " " .. name_of(REASONS, setup.reason) or "")
end

-- Adds what follows from the headers, and returns a line for the Info column.
local function describe(packet)
    local bth, endpoint = packet.bth, packet.erth or packet.eeth
    if not bth then
        return packet.setup and describe_setup(packet) or "Cut short"
    end
    local name, detail = name_of(OPCODES, bth.opcode), ""
    if packet.reth then
        detail = describe_write(packet)
    elseif packet.seth then
        detail = describe_sack(packet.seth)
    elseif packet.neth then
        add_echo(packet.neth)
        detail = " " .. name_of(NACK_REASONS, packet.neth.nack_reason)
    elseif packet.aeth and packet.aeth.syndrome > 0x1F then
        name, detail = "NAK", " " .. name_of(SYNDROMES, packet.aeth.syndrome)
    elseif packet.peth then
        detail = " probe=" .. packet.peth.probe_id
    elseif endpoint then
        detail = " " .. name_of(OPERATIONS, endpoint.op)
    end
    local note = not OPCODES[bth.opcode] and notes.unknown or (name == "NAK" or name == "NACK") and notes.refusal
        or is_write(bth.opcode) and bth.rtx == 1 and notes.resent
    if note then
        packet.tree:add_proto_expert_info(note)
    end
    return string.format("%s dqp=%d psn=%d%s%s", name, bth.dqp, bth.psn, detail, bth.rtx == 1 and " rtx" or "")
end

local function add_payload(packet, start, ending)
    local captured = math.min(ending, packet.range:len()) - start
    if packet.reth then
        packet.tree:add(derived.payload_size, ending - start):set_generated()
        local opcode = packet.bth.opcode
        local starts_record = packet.reth.r_key == MAILBOX_KEY and (opcode == FIRST or opcode == ONLY_IMMEDIATE)
        if starts_record and captured >= RECORD.size then
            add_header(packet, RECORD, start)
        end
    end
    if captured > 0 then
        local field = packet.noise and derived.noise_ciphertext or derived.payload
        packet.tree:add(field, packet.range:range(start, captured))
    end
end

-- Returns what to add to the Info column.
local function add_sealed(packet, start, size)
    local captured = packet.range:len()
    if not start or start + SEAL_SIZE > size then
        if captured == size then
            packet.tree:add_proto_expert_info(notes.malformed)
        end
        return " sealed [cut short]"
    end
    local tree = packet.tree:add(derived.sealed, packet.range)
    local ending = captured == size and size - SEAL_SIZE or captured
    if ending > start then
        tree:add(derived.ciphertext, packet.range:range(start, ending - start))
    end
    if captured < size then
        return " sealed"
    end
    local counter = packet.range:range(ending + TAG_SIZE, SEAL_SIZE - TAG_SIZE)
    tree:add(derived.tag, packet.range:range(ending, TAG_SIZE))
    tree:add(derived.counter, counter)
    return " sealed counter=" .. tostring(counter:uint64())
end

-- `size` exceeds the length of `range` if the capture cut the packet short.
local function dissect_packet(range, size, tree)
    local data = range:raw()
    local packet = { range = range, tree = tree:add(mrc, range) }
    local ending = size - CRC_SIZE - (data:byte(1) == SETUP and 0 or band(rshift(data:byte(2), 4), 3))
    -- A trimmed write has headers and no trailer, so headers are read wherever there are bytes for them.
    local start = add_headers(packet, layouts_of(data), #data)
    local text = describe(packet)
    if is_sealed(data) then
        text = text .. add_sealed(packet, start, size)
        packet.tree:append_text(", " .. text)
        return text
    end
    if start and start <= ending then
        add_payload(packet, start, ending)
    elseif #data == size then
        packet.tree:add_proto_expert_info(notes.malformed)
        text = text .. " [cut short]"
    end
    if #data == size then
        local item = packet.tree:add(derived.icrc, range:range(size - CRC_SIZE, CRC_SIZE))
        local matches
        if mrc.prefs.verify then
            matches = crc_matches(data)
        end
        if matches ~= nil then
            item:add(derived.icrc_ok, matches):set_generated()
        end
        if matches == false then
            item:add_proto_expert_info(notes.bad_crc)
            text = text .. " [wrong CRC]"
        end
    end
    packet.tree:append_text(", " .. text)
    return text
end

---- Entry points

local function dissect_datagram(tvb, length, pinfo, tree)
    local data = tvb:raw()
    pinfo.private.mrc = "done"
    local offset, lines = 0, {}
    while #data >= BTH_SIZE do
        local size = first_size(data, length - offset)
        lines[#lines + 1] = dissect_packet(tvb(offset, math.min(size, #data)), size, tree)
        offset, data = offset + size, data:sub(size + 1)
    end
    pinfo.cols.protocol:set("MRC")
    pinfo.cols.info:set(lines[1] .. (#lines > 1 and string.format(" (first of %d)", #lines) or ""))
    return tvb:len()
end

local function dissect_if_mrc(tvb, length, pinfo, tree)
    return tvb:len() >= BTH_SIZE and looks_like_mrc(tvb:raw(), length)
        and dissect_datagram(tvb, length, pinfo, tree) > 0
end

function mrc.dissector(tvb, pinfo, tree)
    return tvb:len() >= BTH_SIZE and dissect_datagram(tvb, tvb:reported_len(), pinfo, tree) or 0
end

DissectorTable.get("udp.port"):add(DEFAULT_PORT, mrc)
mrc:register_heuristic("udp", function(tvb, pinfo, tree)
    return dissect_if_mrc(tvb, tvb:reported_len(), pinfo, tree)
end)

-- Wireshark asks the owner of a port before any heuristic, and among hundreds of random source ports a few
-- belong to other protocols. This looks again at the datagrams that those took.
local second_look = Proto("mrc_any_port", "MRC on other protocols' ports")

function second_look.dissector(_, pinfo, tree)
    local payload = not pinfo.private.mrc and innermost("udp.payload")
    if payload then
        dissect_if_mrc(payload.range:tvb(), innermost("udp.length").value - UDP_SIZE, pinfo, tree)
    end
end

register_postdissector(second_look)
