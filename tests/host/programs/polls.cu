// Correct, by orders that the host's own code makes: a poll of a kernel's flag, and a lock.
#include <mutex>
#include <thread>

float *result, *scratch;
volatile int* flag;
std::mutex turn;

__global__ void publish(float* out, volatile int* done, float value) {
    *out = value * 4;
    __threadfence_system();
    *done = 1;
}

void use_scratch() {
    const std::scoped_lock lock(turn);
    cudaMemset(scratch, 0, 4), cudaDeviceSynchronize();
}

int main() {
    cudaMallocHost(&result, 4), cudaMallocHost((int**)&flag, 4), cudaMalloc(&scratch, 4);
    *flag = 0;
    publish<<<1, 1>>>(result, flag, 3);
    while (!*flag) continue;
    const bool is_right = *result == 12;
    std::thread one(use_scratch), other(use_scratch);
    one.join(), other.join();
    return !is_right;
}
