// Bindings for the geometry that needs no backend: hulls, rectangles, points in boxes and losses.
#include "bindings.hpp"
#include "dispatch.hpp"
#include "gradients.hpp"
#include "points.hpp"
#include "rectangles.hpp"
#include "threads.hpp"

namespace obb {
namespace {

void fit_rectangles(Rows<double> polygons, Array<double, 2> out) {
  const std::size_t count = polygons.shape(0), width = polygons.shape(1);
  require(width >= 2 && width % 2 == 0 && width < 1 << 20, "a polygon must have pairs of numbers");
  require(out.shape(0) == count && out.shape(1) == 5, "shapes differ");
  run_interruptibly(double(polygons.size()) * double(width), [&](const Interrupt& interrupt) {
    RectangleFitter fitter(int(width / 2));
    for (std::size_t row = 0; row < count; ++row) {
      interrupt.check();
      std::copy_n(fitter.fit(polygons.data() + row * width).data(), 5, out.data() + row * 5);
    }
  });
}

// Each row of `points` holds x, y pairs. `gradients` gets the derivatives of the area of its hull.
void write_hull_areas(Rows<double> points, Array<double, 1> areas, Array<double, 2> gradients) {
  const std::size_t count = points.shape(0), width = points.shape(1);
  require(width >= 2 && width % 2 == 0 && width < 1 << 20, "a point must have two numbers");
  require(areas.size() == count && gradients.shape(0) == count && gradients.shape(1) == width,
          "shapes differ");
  require(std::all_of(points.data(), points.data() + points.size(),
                      [](double number) { return std::abs(number) < 1e300; }),
          "the points must be finite");
  run_interruptibly(double(points.size()) * double(width), [&](const Interrupt& interrupt) {
    ConvexHull hull(int(width / 2));
    for (std::size_t row = 0; row < count; ++row) {
      interrupt.check();
      hull.find<true>(points.data() + row * width);
      areas(row) = hull.area(gradients.data() + row * width);
    }
  });
}

// The first axis of each array counts the images. `out` must start as zeros.
void flag_points_in_boxes(Array<const double, 3> points, Array<const double, 3> boxes,
                          std::size_t threads, Array<bool, 3> out) {
  const std::size_t images = out.shape(0), rows = out.shape(1), columns = out.shape(2);
  const std::size_t size = points.shape(2), width = boxes.shape(2);
  require(points.shape(0) == images && points.shape(1) == rows && boxes.shape(0) == images &&
              boxes.shape(1) == columns && size == (width == 7 ? 3 : 2),
          "shapes differ");
  require(width == 4 || width == 5 || width == 7 || (width >= 8 && width % 2 == 0),
          "a box must have 4, 5 or 7 numbers, or an even number from 8 up");
  const Boxes<double> all{boxes.data(), images * columns, int(width)};
  require(are_valid_boxes(all, 1e300), "the boxes must be valid");

  constexpr std::size_t kPoints = 2048, kBoxes = PointTester::kMaxBoxes;
  const std::size_t pieces = (rows + kPoints - 1) / kPoints;
  run_interruptibly(double(out.size()) * double(width), [&](const Interrupt& interrupt) {
    const auto test_piece = [&](std::size_t piece, std::size_t) {
      const std::size_t image = piece / pieces, begin = image * rows + piece % pieces * kPoints;
      const std::size_t end = std::min(begin + kPoints, (image + 1) * rows);
      const Boxes<double> in_image = all.slice(image * columns, (image + 1) * columns);
      for (std::size_t first = 0; first < columns; first += kBoxes) {
        interrupt.check();
        const PointTester tester(in_image.slice(first, std::min(first + kBoxes, columns)));
        for (std::size_t row = begin; row < end; ++row)
          tester.test(points.data() + row * size, out.data() + row * columns + first);
      }
    };
    parallel_for(images * pieces, 1, std::min(threads, out.size() / (1 << 19) + 1), test_piece);
  });
}

// `values` holds each pair's IoU, which its loss replaces. A gradient whose output array has no
// columns is not computed. `set` is a position among the usable instruction sets.
template <class T>
void write_losses(Rows<T> a, Rows<T> b, Loss loss, std::size_t set, std::size_t threads,
                  Array<T, 1> values, Array<T, 2> grad_a, Array<T, 2> grad_b) {
  const auto output = [&](const Rows<T>& side, const Array<T, 2>& out) {
    require(side.shape(1) == 4 || side.shape(1) == 5, "the boxes must be hboxes or rboxes");
    require(side.shape(0) == values.size() && out.shape(0) == values.size(), "shapes differ");
    require(out.shape(1) == 0 || out.shape(1) == side.shape(1), "shapes differ");
    return out.shape(1) ? out.data() : nullptr;
  };
  T *first = output(a, grad_a), *second = output(b, grad_b);
  const InstructionSet& instructions = *usable_instruction_sets().at(set);
  const Boxes<T> boxes_a = boxes_of(a), boxes_b = boxes_of(b);
  without_gil([&] {
    rectangle_losses<T>(boxes_a, boxes_b, values.data(), loss, Mode::iou, instructions, threads,
                        values.data(), first, second);
  });
}

template <class T>
void bind_precision(nb::module_& module) {
  module.def("write_losses", &write_losses<T>, "a"_a.noconvert(), "b"_a.noconvert(), "loss"_a,
             "instruction_set"_a, "threads"_a, "values"_a.noconvert(), "grad_a"_a.noconvert(),
             "grad_b"_a.noconvert());
}

}  // namespace

void bind_geometry(nb::module_& module) {
  nb::enum_<Loss>(module, "Loss")
      .value("iou", Loss::iou)
      .value("giou", Loss::giou)
      .value("diou", Loss::diou)
      .value("probiou", Loss::probiou)
      .value("gwd", Loss::gwd)
      .value("kld", Loss::kld);
  bind_precision<double>(module);
  bind_precision<float>(module);

  const auto out = "out"_a.noconvert();
  module.def("fit_rectangles", &fit_rectangles, "polygons"_a, out);
  module.def("write_hull_areas", &write_hull_areas, "points"_a, "areas"_a.noconvert(),
             "gradients"_a.noconvert());
  module.def("flag_points_in_boxes", &flag_points_in_boxes, "points"_a, "boxes"_a, "threads"_a,
             out);
}

}  // namespace obb
