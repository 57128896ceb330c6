// Detects which builds of the kernels this processor can run.
#pragma once

#include <vector>

#include "kernels.hpp"

namespace obb {

// The instruction sets that this processor supports, slowest first.
const std::vector<const InstructionSet*>& usable_instruction_sets();

}  // namespace obb
