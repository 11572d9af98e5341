// Factorisations on cuSOLVER, and on cuBLAS's batched routines where those suit many small
// matrices. Both work in place on column-major matrices, so every operand passes through the
// workspace.
#include <cusolverDn.h>

#include <future>

#include "engine/cuda/library/backends.h"
#include "engine/cuda/library/rearrangement.h"
#include "engine/cuda/library/shared_library.h"
#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/linalg/linalg.h"
#include "kernels/common/workspace_allocator.h"

namespace kernelserve {
namespace {

using host::Matrices;
using host::MatricesOf;
using host::VectorsOf;

// They last as long as the process, since destroying one may outlast the device.
struct Handles {
  static absl::StatusOr<Handles> Create(int device, cudaStream_t stream) {
    KS_ASSIGN_OR_RETURN(const SharedLibrary library,
                        SharedLibrary::Open("cusolver", CUSOLVER_VER_MAJOR));
    KS_RETURN_IF_ERROR(ToStatus(cudaSetDevice(device)));
    Handles made{library};
    KS_RETURN_IF_ERROR(KS_CALL(library, cusolverDnCreate, &made.solver));
    KS_RETURN_IF_ERROR(KS_CALL(library, cusolverDnSetStream, made.solver, stream));
    KS_RETURN_IF_ERROR(KS_CALL(library, cusolverDnCreateGesvdjInfo, &made.jacobi));
    KS_RETURN_IF_ERROR(KS_CALL(library, cublasCreate_v2, &made.blas));
    KS_RETURN_IF_ERROR(KS_CALL(library, cublasSetStream_v2, made.blas, stream));
    return made;
  }

  SharedLibrary library;
  cusolverDnHandle_t solver = nullptr;
  gesvdjInfo_t jacobi = nullptr;
  cublasHandle_t blas = nullptr;
};

// Dense column-major matrices in the workspace. A routine for any dtype is called through the
// declaration of its float32 form, which differs only in what its pointers point to.
struct Staged {
  Tensor tensor;
  int count, rows, columns;

  int64_t stride_bytes() const { return int64_t{rows} * columns * ElementBytes(tensor.dtype); }
  float* operator[](int index) const {
    return static_cast<float*>(Advanced(tensor.data, DType::kUInt8, index * stride_bytes()));
  }
};

#define KS_SOLVER(routine, ...) \
  Typed<decltype(cusolverDnS##routine)>("cusolverDn", #routine, handles_.solver, __VA_ARGS__)
#define KS_BLAS(routine, ...) \
  Typed<decltype(cublasS##routine)>("cublas", #routine, handles_.blas, __VA_ARGS__)

// Queues one op. With no context, it only counts the bytes of workspace that the op takes.
class Steps {
 public:
  Steps(const Handles& handles, const host::Call& call, const CallContext* context)
      : handles_(handles),
        call_(call),
        context_(context),
        dtype_(call.first().dtype),
        allocator_(context != nullptr ? context->workspace : nullptr),
        count_(static_cast<int>(MatricesOf(call.first()).count())),
        info_(allocator_.Take<int>(count_)) {}

  int64_t workspace_bytes() const { return allocator_.bytes(); }
  const absl::Status& status() const { return status_; }

  void Cholesky() {
    // U is the transpose of the L of A's transpose.
    const auto view =
        call_.flag("upper") ? host::TransposesOf(call_.first()) : MatricesOf(call_.first());
    // The batched routine lets NaN pass.
    const Staged a = Stage(view, {.part = Rearrangement::kLower, .errors = errors()});
    const int n = a.rows;
    constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;
    if (count_ > 1) {
      KS_SOLVER(potrfBatched, kLower, n, Pointers(a), n, info_, count_);
    } else {
      KS_SOLVER(potrf_bufferSize, kLower, n, a[0], n, &work_size_);
      KS_SOLVER(potrf, kLower, n, a[0], n, Work(), work_size_, info_);
    }
    Report();
    const Tensor& out = call_["out"];
    Move(a.tensor, (call_.flag("upper") ? host::TransposesOf(out) : MatricesOf(out)).tensor,
         {.part = Rearrangement::kLower});
  }

  void Lu() {
    const Staged a = Stage(MatricesOf(call_.first()));
    const Staged pivots = Room(VectorsOf(call_["pivots"]));
    auto* const rows = static_cast<int*>(pivots.tensor.data);
    FactorLu(a, call_.flag("pivot") ? rows : nullptr);
    if (!call_.flag("pivot") && IsLive())
      status_ = ToStatus(LaunchFillPivots(rows, count_ * pivots.rows, pivots.rows, stream()));
    Move(a.tensor, MatricesOf(call_["out"]).tensor);
    Move(pivots.tensor, call_["pivots"]);
  }

  void Solve() {
    const host::System system = host::SystemOf(call_);
    const Staged a = Stage(system.a), b = Stage(system.b);
    const int n = a.rows;
    int* const pivots = allocator_.Take<int>(int64_t{count_} * n);
    FactorLu(a, pivots);
    if (SuitsBatchedLu(a)) {
      int bad_argument = 0;
      KS_BLAS(getrsBatched, CUBLAS_OP_N, n, b.columns, Pointers(a), n, pivots, Pointers(b), n,
              &bad_argument, count_);
    } else {
      for (int i = 0; i < count_ && IsLive(); ++i)
        KS_SOLVER(getrs, CUBLAS_OP_N, n, b.columns, a[i], n, pivots + int64_t{i} * n, b[i], n,
                  info_);
    }
    Move(b.tensor, system.x.tensor);
  }

  void Qr() {
    const Staged a = Stage(MatricesOf(call_.first()));
    const int m = a.rows, n = a.columns, k = std::min(m, n);
    const Staged tau = Room({Tensor::Dense(dtype_, {count_, k}), 1});
    if (m <= 256 && count_ >= std::max(2, m / 16)) {
      int bad_argument = 0;
      KS_BLAS(geqrfBatched, m, n, Pointers(a), m, Pointers(tau), &bad_argument, count_);
    } else {
      KS_SOLVER(geqrf_bufferSize, m, n, a[0], m, &work_size_);
      float* const work = Work();
      for (int i = 0; i < count_ && IsLive(); ++i)
        KS_SOLVER(geqrf, m, n, a[i], m, tau[i], work, work_size_, info_);
    }
    Move(a.tensor, MatricesOf(call_["R"]).tensor, {.part = Rearrangement::kUpper});
    if (call_.choice("mode") == "r") return;

    const Matrices out = MatricesOf(call_["out"]);
    const Staged q = out.columns() == n ? a : Room(out);
    if (out.columns() != n) Move(a.tensor, q.tensor);
    KS_SOLVER(orgqr_bufferSize, m, q.columns, k, q[0], m, tau[0], &work_size_);
    float* const work = Work();
    for (int i = 0; i < count_ && IsLive(); ++i)
      KS_SOLVER(orgqr, m, q.columns, k, q[i], m, tau[i], work, work_size_, info_);
    Move(q.tensor, out.tensor);
  }

  void Ormqr() {
    const Staged a = Stage(MatricesOf(call_.first())), tau = Stage(VectorsOf(call_["tau"]));
    const Staged c = Stage(MatricesOf(call_["other"]));
    const cublasSideMode_t side = call_.flag("left") ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT;
    const cublasOperation_t adjoint = IsComplex(dtype_) ? CUBLAS_OP_C : CUBLAS_OP_T;
    const cublasOperation_t form = call_.flag("transpose") ? adjoint : CUBLAS_OP_N;
    KS_SOLVER(ormqr_bufferSize, side, form, c.rows, c.columns, tau.rows, a[0], a.rows, tau[0], c[0],
              c.rows, &work_size_);
    float* const work = Work();
    for (int i = 0; i < count_ && IsLive(); ++i) {
      KS_SOLVER(ormqr, side, form, c.rows, c.columns, tau.rows, a[i], a.rows, tau[i], c[i], c.rows,
                work, work_size_, info_);
    }
    Move(c.tensor, MatricesOf(call_["out"]).tensor);
  }

  void Svd() {
    const Staged a = Stage(MatricesOf(call_.first()), {.errors = errors()});
    const int m = a.rows, n = a.columns;
    const bool is_batched = std::max(m, n) <= 32;  // That routine always makes U and V square.
    const auto room = [&](Matrices like) {
      if (is_batched) like.tensor.shape[like.batch_rank] = like.rows();
      return Room(like);
    };
    const Matrices out = MatricesOf(call_["out"]), vh = host::TransposesOf(call_["Vh"]);
    const Staged u = room(out), v = room(vh), s = Room(VectorsOf(call_["S"]));
    constexpr cusolverEigMode_t kVectors = CUSOLVER_EIG_MODE_VECTOR;
    if (is_batched) {
      KS_SOLVER(gesvdjBatched_bufferSize, kVectors, m, n, a[0], m, s[0], u[0], m, v[0], n,
                &work_size_, handles_.jacobi, count_);
      KS_SOLVER(gesvdjBatched, kVectors, m, n, a[0], m, s[0], u[0], m, v[0], n, Work(), work_size_,
                info_, handles_.jacobi, count_);
    } else {
      const int economy = call_.flag("full_matrices") ? 0 : 1;
      KS_SOLVER(gesvdj_bufferSize, kVectors, economy, m, n, a[0], m, s[0], u[0], m, v[0], n,
                &work_size_, handles_.jacobi);
      float* const work = Work();
      for (int i = 0; i < count_ && IsLive(); ++i) {
        KS_SOLVER(gesvdj, kVectors, economy, m, n, a[i], m, s[i], u[i], m, v[i], n, work,
                  work_size_, info_ + i, handles_.jacobi);
      }
    }
    Report();
    Move(u.tensor, out.tensor);
    Move(s.tensor, call_["S"]);
    Move(v.tensor, vh.tensor, {.conjugates = true});
  }

 private:
  bool IsLive() const { return context_ != nullptr && status_.ok(); }
  cudaStream_t stream() const { return context_->stream; }
  ErrorRecord* errors() const { return context_ != nullptr ? context_->errors : nullptr; }

  template <typename Function, typename... Arguments>
  void Typed(const char* prefix, std::string routine, Arguments... arguments) {
    if (!status_.ok() || (context_ == nullptr && !routine.ends_with("bufferSize"))) return;
    const bool is_wide = RealPartOf(dtype_) == DType::kFloat64;
    // For complex numbers, "orthogonal" is "unitary".
    if (IsComplex(dtype_) && routine.starts_with("or")) routine.replace(0, 2, "un");
    const char* const letter = IsComplex(dtype_) ? (is_wide ? "Z" : "C") : (is_wide ? "D" : "S");
    status_ = handles_.library.Call<Function>(absl::StrCat(prefix, letter, routine), arguments...);
  }

  float* Work() {
    return reinterpret_cast<float*>(allocator_.Take<std::byte>(work_size_ * ElementBytes(dtype_)));
  }

  Staged Room(const Matrices& like) {
    Tensor tensor = Tensor::Dense(like.tensor.dtype, like.tensor.shape);
    tensor.data = allocator_.Take<std::byte>(tensor.bytes());
    return {tensor, count_, static_cast<int>(like.rows()), static_cast<int>(like.columns())};
  }

  Staged Stage(const Matrices& given, const Rearrangement& options = {}) {
    Staged staged = Room(given);
    Move(given.tensor, staged.tensor, options);
    return staged;
  }

  void Move(const Tensor& from, const Tensor& to, const Rearrangement& options = {}) {
    if (IsLive()) status_ = ToStatus(LaunchRearrangement(Between(from, to, options), stream()));
  }

  float** Pointers(const Staged& all) {
    void** const pointers = allocator_.Take<void*>(all.count);
    if (IsLive())
      status_ =
          ToStatus(LaunchFillPointers(pointers, all.count, all[0], all.stride_bytes(), stream()));
    return reinterpret_cast<float**>(pointers);
  }

  void Report() {
    if (IsLive()) status_ = ToStatus(LaunchReportInfo(info_, count_, context_->errors, stream()));
  }

  // One large matrix fills the GPU by itself.
  static bool SuitsBatchedLu(const Staged& a) {
    return a.rows == a.columns && a.count > 1 && (a.rows < 512 || a.count > 8);
  }

  void FactorLu(const Staged& a, int* pivots) {
    const int m = a.rows, n = a.columns;
    if (SuitsBatchedLu(a)) {
      KS_BLAS(getrfBatched, n, Pointers(a), n, pivots, info_, count_);
    } else {
      KS_SOLVER(getrf_bufferSize, m, n, a[0], m, &work_size_);
      float* const work = Work();
      for (int i = 0; i < count_ && IsLive(); ++i) {
        int* const own = pivots == nullptr ? nullptr : pivots + int64_t{i} * std::min(m, n);
        KS_SOLVER(getrf, m, n, a[i], m, work, own, info_ + i);
      }
    }
    Report();
  }

  const Handles& handles_;
  const host::Call& call_;
  const CallContext* context_;
  DType dtype_;
  WorkspaceAllocator allocator_;
  int count_;
  int* info_;
  int work_size_ = 0;  // In elements, as the last routine that was asked gave it.
  absl::Status status_;
};

#undef KS_SOLVER
#undef KS_BLAS

using Loading = std::shared_future<absl::StatusOr<Handles>>;

class Cusolver final : public CallBackend {
 public:
  Cusolver(const CudaDevice& device, const char* op, void (Steps::*queue)(),
           std::shared_ptr<Loading> loading)
      : CallBackend(device, op, "cusolver", Speed::kTuned),
        queue_(queue),
        loading_(std::move(loading)) {}

  bool CanBeRecorded() const override { return false; }  // Some routines wait for the device.

 private:
  Verdict CheckCall(const host::Call& call, const CheckContext& /*context*/) const override {
    if (call.first().elements() == 0 || (call["out"].elements() == 0 && !call.has("R")))
      return Unsuited("is for matrices that have entries");
    if (Verdict verdict = CheckElementCounts(call); !verdict.accepted()) return verdict;
    if (!loading_->valid()) {
      *loading_ =
          std::async(std::launch::async, Handles::Create, device().index(), device().stream());
      loading_->wait_for(kLibraryPatience);
    }
    if (loading_->wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return NotReady("the library is still loading");
    const absl::StatusOr<Handles>& handles = loading_->get();
    const absl::Status status = handles.ok() ? Take(call, nullptr).status() : handles.status();
    return status.ok() ? Accept() : Decline("cannot be used: ", Quoted(status.message()));
  }

  int64_t WorkspaceFor(const host::Call& call) const override {
    return Take(call, nullptr).workspace_bytes();
  }

  absl::Status RunCall(const host::Call& call, const CallContext& context) override {
    return Take(call, &context).status();
  }

  Steps Take(const host::Call& call, const CallContext* context) const {
    Steps steps(*loading_->get(), call, context);
    (steps.*queue_)();
    return steps;
  }

  void (Steps::*queue_)();
  std::shared_ptr<Loading> loading_;
};

}  // namespace

void AddCusolverBackends(const CudaDevice& device, BackendList& list) {
  const auto loading = std::make_shared<Loading>();
  for (const auto& [op, queue] : {std::pair{"cholesky", &Steps::Cholesky},
                                  {"lu_factor", &Steps::Lu},
                                  {"solve", &Steps::Solve},
                                  {"qr", &Steps::Qr},
                                  {"ormqr", &Steps::Ormqr},
                                  {"svd", &Steps::Svd}})
    list.push_back(std::make_unique<Cusolver>(device, op, queue, loading));
}

}  // namespace kernelserve
