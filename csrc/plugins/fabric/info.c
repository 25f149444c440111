/* The provider's entry point, and what it offers. */
#include "provider.h"

#include <errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#define TRANSMIT_CAPS (FI_MSG | FI_RMA | FI_SEND | FI_READ | FI_WRITE)
#define RECEIVE_CAPS (FI_MSG | FI_RMA | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define CAPS (TRANSMIT_CAPS | RECEIVE_CAPS | DOMAIN_CAPS)
#define TRANSMIT_FLAGS                                                                                       \
    (FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

/* Writes to different bytes overtake each other. The atomics are ofi_rxm's, which sends them as messages. */
#define ORDER                                                                                                \
    (FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RAW | FI_ORDER_RMA_RAW | FI_ORDER_ATOMIC_RAR |                   \
     FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

enum {
    OLD_MR_MODES = 3 /* FI_MR_BASIC and FI_MR_SCALABLE, which newer headers deprecate */
};

static struct fi_provider provider = {
    .version = FI_VERSION(0, 1), .name = PROVIDER_NAME, .getinfo = get_info, .fabric = fabric_open};

static bool is_other(const char *name) {
    return name && strcmp(name, PROVIDER_NAME) != 0 && strcmp(name, RDM_FABRIC_NAME) != 0;
}

#define REFUSE_IF(condition)                                                                                 \
    do {                                                                                                     \
        if (condition)                                                                                       \
            return #condition;                                                                               \
    } while (0)

static const char *refuse_transfers(const struct fi_tx_attr *tx, const struct fi_rx_attr *rx) {
    REFUSE_IF(tx && tx->caps & ~CAPS);
    REFUSE_IF(tx && tx->op_flags & ~TRANSMIT_FLAGS);
    REFUSE_IF(tx && tx->msg_order & ~ORDER);
    REFUSE_IF(tx && (tx->inject_size > INJECT_SIZE || tx->size > MAX_QUEUE_SIZE));
    REFUSE_IF(tx && (tx->iov_limit > IOV_LIMIT || tx->rma_iov_limit > 1));
    REFUSE_IF(rx && rx->caps & ~CAPS);
    REFUSE_IF(rx && rx->op_flags & ~FI_COMPLETION);
    REFUSE_IF(rx && rx->msg_order & ~ORDER);
    REFUSE_IF(rx && (rx->size > MAX_QUEUE_SIZE || rx->iov_limit > IOV_LIMIT));
    return NULL;
}

/* The condition that rules the provider out, or NULL. */
static const char *refuse(const struct fi_info *hints) {
    const struct fi_ep_attr *ep = hints->ep_attr;
    const struct fi_domain_attr *domain = hints->domain_attr;
    uint32_t format = hints->addr_format;
    REFUSE_IF(hints->caps & ~CAPS);
    REFUSE_IF(format && format != FI_SOCKADDR && format != FI_SOCKADDR_IN && format != FI_SOCKADDR_IN6);
    REFUSE_IF(hints->fabric_attr && is_other(hints->fabric_attr->name));
    REFUSE_IF(ep && ep->type && ep->type != FI_EP_MSG);
    REFUSE_IF(ep && (ep->tx_ctx_cnt > 1 || ep->rx_ctx_cnt > 1 || ep->auth_key_size));
    REFUSE_IF(domain && is_other(domain->name));
    REFUSE_IF(domain && domain->caps & ~DOMAIN_CAPS);
    REFUSE_IF(domain && domain->data_progress == FI_PROGRESS_AUTO);
    REFUSE_IF(domain && domain->cq_data_size > sizeof(uint32_t));
    REFUSE_IF(domain && domain->mr_mode & OLD_MR_MODES);
    REFUSE_IF(domain && hints->caps & FI_RMA && !(domain->mr_mode & FI_MR_PROV_KEY));
    return refuse_transfers(hints->tx_attr, hints->rx_attr);
}

static void describe(struct fi_info *info) {
    info->caps = CAPS;
    info->tx_attr->caps = TRANSMIT_CAPS;
    info->tx_attr->msg_order = info->rx_attr->msg_order = ORDER;
    info->tx_attr->inject_size = INJECT_SIZE;
    info->tx_attr->size = info->rx_attr->size = DEFAULT_QUEUE_SIZE;
    info->tx_attr->iov_limit = info->rx_attr->iov_limit = IOV_LIMIT;
    info->tx_attr->rma_iov_limit = 1;
    info->rx_attr->caps = RECEIVE_CAPS;

    struct fi_ep_attr *ep = info->ep_attr;
    ep->type = FI_EP_MSG;
    ep->protocol_version = 1;
    ep->max_msg_size = ep->max_order_raw_size = SIZE_MAX / 2;
    ep->tx_ctx_cnt = ep->rx_ctx_cnt = 1;

    struct fi_domain_attr *domain = info->domain_attr;
    domain->caps = DOMAIN_CAPS;
    domain->threading = FI_THREAD_SAFE;
    domain->control_progress = domain->data_progress = FI_PROGRESS_MANUAL;
    domain->resource_mgmt = FI_RM_ENABLED;
    domain->mr_mode = FI_MR_PROV_KEY;
    domain->mr_key_size = sizeof(uint64_t);
    domain->mr_iov_limit = domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = 1;
    domain->mr_cnt = MRC_MAX_REGIONS;
    domain->cq_data_size = sizeof(uint32_t);
    domain->cq_cnt = domain->ep_cnt = domain->tx_ctx_cnt = domain->rx_ctx_cnt = MRC_MAX_CONNECTIONS;
    domain->max_err_data = MAX_CM_DATA;
}

static void follow_hints(struct fi_info *info, const struct fi_info *hints) {
    info->handle = hints->handle;
    if (hints->tx_attr) {
        info->tx_attr->op_flags = hints->tx_attr->op_flags;
        info->tx_attr->size = hints->tx_attr->size ?: DEFAULT_QUEUE_SIZE;
    }
    if (hints->rx_attr) {
        info->rx_attr->op_flags = hints->rx_attr->op_flags;
        info->rx_attr->size = hints->rx_attr->size ?: DEFAULT_QUEUE_SIZE;
    }
    if (hints->domain_attr) {
        info->domain_attr->threading = hints->domain_attr->threading ?: FI_THREAD_SAFE;
        info->domain_attr->mr_mode &= hints->domain_attr->mr_mode;
    }
}

static bool copy_name(const struct name *name, void **address, size_t *size) {
    if (!name->family)
        return true;
    *size = sizeof *name;
    return (*address = malloc(*size)) && name_give(name, *address, size) == 0;
}

/* Only libfabric knows how large the structs are in the release that runs, so it allocates them. */
static struct fi_info *make_info(const struct fi_info *hints, const struct name *source,
                                 const struct name *destination) {
    struct fi_info *info = fi_allocinfo();
    if (!info || !(info->domain_attr->name = strdup(PROVIDER_NAME)) ||
        !(info->fabric_attr->name = strdup(PROVIDER_NAME)) ||
        !copy_name(source, &info->src_addr, &info->src_addrlen) ||
        !copy_name(destination, &info->dest_addr, &info->dest_addrlen)) {
        fi_freeinfo(info);
        return NULL;
    }
    describe(info);
    info->addr_format = source->family == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
    if (hints)
        follow_hints(info, hints);
    return info;
}

struct fi_info *info_for_request(const struct fi_info *listener, const struct name *source,
                                 const struct name *destination) {
    struct fi_info *info = make_info(listener, source, destination);
    if (info && !(info->fabric_attr->prov_name = strdup(PROVIDER_NAME))) {
        fi_freeinfo(info);
        return NULL;
    }
    return info;
}

/* One entry stands for all planes. Its source is left open until a passive endpoint has chosen. */
int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **info) {
    if (hints && hints->ep_attr && hints->ep_attr->type == FI_EP_RDM)
        return rdm_get_info(version, node, service, flags, hints, info);
    const char *refusal = FI_VERSION_LT(version, FI_VERSION(1, 5)) ? "version < 1.5"
                          : hints                                  ? refuse(hints)
                                                                   : NULL;
    if (refusal) {
        FI_INFO(&provider, FI_LOG_CORE, "not offered, since %s\n", refusal);
        return -FI_ENODATA;
    }
    struct name source = {0}, destination = {0};
    uint32_t format = hints ? hints->addr_format : FI_FORMAT_UNSPEC;

    if (hints && ((hints->src_addr && !name_read(&source, hints->src_addr, hints->src_addrlen)) ||
                  (hints->dest_addr && !name_read(&destination, hints->dest_addr, hints->dest_addrlen))))
        return -FI_ENODATA;
    bool local = flags & FI_SOURCE;
    if ((node || service) && name_resolve(local ? &source : &destination, node, service, local))
        return -FI_ENODATA;
    if (!name_convert(&source, format) || (destination.family && !name_convert(&destination, format)))
        return -FI_ENODATA;
    return (*info = make_info(hints, &source, &destination)) ? 0 : -FI_ENOMEM;
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void) {
    provider.fi_version = fi_version(); /* libfabric skips a provider that is older than its caller */
    return &provider;
}
