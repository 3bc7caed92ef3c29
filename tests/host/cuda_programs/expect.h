// The programs here check themselves, and take the name of the part to run.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define EXPECT(condition)                                        \
  do {                                                           \
    if (!(condition)) {                                          \
      printf("%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
      exit(9);                                                   \
    }                                                            \
  } while (0)

#define OK(call) EXPECT((call) == 0)

// The call fails so, and the error is kept until it is asked for.
#define FAILS(call, error) EXPECT((call) == error && cudaGetLastError() == error)

#define PART(name)                     \
  if (!strcmp(argv[1], #name)) {       \
    name();                            \
    printf("%s is done\n", #name);     \
  }

template <class T>
T fetch(const T* device) {
  T value;
  OK(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}
