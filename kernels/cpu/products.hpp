// The code of product and attention kernels: a call of a routine, and for a product its epilogues.
#pragma once

#include "ir/loops/kernel.hpp"
#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::products {

void emit_product(codegen::Builder& b, const ir::Kernel& kernel);
void emit_attention(codegen::Builder& b, const ir::Kernel& kernel);

}  // namespace fxfarm::kernels::products
