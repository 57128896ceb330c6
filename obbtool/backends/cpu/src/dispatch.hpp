// Which build of the kernels this processor can run.
#pragma once

#include <vector>

#include "kernels.hpp"

namespace obb {

// Slowest first.
const std::vector<const InstructionSet*>& usable_instruction_sets();

}  // namespace obb
