#include "python/arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "core/promotion.h"
#include "eaves/error.h"
#include "eaves/ops/math.h"

namespace eaves::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::string_view kKnownDTypes =
    "a bool, integer, floating or complex dtype that eaves has";

// DLPack 1.1's codes, which not every nanobind names.
constexpr auto kFloat8E4M3 = static_cast<Code>(10);
constexpr auto kFloat8E5M2 = static_cast<Code>(12);

constexpr nb::dlpack::dtype to_dlpack(DType dtype) {
  Code code = dtype >= DType::int8 ? Code::Int : Code::UInt;
  if (is_floating(dtype)) code = dtype == DType::bfloat16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::boolean) code = Code::Bool;
  if (is_complex(dtype)) code = Code::Complex;
  if (is_float8(dtype)) code = dtype == DType::float8_e5m2 ? kFloat8E5M2 : kFloat8E4M3;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

template <class F>
std::optional<DType> find_dtype(F matches) {
  // From float64 down and then round, since the common ones lie just under it.
  for (int i = kDTypeCount + static_cast<int>(DType::float64); i > static_cast<int>(DType::float64);
       --i) {
    const auto dtype = static_cast<DType>(i < kDTypeCount ? i : i - kDTypeCount);
    if (matches(dtype)) return dtype;
  }
  return std::nullopt;
}

nb::tuple to_tuple(const Dims& dims) {
  auto items = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  for (int i = 0; i < dims.size(); ++i)
    PyTuple_SET_ITEM(items.ptr(), i, PyLong_FromLongLong(dims[i]));
  return items;
}

nb::str dtype_name(DType dtype) { return nb::str(name(dtype).data(), name(dtype).size()); }

Dims to_dims(const std::int64_t* items, int count, const Place& place) {
  if (count > kMaxRank) {
    place.fail("at most " + std::to_string(kMaxRank) + " axes", std::to_string(count));
  }
  return Dims(std::span(items, count));
}

// A pointer that owns nothing and only says which Python object the memory belongs to.
std::shared_ptr<void> label(nb::handle array) { return {std::shared_ptr<void>(), array.ptr()}; }

Tensor from_dlpack(const nb::dlpack::dltensor& x, nb::handle array, const Place& place) {
  const auto dtype = find_dtype([&](DType d) { return to_dlpack(d) == x.dtype; });
  if (!dtype) place.fail(kKnownDTypes, nb::getattr(array, "dtype", array));
  // PyTorch conjugates with a flag, which DLPack does not carry.
  if (is_complex(*dtype) && nb::hasattr(array, "is_conj") && array.attr("is_conj")().is(Py_True)) {
    place.fail("an array that holds its own values", "a lazy conjugate");
  }
  constexpr int kPinnedHost = 3;
  const int where = x.device.device_type;
  if (where != nb::device::cpu::value && where != nb::device::cuda::value && where != kPinnedHost) {
    place.fail("an array on the CPU or on CUDA", nb::getattr(array, "device", array));
  }
  const Device device =
      where == nb::device::cuda::value ? Device{Device::cuda, x.device.device_id} : Device{};
  const Dims shape = to_dims(x.shape, x.ndim, place);
  const Dims strides = x.strides != nullptr ? to_dims(x.strides, x.ndim, place)
                                            : Tensor(nullptr, *dtype, shape).strides();
  return {static_cast<char*>(x.data) + x.byte_offset, *dtype, shape, strides, device, label(array)};
}

// The start of DLPack's table of C functions, which array types such as torch.Tensor carry.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  void* older;
  void* unused[3];
  int (*borrow)(void* array, nb::dlpack::dltensor* out);
};

const ExchangeApi* exchange_api(nb::handle array) {
  static const nb::handle attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  static nb::handle last_capsule;
  static const ExchangeApi* last_api = nullptr;
  // Unlike getattr, this raises nothing for the types that have no table.
  const nb::handle capsule = _PyType_Lookup(Py_TYPE(array.ptr()), attribute.ptr());
  if (!capsule.is_valid()) return nullptr;
  if (capsule.is(last_capsule)) return last_api;
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api->major != 1 || api->borrow == nullptr) return nullptr;
  std::exchange(last_capsule, capsule.inc_ref()).dec_ref();
  return last_api = api;
}

// NumPy's __array_struct__. Unlike its DLPack export, it also describes ml_dtypes' formats.
struct NumpyInterface {
  int two;
  int rank;
  char kind;
  int item_size;
  int flags;
  const std::int64_t* shape;
  const std::int64_t* strides;
  void* data;
};

Tensor from_numpy(nb::handle capsule, nb::handle array, const Place& place, bool writable) {
  constexpr int kAlignedAndNative = 0x300;
  constexpr int kWritable = 0x400;
  const auto& x = *static_cast<NumpyInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  const auto plain = find_dtype([&](DType d) {
    return d != DType::bfloat16 && !is_float8(d) && size_of(d) == x.item_size &&
           x.kind == "iuf  cb"[to_dlpack(d).code];
  });
  const DType dtype = plain ? *plain : to_dtype(array.attr("dtype"), place);
  if ((x.flags & kAlignedAndNative) != kAlignedAndNative) {
    place.fail("aligned elements in native byte order", "others");
  }
  if (writable && (x.flags & kWritable) == 0) place.fail("a writable array", "a read-only one");
  const Dims shape = to_dims(x.shape, x.rank, place);
  Dims strides = Tensor(nullptr, dtype, shape).strides();
  for (int i = 0; i < x.rank && x.strides != nullptr; ++i) {
    strides[i] = x.strides[i] / x.item_size;
    // NumPy aligns a complex number only to its parts.
    if (shape[i] > 1 && strides[i] * x.item_size != x.strides[i]) {
      place.fail("strides of whole elements", "others");
    }
  }
  return {x.data, dtype, shape, strides, {}, label(array)};
}

// (shape, strides, dtype): how shape-only calls describe their arrays.
Tensor from_description(nb::handle description, const Place& place) {
  const auto dims = [](nb::handle items) {
    Dims out;
    for (const nb::handle item : items) out.push_back(nb::cast<std::int64_t>(item));
    return out;
  };
  return {nullptr, to_dtype(description[2], place), dims(description[0]), dims(description[1])};
}

}  // namespace

nb::object export_dlpack(const Tensor& x) {
  const nb::capsule owner(new Tensor(x), [](void* p) noexcept { delete static_cast<Tensor*>(p); });
  const std::vector<std::size_t> shape(x.shape().begin(), x.shape().end());
  const int device =
      x.device().kind == Device::cuda ? nb::device::cuda::value : nb::device::cpu::value;
  return nb::ndarray<nb::array_api>(x.data(), shape.size(), shape.data(), owner,
                                    x.strides().begin(), to_dlpack(x.dtype()), device,
                                    x.device().index)
      .cast(nb::rv_policy::reference);
}

void Place::fail(std::string_view expected, std::string_view got) const {
  throw Error(Error::Kind::type, std::string(op) + ": " + std::string(argument) + ": expected " +
                                     std::string(expected) + ", got " + std::string(got));
}

void Place::fail(std::string_view expected, nb::handle got) const {
  const std::string shown = nb::repr(got).c_str();
  fail(expected, shown.size() <= 40 ? shown : "a " + std::string(nb::inst_name(got).c_str()));
}

DType to_dtype(nb::handle dtype, const Place& place) {
  std::string given = nb::str(nb::getattr(dtype, "__name__", dtype)).c_str();
  given.erase(0, given.rfind('.') + 1);
  if (dtype.is_type() && (given == "float" || given == "int")) given += "64";
  if (dtype.is_type() && given == "complex") given += "128";
  if (given == "bool_") given = "bool";
  const auto found = find_dtype([&](DType d) { return name(d) == given; });
  if (!found) place.fail(kKnownDTypes, dtype);
  return *found;
}

Arrays::Arrays(const Kind& kind, std::size_t expected) : kind_(kind) { known_.reserve(expected); }

Tensor Arrays::view_of(nb::handle array, const Place& place, bool writable) {
  if (const ExchangeApi* api = exchange_api(array)) {
    nb::dlpack::dltensor raw;
    if (api->borrow(array.ptr(), &raw) == 0) return from_dlpack(raw, array, place);
    const nb::python_error refusal;
    place.fail("a dense array",
               "one of which its library says: " + std::string(nb::str(refusal.value()).c_str()));
  }
  static const nb::handle attribute = PyUnicode_InternFromString("__array_struct__");
  if (const nb::object capsule = nb::getattr(array, attribute, nb::none());
      PyCapsule_IsValid(capsule.ptr(), nullptr) != 0) {
    imports_.push_back(std::make_shared<nb::object>(capsule));
    return from_numpy(capsule, array, place, writable);
  }
  const auto import = [&](auto view) {
    if (!nb::try_cast(array, view, false)) {
      place.fail(writable ? "a writable array" : "an array or a number", array);
    }
    imports_.push_back(std::make_shared<decltype(view)>(view));
    return from_dlpack({const_cast<void*>(static_cast<const void*>(view.data())),
                        {view.device_type(), view.device_id()},
                        static_cast<std::int32_t>(view.ndim()),
                        view.dtype(),
                        const_cast<std::int64_t*>(view.shape_ptr()),
                        const_cast<std::int64_t*>(view.stride_ptr())},
                       array, place);
  };
  return writable ? import(nb::ndarray<>()) : import(nb::ndarray<nb::ro>());
}

Tensor Arrays::read(nb::handle array, const Place& place, bool writable) {
  if (kind_.shape_only && nb::isinstance<nb::tuple>(array)) return from_description(array, place);
  Tensor tensor = view_of(array, place, writable);
  const Device device = tensor.device();
  if (device.kind != Device::cpu && std::ranges::find(gpus_, device) == gpus_.end())
    gpus_.push_back(device);
  known_.emplace_back(nb::borrow(array), tensor);
  return tensor;
}

bool Arrays::have_values() const {
  return std::ranges::all_of(known_, [](const Known& k) { return k.tensor.data() != nullptr; });
}

void* Arrays::stream() const {
  if (gpus_.empty() || kind_.stream_of.is_none()) return nullptr;
  return PyLong_AsVoidPtr(kind_.stream_of(gpus_.back().index).ptr());
}

nb::object Arrays::empty(const Dims& shape, const Dims& strides, DType dtype, Device device) const {
  const nb::handle own = PyTuple_GET_ITEM(kind_.dtypes.ptr(), static_cast<int>(dtype));
  if (device.kind == Device::cuda)
    return kind_.empty_on_gpu(to_tuple(shape), to_tuple(strides), own, device.index);
  return kind_.empty_on_cpu(to_tuple(shape), to_tuple(strides), own);
}

Tensor Arrays::allocate(const Dims& shape, const Dims& strides, DType dtype, Device device) {
  const nb::gil_scoped_acquire gil;
  nb::object array = empty(shape, strides, dtype, device);
  // Libraries report their own strides for axes of size 0 and 1.
  Tensor made(view_of(array, {"allocate", "result"}, true).data(), dtype, shape, strides, device,
              label(array));
  known_.emplace_back(std::move(array), made);
  return made;
}

std::shared_ptr<void> Arrays::scratch(std::size_t bytes, Device device) {
  const nb::gil_scoped_acquire gil;
  const Dims shape = static_cast<std::int64_t>(std::max<std::size_t>(bytes, 1));
  nb::object array = empty(shape, 1, DType::uint8, device);
  const Tensor memory = view_of(array, {"allocate", "scratch"}, true);
  return {memory.data(), [owner = array.release()](void* /*data*/) {
            const nb::gil_scoped_acquire again;
            owner.dec_ref();
          }};
}

void Arrays::wait() const {
  if (allocates()) return;
  for (const Device device : gpus_) synchronize(device);
}

const Arrays::Known* Arrays::find(const void* array) const {
  for (std::size_t tried = 0; tried < known_.size(); ++tried) {
    if (known_[last_found_].array.ptr() == array) return &known_[last_found_];
    if (++last_found_ == known_.size()) last_found_ = 0;
  }
  return nullptr;
}

nb::object Arrays::to_python(const Tensor& x) const {
  if (!x.defined()) return nb::none();
  if (kind_.shape_only) {
    return nb::make_tuple(to_tuple(x.shape()), to_tuple(x.strides()), dtype_name(x.dtype()));
  }
  const Known* base = find(x.owner().get());
  if (base == nullptr) return kind_.self.attr("adopt")(export_dlpack(x));
  const Tensor& whole = base->tensor;
  const auto offset = static_cast<char*>(x.data()) - static_cast<char*>(whole.data());
  if (offset == 0 && x.shape() == whole.shape() && x.strides() == whole.strides())
    return base->array;
  if (!allocates()) {
    const Tensor own = cast(x, x.dtype());
    wait();
    return kind_.self.attr("adopt")(export_dlpack(own));
  }
  return kind_.self.attr("view")(base->array, to_tuple(x.shape()), to_tuple(x.strides()),
                                 offset / size_of(x.dtype()));
}

}  // namespace eaves::python
