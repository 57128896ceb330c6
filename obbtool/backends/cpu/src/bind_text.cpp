// Bindings for the scanners.
#include "bindings.hpp"
#include "records.hpp"
#include "scan.hpp"

namespace obb {
namespace {

nb::list read_records(nb::bytes text, const std::vector<std::pair<std::string, int>>& layout) {
  std::vector<RecordField> fields;
  for (const auto& [key, width] : layout) fields.push_back({key, width});
  nb::list columns;
  if (!scan_records({text.c_str(), text.size()}, fields)) return columns;
  for (RecordField& field : fields) {
    columns.append(nb::make_tuple(to_numpy(std::move(field.numbers)),
                                  nb::bytes(field.values.data(), field.values.size()),
                                  to_numpy(std::move(field.codes))));
  }
  return columns;
}

nb::tuple read_lines(nb::bytes text, int count, bool word_first) {
  const std::string_view all(text.c_str(), text.size());
  Scan scan = interruptibly(double(all.size()), [&](const Interrupt& interrupt) {
    return scan_lines(all, count, word_first, interrupt);
  });
  nb::list texts;
  for (const std::string_view piece : scan.texts) {
    texts.append(nb::bytes(piece.data(), piece.size()));
  }
  return nb::make_tuple(to_numpy(std::move(scan.numbers)), to_numpy(std::move(scan.lines)),
                        to_numpy(std::move(scan.codes)), texts, to_numpy(std::move(scan.misfits)));
}

}  // namespace

void bind_text(nb::module_& module) {
  module.def("scan_records", &read_records);
  module.def("scan_lines", &read_lines);
}

}  // namespace obb
