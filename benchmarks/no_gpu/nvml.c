/* A double of libnvidia-ml.so.1, with the device that cuda.c has. Arguments that are only read are left out
 * where they come last. */
static int device;

int nvmlInit_v2(void) {
    return 0;
}

const char *nvmlErrorString(void) {
    return "an error of the NVML double";
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 1;
    return 0;
}

int nvmlDeviceGetHandleByIndex(unsigned index, void **handle) {
    (void)index;
    *handle = &device;
    return 0;
}

int nvmlDeviceGetHandleByPciBusId(const char *bus, void **handle) {
    (void)bus;
    return nvmlDeviceGetHandleByIndex(0, handle);
}

int nvmlDeviceGetIndex(void *handle, unsigned *index) {
    *index = (unsigned)((int *)handle - &device);
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) {
    (void)handle;
    *major = 9;
    return *minor = 0;
}

int nvmlDeviceGetP2PStatus(void *from, void *to, int capability, int *status) {
    (void)from, (void)to, (void)capability;
    return *status = 0;
}
