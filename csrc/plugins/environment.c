#include "environment.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Only Python reads controller files. The shell expands both variables, so neither is ever taken for code. */
#define READ_PROFILE "\"$MRC_PYTHON\" -P -m mrc._tools.env \"$MRC_PROFILE\" 2>&1 </dev/null"

bool address_is_v4(const struct mrc_address *address) {
    return memcmp(address->bytes, "\0\0\0\0\0\0\0\0\0\0\xFF\xFF", 12) == 0;
}

static bool is_loopback(const struct mrc_address *address) {
    return address_is_v4(address) ? address->bytes[12] == IN_LOOPBACKNET
                                  : memcmp(address, &in6addr_loopback, sizeof *address) == 0;
}

void address_append(char *list, const struct mrc_address *address, uint16_t port) {
    char host[INET6_ADDRSTRLEN];
    bool v4 = address_is_v4(address);
    size_t used = strlen(list);
    inet_ntop(v4 ? AF_INET : AF_INET6, address->bytes + (v4 ? 12 : 0), host, sizeof host);
    snprintf(list + used, MRC_ADDRESS_SIZE - used, v4 ? "%s%s:%u" : "%s[%s]:%u", used ? "," : "", host, port);
}

static bool has_device(const struct job_endpoint *job, uint32_t device) {
    for (size_t index = 0; index < job->interface_count; index++)
        if (job->interfaces[index].device == device)
            return true;
    return false;
}

static int preference(const struct mrc_interface *interface) {
    return 4 * is_loopback(&interface->address) + 2 * !interface->up + !address_is_v4(&interface->address);
}

static int compare(const void *a, const void *b) {
    const struct mrc_interface *first = a, *second = b;
    int order = preference(first) - preference(second);
    return order ? order : (first->device > second->device) - (first->device < second->device);
}

static void list_interfaces(struct job_endpoint *job) {
    struct mrc_interface all[MRC_MAX_NICS], others[MRC_MAX_NICS];
    struct mrc_array found = {all, sizeof *all, MRC_MAX_NICS, 0};
    size_t other_count = 0;
    mrc_endpoint_get_interfaces(job->endpoint, &found);
    qsort(all, found.count, sizeof *all, compare);
    for (const struct mrc_interface *each = all; each < all + found.count; each++) {
        if (is_loopback(&each->address) && !is_loopback(&all->address))
            break;
        if (has_device(job, each->device))
            others[other_count++] = *each;
        else
            job->interfaces[job->interface_count++] = *each;
    }
    job->device_count = job->interface_count;
    memcpy(job->interfaces + job->interface_count, others, other_count * sizeof *others);
    job->interface_count += other_count;
}

static bool is_set(const char *variable) {
    const char *value = getenv(variable);
    return value && value[strspn(value, " \t\r\n")];
}

/* Gives what mrc/_tools/env/__main__.py prints, for free(). NULL, with the cause. */
static char *read_profile(struct job_endpoint *job) {
    if (!is_set("MRC_PYTHON")) {
        snprintf(job->error, sizeof job->error, "MRC_PROFILE needs MRC_PYTHON, which 'mrc env' sets");
        return NULL;
    }
    char *text = NULL;
    FILE *reader = popen(READ_PROFILE, "re");
    ssize_t size = reader ? getdelim(&text, &(size_t){0}, 0, reader) : -1;
    if (reader)
        pclose(reader); /* A job that ignores SIGCHLD gets no status, so the last line tells. */
    char *start = size >= 5 && strcmp(text + size - 5, "open\n") == 0 ? strstr(text, "profile \n") : NULL;
    if (start)
        return memmove(text, start, strlen(start) + 1);
    snprintf(job->error, sizeof job->error, "cannot use MRC_PROFILE: %.*s", size > 0 ? (int)size - 1 : 64,
             size > 0 ? text : "MRC_PYTHON does not run");
    free(text);
    return NULL;
}

static int apply_line(mrc_options *options, char *line) {
    const char *key = strsep(&line, " ");
    if (!line || strcmp(key, "ev") != 0)
        return mrc_options_set(options, key, line);
    unsigned long port = strtoul(line, &line, 10), label = strtoul(line, &line, 10);
    return mrc_options_add_ev(options, (uint16_t)port, (uint32_t)label, *line ? line + 1 : NULL);
}

/* Uses the lines up to the next "open". */
static int open_next(struct job_endpoint *job, const char *port, const char *secret, bool late_acks,
                     char **lines) {
    mrc_options *options;
    int status = mrc_options_create(&options);
    if (status != MRC_OK)
        return status;
    status = mrc_options_set(options, "port", port);
    if (status == MRC_OK && late_acks)
        status = mrc_options_set(options, "late_acks", "1");
    if (status == MRC_OK && secret)
        status = mrc_options_set(options, "secret", secret);
    for (char *line; status == MRC_OK && (line = strsep(lines, "\n")) && strcmp(line, "open") != 0;)
        if (strncmp(line, "interfaces ", strlen("interfaces ")) != 0 || !is_set("MRC_INTERFACES"))
            status = apply_line(options, line);
    if (status == MRC_OK)
        status = mrc_endpoint_open(options, &job->endpoint);
    int error = errno;
    mrc_options_release(options);
    errno = error;
    return status;
}

bool job_endpoint_open(struct job_endpoint *job, uint16_t port, const char *secret, bool late_acks) {
    char number[8], *profile = NULL;
    *job = (struct job_endpoint){0};
    snprintf(number, sizeof number, "%u", port);
    if (is_set("MRC_PROFILE") && !(profile = read_profile(job)))
        return false;
    /* A profile may have a table of source ports for each endpoint on the host. Binding them claims it. */
    char *lines = profile;
    int status;
    bool taken;
    do {
        status = open_next(job, number, secret, late_acks, &lines);
        taken = status == MRC_E_SYSTEM && errno == EADDRINUSE;
    } while (taken && lines && *lines);
    if (status != MRC_OK)
        snprintf(job->error, sizeof job->error, "%s%s", mrc_last_error(),
                 taken && profile && !port ? "; raise profile.endpoints, since each rank takes one" : "");
    free(profile);
    if (status != MRC_OK)
        return false;
    mrc_endpoint_get_info(job->endpoint, &job->info, sizeof job->info);
    list_interfaces(job);
    if (job->interface_count)
        return true;
    snprintf(job->error, sizeof job->error, "no interface has an address");
    mrc_endpoint_release(job->endpoint);
    job->endpoint = NULL;
    return false;
}
