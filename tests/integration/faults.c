/* Preloaded into a rank, to make chosen calls misbehave. FAULTS holds rules, each ended by ';':
 *
 *     RANK CALL FILE FIRST LAST ACTION NUMBER
 *
 * On that rank (-1 is every one), calls number FIRST to LAST on a file whose name holds FILE ('*'
 * is any) first `signal` the process or `sleep` for milliseconds, or else `fail` with an errno. A
 * read by any thread but the first is the call `load`. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <hdf5.h>
#include <limits.h>
#include <mpi.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { RANK, CALL, FILE_PART, FIRST, LAST, ACTION, NUMBER, FIELDS, MOST_RULES = 8 };

static long number(const char *text) {
    return text ? strtol(text, NULL, 10) : 0;
}

static bool on_first_thread(void) {
    return syscall(SYS_gettid) == getpid();
}

static void act(const char *action, long value) {
    struct timespec rest = {.tv_sec = value / 1000, .tv_nsec = value % 1000 * 1000000};
    if (strcmp(action, "signal") == 0)
        kill(getpid(), (int)value);
    while (strcmp(action, "sleep") == 0 && nanosleep(&rest, &rest) != 0)
        continue;
}

static bool strikes(const char *call, const char *file) {
    static atomic_long calls[MOST_RULES];
    const char *rules = getenv("FAULTS");
    int cause = 0;
    char word[FIELDS][32];
    for (int i = 0; rules && i < MOST_RULES; i++, rules = strchr(rules, ';') + 1) {
        if (sscanf(rules, "%31s %31s %31s %31s %31s %31s %31[^;]", word[0], word[1], word[2],
                   word[3], word[4], word[5], word[6]) != FIELDS)
            break;
        long rank = number(word[RANK]);
        if ((rank >= 0 &&
             rank != number(getenv(getenv("PMI_RANK") ? "PMI_RANK" : "OMPI_COMM_WORLD_RANK"))) ||
            strcmp(call, word[CALL]) != 0 ||
            (*word[FILE_PART] != '*' && !strstr(file, word[FILE_PART])))
            continue;
        long count = ++calls[i];
        if (count < number(word[FIRST]) || count > number(word[LAST]))
            continue;
        act(word[ACTION], number(word[NUMBER]));
        cause = strcmp(word[ACTION], "fail") == 0 ? (int)number(word[NUMBER]) : cause;
    }
    errno = cause;
    return cause != 0;
}

static bool strikes_file(const char *call, int descriptor) {
    char link[32];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strikes(call, basename(path));
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset) {
    return strikes_file(on_first_thread() ? "read" : "load", fd)
               ? -1
               : syscall(SYS_pread64, fd, buf, nbytes, offset);
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset) {
    return strikes_file("write", fd) ? -1 : syscall(SYS_pwrite64, fd, buf, n, offset);
}

ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset) __attribute__((alias("pread")));
ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
    __attribute__((alias("pwrite")));

ssize_t pwritev(int fd, const struct iovec *iovec, int count, off_t offset) {
    return strikes_file("write", fd) ? -1 : syscall(SYS_pwritev, fd, iovec, count, offset, 0);
}

int fallocate(int fd, int mode, off_t offset, off_t len) {
    return strikes_file("allocate", fd) ? -1 : (int)syscall(SYS_fallocate, fd, mode, offset, len);
}

/* Nothing is really flushed, as a busy disk may take longer than a test lets the watchdog wait. */
int fsync(int fd) {
    return strikes_file("flush", fd) ? -1 : 0;
}

int fdatasync(int fildes) {
    (void)fildes;
    return 0;
}

int flock(int fd, int operation) {
    return strikes_file("flock", fd) ? -1 : (int)syscall(SYS_flock, fd, operation);
}

/* The call `join` comes before MPI starts, and `joined` after. */
int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    strikes("join", "");
    int result = PMPI_Init_thread(argc, argv, required, provided);
    strikes("joined", "");
    return result;
}

/* Of the messages of sums, a failed `send` is lost, and a failed `copy` arrives as zeros. */
int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    static const char zeros[1 << 20];
    bool of_sum = on_first_thread() && dest != MPI_PROC_NULL;
    if (of_sum && strikes("send", ""))
        dest = MPI_PROC_NULL;
    if (of_sum && strikes("copy", ""))
        buf = zeros;
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

/* The call `allreduce` begins MPI's own all-reduce of gradients. */
int MPI_Iallreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm, MPI_Request *request) {
    if (datatype == MPI_FLOAT)
        strikes("allreduce", "");
    return PMPI_Iallreduce(sendbuf, recvbuf, count, datatype, op, comm, request);
}

/* The call `hdf5` is made inside these two. Entering them from two threads is fatal. */
static herr_t transfer(const char *name, const hid_t ids[5], const void *buffer) {
    static atomic_int inside;
    herr_t (*real)(hid_t, hid_t, hid_t, hid_t, hid_t, const void *);
    void *symbol = dlsym(RTLD_NEXT, name);
    memcpy(&real, &symbol, sizeof real);
    if (++inside > 1)
        abort();
    strikes("hdf5", on_first_thread() ? "first" : "other");
    herr_t result = real(ids[0], ids[1], ids[2], ids[3], ids[4], buffer);
    inside--;
    return result;
}

herr_t H5Dread(hid_t dset_id, hid_t mem_type_id, hid_t mem_space_id, hid_t file_space_id,
               hid_t dxpl_id, void *buf) {
    return transfer(__func__, (hid_t[]){dset_id, mem_type_id, mem_space_id, file_space_id, dxpl_id},
                    buf);
}

herr_t H5Dwrite(hid_t dset_id, hid_t mem_type_id, hid_t mem_space_id, hid_t file_space_id,
                hid_t dxpl_id, const void *buf) {
    return transfer(__func__, (hid_t[]){dset_id, mem_type_id, mem_space_id, file_space_id, dxpl_id},
                    buf);
}
