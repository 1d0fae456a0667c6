// A seven-point stencil on a periodic volume that is cut in two, with a stream for each half. The
// halves exchange their faces before each step. Every cell is checked.
#include <array>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/pitched.hpp>
#include <utility>
#include <vector>

using namespace gpubuf;

namespace {

using Cell = unsigned;  // wraps round, so the result is exact
using Volume = PitchedBuffer<Cell, 3>;

// A half has n cells each way, within a halo: one more layer, which holds its neighbours' faces.
constexpr std::size_t n = 48;
constexpr PitchedExtents<3> inner{n, n, n};
constexpr PitchedExtents<3> whole{n, n, 2 * n};
constexpr int steps = 5;

__global__ void step(PitchedView<const Cell, 3> from, PitchedView<Cell, 3> to) {
  const unsigned z = blockIdx.y + 1;
  const unsigned y = blockIdx.x + 1;
  const unsigned x = threadIdx.x + 1;
  to(z, y, x) = from(z, y, x) + 2 * from(z - 1, y, x) + 3 * from(z + 1, y, x) +
                5 * from(z, y - 1, x) + 7 * from(z, y + 1, x) + 11 * from(z, y, x - 1) +
                13 * from(z, y, x + 1);
}

struct Half {
  Stream stream = Stream::create();
  Volume now{{n + 2, n + 2, n + 2}, stream};
  Volume next{now.extents(), stream};
};

PitchedView<Cell, 3> face(Volume& volume, std::size_t axis, std::size_t layer) {
  std::array<std::size_t, 3> origin{1, 1, 1};
  std::array<std::size_t, 3> extents{n, n, n};
  origin[axis] = layer;
  extents[axis] = 1;
  return volume.subview(origin, extents);
}

void fill_halo(Half& half, Half& other) {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    Volume& neighbour = axis == 2 ? other.now : half.now;
    copy_async(face(neighbour, axis, n), face(half.now, axis, 0), half.stream);
    copy_async(face(neighbour, axis, 1), face(half.now, axis, n + 1), half.stream);
  }
}

std::vector<Cell> step_on_host(const std::vector<Cell>& cells) {
  const PitchedSpan<const Cell, 3> volume(cells, whole);
  const auto at = [&](std::size_t z, std::size_t y, std::size_t x) {
    return volume(z % n, y % n, x % (2 * n));
  };
  std::vector<Cell> next;
  for (std::size_t z = n; z < 2 * n; ++z) {
    for (std::size_t y = n; y < 2 * n; ++y) {
      for (std::size_t x = 2 * n; x < 4 * n; ++x) {
        next.push_back(at(z, y, x) + 2 * at(z - 1, y, x) + 3 * at(z + 1, y, x) +
                       5 * at(z, y - 1, x) + 7 * at(z, y + 1, x) + 11 * at(z, y, x - 1) +
                       13 * at(z, y, x + 1));
      }
    }
  }
  return next;
}

}  // namespace

int main() {
  std::vector<Cell> cells(2 * n * n * n);
  for (std::size_t i = 0; i < cells.size(); ++i) cells[i] = static_cast<Cell>(i * 2654435761U);
  std::vector<Cell> expected = cells;
  for (int i = 0; i < steps; ++i) expected = step_on_host(expected);

  const PitchedSpan<Cell, 3> host(cells, whole);
  Half left;
  Half right;
  copy_async(host.subview({0, 0, 0}, inner), left.now.subview({1, 1, 1}, inner), left.stream);
  copy_async(host.subview({0, 0, n}, inner), right.now.subview({1, 1, 1}, inner), right.stream);
  for (int i = 0; i < steps; ++i) {
    left.stream.wait(right.stream);
    right.stream.wait(left.stream);
    fill_halo(left, right);
    fill_halo(right, left);
    for (Half* const half : {&left, &right}) {
      launch(step, {{n, n}, n}, half->stream, half->now, half->next);
      std::swap(half->now, half->next);
    }
  }
  copy_sync(left.now.subview({1, 1, 1}, inner), host.subview({0, 0, 0}, inner), left.stream);
  copy_sync(right.now.subview({1, 1, 1}, inner), host.subview({0, 0, n}, inner), right.stream);

  if (cells != expected) {
    std::fprintf(stderr, "the volume is wrong\n");
    return 1;
  }
  std::printf("verified %zu cells after %d steps\n", cells.size(), steps);
}
