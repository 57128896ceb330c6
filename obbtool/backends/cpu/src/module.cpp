#include "bindings.hpp"

NB_MODULE(_core, module) {
  // The command line exits without a last collection, which nanobind would report as leaks.
  nanobind::set_leak_warnings(false);

  obb::bind_engine(module);
  obb::bind_loops(module);
  obb::bind_text(module);
}
