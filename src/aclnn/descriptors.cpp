#include "aclnn/descriptors.h"

#include <cmath>
#include <cstring>

#include "aclnn/devices.h"
#include "math/convert.h"

namespace eaves::acl {
namespace {

static_assert(ACL_DOUBLE == static_cast<int>(DType::float64) &&
              ACL_INT8 == static_cast<int>(DType::int8) && sizeof(aclDataType) == 4);

template <class Handle, class F>
Handle* created(const F& make, Site site = EAVES_CALLER) {
  void* handle = nullptr;
  guarded([&] { handle = Handles<decltype(make())>::add(make()); }, site);
  return static_cast<Handle*>(handle);
}

template <class T>
aclError destroyed(const void* handle, Site site = EAVES_CALLER) {
  if (handle == nullptr) return ACL_SUCCESS;
  return guarded([&] { Handles<T>::take(handle, "handle"); }, site);
}

template <class T>
Array<T> copied(const T* values, std::uint64_t count, std::string_view argument = "values") {
  expect(count <= INT32_MAX, "count", "fewer than 2^31", static_cast<double>(count));
  if (count == 0) return {};
  given(values, argument);
  return {std::vector<T>(values, values + count)};
}

template <class Descriptor, class T>
Array<T> listed(const T* items, std::uint64_t count) {
  Array<T> list = copied(items, count, "items");
  for (const T item : list.items) Handles<Descriptor>::find(item, "items");
  return list;
}

template <class Descriptor, class T>
aclError list_destroyed(const void* handle, Site site = EAVES_CALLER) {
  const auto destroy = [&] {
    const auto list = Handles<Array<const T*>>::take(handle, "list");
    for (const T* item : list->items) Handles<Descriptor>::drop(item);
  };
  return handle == nullptr ? ACL_SUCCESS : guarded(destroy, site);
}

// Turns counts of nibbles into counts of bytes, and gives the axis of the pairs.
int pair_up(Dims& shape, Dims& strides, std::int64_t& offset) {
  int packed = -1;
  bool whole = offset % 2 == 0;
  for (int i = 0; i < shape.size(); ++i) {
    if (packed < 0 && strides[i] == 1 && shape[i] % 2 == 0) {
      shape[packed = i] /= 2;
    } else {
      whole = whole && strides[i] % 2 == 0;
      strides[i] /= 2;
    }
  }
  expect_supported(packed >= 0 && whole, "strides", "int4 in runs of whole bytes");
  offset /= 2;
  return packed;
}

TensorDescriptor described(Dims shape, aclDataType type, const std::int64_t* steps,
                           std::int64_t offset, void* data) {
  const DType dtype = type == ACL_INT4 ? DType::uint8 : to_dtype(type, "dtype");
  Dims strides = Tensor(nullptr, dtype, shape).strides();
  // A stride that nothing steps along may be anything, even uninitialised.
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] <= 1) strides[i] = 0;
    if (shape[i] > 1 && steps != nullptr) strides[i] = steps[i];
  }
  expect(std::abs(static_cast<double>(offset)) < 0x1p59, "offset", "less than 2^59", offset);
  const int packed = type == ACL_INT4 ? pair_up(shape, strides, offset) : -1;
  const std::uintptr_t address =
      data == nullptr ? 0 : reinterpret_cast<std::uintptr_t>(data) + offset * size_of(dtype);
  // NOLINTNEXTLINE(*-no-int-to-ptr): it may point anywhere until an operator checks it
  return {{reinterpret_cast<void*>(address), dtype, shape, strides, device()}, packed};
}

Tensor number_at(const void* address, DType dtype) {
  return math::visit_storage(dtype, [&]<class T>(T value) -> Tensor {
    std::memcpy(&value, address, sizeof value);
    if (is_floating(dtype)) return math::convert<double>(value);
    const auto integer = math::convert<std::int64_t>(value);
    if (dtype == DType::uint64 && integer < 0) return math::convert<double>(value);
    return dtype == DType::boolean ? Tensor(integer != 0) : Tensor(integer);
  });
}

}  // namespace

DType to_dtype(aclDataType dtype, std::string_view argument) {
  if (dtype >= 0 && dtype <= ACL_DOUBLE) return static_cast<DType>(dtype);
  fail(Error::Kind::type, kCaller, argument, "an aclDataType of whole bytes",
       dtype == ACL_DT_UNDEFINED ? "ACL_DT_UNDEFINED" : text(static_cast<int>(dtype)));
}

}  // namespace eaves::acl

using namespace eaves;
using namespace eaves::acl;

aclTensor* aclCreateTensor(const int64_t* dims, uint64_t rank, aclDataType dtype,
                           const int64_t* strides, int64_t offset, aclFormat /*format*/,
                           const int64_t* /*storage_dims*/, uint64_t /*storage_rank*/, void* data) {
  return created<aclTensor>([&] {
    expect(rank <= kMaxRank, "rank", "at most " + text(kMaxRank), static_cast<double>(rank));
    const Dims shape = rank == 0 ? Dims() : Dims(std::span(given(dims, "dims"), rank));
    return described(shape, dtype, strides, offset, data);
  });
}

aclScalar* aclCreateScalar(const void* value, aclDataType dtype) {
  return created<aclScalar>(
      [&] { return ScalarDescriptor{number_at(given(value, "value"), to_dtype(dtype, "dtype"))}; });
}

aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return created<aclIntArray>([&] { return copied(values, count); });
}

aclFloatArray* aclCreateFloatArray(const float* values, uint64_t count) {
  return created<aclFloatArray>([&] { return copied(values, count); });
}

aclBoolArray* aclCreateBoolArray(const bool* values, uint64_t count) {
  return created<aclBoolArray>([&] { return copied(values, count); });
}

aclTensorList* aclCreateTensorList(const aclTensor* const* items, uint64_t count) {
  return created<aclTensorList>([&] { return listed<TensorDescriptor>(items, count); });
}

aclScalarList* aclCreateScalarList(const aclScalar* const* items, uint64_t count) {
  return created<aclScalarList>([&] { return listed<ScalarDescriptor>(items, count); });
}

aclError aclDestroyTensor(const aclTensor* tensor) { return destroyed<TensorDescriptor>(tensor); }
aclError aclDestroyScalar(const aclScalar* scalar) { return destroyed<ScalarDescriptor>(scalar); }
aclError aclDestroyIntArray(const aclIntArray* array) { return destroyed<Array<int64_t>>(array); }
aclError aclDestroyFloatArray(const aclFloatArray* array) { return destroyed<Array<float>>(array); }
aclError aclDestroyBoolArray(const aclBoolArray* array) { return destroyed<Array<bool>>(array); }

aclError aclDestroyTensorList(const aclTensorList* list) {
  return list_destroyed<TensorDescriptor, aclTensor>(list);
}

aclError aclDestroyScalarList(const aclScalarList* list) {
  return list_destroyed<ScalarDescriptor, aclScalar>(list);
}

aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray* shape, aclDataType dtype,
                                             size_t* bytes) {
  return guarded([&] {
    const Dims sizes(Handles<Array<int64_t>>::find(shape, "shape")->items);
    const std::int64_t count = Tensor(nullptr, DType::uint8, sizes).numel();
    *given(bytes, "bytes") =
        dtype == ACL_INT4 ? (count + 1) / 2 : count * size_of(to_dtype(dtype, "dtype"));
  });
}
