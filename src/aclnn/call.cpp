#include "aclnn/call.h"

#include <algorithm>
#include <cmath>

#include "aclnn/blocks.h"
#include "aclnn/descriptors.h"
#include "aclnn/streams.h"
#include "core/overlap.h"
#include "eaves/context.h"
#include "eaves/ops/conversion.h"

namespace eaves::acl {
namespace {

void read_tensor(Argument& to, const void* handle, bool takes_int4) {
  const auto found = Handles<TensorDescriptor>::find(handle, to.name);
  if (found->packed_axis >= 0 && !takes_int4) {
    fail(Error::Kind::type, kCaller, to.name, "a dtype of whole bytes", "int4");
  }
  static_cast<Tensor&>(to) = found->tensor;
  to.integer = found->packed_axis;
}

template <class T>
std::shared_ptr<Array<T>> array_of(const Given& from) {
  return Handles<Array<T>>::find(from.pointer, from.name);
}

void read(Argument& to, const Given& from) {
  to.name = from.name;
  to.integer = from.whole;
  to.real = from.number;
  if (from.optional && from.pointer == nullptr) return;
  switch (from.kind) {
    case Given::in:
    case Given::quantized:
      return read_tensor(to, from.pointer, from.kind == Given::quantized);
    case Given::out:
    case Given::in_out:
      read_tensor(to, from.pointer, false);
      return require_writable(to, to.name, kCaller);
    case Given::scalar:
      static_cast<Tensor&>(to) = Handles<ScalarDescriptor>::find(from.pointer, to.name)->number;
      return;
    case Given::list: {
      const auto handles = array_of<const aclTensor*>(from);
      for (const aclTensor* item : handles->items) {
        Argument one({}, to.name);
        read_tensor(one, item, false);
        to.list.push_back(one);
      }
      return;
    }
    case Given::ints:
      to.integers = array_of<std::int64_t>(from)->items;
      return;
    case Given::floats: {
      const auto floats = array_of<float>(from);
      return to.reals.assign(floats->items.begin(), floats->items.end());
    }
    case Given::text:
      to.words = static_cast<const char*>(given(from.pointer, to.name));
      return;
    case Given::dtype:
      to_dtype(static_cast<aclDataType>(from.whole), to.name);
      return;
    default:
      return;
  }
}

class Executor {
 public:
  static constexpr const char* kWhat = "an executor that has not been launched";

  Executor(const Definition& function, std::initializer_list<Given> arguments)
      : function_(&function), arguments_(arguments.size()) {
    for (int i = 0; const Given& from : arguments) {
      read(arguments_[i], from);
      const bool is_written = from.kind == Given::out || from.kind == Given::in_out;
      if (is_written && arguments_[i].defined())
        outputs_.push_back({i, from.kind == Given::in_out});
      ++i;
    }
    suit_scalars();
    run({.shape_only = true});
  }

  const Definition& function() const { return *function_; }

  void run(const Context& mode = {}) const {
    for_each_tensor(expect_on_device);
    const ContextScope scope(mode);
    const auto is_in_the_way = [&](const Output& out) { return collides(out.index); };
    if (std::ranges::none_of(outputs_, is_in_the_way)) return function_->call(arguments_.data());

    // Callers' pools hand out memory that is still in use. Such outputs are written last.
    std::vector<Argument> apart = arguments_;
    for (const auto [i, is_read] : outputs_) {
      const Tensor& y = arguments_[i];
      apart[i] = {is_read ? contiguous(y) : Tensor::empty(y.shape(), y.dtype(), y.device()),
                  arguments_[i].name};
    }
    function_->call(apart.data());
    for (auto out = outputs_.rbegin(); out != outputs_.rend(); ++out) {
      copy(arguments_[out->index], apart[out->index]);
    }
  }

 private:
  struct Output {
    int index;
    bool is_read;
  };

  template <class F>
  void for_each_tensor(const F& f) const {
    for (const Argument& argument : arguments_) {
      if (argument.defined() && !argument.is_number()) f(argument, argument.name);
      for (const Tensor& x : argument.list) f(x, argument.name);
    }
  }

  // Some callers' scalars are floating whatever the tensors are, and must not make those so.
  void suit_scalars() {
    bool floating = false;
    for_each_tensor([&](const Tensor& x, Site) { floating = floating || is_floating(x.dtype()); });
    for (Tensor& x : arguments_) {
      if (floating || !x.is_number() || !is_floating(x.dtype())) continue;
      const double value = number(x);
      if (value == std::trunc(value) && std::abs(value) < 0x1p63)
        x = static_cast<std::int64_t>(value);
    }
  }

  // Only a function's one output may be an input too, and then only that very tensor.
  bool collides(int index) const {
    const Tensor& y = arguments_[index];
    bool found = false;
    for_each_tensor([&](const Tensor& x, Site) {
      found = found || (&x != &y && !(outputs_.size() == 1 && same_view(x, y)) && overlaps(x, y));
    });
    return found;
  }

  const Definition* function_;
  std::vector<Argument> arguments_;
  std::vector<Output> outputs_;
};

}  // namespace

aclnnStatus prepare(const Definition& function, std::initializer_list<Given> arguments,
                    std::uint64_t* workspace_size, aclOpExecutor** executor, Site site) {
  const auto check = [&] {
    given(workspace_size, "workspace_size");
    given(executor, "executor");
    *executor = static_cast<aclOpExecutor*>(Handles<Executor>::add({function, arguments}));
    *workspace_size = 0;
  };
  return guarded(check, site);
}

aclnnStatus launch(const Definition& function, aclOpExecutor* executor, aclrtStream stream) {
  const auto run = [&] {
    const Definition& prepared = Handles<Executor>::find(executor, "executor")->function();
    if (&prepared != &function) {
      throw Refusal(EAVES_ACL_BAD_HANDLE,
                    "executor: expected one of its own, got one of " + text(prepared.name));
    }
    is_capturing(stream);  // A bad stream does not cost the executor.
    submit(stream, [taken = Handles<Executor>::take(executor, "executor")] { taken->run(); });
  };
  return guarded(run, function.name);
}

}  // namespace eaves::acl

aclError aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  using namespace eaves::acl;
  if (executor == nullptr) return ACL_SUCCESS;
  return guarded([&] { Handles<Executor>::take(executor, "executor"); });
}
