#include "runtime/key_file.h"

#include "os/system.h"
#include "runtime/error.h"
#include "runtime/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define NAME "key"

enum {
    MAX_FILE_SIZE = 4096,
    PAUSE_US = 10000,
    PAUSES = 200,        /* to wait for another process that is making the file */
    RECENT_SECONDS = 60, /* generous, for a file server's clock */
};

struct place {
    char base[PATH_MAX]; /* what the user named: the configuration directory, or the home */
    char folder[PATH_MAX], file[PATH_MAX];
    bool in_home;
};

static int locate(struct place *place) {
    const char *base = secure_getenv("XDG_CONFIG_HOME");
    char strings[16384];
    struct passwd entry, *user = NULL;
    /* The specification says to ignore a relative path. */
    *place = (struct place){.in_home = !base || base[0] != '/'};
    if (place->in_home)
        base = secure_getenv("HOME");
    if (!base || base[0] != '/') {
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user);
        base = user ? user->pw_dir : "";
    }
    if (base[0] != '/')
        return mrc_fail(
            MRC_E_INVALID,
            "there is nowhere to keep a key: neither XDG_CONFIG_HOME nor HOME is an absolute path, and "
            "user %u has no home",
            geteuid());
    if (!mrc_append(place->base, PATH_MAX, "%s", base) ||
        !mrc_append(place->folder, PATH_MAX, "%s%s/mrc", base, place->in_home ? "/.config" : "") ||
        !mrc_append(place->file, PATH_MAX, "%s/" NAME, place->folder))
        return mrc_fail(MRC_E_INVALID, "the path of the key file under %s is too long", mrc_quote(base).text);
    return MRC_OK;
}

static int fail_on(const struct place *place, const char *action, int error) {
    char text[sizeof(struct mrc_quoted) + 32];
    snprintf(text, sizeof text, "%s the key file %s", action, mrc_quote(place->file).text);
    return mrc_fail_errno(error, text);
}

static int refuse(const struct place *place, const char *fault, const char *remedy) {
    return mrc_fail(MRC_E_INVALID, "the key file %s %s; %s", mrc_quote(place->file).text, fault, remedy);
}

/* Another owner is usual: root reads a user's key under sudo, or in a container. It is refused where anybody
 * could have put the file there, as with HOME=/tmp. */
static int check_access(const struct place *place, const struct stat *file) {
    struct stat base;
    if (!S_ISREG(file->st_mode))
        return refuse(place, "is not a regular file", "move it away");
    if (file->st_mode & (S_IRWXG | S_IRWXO))
        return refuse(place, "is open to other users", "run chmod 600 on it");
    if (file->st_uid != geteuid() && file->st_uid != 0 &&
        (stat(place->base, &base) || base.st_mode & S_IWOTH))
        return refuse(place, "is another user's, under a directory that anyone can write to",
                      "set XDG_CONFIG_HOME to a directory of your own");
    return MRC_OK;
}

/* With `patient`, MRC_PENDING for a new and empty file, whose maker may be about to fill it. */
static int read_open(const struct place *place, int descriptor, bool patient,
                     struct mrc_secret_text *secret) {
    struct stat file;
    if (fstat(descriptor, &file))
        return fail_on(place, "read", errno);
    int status = check_access(place, &file);
    if (status != MRC_OK)
        return status;
    char bytes[MAX_FILE_SIZE + 1];
    ssize_t size = read(descriptor, bytes, sizeof bytes);
    if (size < 0)
        return fail_on(place, "read", errno);
    if (size == 0 && patient && time(NULL) - file.st_mtime < RECENT_SECONDS)
        return MRC_PENDING;
    const char *fault = size > MAX_FILE_SIZE ? "is too large" : mrc_secret_parse(bytes, (size_t)size, secret);
    explicit_bzero(bytes, sizeof bytes);
    return fault ? refuse(place, fault, "delete it for a new key, or run 'mrc key import --force'") : MRC_OK;
}

/* MRC_PENDING if there is no file. */
static int read_key(const struct place *place, struct mrc_secret_text *secret) {
    for (int pauses = 0;; pauses++) {
        /* Opened afresh each time, which is when NFS looks for changes. A FIFO must not block. */
        int descriptor = open(place->file, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (descriptor < 0)
            return errno == ENOENT ? MRC_PENDING : fail_on(place, "read", errno);
        int status = read_open(place, descriptor, pauses < PAUSES, secret);
        close(descriptor);
        if (status != MRC_PENDING)
            return status;
        usleep(PAUSE_US);
    }
}

/* What root makes in a user's home, as under sudo -E, must not lock that user out. */
static void give_to_owner(int folder, int descriptor) {
    struct stat parent;
    if (geteuid() == 0 && fstat(folder, &parent) == 0 && !(parent.st_mode & S_IWOTH))
        (void)!fchownat(descriptor, "", parent.st_uid, parent.st_gid, AT_EMPTY_PATH);
}

/* Makes what is missing of the path, but never the home itself. Returns a descriptor, or minus an errno. */
static int open_folder(const struct place *place) {
    char names[PATH_MAX] = "", *rest = names;
    mrc_append(names, sizeof names, "%s", place->folder + (place->in_home ? strlen(place->base) : 0));
    int flags = O_PATH | O_DIRECTORY | O_CLOEXEC, folder = open(place->in_home ? place->base : "/", flags);
    if (folder < 0)
        return -errno;
    for (const char *name; folder >= 0 && (name = strtok_r(rest, "/", &rest));) {
        int parent = folder, refusal = mkdirat(parent, name, 0700) ? errno : 0;
        folder = openat(parent, name, flags | (refusal ? 0 : O_NOFOLLOW));
        if (folder < 0)
            folder = errno == ENOENT && refusal && refusal != EEXIST ? -refusal : -errno;
        else if (!refusal)
            give_to_owner(parent, folder);
        close(parent);
    }
    return folder;
}

/* Makes a new file, or none. Returns an errno, which is ENOTSUP if the file system has no private files. */
static int write_new(int folder, const char *name, const struct mrc_secret_text *secret) {
    int descriptor = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return errno;
    give_to_owner(folder, descriptor);
    struct stat file;
    struct iovec line[] = {{(void *)secret->text, strlen(secret->text)}, {"\n", 1}};
    int error = 0;
    errno = ENOSPC; /* for a short write */
    if (fstat(descriptor, &file) == 0 && file.st_mode & (S_IRWXG | S_IRWXO))
        error = ENOTSUP;
    else if (writev(descriptor, line, 2) != (ssize_t)line[0].iov_len + 1 ||
             (fsync(descriptor) && errno != EINVAL))
        error = errno;
    if (close(descriptor) && !error)
        error = errno;
    if (error)
        unlinkat(folder, name, 0);
    return error;
}

/* A complete draft is linked into place, so that nobody sees half a key and only the first maker wins.
 * Without hard links, exclusive creation picks the winner, and readers wait for its write. Returns an errno.
 */
static int publish(int folder, const struct mrc_secret_text *secret, bool replace) {
    uint64_t unique;
    char draft[32];
    if (!mrc_fill_random(&unique, sizeof unique))
        return errno;
    snprintf(draft, sizeof draft, "." NAME ".%016" PRIx64, unique);
    int error = write_new(folder, draft, secret);
    if (error)
        return error;
    if (replace)
        error = renameat(folder, draft, folder, NAME) ? errno : 0;
    else if (linkat(folder, draft, folder, NAME, 0))
        error = errno == EEXIST ? EEXIST : write_new(folder, NAME, secret);
    unlinkat(folder, draft, 0);
    return error;
}

/* Gives the key that the file holds afterwards. Only that tells who won: over NFS, a link that has worked can
 * report that its name exists. */
static int store(const struct place *place, const struct mrc_secret_text *offered, bool replace,
                 struct mrc_secret_text *kept) {
    int folder = open_folder(place), error = folder < 0 ? -folder : publish(folder, offered, replace);
    if (folder >= 0)
        close(folder);
    if (error == ENOTSUP)
        return refuse(place, "would be open to other users, since its file system ignores modes",
                      "set XDG_CONFIG_HOME to a directory on another");
    if (error && error != EEXIST)
        return fail_on(place, "make", error);
    int status = read_key(place, kept);
    return status == MRC_PENDING ? refuse(place, "is a link to nothing", "mend or delete it") : status;
}

int mrc_key_file_load(struct mrc_secret_text *secret) {
    struct place place;
    int status = locate(&place);
    if (status == MRC_OK)
        status = read_key(&place, secret);
    if (status == MRC_PENDING && (status = mrc_secret_generate(secret)) == MRC_OK)
        status = store(&place, secret, false, secret);
    if (status == MRC_OK)
        return MRC_OK;
    explicit_bzero(secret, sizeof *secret);
    return mrc_fail(
        status,
        "%s. To do without the file, give every end the same secret= or MRC_SECRET, or admit anyone "
        "with public=True or MRC_PUBLIC=1",
        mrc_last_error());
}

int mrc_key_path(char *text, size_t size) {
    MRC_REQUIRE(text);
    struct place place;
    int status = locate(&place);
    return status == MRC_OK ? mrc_secret_give(place.file, text, size) : status;
}

int mrc_key_export(char *text, size_t size) {
    MRC_REQUIRE(text);
    struct mrc_secret_text secret = {""};
    int status = mrc_key_file_load(&secret);
    if (status == MRC_OK)
        status = mrc_secret_give(secret.text, text, size);
    explicit_bzero(&secret, sizeof secret);
    return status;
}

int mrc_key_import(const void *text, size_t size, bool replace) {
    MRC_REQUIRE(text);
    struct place place = {0};
    struct mrc_secret_text offered = {""}, kept = {""};
    const char *fault = size > MAX_FILE_SIZE ? "is too large" : mrc_secret_parse(text, size, &offered);
    int status = fault ? mrc_fail(MRC_E_INVALID, "the key to import %s", fault) : locate(&place);
    if (status == MRC_OK && (replace || (status = read_key(&place, &kept)) == MRC_PENDING))
        status = store(&place, &offered, replace, &kept);
    if (status == MRC_OK && strcmp(offered.text, kept.text) != 0)
        status = mrc_fail(MRC_E_EXISTS, "the key file %s holds a different key", mrc_quote(place.file).text);
    explicit_bzero(&offered, sizeof offered);
    explicit_bzero(&kept, sizeof kept);
    return status;
}

bool mrc_key_file_exists(void) {
    char path[MRC_KEY_TEXT_SIZE];
    return mrc_key_path(path, sizeof path) == MRC_OK && access(path, F_OK) == 0;
}
