#include "engine/xla/device/pjrt_client.h"

#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <cstdlib>
#include <numeric>

#include "absl/strings/str_join.h"
#include "engine/core/status.h"

// Each function of the C API takes one struct, which begins with its own size.
#define KS_PJRT_ARGS(function, ...) \
  PJRT_##function##_Args { .struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__ }

// Declares `args`, calls the function with it, and returns from the caller on an error.
#define KS_PJRT_CALL(api, args, function, ...)     \
  auto args = KS_PJRT_ARGS(function, __VA_ARGS__); \
  KS_RETURN_IF_ERROR(TakeStatus(api, (api)->PJRT_##function(&(args))))

namespace kernelserve {
namespace {

// Running out of memory keeps its code. The plugin's other codes would mean something else to the
// engine: that the request was bad, or the device lost.
absl::Status TakeStatus(const PJRT_Api* api, PJRT_Error* error) {
  if (error == nullptr) return absl::OkStatus();
  auto message = KS_PJRT_ARGS(Error_Message, .error = error);
  api->PJRT_Error_Message(&message);
  auto code = KS_PJRT_ARGS(Error_GetCode, .error = error);
  const bool out_of_memory =
      api->PJRT_Error_GetCode(&code) == nullptr && code.code == PJRT_Error_Code_RESOURCE_EXHAUSTED;
  absl::Status status(
      out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
      {message.message, message.message_size});
  auto destroy = KS_PJRT_ARGS(Error_Destroy, .error = error);
  api->PJRT_Error_Destroy(&destroy);
  return status;
}

absl::Status Await(const PJRT_Api* api, PJRT_Event* event) {
  auto await = KS_PJRT_ARGS(Event_Await, .event = event);
  absl::Status status = TakeStatus(api, api->PJRT_Event_Await(&await));
  auto destroy = KS_PJRT_ARGS(Event_Destroy, .event = event);
  status.Update(TakeStatus(api, api->PJRT_Event_Destroy(&destroy)));
  return status;
}

absl::StatusOr<const PJRT_Api*> LoadPlugin(const std::string& path) {
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", /*overwrite=*/0);  // Or XLA logs lines for each compilation.
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Invalid("cannot load the PJRT plugin: ", dlerror());
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  const PJRT_Api* const api = get_api != nullptr ? get_api() : nullptr;
  if (api == nullptr) return Invalid(path, " is not a PJRT plugin: it has no GetPjrtApi");
  const PJRT_Api_Version& version = api->pjrt_api_version;
  if (version.major_version == PJRT_API_MAJOR && version.minor_version >= PJRT_API_MINOR)
    return api;
  return Invalid("the PJRT plugin is too ", version.major_version > PJRT_API_MAJOR ? "new" : "old",
                 ": its API is ", version.major_version, ".", version.minor_version,
                 ", and this server needs ", PJRT_API_MAJOR, ".", PJRT_API_MINOR, " or a later ",
                 PJRT_API_MAJOR, ".x; replace ", path);
}

PJRT_Buffer_Type BufferTypeOf(DType dtype) {
  if (dtype == DType::kFloat32) return PJRT_Buffer_Type_F32;
  if (dtype == DType::kFloat16) return PJRT_Buffer_Type_F16;
  if (dtype == DType::kBFloat16) return PJRT_Buffer_Type_BF16;
  return dtype == DType::kInt32 ? PJRT_Buffer_Type_S32 : PJRT_Buffer_Type_INVALID;
}

// Protobuf's wire format, for the few fields of XLA's messages that have to be set.
std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}
std::string WireField(uint64_t number, int64_t value) {
  return Varint(number << 3) + Varint(value);
}
std::string WireField(uint64_t number, const std::string& message) {
  return Varint(number << 3 | 2) + Varint(message.size()) + message;
}

// A CompileOptionsProto for one replica of one partition, on that device.
std::string CompileOptions(int device_id) {
  const std::string assignment = WireField(/*replica_count*/ 1, 1) +
                                 WireField(/*computation_count*/ 2, 1) +
                                 WireField(/*computation_devices*/ 3, WireField(1, device_id));
  return WireField(/*executable_build_options*/ 3,
                   WireField(/*device_ordinal*/ 1, -1) + WireField(/*num_replicas*/ 4, 1) +
                       WireField(/*num_partitions*/ 5, 1) +
                       WireField(/*device_assignment*/ 9, assignment));
}

}  // namespace

absl::StatusOr<std::unique_ptr<PjrtClient>> PjrtClient::Open(const std::string& path, int index) {
  KS_ASSIGN_OR_RETURN(const PJRT_Api* api, LoadPlugin(path));
  std::unique_ptr<PjrtClient> client(new PjrtClient(api));
  KS_RETURN_IF_ERROR(WithContext("the PJRT plugin did not start", client->Connect(index)));
  return client;
}

absl::Status PjrtClient::Connect(int index) {
  KS_PJRT_CALL(api_, initialize, Plugin_Initialize);
  KS_PJRT_CALL(api_, plugin, Plugin_Attributes);
  bool for_cuda = false;
  for (const PJRT_NamedValue& value : std::span(plugin.attributes, plugin.num_attributes)) {
    const absl::string_view name(value.name, value.name_size);
    for_cuda |= name == "cuda_version";
    if (name == "stablehlo_current_version" && value.type == PJRT_NamedValue_kInt64List)
      info_.stablehlo_version =
          absl::StrJoin(std::span(value.int64_array_value, value.value_size), ".");
  }
  // Otherwise each worker takes three quarters of every GPU. Other plugins refuse the option.
  constexpr absl::string_view kPreallocate = "preallocate";
  const PJRT_NamedValue grow{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                             .name = kPreallocate.data(),
                             .name_size = kPreallocate.size(),
                             .type = PJRT_NamedValue_kBool,
                             .bool_value = false,
                             .value_size = 1};
  KS_PJRT_CALL(api_, create, Client_Create, .create_options = &grow,
               .num_options = for_cuda ? 1U : 0U);
  client_.reset(create.client, [api = api_](PJRT_Client* client) {
    auto destroy = KS_PJRT_ARGS(Client_Destroy, .client = client);
    TakeStatus(api, api->PJRT_Client_Destroy(&destroy)).IgnoreError();
  });
  KS_PJRT_CALL(api_, devices, Client_AddressableDevices, .client = client_.get());
  info_.devices = static_cast<int>(devices.num_addressable_devices);
  if (index >= info_.devices)
    return Invalid("it has ", info_.devices, " devices, so none has the index ", index);
  device_ = devices.addressable_devices[index];
  return Describe();
}

absl::Status PjrtClient::Describe() {
  KS_PJRT_CALL(api_, platform, Client_PlatformName, .client = client_.get());
  KS_PJRT_CALL(api_, about, Device_GetDescription, .device = device_);
  KS_PJRT_CALL(api_, kind, DeviceDescription_Kind, .device_description = about.device_description);
  KS_PJRT_CALL(api_, id, DeviceDescription_Id, .device_description = about.device_description);
  compile_options_ = CompileOptions(id.id);
  info_.platform.assign(platform.platform_name, platform.platform_name_size);
  info_.description = absl::StrCat(absl::string_view(kind.device_kind, kind.device_kind_size),
                                   ", through the ", info_.platform, " plugin of PJRT ",
                                   PJRT_API_MAJOR, ".", api_->pjrt_api_version.minor_version);

  // Not every plugin keeps these.
  auto memory = KS_PJRT_ARGS(Device_MemoryStats, .device = device_);
  if (TakeStatus(api_, api_->PJRT_Device_MemoryStats(&memory)).ok() && memory.bytes_limit_is_set)
    info_.memory_bytes = memory.bytes_limit;
  return absl::OkStatus();
}

absl::StatusOr<PjrtExecutable> PjrtClient::Compile(std::string module) const {
  constexpr absl::string_view kFormat = "mlir";
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = module.data(),
                             .code_size = module.size(),
                             .format = kFormat.data(),
                             .format_size = kFormat.size()};
  KS_PJRT_CALL(api_, compile, Client_Compile, .client = client_.get(), .program = &program,
               .compile_options = compile_options_.data(),
               .compile_options_size = compile_options_.size());
  const std::shared_ptr<PJRT_LoadedExecutable> loaded(
      compile.executable, [api = api_](PJRT_LoadedExecutable* executable) {
        auto destroy = KS_PJRT_ARGS(LoadedExecutable_Destroy, .executable = executable);
        TakeStatus(api, api->PJRT_LoadedExecutable_Destroy(&destroy)).IgnoreError();
      });
  KS_PJRT_CALL(api_, inner, LoadedExecutable_GetExecutable, .loaded_executable = loaded.get());
  auto outputs = KS_PJRT_ARGS(Executable_NumOutputs, .executable = inner.executable);
  const absl::Status counted = TakeStatus(api_, api_->PJRT_Executable_NumOutputs(&outputs));
  KS_PJRT_CALL(api_, destroy, Executable_Destroy, .executable = inner.executable);
  KS_RETURN_IF_ERROR(counted);
  return PjrtExecutable{loaded, outputs.num_outputs};
}

absl::StatusOr<std::vector<PjrtBuffer>> PjrtClient::Execute(
    const PjrtExecutable& executable, std::span<const PjrtBuffer> arguments) const {
  std::vector<PJRT_Buffer*> inputs;
  for (const PjrtBuffer& argument : arguments) inputs.push_back(argument.get());
  std::vector<PJRT_Buffer*> outputs(executable.results);
  PJRT_Buffer* const* const input_list = inputs.data();
  PJRT_Buffer** const output_list = outputs.data();
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  PJRT_Event* done = nullptr;
  KS_PJRT_CALL(api_, execute, LoadedExecutable_Execute, .executable = executable.loaded.get(),
               .options = &options, .argument_lists = &input_list, .num_devices = 1,
               .num_args = inputs.size(), .output_lists = &output_list,
               .device_complete_events = &done);
  std::vector<PjrtBuffer> results;
  results.reserve(outputs.size());
  for (PJRT_Buffer* output : outputs) results.push_back(Own(output));
  KS_RETURN_IF_ERROR(Await(api_, done));
  return results;
}

absl::StatusOr<PjrtBuffer> PjrtClient::Upload(const Tensor& from) const {
  KS_PJRT_CALL(api_, upload, Client_BufferFromHostBuffer, .client = client_.get(),
               .data = from.data, .type = BufferTypeOf(from.dtype), .dims = from.shape.data(),
               .num_dims = from.shape.size(),
               .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
               .device = device_);
  PjrtBuffer buffer = Own(upload.buffer);
  KS_RETURN_IF_ERROR(Await(api_, upload.done_with_host_buffer));
  return buffer;
}

absl::Status PjrtClient::Download(const PjrtBuffer& from, const Tensor& to) const {
  // Without a layout the bytes would come in the device's own, which need not be row-major.
  Dims minor_to_major(to.shape.size());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  PJRT_Buffer_MemoryLayout layout{
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = minor_to_major.data(),
                .minor_to_major_size = minor_to_major.size()},
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  KS_PJRT_CALL(api_, download, Buffer_ToHostBuffer, .src = from.get(), .host_layout = &layout,
               .dst = to.data, .dst_size = static_cast<size_t>(to.bytes()));
  return Await(api_, download.event);
}

PjrtBuffer PjrtClient::Own(PJRT_Buffer* buffer) const {
  return {buffer, [api = api_](PJRT_Buffer* owned) {
            auto destroy = KS_PJRT_ARGS(Buffer_Destroy, .buffer = owned);
            TakeStatus(api, api->PJRT_Buffer_Destroy(&destroy)).IgnoreError();
          }};
}

}  // namespace kernelserve
