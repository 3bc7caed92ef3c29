// What programs do to `run`: each part is chosen by the first argument.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <unistd.h>
#include <vector>

constexpr int N = 256;

__global__ void twice(float* y, const float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = 2 * x[i];  // reads x
    if (n < 0)
        printf("a negative size\n");  // never runs
}

__global__ void total(float* sum, const float* x) { atomicAdd(sum, x[threadIdx.x]); }

__global__ void count(float* counter) { *counter += 1; }

__global__ void flag(float* found, const float* x) {
    if (x[threadIdx.x] > 0) *found = 1;
}

__global__ void greet(int number) { printf("<b>hello</b> from %d\n", number); }

__global__ void churn(float* y, long rounds) {
    float value = threadIdx.x;
    for (long i = 0; i < rounds; ++i) value = value * 0.5f + 1;
    y[threadIdx.x] = value;
}

float* filled(float value) {
    float* data;
    std::vector<float> host(N, value);
    cudaMalloc(&data, N * sizeof(float));
    cudaMemcpy(data, host.data(), N * sizeof(float), cudaMemcpyHostToDevice);
    return data;
}

void show(const char* name, const float* data) {
    float value;
    cudaMemcpy(&value, data, sizeof value, cudaMemcpyDeviceToHost);
    printf("%s=%g\n", name, value);
}

int main(int, char** argv) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    std::string part = argv[1];
    float *x = filled(1), *y = filled(0), *z = filled(0);
    twice<<<1, N>>>(y, x, N);
    if (part == "repeats") {
        for (int i = 0; i < 19; ++i) twice<<<1, N>>>(y, x, N);
        for (int i = 0; i < 20; ++i) cudaMemset(z, 0, 4), total<<<1, N>>>(z, x);
        show("total", z);
        for (int i = 0; i < 20; ++i) count<<<1, 1>>>(z), greet<<<1, 1>>>(7);
        show("counted", z);
        count<<<1, 1>>>(x);
        twice<<<1, N>>>(y, x, N);
        show("after_a_kernel", y);
        cudaMemset(x, 0, 4);
        twice<<<1, N>>>(y, x, N);
        show("after_the_host", y);
        float* shared;
        cudaMallocManaged(&shared, sizeof(float));
        for (int i = 1; i < 4; ++i) *shared = i, twice<<<1, 1>>>(y, shared, 1), cudaDeviceSynchronize();
        show("managed", y);
    } else if (part == "sparse") {
        float* large;
        cudaMalloc(&large, 64 << 20);
        for (int i = 0; i < 10; ++i) {
            if (i % 5 == 0) cudaMemcpy(large, i ? x : z, sizeof(float), cudaMemcpyDeviceToDevice);
            twice<<<1, 1>>>(y, large, 1);
        }
        show("sparse", y);
    } else if (part == "faults") {
        for (int i = 0; i < 3; ++i)
            twice<<<2, N>>>(y, x, N + 1);  // the faulty launch
        flag<<<1, N>>>(z, x);
    } else if (part == "many") {
        for (int i = 0; i < atoi(argv[2]); ++i) churn<<<1, 1>>>(y, i % 2), twice<<<1, 1>>>(y, x, i + 1);
    } else if (part == "crashes") {
        cudaDeviceSynchronize();
        raise(SIGSEGV);
    } else if (part == "hangs") {
        printf("started\n");
        churn<<<1, 32>>>(y, 1L << 40);
    } else if (part == "forks" && fork() == 0) {
        setsid();
        printf("child=%d\n", getpid());
        pause();
    } else if (part == "forks") {
        usleep(200000);
    }
    return cudaDeviceSynchronize();
}
