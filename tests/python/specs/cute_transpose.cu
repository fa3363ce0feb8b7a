// A kernel as a user writes it, in CuTe's layouts. It unpacks each kind of tuple that CuTe teaches to the standard
// library, since CCCL's releases differ in how they declare that.
#include <array>
#include <cute/tensor.hpp>

template <int kSide>
__global__ void transpose(const float* from, float* to, int n) {
  using namespace cute;
  auto [row, column] = make_coord(blockIdx.x, blockIdx.y);
  auto [x, y] = cute::array<unsigned, 2>{threadIdx.x, threadIdx.y};
  auto [i, j] = make_arithmetic_tuple(x, y);
  auto [rows, columns] = std::array{n, n};
  const auto tile = [&](auto* data, auto order) {
    return local_tile(make_tensor(make_gmem_ptr(data), make_shape(rows, columns), order),
                      Shape<Int<kSide>, Int<kSide>>{}, make_coord(row, column));
  };
  tile(to, LayoutLeft{})(i, j) = tile(from, LayoutRight{})(i, j);
}
