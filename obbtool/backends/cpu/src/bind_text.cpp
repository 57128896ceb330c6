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

std::string_view start_of(const nb::bytes& text, std::size_t size) {
  require(size <= text.size(), "the size is out of range");
  return view_of(text).substr(0, size);
}

nb::tuple as_tuple(ScannedTable& table) {
  nb::list columns;
  for (ScannedColumn& column : table.columns) {
    columns.append(nb::make_tuple(to_numpy(std::move(column.numbers)), as_bytes(column.texts.all()),
                                  to_numpy(std::move(column.codes))));
  }
  return nb::make_tuple(table.rows, as_bytes(table.names.all()), columns);
}

// The blocks are short, so Python can handle Ctrl-C as it makes the next one.
nb::object read_objects(nb::iterable blocks, std::size_t total_size,
                        std::vector<std::string> numbers, std::vector<std::string> flattened,
                        char separator, nb::bytes boundary, std::size_t threads) {
  const ObjectLayout layout{std::move(numbers), std::move(flattened), separator,
                            std::string(view_of(boundary))};
  require(layout.boundary.find('{') != std::string::npos && layout.boundary[0] == '}',
          "the boundary must close one object and open the next");
  ScannedTable table;
  for (const nb::handle block : blocks) {
    const auto [bytes, size] = nb::cast<std::pair<nb::bytes, std::size_t>>(block);
    const std::string_view text = start_of(bytes, size);
    if (!without_gil([&] { return scan_objects(text, total_size, layout, threads, table); }))
      return nb::none();
  }
  for (ScannedColumn& column : table.columns) column.pad(table.rows);
  return as_tuple(table);
}

nb::object read_cells(nb::bytes bytes, std::size_t size, std::vector<bool> are_numbers,
                      char delimiter, nb::bytes line_end, std::size_t threads) {
  require(!are_numbers.empty() && line_end.size(), "a row needs a cell and a line end");
  const CellLayout layout{std::move(are_numbers), delimiter, std::string(view_of(line_end))};
  const std::string_view text = start_of(bytes, size);
  ScannedTable table;
  if (!without_gil([&] { return scan_cells(text, layout, threads, table); })) return nb::none();
  return as_tuple(table);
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

nb::tuple read_leading_numbers(nb::bytes text) {
  const std::string_view whole_text = view_of(text);
  LeadingNumbers scan = run_interruptibly(
      double(whole_text.size()),
      [&](const Interrupt& interrupt) { return scan_leading_numbers(whole_text, interrupt); });
  return nb::make_tuple(to_numpy(std::move(scan.numbers)), to_numpy(std::move(scan.lines)),
                        as_bytes(scan.texts));
}

nb::object read_xml(nb::bytes text, const std::vector<std::string>& paths,
                    const std::vector<std::string>& kept) {
  const std::string_view whole_text = view_of(text);
  const auto split = run_interruptibly(double(whole_text.size()), [&](const Interrupt& interrupt) {
    return split_xml(whole_text, paths, kept, interrupt);
  });
  if (!split) return nb::none();
  nb::list repeats;
  for (const auto& [layout, lines, values] : split->repeats) {
    nb::list texts;
    for (const std::string_view value : values) texts.append(nb::str(value.data(), value.size()));
    repeats.append(nb::make_tuple(nb::bytes(layout.data(), layout.size()), lines, texts));
  }
  return nb::make_tuple(nb::bytes(split->rest.data(), split->rest.size()), repeats);
}

}  // namespace

void bind_text(nb::module_& module) {
  module.def("scan_objects", &read_objects);
  module.def("scan_cells", &read_cells);
  module.def("scan_leading_numbers", &read_leading_numbers);
  module.def("split_xml", &read_xml);
  module.def("scan_lines", &read_lines);
}

}  // namespace obb
