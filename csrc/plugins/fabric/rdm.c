/* Offers "mrc;ofi_rxm" under the plain name "mrc" as well. Every object is still ofi_rxm's.
 *
 * Open MPI's one-sided calls pass over any provider with ofi_rxm in its name, because a write through tcp or
 * verbs may complete before it is placed. Here it never does. */
#include "provider.h"

#define LAYERED_NAME PROVIDER_NAME ";ofi_rxm"

int rdm_get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                 const struct fi_info *hints, struct fi_info **info) {
    const char *name = hints->fabric_attr ? hints->fabric_attr->name : NULL;
    if (name && strcmp(name, RDM_FABRIC_NAME) != 0)
        return -FI_ENODATA;
    struct fi_info layered = *hints;
    layered.next = NULL;
    layered.fabric_attr = &(struct fi_fabric_attr){.prov_name = LAYERED_NAME};
    int error = fi_getinfo(version, node, service, flags & (FI_SOURCE | FI_NUMERICHOST), &layered, info);
    for (struct fi_info *each = error ? NULL : *info; each; each = each->next) {
        free(each->fabric_attr->prov_name);
        free(each->fabric_attr->name);
        each->fabric_attr->prov_name = NULL; /* libfabric fills it in */
        if (!(each->fabric_attr->name = strdup(RDM_FABRIC_NAME))) {
            fi_freeinfo(*info);
            return -FI_ENOMEM;
        }
    }
    return error;
}

int rdm_fabric_open(const struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context) {
    struct fi_fabric_attr layered = {
        .name = PROVIDER_NAME, .prov_name = LAYERED_NAME, .api_version = attributes->api_version};
    return fi_fabric(&layered, fabric, context);
}
