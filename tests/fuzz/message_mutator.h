#pragma once

#include <google/protobuf/message.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "kernelserve/v1/tensor.pb.h"
#include "tests/fuzz/campaign.h"

namespace kernelserve {

// Changes a message of any type, one field at a time, through reflection. All it knows of the
// protocol is what a well-formed tensor is, so it needs no change for a new op or option.
class MessageMutator {
 public:
  using Message = google::protobuf::Message;
  using Field = google::protobuf::FieldDescriptor;

  struct Vocabulary {
    std::string buffer_id, resident_id;  // Memory that the calls' lease holds.
    std::vector<std::string> words;      // For other text fields.
  };

  MessageMutator(Dice& dice, Vocabulary vocabulary)
      : dice_(dice), vocabulary_(std::move(vocabulary)) {}

  // Mostly to a plausible value, and now and then to an extreme one.
  void Mutate(Message& message);

  // Changes a field that `error` names, which leads a refused message towards being accepted.
  void Repair(Message& message, absl::string_view error);

 private:
  void Change(Message& message, const Field& field);
  void Assign(Message& message, const Field& field, int index);
  void AssignTensor(const Message& owner, v1::Tensor& tensor);
  void Reshape(v1::Tensor& tensor);
  void Place(v1::Tensor& tensor);
  int64_t Integer();
  double Real();
  int EnumNumber(const Field& field);

  Dice& dice_;
  Vocabulary vocabulary_;
  std::vector<std::vector<int64_t>> hinted_shapes_;  // From the error that is being repaired.
};

}  // namespace kernelserve
