/* Uses the provider's connected endpoints directly, with both ends in one process. The argument names a
 * scenario. */
#include <assert.h>
#include <dlfcn.h>
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 20000,
    LARGE = 8 << 20
};

struct side {
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_eq *eq;
    struct fid_cq *cq;
    struct fid_ep *ep;
};

static struct side client, server;
static struct fi_info *info;
static struct fid_pep *listener;
static union {
    struct fi_eq_cm_entry entry;
    char bytes[512];
} event;

static void open_side(struct side *side) {
    assert(!fi_fabric(info->fabric_attr, &side->fabric, NULL) &&
           !fi_domain(side->fabric, info, &side->domain, NULL));
    assert(!fi_eq_open(side->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &side->eq, NULL));
    assert(!fi_cq_open(side->domain,
                       &(struct fi_cq_attr){.format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD}, &side->cq,
                       NULL));
}

static void close_ep(struct side *side) {
    assert(!side->ep || !fi_close(&side->ep->fid));
    side->ep = NULL;
}

static void close_side(struct side *side) {
    close_ep(side);
    assert(fi_close(&side->domain->fid) == -FI_EBUSY && fi_close(&side->fabric->fid) == -FI_EBUSY);
    assert(!fi_close(&side->cq->fid) && !fi_close(&side->eq->fid) && !fi_close(&side->domain->fid));
    assert(!fi_close(&side->fabric->fid));
}

static void open_ep(struct side *side, struct fi_info *like) {
    assert(!fi_endpoint(side->domain, like, &side->ep, NULL) && !fi_ep_bind(side->ep, &side->eq->fid, 0));
    assert(!fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(side->ep));
}

static struct fid_pep *start_listener(void) {
    struct fid_pep *made;
    assert(!fi_passive_ep(server.fabric, info, &made, NULL) && !fi_pep_bind(made, &server.eq->fid, 0));
    assert(!fi_listen(made));
    return made;
}

/* Returns the size of its data. */
static size_t expect(struct side *side, uint32_t wanted) {
    uint32_t type;
    ssize_t size = fi_eq_sread(side->eq, &type, &event, sizeof event, PATIENCE_MS, 0);
    assert(size >= (ssize_t)sizeof event.entry && type == wanted);
    return size - sizeof event.entry;
}

static struct fi_eq_err_entry expect_refusal(void) {
    struct fi_eq_err_entry error = {0};
    assert(fi_eq_sread(client.eq, &(uint32_t){0}, &event, sizeof event, PATIENCE_MS, 0) == -FI_EAVAIL);
    assert(fi_eq_readerr(client.eq, &error, 0) == sizeof error);
    assert(error.err == FI_ECONNREFUSED && error.fid == &client.ep->fid);
    return error;
}

static void dial(struct fid_pep *to) {
    char name[64];
    assert(!fi_getname(&to->fid, name, &(size_t){sizeof name}));
    open_ep(&client, info);
    assert(!fi_connect(client.ep, name, "knock", 6));
    assert(expect(&server, FI_CONNREQ) == 6 && !strcmp((char *)event.entry.data, "knock"));
    assert(event.entry.fid == &to->fid);
}

static void join(struct fid_pep *to) {
    dial(to);
    open_ep(&server, event.entry.info);
    fi_freeinfo(event.entry.info);
    assert(!fi_accept(server.ep, "enter", 6) && expect(&server, FI_CONNECTED) == 0);
    assert(expect(&client, FI_CONNECTED) == 6 && !strcmp((char *)event.entry.data, "enter"));
}

static struct fi_cq_data_entry completion(struct side *side) {
    struct fi_cq_data_entry entry;
    assert(fi_cq_sread(side->cq, &entry, 1, NULL, PATIENCE_MS) == 1);
    return entry;
}

static struct fi_cq_err_entry failure(struct side *side) {
    struct fi_cq_err_entry entry = {0};
    assert(fi_cq_sread(side->cq, &(struct fi_cq_data_entry){0}, 1, NULL, PATIENCE_MS) == -FI_EAVAIL);
    assert(fi_cq_readerr(side->cq, &entry, 0) == 1);
    return entry;
}

static char source[LARGE], target[LARGE];

/* Completions keep the order of the messages, though the small one arrives first. */
void order(void) {
    char head[3], tail[8];
    join(listener);
    assert(!fi_recv(server.ep, target, LARGE, NULL, 0, target));
    assert(!fi_recvv(server.ep, (struct iovec[]){{head, 3}, {tail, 8}}, NULL, 2, 0, head));
    assert(!fi_send(client.ep, memset(source, 5, LARGE), LARGE, NULL, 0, source));
    assert(!fi_injectdata(client.ep, "abcdef", 7, 0xFEDCBA98, 0));
    struct fi_cq_data_entry first = completion(&server), second = completion(&server);
    assert(first.op_context == target && first.len == LARGE && first.flags == (FI_MSG | FI_RECV));
    assert(second.len == 7 && second.flags & FI_REMOTE_CQ_DATA && second.data == 0xFEDCBA98);
    assert(!memcmp(source, target, LARGE) && !memcmp(head, "abc", 3) && !strcmp(tail, "def"));
    assert(completion(&client).op_context == source && fi_cq_read(client.cq, &first, 1) == -FI_EAGAIN);
    assert(fi_inject(client.ep, source, info->tx_attr->inject_size + 1, 0) == -FI_EMSGSIZE);
}

void rma(void) {
    struct fid_mr *region;
    char back[4];
    join(listener);
    assert(!fi_mr_reg(server.domain, target, 100, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
    uint64_t key = fi_mr_key(region);
    assert(!fi_writedata(client.ep, "abc", 4, NULL, 77, 0, 96, key, NULL));
    struct fi_cq_data_entry notice = completion(&server);
    assert(notice.data == 77 && notice.flags & FI_REMOTE_WRITE && !strcmp(target + 96, "abc"));
    assert(completion(&client).flags == (FI_RMA | FI_WRITE));
    assert(!fi_read(client.ep, back, 4, NULL, 0, 96, key, back));
    assert(completion(&client).op_context == back && !strcmp(back, "abc"));
    assert(!fi_read(client.ep, back, 4, NULL, 0, 97, key, back) && failure(&client).err == FI_EACCES);
    assert(!fi_close(&region->fid));
    assert(!fi_write(client.ep, "xyz", 4, NULL, 0, 96, key, back) && failure(&client).err);
    assert(!strcmp(target + 96, "abc"));
}

/* A rank takes a message and goes off to compute, while its peer waits for the send. */
void busy_receiver(void) {
    struct fi_cq_data_entry entry;
    join(listener);
    for (int round = 0; round < 20; round++) {
        assert(!fi_recv(server.ep, target, 8, NULL, 0, target));
        assert(fi_cq_read(server.cq, &entry, 1) == -FI_EAGAIN);
        assert(!fi_send(client.ep, source, 8, NULL, 0, source));
        while (fi_cq_read(server.cq, &entry, 1) == -FI_EAGAIN)
            continue;
        assert(entry.op_context == target && completion(&client).op_context == source);
    }
}

void rejection(void) {
    dial(listener);
    assert(!fi_reject(listener, event.entry.info->handle, "away", 5));
    fi_freeinfo(event.entry.info);
    struct fi_eq_err_entry error = expect_refusal();
    assert(error.err_data_size == 5 && !strcmp(error.err_data, "away"));
    close_ep(&client);
    join(listener);
}

void second_listener(void) {
    struct fid_pep *second = start_listener();
    char name[64];
    join(second);
    close_ep(&client);
    assert(!fi_getname(&second->fid, name, &(size_t){sizeof name}) && !fi_close(&second->fid));
    expect(&server, FI_SHUTDOWN);
    open_ep(&client, info);
    assert(!fi_connect(client.ep, name, NULL, 0));
    assert(fi_eq_sread(server.eq, &(uint32_t){0}, &event, sizeof event, 500, 0) == -FI_EAGAIN);
    expect_refusal();
}

/* What was injected before a close all arrives, and the shutdown is reported only after it is read. */
void last_words(void) {
    join(listener);
    for (int number = 0; number < 500; number++)
        assert(!fi_inject(client.ep, &number, sizeof number, 0));
    assert(!fi_inject(client.ep, NULL, 0, 0));
    close_ep(&client);
    assert(fi_eq_sread(server.eq, &(uint32_t){0}, &event, sizeof event, 200, 0) == -FI_EAGAIN);
    for (int number = 0, got; number <= 500; number++) {
        assert(!fi_recv(server.ep, &got, sizeof got, NULL, 0, NULL));
        assert(completion(&server).len ? got == number : number == 500);
    }
    expect(&server, FI_SHUTDOWN);
}

void closing_in_flight(void) {
    char *sent = calloc(1, LARGE), *wanted = malloc(LARGE);
    join(listener);
    assert(!fi_send(client.ep, sent, LARGE, NULL, 0, sent) &&
           !fi_recv(client.ep, wanted, LARGE, NULL, 0, wanted));
    assert(!fi_inject(client.ep, "after the gap", 14, 0) &&
           !fi_send(server.ep, source, LARGE, NULL, 0, source));
    close_ep(&client);
    free(sent);
    free(wanted);
    assert(!fi_recv(server.ep, target, LARGE, NULL, 0, target));
    for (int left = 2; left--;) {
        struct fi_cq_data_entry entry;
        if (fi_cq_sread(server.cq, &entry, 1, NULL, PATIENCE_MS) != 1)
            assert(failure(&server).err == FI_ECANCELED);
        else
            assert(entry.op_context == source);
    }
}

void truncation(void) {
    join(listener);
    assert(!fi_recv(server.ep, target, 4, NULL, 0, target) &&
           !fi_recv(server.ep, source, 99, NULL, 0, source));
    assert(!fi_inject(client.ep, "0123456789", 10, 0));
    struct fi_cq_err_entry first = failure(&server), second = failure(&server);
    assert(first.op_context == target && first.err == FI_ETRUNC && first.olen == 6);
    assert(second.op_context == source && second.err == FI_ECANCELED);
    expect(&server, FI_SHUTDOWN);
}

void cancelling(void) {
    join(listener);
    for (char *each = target; each < target + info->rx_attr->size; each++)
        assert(!fi_recv(server.ep, each, 1, NULL, 0, each));
    assert(fi_recv(server.ep, source, 1, NULL, 0, NULL) == -FI_EAGAIN);
    assert(!fi_cancel(&server.ep->fid, target + 1) && failure(&server).op_context == target + 1);
    assert(!fi_inject(client.ep, "a", 1, 0) && !fi_inject(client.ep, "b", 1, 0));
    assert(completion(&server).op_context == target && completion(&server).op_context == target + 2);
    assert(!memcmp(target, "a\0b", 3));
}

static void *signal_later(void *cq) {
    usleep(20000);
    assert(!fi_cq_signal(cq));
    return NULL;
}

void waking(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, signal_later, server.cq);
    assert(fi_cq_sread(server.cq, &(struct fi_cq_data_entry){0}, 1, NULL, -1) == -FI_EAGAIN);
    pthread_join(thread, NULL);
    assert(!fi_trywait(server.fabric, (struct fid *[]){&server.cq->fid, &server.eq->fid}, 2));
}

/* fi_passive_ep has opened the endpoint on another port already. */
void chosen_port(void) {
    struct sockaddr_in6 name;
    struct fid_pep *made;
    assert(!fi_getname(&listener->fid, &name, &(size_t){sizeof name}) && !fi_close(&listener->fid));
    in_port_t port = name.sin6_port;
    close_side(&server);
    open_side(&server);
    assert(!fi_passive_ep(server.fabric, info, &made, NULL) && !fi_setname(&made->fid, &name, sizeof name));
    assert(!fi_pep_bind(made, &server.eq->fid, 0) && !fi_listen(made));
    assert(!fi_getname(&made->fid, &name, &(size_t){sizeof name}) && name.sin6_port == port);
    join(listener = made);
}

int main(int count, char **words) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_MSG;
    hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup("mrc");
    assert(count == 2 && !fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
    open_side(&client);
    open_side(&server);
    listener = start_listener();
    ((void (*)(void))dlsym(RTLD_DEFAULT, words[1]))();
    assert(!fi_close(&listener->fid));
    close_side(&client);
    close_side(&server);
    fi_freeinfo(hints);
    fi_freeinfo(info);
    return 0;
}
