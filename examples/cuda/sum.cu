// Sums an array, and checks the total. The length is the first argument.
#include <cstdio>
#include <cstdlib>

__global__ void sum(const int* x, int* total, int n) {
    __shared__ int part[128];
    int t = threadIdx.x, i = blockIdx.x * 128 + t;
    part[t] = i < n ? x[i] : 0;
    for (int step = 64; step; step /= 2) {
        __syncthreads();
        if (t < step) part[t] += part[t + step];
    }
    if (t == 0) atomicAdd(total, part[0]);
}

int main(int argc, char** argv) {
    int n = argc > 1 ? atoi(argv[1]) : 1024, total = 0;
    int *host = new int[n], *x, *result;
    for (int i = 0; i < n; ++i) host[i] = i;
    cudaMalloc(&x, n * sizeof(int));
    cudaMalloc(&result, sizeof(int));
    cudaMemcpy(x, host, n * sizeof(int), cudaMemcpyHostToDevice);
    cudaMemset(result, 0, sizeof(int));
    sum<<<(n + 127) / 128, 128>>>(x, result, n);
    cudaMemcpy(&total, result, sizeof(int), cudaMemcpyDeviceToHost);
    printf("total %d\n", total);
    return total != n * (n - 1) / 2;
}
