/* Domains and their memory regions. A key is the library's, and an RMA address is an offset. */
#include "provider.h"

struct region {
    struct fid_mr fid;
    struct domain *domain;
    struct mrc_remote remote; /* with no access if it is only for local use */
};

static int region_close(struct fid *fid) {
    struct region *region = (struct region *)fid;
    struct fabric *fabric = region->domain->fabric;
    lock(fabric);
    if (region->remote.access)
        mrc_deregister(fabric->job.endpoint, &region->remote);
    region->domain->users--;
    free(region);
    return unlock(fabric, 0);
}

static struct fi_ops region_fid_ops = FID_OPS(region_close, UNSUPPORTED, UNSUPPORTED);

static int register_memory(struct fid *fid, const void *data, size_t size, uint64_t access, uint64_t offset,
                           uint64_t requested_key, uint64_t flags, struct fid_mr **mr, void *context) {
    (void)requested_key;
    struct domain *domain = (struct domain *)fid;
    struct fabric *fabric = domain->fabric;
    unsigned allowed =
        (access & FI_REMOTE_WRITE ? MRC_ACCESS_WRITE : 0) | (access & FI_REMOTE_READ ? MRC_ACCESS_READ : 0);
    if (offset || flags & (FI_RMA_EVENT | FI_RMA_PMEM))
        return offset ? -FI_EINVAL : -FI_EBADFLAGS;
    struct region *region = calloc(1, sizeof *region);
    if (!region)
        return -FI_ENOMEM;
    lock(fabric);
    int error = allowed ? fabric_start(fabric, 0) : 0;
    if (allowed && !error) /* MPICH tries all of memory, and expects that to be refused */
        error = -error_of(
            mrc_register(fabric->job.endpoint, (void *)data, size, allowed, NULL, 0, &region->remote));
    if (error) {
        free(region);
        return unlock(fabric, error);
    }
    /* ofi_rxm wants every key to be unique. Those above 32 bits name nothing. */
    region->fid = (struct fid_mr){.fid = {FI_CLASS_MR, context, &region_fid_ops},
                                  .key = allowed ? region->remote.key : ++fabric->local_keys + UINT32_MAX};
    region->domain = domain;
    domain->users++;
    *mr = &region->fid;
    return unlock(fabric, 0);
}

static int register_list(struct fid *fid, const struct iovec *list, size_t count, uint64_t access,
                         uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr,
                         void *context) {
    if (count != 1)
        return -FI_EINVAL;
    return register_memory(fid, list->iov_base, list->iov_len, access, offset, requested_key, flags, mr,
                           context);
}

static int register_described(struct fid *fid, const struct fi_mr_attr *attributes, uint64_t flags,
                              struct fid_mr **mr) {
    return register_list(fid, attributes->mr_iov, attributes->iov_count, attributes->access,
                         attributes->offset, attributes->requested_key, flags, mr, attributes->context);
}

static int domain_close(struct fid *fid) {
    struct domain *domain = (struct domain *)fid;
    struct fabric *fabric = domain->fabric;
    lock(fabric);
    if (domain->users)
        return unlock(fabric, -FI_EBUSY);
    fabric->users--;
    free(domain);
    return unlock(fabric, 0);
}

static struct fi_ops fid_ops = FID_OPS(domain_close, UNSUPPORTED, UNSUPPORTED);
static struct fi_ops_mr region_ops = {sizeof region_ops, register_memory, register_list, register_described};
static struct fi_ops_domain domain_ops = {.size = offsetof(struct fi_ops_domain, query_atomic),
                                          .av_open = UNSUPPORTED,
                                          .cq_open = cq_open,
                                          .endpoint = ep_open,
                                          .scalable_ep = UNSUPPORTED,
                                          .cntr_open = UNSUPPORTED,
                                          .poll_open = UNSUPPORTED,
                                          .stx_ctx = UNSUPPORTED,
                                          .srx_ctx = UNSUPPORTED};

int domain_open(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **opened, void *context) {
    (void)info;
    struct fabric *fabric = (struct fabric *)fid;
    struct domain *domain = malloc(sizeof *domain);
    if (!domain)
        return -FI_ENOMEM;
    *domain = (struct domain){{{FI_CLASS_DOMAIN, context, &fid_ops}, &domain_ops, &region_ops}, fabric, 0};
    *opened = &domain->fid;
    lock(fabric);
    fabric->users++;
    return unlock(fabric, 0);
}
