/* Flows of writes between simulated hosts, and the times at which they complete. */
#include "sim/application.h"

#include <stdlib.h>

enum {
    TARGET_KEY = MRC_FIRST_REGION_KEY
};

struct request {
    struct mrc_op op;
    struct flow *flow; /* NULL for a notification */
    struct mrc_conn *connection;
    struct request *next; /* among notifications */
    uint32_t slot;
};

/* One write in flight, striped across the flow's connections. */
struct slot {
    uint64_t posted_ns;
    uint32_t stripes_left;
};

struct flow {
    struct mrc_flow plan;
    struct request *dials, *stripes; /* by connection; by slot and then connection */
    struct slot *slots;
    struct flow *follower;
    uint64_t posted, completed;
    uint64_t stripes_heard; /* of the flow that this one follows */
    bool over;
};

struct mrc_traffic {
    struct mrc_sim *sim;
    struct flow *flows;
    uint32_t flow_count, dialling, unfinished;
    bool notifies;
    uint8_t *source, *target;
    struct request *notifications;
    struct mrc_flow_completion *completions;
    size_t completion_count, completion_capacity;
};

static void retire(struct mrc_traffic *traffic, struct flow *flow) {
    if (flow->over)
        return;
    flow->over = true;
    if (--traffic->unfinished == 0)
        mrc_sim_stop(traffic->sim, MRC_SIM_STOPPED);
}

static bool post(struct mrc_traffic *traffic, struct request *request, struct mrc_op op) {
    request->op = op;
    request->op.user = 1;
    int status = mrc_conn_post(request->connection, &request->op);
    if (status != MRC_OK && status != MRC_E_CLOSED)
        mrc_sim_stop(traffic->sim, MRC_SIM_NO_MEMORY);
    return status == MRC_OK;
}

static bool may_post(const struct mrc_traffic *traffic, const struct flow *flow) {
    const struct mrc_flow *plan = &flow->plan;
    if (flow->over || flow->posted == plan->count || flow->slots[flow->posted % plan->depth].stripes_left)
        return false;
    return plan->follows == MRC_SIM_ANY ||
           flow->posted < plan->depth + flow->stripes_heard / traffic->flows[plan->follows].plan.connections;
}

static void post_writes(struct mrc_traffic *traffic, struct flow *flow) {
    const struct mrc_flow *plan = &flow->plan;
    while (may_post(traffic, flow)) {
        uint32_t slot = flow->posted++ % plan->depth;
        flow->slots[slot] = (struct slot){mrc_sim_now(traffic->sim), plan->connections};
        for (uint32_t stripe = 0; stripe < plan->connections; stripe++) {
            uint64_t from = plan->size * stripe / plan->connections;
            uint64_t to = plan->size * (stripe + 1) / plan->connections;
            struct request *request = &flow->stripes[slot * plan->connections + stripe];
            *request =
                (struct request){.flow = flow, .connection = flow->dials[stripe].connection, .slot = slot};
            struct mrc_op write = {.kind = MRC_OP_WRITE,
                                   .data = traffic->source + from,
                                   .size = to - from,
                                   .key = TARGET_KEY + slot,
                                   .offset = from,
                                   .notify = flow->follower != NULL,
                                   .value = (uint32_t)(flow - traffic->flows)};
            if (!post(traffic, request, write))
                retire(traffic, flow);
        }
    }
}

static void record(struct mrc_traffic *traffic, const struct flow *flow, uint64_t posted_ns) {
    if (traffic->completion_count == traffic->completion_capacity) {
        size_t capacity = mrc_max(2 * traffic->completion_capacity, 1024);
        void *grown = capacity > MRC_SIM_MAX_COMPLETIONS
                          ? NULL
                          : realloc(traffic->completions, capacity * sizeof *traffic->completions);
        if (!grown) {
            mrc_sim_stop(traffic->sim, MRC_SIM_NO_MEMORY);
            return;
        }
        traffic->completions = grown;
        traffic->completion_capacity = capacity;
    }
    traffic->completions[traffic->completion_count++] =
        (struct mrc_flow_completion){(uint64_t)(flow - traffic->flows), posted_ns, mrc_sim_now(traffic->sim)};
}

static void stripe_finished(struct mrc_traffic *traffic, const struct request *request) {
    struct flow *flow = request->flow;
    if (request->op.status != MRC_OK) {
        retire(traffic, flow);
    } else if (--flow->slots[request->slot].stripes_left == 0) {
        record(traffic, flow, flow->slots[request->slot].posted_ns);
        if (++flow->completed == flow->plan.count)
            retire(traffic, flow);
        post_writes(traffic, flow);
    }
}

static void notified(struct mrc_traffic *traffic, struct request *request) {
    if (request->op.status != MRC_OK)
        return;
    struct flow *follower = traffic->flows[request->op.value].follower;
    follower->stripes_heard++;
    post_writes(traffic, follower);
    post(traffic, request, (struct mrc_op){.kind = MRC_OP_NOTIFICATION});
}

static void finished(struct mrc_traffic *traffic, struct request *request) {
    if (request->op.kind == MRC_OP_WRITE)
        stripe_finished(traffic, request);
    else if (request->op.kind == MRC_OP_NOTIFICATION)
        notified(traffic, request);
    else if (--traffic->dialling == 0)
        mrc_sim_stop(traffic->sim, MRC_SIM_STOPPED);
}

static void adopt(struct mrc_traffic *traffic, struct mrc_conn *connection) {
    if (!traffic->notifies)
        return;
    struct request *request = malloc(sizeof *request);
    if (!request) {
        mrc_sim_stop(traffic->sim, MRC_SIM_NO_MEMORY);
        return;
    }
    *request = (struct request){.connection = connection, .next = traffic->notifications};
    traffic->notifications = request;
    post(traffic, request, (struct mrc_op){.kind = MRC_OP_NOTIFICATION});
}

static void take_turn(void *owner, uint32_t host) {
    struct mrc_traffic *traffic = owner;
    struct mrc_engine *engine = mrc_sim_engine(traffic->sim, host);
    for (struct mrc_conn *connection; (connection = mrc_engine_accept(engine));)
        adopt(traffic, connection);
    for (struct mrc_op *op; (op = mrc_engine_take_finished(engine));)
        finished(traffic, MRC_CONTAINER(op, struct request, op));
}

static bool dial(struct mrc_traffic *traffic, struct flow *flow, uint64_t timeout_ns) {
    const struct mrc_flow *plan = &flow->plan;
    flow->dials = calloc((size_t)plan->connections * (1 + plan->depth), sizeof *flow->dials);
    flow->slots = calloc(plan->depth, sizeof *flow->slots);
    if (!flow->dials || !flow->slots)
        return false;
    flow->stripes = flow->dials + plan->connections;
    if (plan->follows != MRC_SIM_ANY) {
        traffic->flows[plan->follows].follower = flow;
        traffic->notifies = true;
    }
    for (struct request *request = flow->dials; request < flow->stripes; request++) {
        if (mrc_sim_connect(traffic->sim, plan->source, plan->target, timeout_ns, &request->connection) ||
            !post(traffic, request, (struct mrc_op){.kind = MRC_OP_OPENED}))
            return false;
        traffic->dialling++;
    }
    return true;
}

/* Each write in flight has a key of its own, as if it had memory of its own, so that none waits for another.
 */
static bool share_memory(struct mrc_traffic *traffic, uint64_t size) {
    traffic->source = calloc(size + 1, 1);
    traffic->target = malloc(size + 1);
    if (!traffic->source || !traffic->target)
        return false;
    for (const struct flow *flow = traffic->flows; flow < traffic->flows + traffic->flow_count; flow++)
        for (uint32_t slot = 0; slot < flow->plan.depth; slot++) {
            int status =
                mrc_engine_register(mrc_sim_engine(traffic->sim, flow->plan.target), TARGET_KEY + slot,
                                    traffic->target, size, MRC_ACCESS_WRITE, NULL, 0);
            if (status != MRC_OK && status != MRC_E_INVALID) /* another flow's has that key */
                return false;
        }
    return true;
}

struct mrc_traffic *mrc_traffic_create(struct mrc_sim *sim, const struct mrc_flow *flows, uint32_t count,
                                       uint64_t connect_timeout_ns) {
    struct mrc_traffic *traffic = malloc(sizeof *traffic);
    if (!traffic)
        return NULL;
    *traffic = (struct mrc_traffic){.sim = sim, .flows = calloc(count, sizeof(struct flow))};
    traffic->flow_count = traffic->unfinished = traffic->flows ? count : 0;
    uint64_t largest = 0;
    for (uint32_t index = 0; index < traffic->flow_count; index++) {
        traffic->flows[index].plan = flows[index];
        largest = mrc_max(largest, flows[index].size);
    }
    bool built = traffic->flows && share_memory(traffic, largest);
    for (uint32_t index = 0; built && index < count; index++)
        built = dial(traffic, &traffic->flows[index], connect_timeout_ns);
    if (built) {
        mrc_sim_set_application(sim, take_turn, traffic);
        return traffic;
    }
    for (uint32_t host = 0; host < mrc_sim_get_config(sim)->hosts; host++)
        mrc_engine_halt(mrc_sim_engine(sim, host)); /* so that they let go of what is freed next */
    mrc_traffic_destroy(traffic);
    return NULL;
}

void mrc_traffic_destroy(struct mrc_traffic *traffic) {
    for (uint32_t index = 0; index < traffic->flow_count; index++) {
        free(traffic->flows[index].dials);
        free(traffic->flows[index].slots);
    }
    for (struct request *request = traffic->notifications, *next; request; request = next) {
        next = request->next;
        free(request);
    }
    free(traffic->flows);
    free(traffic->source);
    free(traffic->target);
    free(traffic->completions);
    free(traffic);
}

void mrc_traffic_start(struct mrc_traffic *traffic, uint32_t index) {
    struct flow *flow = &traffic->flows[index];
    mrc_sim_engine(traffic->sim, flow->plan.source);
    post_writes(traffic, flow);
    mrc_sim_wake(traffic->sim, flow->plan.source);
}

uint32_t mrc_traffic_dialling(const struct mrc_traffic *traffic) {
    return traffic->dialling;
}

uint32_t mrc_traffic_unfinished(const struct mrc_traffic *traffic) {
    return traffic->unfinished;
}

void mrc_traffic_get_progress(const struct mrc_traffic *traffic, uint64_t *bytes) {
    for (uint32_t index = 0; index < traffic->flow_count; index++) {
        const struct flow *flow = &traffic->flows[index];
        bytes[index] = 0;
        for (const struct request *request = flow->dials; request < flow->stripes; request++) {
            struct mrc_connection_stats stats;
            mrc_conn_get_stats(request->connection, &stats, NULL, NULL);
            bytes[index] += stats.bytes_acknowledged;
        }
    }
}

static void add_connection(struct mrc_flow_stats *sum, const struct mrc_conn *connection) {
    struct mrc_connection_stats stats;
    struct mrc_connection_info info;
    struct mrc_plane_stats planes[MRC_MAX_PLANES];
    struct mrc_path_stats paths[MRC_MAX_EVS];
    mrc_conn_get_stats(connection, &stats, planes, paths);
    mrc_conn_get_info(connection, &info);
    sum->bytes_acknowledged += stats.bytes_acknowledged;
    sum->packets_sent += stats.packets_sent;
    sum->packets_resent += stats.packets_resent;
    sum->probes_sent += stats.probes_sent;
    sum->spurious_losses += stats.spurious_losses;
    if (info.close_reason != MRC_OPEN)
        sum->close_reason = info.close_reason;
    for (unsigned index = 0; index < stats.plane_count; index++) {
        unsigned plane = (planes[index].route.device - 1) % MRC_MAX_PLANES;
        sum->plane_bytes[plane] += planes[index].bytes_acknowledged;
        sum->plane_windows[plane] += planes[index].window;
        sum->plane_rtts_ns[plane] = mrc_max(sum->plane_rtts_ns[plane], planes[index].rtt_ns);
    }
    for (unsigned index = 0; index < stats.path_count; index++)
        sum->retired_paths += paths[index].state == MRC_PATH_ASSUMED_BAD;
}

void mrc_traffic_get_stats(const struct mrc_traffic *traffic, uint32_t index, struct mrc_flow_stats *stats) {
    const struct flow *flow = &traffic->flows[index];
    *stats = (struct mrc_flow_stats){.completed = flow->completed};
    for (const struct request *request = flow->dials; request < flow->stripes; request++)
        add_connection(stats, request->connection);
}

const struct mrc_flow_completion *mrc_traffic_completions(const struct mrc_traffic *traffic, size_t *count) {
    *count = traffic->completion_count;
    return traffic->completions;
}
