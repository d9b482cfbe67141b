#include "python/groups.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "distributed/named_groups.h"
#include "eaves/error.h"
#include "python/arrays.h"

namespace eaves::python {
namespace {

// Operators run without the GIL. A failure of the engine becomes their error, but an interrupt
// stays what it is.
template <class F>
auto in_python(const F& f) {
  const nb::gil_scoped_acquire gil;
  try {
    return f();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw std::runtime_error(nb::str(error.value()).c_str());
  }
}

struct Held {
  explicit Held(nb::object x) : object(std::move(x)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    const nb::gil_scoped_acquire gil;
    object.reset();
  }

  nb::object object;
};

class PythonTransfer : public Transfer {
 public:
  explicit PythonTransfer(nb::object transfer) : transfer_(std::move(transfer)) {}

  void wait(std::optional<double> seconds) override {
    in_python([&] { transfer_.object.attr("wait")(seconds); });
  }

 private:
  Held transfer_;
};

class PythonCommunicator : public Communicator {
 public:
  explicit PythonCommunicator(const nb::object& engine)
      : engine_(engine),
        rank_(nb::cast<int>(engine.attr("rank"))),
        size_(nb::cast<int>(engine.attr("size"))) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Transfer> exchange(const std::vector<Message>& sends,
                                     const std::vector<Message>& receives) override {
    const auto listed = [](const std::vector<Message>& messages) {
      nb::list items;
      for (const auto& [peer, bytes] : messages)
        items.append(nb::make_tuple(peer, export_dlpack(bytes)));
      return items;
    };
    return in_python([&] {
      return std::make_unique<PythonTransfer>(
          engine_.object.attr("exchange")(listed(sends), listed(receives)));
    });
  }

 private:
  Held engine_;
  int rank_;
  int size_;
};

Group find_group(const std::string& name) {
  const nb::gil_scoped_acquire gil;
  try {
    const nb::object found = nb::module_::import_("eaves._groups").attr("find")(name);
    return found.is_none() ? Group() : nb::cast<Group>(found);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    throw Error(Error::Kind::value, nb::str(error.value()).c_str());
  }
}

}  // namespace

void define_groups(nb::module_& m) {
  nb::class_<Group>(m, "Group")
      .def("__init__",
           [](Group* self, const nb::object& engine) {
             new (self) Group(std::make_shared<PythonCommunicator>(engine));
           })
      .def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size);
  detail::find_groups_with(find_group);
}

}  // namespace eaves::python
