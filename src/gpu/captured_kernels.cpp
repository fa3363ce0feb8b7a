#include "gpu/captured_kernels.hpp"

#include "base/text.hpp"
#include "gpu/driver.hpp"

namespace ridgeline::gpu {
namespace {

constexpr std::string_view kReadingGraph = "read the kernels of a graph";

CapturedKernel kernel_at(CUgraphNode node) {
  const Driver& api = driver();
  CUDA_KERNEL_NODE_PARAMS launch{};
  check(api.kernel_node_get_params(node, &launch), kReadingGraph);
  if (launch.func == nullptr) check(api.kernel_get_function(&launch.func, launch.kern), kReadingGraph);
  const char* name = nullptr;
  check(api.function_get_name(&name, launch.func), kReadingGraph);
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    check(api.function_get_attribute(&value, which, launch.func), kReadingGraph);
    return value;
  };
  return {base::function_name(name),
          std::uint64_t{launch.gridDimX} * launch.gridDimY * launch.gridDimZ,
          {.threads = static_cast<int>(launch.blockDimX * launch.blockDimY * launch.blockDimZ),
           .registers = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS),
           .shared_bytes = std::size_t{launch.sharedMemBytes} + attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)},
          static_cast<std::size_t>(attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES))};
}

}  // namespace

std::vector<CapturedKernel> captured_kernels(Stream stream, const std::function<void()>& enqueue) {
  const RecordedGraph graph = record_graph(stream, enqueue);
  std::size_t count = 0;
  check(driver().graph_get_nodes(graph.get(), nullptr, &count), kReadingGraph);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) check(driver().graph_get_nodes(graph.get(), nodes.data(), &count), kReadingGraph);
  std::vector<CapturedKernel> kernels;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type{};
    check(driver().graph_node_get_type(node, &type), kReadingGraph);
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) kernels.push_back(kernel_at(node));
  }
  return kernels;
}

}  // namespace ridgeline::gpu
