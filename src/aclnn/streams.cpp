#include "aclnn/streams.h"

#include <optional>
#include <utility>

#include "aclnn/devices.h"
#include "aclnn/handles.h"

namespace eaves::acl {
namespace {

struct Graph {
  static constexpr const char* kWhat = "an aclmdlRI";
  std::vector<Work> steps;
};

struct Stream {
  static constexpr const char* kWhat = "an aclrtStream";
  std::optional<Graph> capture;
};

struct Event {
  static constexpr const char* kWhat = "an aclrtEvent";
};

std::mutex capture_lock;

template <class T>
aclError create(void** handle, std::string_view argument, Site site = EAVES_CALLER) {
  const auto make = [&] {
    given(handle, argument);
    *handle = Handles<T>::add({});
  };
  return guarded(make, site);
}

// Work is in order already.
aclError order(aclrtStream stream, aclrtEvent event, Site site = EAVES_CALLER) {
  const auto check = [&] {
    is_capturing(stream);
    Handles<Event>::find(event, "event");
  };
  return guarded(check, site);
}

}  // namespace

bool is_capturing(aclrtStream stream) {
  const std::scoped_lock held(capture_lock);
  return stream != nullptr && Handles<Stream>::find(stream, "stream")->capture.has_value();
}

void submit(aclrtStream stream, Work work) {
  if (stream != nullptr) {
    const std::scoped_lock held(capture_lock);
    const auto found = Handles<Stream>::find(stream, "stream");
    if (found->capture) return found->capture->steps.push_back(std::move(work));
  }
  work();
}

}  // namespace eaves::acl

using namespace eaves::acl;

aclError aclrtCreateStream(aclrtStream* stream) { return create<Stream>(stream, "stream"); }

aclError aclrtDestroyStream(aclrtStream stream) {
  return guarded([&] { Handles<Stream>::take(stream, "stream"); });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return guarded([&] {
    expect(!is_capturing(stream), "stream", "one that runs its work", "one that is capturing");
    finish();
  });
}

aclError aclrtCreateEvent(aclrtEvent* event) { return create<Event>(event, "event"); }

aclError aclrtDestroyEvent(aclrtEvent event) {
  return guarded([&] { Handles<Event>::take(event, "event"); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) { return order(stream, event); }

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) { return order(stream, event); }

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return guarded([&] {
    Handles<Event>::find(event, "event");
    finish();
  });
}

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode /*mode*/) {
  return guarded([&] {
    const std::scoped_lock held(capture_lock);
    const auto found = Handles<Stream>::find(stream, "stream");
    expect(!found->capture, "stream", "one that is not capturing", "one that is");
    found->capture = Graph();
  });
}

aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* graph) {
  return guarded([&] {
    given(graph, "graph");
    const std::scoped_lock held(capture_lock);
    const auto found = Handles<Stream>::find(stream, "stream");
    expect(found->capture.has_value(), "stream", "one that is capturing", "one that is not");
    *graph = Handles<Graph>::add(*std::exchange(found->capture, std::nullopt));
  });
}

aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream) {
  return guarded([&] {
    submit(stream, [found = Handles<Graph>::find(graph, "graph")] {
      for (const Work& step : found->steps) step();
    });
  });
}

aclError aclmdlRIDestroy(aclmdlRI graph) {
  return guarded([&] { Handles<Graph>::take(graph, "graph"); });
}
