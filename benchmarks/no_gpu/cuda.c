/* Doubles of the CUDA runtime: one device, whose memory is the host's and whose streams are always idle. */
#include "no_gpu.h"

#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    COMPUTE_CAPABILITY_MAJOR = 75,
    MULTIPROCESSORS = 16,
    SHARED_MEMORY = 97
};

static int succeed(void) {
    return 0;
}

static int give_zero(int *value) {
    return *value = 0;
}

static int count_devices(int *count) {
    *count = 1;
    return 0;
}

static int get_version(int *version) {
    const char *given = getenv("DOUBLE_CUDA_VERSION");
    *version = given ? atoi(given) : 12080;
    return 0;
}

static int get_attribute(int *value, int attribute) {
    *value = attribute == COMPUTE_CAPABILITY_MAJOR ? 9
             : attribute == MULTIPROCESSORS        ? 132
             : attribute == SHARED_MEMORY          ? 227 << 10
                                                   : 0;
    return 0;
}

static int get_bus(char *text, int size) {
    snprintf(text, (size_t)size, "0000:7e:00.0"); /* as in topology.xml */
    return 0;
}

static int create_handle(void **handle) {
    static _Atomic uintptr_t count;
    *handle = (void *)(++count * PAGE);
    return 0;
}

static int allocate(void **memory, size_t size) {
    size_t *header = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(header != MAP_FAILED);
    *header = PAGE + size;
    *memory = (char *)header + PAGE;
    return 0;
}

/* The addresses stay taken, so that a plugin which touches them later crashes. */
static int release(char *memory) {
    if (memory)
        mmap(memory - PAGE, *(size_t *)(memory - PAGE), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
             -1, 0);
    return 0;
}

static int copy(void *to, const void *from, size_t size) {
    memmove(to, from, size);
    return 0;
}

static int fill(void *memory, int byte, size_t size) {
    memset(memory, byte, size);
    return 0;
}

static int keep_address(void **on_device, void *on_host) {
    *on_device = on_host;
    return 0;
}

static int not_capturing(void *stream, int *status) {
    (void)stream;
    return give_zero(status);
}

static int call_back(void *stream, void (*function)(void *), void *argument) {
    (void)stream;
    function(argument);
    return 0;
}

static const char *describe_error(void) {
    return "an error of a CUDA double";
}

static int find_in_driver(const char *name, void **function, uint64_t flags, int *status) {
    (void)flags;
    *function = strcmp(name, "cuLaunchKernelEx") == 0 ? (void *)launch_kernel
                : strcmp(name, "cuDeviceGet") == 0 || strcmp(name, "cuDeviceGetAttribute") == 0
                    ? (void *)give_zero
                    : (void *)succeed;
    return status ? give_zero(status) : 0;
}

static int find_by_version(const char *name, void **function, unsigned version, uint64_t flags, int *status) {
    (void)version;
    return find_in_driver(name, function, flags, status);
}

/* Names go without "cuda", between spaces. Any other call just succeeds. */
static const struct {
    void *function;
    const char *names;
} doubles[] = {{give_zero, " GetDevice "},
               {count_devices, " GetDeviceCount "},
               {get_version, " DriverGetVersion RuntimeGetVersion "},
               {get_attribute, " DeviceGetAttribute "},
               {get_bus, " DeviceGetPCIBusId "},
               {create_handle, " StreamCreateWithFlags EventCreate EventCreateWithFlags MemPoolCreate "},
               {allocate, " Malloc MallocAsync MallocFromPoolAsync HostAlloc "},
               {release, " Free FreeHost "},
               {copy, " Memcpy MemcpyAsync "},
               {fill, " Memset MemsetAsync "},
               {keep_address, " HostGetDevicePointer GetFuncBySymbol "},
               {not_capturing,
                " StreamIsCapturing StreamGetCaptureInfo StreamGetCaptureInfo_v2 StreamGetCaptureInfo_v3 "},
               {call_back, " LaunchHostFunc "},
               {describe_error, " GetErrorString "},
               {find_in_driver, " GetDriverEntryPoint "},
               {find_by_version, " GetDriverEntryPointByVersion "}};

static void redirect(uintptr_t address, const char *name) {
    struct __attribute__((packed)) {
        uint8_t load_r11[2];
        void *target;
        uint8_t jump_to_r11[3];
    } jump = {{0x49, 0xBB}, succeed, {0x41, 0xFF, 0xE3}};
    char word[256];
    snprintf(word, sizeof word, " %s ", name);
    for (size_t index = 0; index < sizeof doubles / sizeof *doubles; index++)
        if (strstr(doubles[index].names, word))
            jump.target = doubles[index].function;
    void *pages = (void *)(address / PAGE * PAGE);
    mprotect(pages, 2 * PAGE, PROT_READ | PROT_WRITE);
    memcpy((void *)address, &jump, sizeof jump);
    mprotect(pages, 2 * PAGE, PROT_READ | PROT_EXEC);
}

/* The runtime's functions are local symbols, which the wheels do not strip. */
void replace_cuda(void *library, const char *path) {
    struct link_map *loaded;
    dlinfo(library, RTLD_DI_LINKMAP, &loaded);
    int descriptor = open(path, O_RDONLY);
    size_t size = (size_t)lseek(descriptor, 0, SEEK_END);
    char *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    assert(file != MAP_FAILED);
    const Elf64_Ehdr *header = (void *)file;
    const Elf64_Shdr *sections = (void *)(file + header->e_shoff), *table = sections;
    while (table->sh_type != SHT_SYMTAB)
        assert(++table < sections + header->e_shnum);
    const Elf64_Sym *symbols = (void *)(file + table->sh_offset);
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
        const char *name = file + sections[table->sh_link].sh_offset + symbol->st_name;
        if (symbol->st_info == ELF64_ST_INFO(STB_LOCAL, STT_FUNC) && strncmp(name, "cuda", 4) == 0 &&
            name[4] >= 'A' && name[4] <= 'Z' && !strchr(name, '.'))
            redirect(loaded->l_addr + symbol->st_value, name + 4);
    }
    munmap(file, size);
    close(descriptor);
}
