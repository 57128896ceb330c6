// Bindings for the text scanners.
#include "bindings.hpp"
#include "records.hpp"
#include "scan.hpp"

namespace obb {
namespace {

nb::list as_bytes(const std::vector<std::string_view>& texts) {
  nb::list list;
  for (const std::string_view text : texts) list.append(nb::bytes(text.data(), text.size()));
  return list;
}

std::string_view view_of(const nb::bytes& text) { return {text.c_str(), text.size()}; }

nb::list read_records(
    nb::bytes text, std::size_t begin, std::size_t end,
    const std::vector<std::tuple<nb::bytes, ValueType, std::size_t>>& placeholders,
    nb::bytes closing, nb::bytes separator, char delimiter, std::size_t threads) {
  require(begin <= end && end <= text.size() && !placeholders.empty() && separator.size(),
          "the span is out of range, or the template is empty");
  Template layout{{}, std::string(view_of(closing)), std::string(view_of(separator)), delimiter};
  for (const auto& [before, type, column] : placeholders) {
    require(column <= std::get<2>(placeholders.back()),
            "the last placeholder must fill the last column");
    layout.placeholders.push_back({std::string(view_of(before)), type, column});
  }
  const std::string_view span = view_of(text).substr(begin, end - begin);
  auto found = run_interruptibly(double(span.size()), [&](const Interrupt& interrupt) {
    return scan_records(span, layout, threads, interrupt);
  });
  nb::list columns;
  if (!found) return columns;
  for (ScannedColumn& column : *found) {
    columns.append(nb::make_tuple(to_numpy(std::move(column.numbers)), as_bytes(column.texts),
                                  to_numpy(std::move(column.codes))));
  }
  return columns;
}

nb::tuple read_lines(nb::bytes text, int count, bool word_first, std::size_t threads) {
  const std::string_view whole_text = view_of(text);
  Scan scan = run_interruptibly(double(whole_text.size()), [&](const Interrupt& interrupt) {
    return scan_lines(whole_text, count, word_first, threads, interrupt);
  });
  return nb::make_tuple(to_numpy(std::move(scan.numbers)), to_numpy(std::move(scan.lines)),
                        to_numpy(std::move(scan.codes)), as_bytes(scan.texts),
                        to_numpy(std::move(scan.unparsed)));
}

}  // namespace

void bind_text(nb::module_& module) {
  nb::enum_<ValueType>(module, "ValueType")
      .value("number", ValueType::number)
      .value("json", ValueType::json)
      .value("cell", ValueType::cell);
  module.def("scan_records", &read_records);
  module.def("scan_lines", &read_lines);
}

}  // namespace obb
