// Left out of our torch/types.h. A file that includes it by name gets PyTorch's.
#ifndef PTXSCOPE_IN_BARE_HEADER
#include_next <ATen/ATen.h>
#endif
