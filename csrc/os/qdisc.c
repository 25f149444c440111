#include "os/qdisc.h"

#include "os/netlink.h"

#include <errno.h>
#include <linux/pkt_sched.h>
#include <unistd.h>

static bool is_fair(const struct rtattr *kind) {
    static const char *const kinds[] = {"fq_codel", "fq", "fq_pie", "cake", "sfq"};
    for (size_t index = 0; kind && index < sizeof kinds / sizeof *kinds; index++)
        if (RTA_PAYLOAD(kind) == strlen(kinds[index]) + 1 &&
            memcmp(RTA_DATA(kind), kinds[index], RTA_PAYLOAD(kind)) == 0)
            return true;
    return false;
}

static bool add_qdisc(void *owner, struct nlmsghdr *message) {
    struct mrc_fair_queue *queues = owner;
    const struct tcmsg *qdisc = NLMSG_DATA(message);
    const struct rtattr *counters = mrc_netlink_attribute(message, sizeof *qdisc, TCA_STATS);
    struct tc_stats stats;
    if (!counters || RTA_PAYLOAD(counters) < sizeof stats ||
        !is_fair(mrc_netlink_attribute(message, sizeof *qdisc, TCA_KIND)))
        return true;
    memcpy(&stats, RTA_DATA(counters), sizeof stats);
    for (struct mrc_fair_queue *queue = queues; queue < queues + MRC_MAX_NICS; queue++)
        if (queue->device == (uint32_t)qdisc->tcm_ifindex) {
            queue->sent_bytes += stats.bytes;
            queue->backlog += stats.backlog;
        }
    return true;
}

int mrc_fair_queues_read(struct mrc_fair_queue queues[MRC_MAX_NICS]) {
    int netlink = mrc_netlink_open();
    if (netlink < 0)
        return errno;
    struct mrc_netlink_request request = {.header = {.nlmsg_len = NLMSG_LENGTH(sizeof(struct tcmsg)),
                                                     .nlmsg_type = RTM_GETQDISC,
                                                     .nlmsg_flags = NLM_F_DUMP}};
    int error = mrc_netlink_ask(netlink, &request, add_qdisc, queues);
    close(netlink);
    return error;
}
