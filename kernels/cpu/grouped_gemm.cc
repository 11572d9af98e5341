// Grouped GEMM: the rows are gathered as float32, and each group is an ordinary product.
#include "kernels/cpu/grouped_gemm.h"

#include <vector>

#include "kernels/common/workspace_allocator.h"
#include "kernels/cpu/gemm.h"

namespace kernelserve {
namespace {

struct Workspace {
  Workspace(const GroupedParams& p, const ThreadPool& pool, void* memory)
      : allocator(memory),
        of_gemm(allocator.Take<char>(LargestGemmWorkspaceBytes(pool))),
        rows(allocator.Take<float>(p.gemm.m * p.gemm.k)),
        products(allocator.Take<float>(p.weights.present() ? p.gemm.m * p.gemm.n : 0)) {}

  WorkspaceAllocator allocator;
  void* of_gemm;
  float *rows, *products;
};

}  // namespace

int64_t CpuWorkspaceBytes(const GroupedParams& params, const ThreadPool& pool) {
  return Workspace(params, pool, nullptr).allocator.bytes();
}

void RunOnCpu(const GroupedParams& p, ThreadPool& pool, void* workspace, ErrorRecord& errors) {
  const GemmParams& all = p.gemm;
  std::vector<int> row_of_slot(p.order.present() ? all.m : 0);
  if (!p.CheckInTurn(row_of_slot.data(), errors)) return;
  const Workspace parts(p, pool, workspace);
  const auto for_each = [&](int64_t rows, int64_t width, const ThreadPool::Task& task) {
    pool.Run(rows, pool.ThreadsFor(rows, 100 * static_cast<double>(rows * width)), task);
  };

  GemmParams in_order = all;  // Each expert's product follows that expert's own order of columns.
  in_order.packed = {};
  for_each(all.m, all.k, [&](int64_t row, int /*thread*/) {
    const int64_t source = p.SourceRow(row);
    for (int64_t k = 0; k < all.k; ++k)
      parts.rows[row * all.k + k] = in_order.A(source, k) * all.a_scale.OfSum(source);
  });
  const GemmParams inner = p.Inner({parts.rows, DType::kFloat32, {}, all.k, 1}, parts.products);
  for (int expert = 0; expert < p.experts; ++expert) {
    GemmParams group = inner;
    SelectTile(group, {expert, p.offsets[expert], p.offsets[expert + 1] - p.offsets[expert]});
    if (group.m > 0) RunOnCpu(group, pool, parts.of_gemm);
  }
  if (!p.weights.present()) return;
  for_each(all.m / p.top_k, all.n * p.top_k, [&](int64_t token, int /*thread*/) {
    for (int64_t column = 0; column < all.n; ++column)
      p.Scatter(token, column, parts.products, row_of_slot.data());
  });
}

}  // namespace kernelserve
