#include "tenon/torch/torch.h"

void tenon::torch::Register(Registry& /*registry*/) {}
