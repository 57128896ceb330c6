#include "bindings.hpp"

NB_MODULE(_core, module) {
  // The command line exits without a final garbage collection, so nanobind would report leaks.
  nanobind::set_leak_warnings(false);

  obb::bind_engine(module);
  obb::bind_geometry(module);
  obb::bind_loops(module);
  obb::bind_text(module);
}
