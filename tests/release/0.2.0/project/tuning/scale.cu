#include <type_traits>

static_assert(std::is_same_v<decltype(GAIN), double> && std::is_same_v<decltype(PAD + 0), int>);
__global__ void scale(float* y) { y[threadIdx.x * (FAST + 1)] = (float)GAIN; }
