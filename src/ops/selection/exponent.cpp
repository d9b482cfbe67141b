#include "eaves/ops/selection.h"
#include "ops/operator.h"
#include "ops/selection/exponent_header.h"
#include "skeleton/histogram.h"
#include "skeleton/sizing.h"
#include "skeleton/task.h"

namespace eaves {
namespace {

using exponent::kHeaderBytes;

constexpr std::int64_t kChunkCost = 4 * tasks::kChunk;

// Where each part of a stream begins.
struct Parts {
  explicit Parts(const Tensor& x)
      : chunks{x.numel(), tasks::kChunk},
        planes(kHeaderBytes + chunks.count() * tasks::kEntryBytes),
        coded(planes + x.numel() * (size_of(x.dtype()) - 1)) {}

  tasks::Chunks of(const Tensor& x, const Tensor& codes, const Tensor& stream) const {
    const auto at = [&](std::int64_t offset) {
      return stream.defined() ? stream.data<std::uint8_t>() + offset : nullptr;
    };
    return {chunks,           size_of(x.dtype()), x.data(), codes.data<std::uint32_t>(),
            at(kHeaderBytes), at(planes),         at(coded)};
  }

  Spans chunks;
  std::int64_t planes;
  std::int64_t coded;
};

template <class Items>
Tensor on_host(Items& items) {
  return {items.data(), std::ssize(items)};
}

template <class Items>
Tensor sent(Items items, Device device, Site site) {
  Tensor copy = dense_scratch(std::ssize(items), on_host(items).dtype(), device);
  copy_into(copy, on_host(items), site);
  return copy;
}

// What the encoder has to know before it writes.
struct Survey {
  Tensor elements;
  Tensor histogram;
  exponent::Lengths lengths;
  Tensor codes;
  Tensor ends;
  std::int64_t bytes;
};

Survey survey(const Tensor& x, std::optional<std::int64_t> output_size, Site site) {
  const Sizing sizing({{x, "x"}}, output_size, site);
  if (!Launch::computes()) return {.bytes = sizing.size({})};
  const Parts parts(x);
  const int size = size_of(x.dtype());
  Survey found = {dense_input(x)};
  const Input inputs[] = {found.elements};
  const Launch launch(site, inputs);
  const Tensor tops(found.elements.data(), DType::uint8, {x.numel(), size}, x.device());
  found.histogram = count_integers(tops.narrow(1, size - 1, 1).view(x.numel()), exponent::kSymbols,
                                   DType::int64, {}, "x", site);
  exponent::Counts counts;
  copy_into(on_host(counts), found.histogram, site);
  found.lengths = exponent::lengths_for(counts);
  found.codes = sent(exponent::codes_for(found.lengths), x.device(), site);
  const Tensor bytes = Tensor::empty(parts.chunks.count(), DType::int64, x.device());
  run_tasks(
      launch,
      tasks::MeasureChunk{parts.of(found.elements, found.codes, {}), bytes.data<std::int64_t>()},
      bytes.numel(), tasks::kChunk);
  found.ends = scan(bytes, 0, DType::int64, false, site);
  found.bytes = sizing.size(parts.coded + read_integer(last_sum(found.ends), site));
  return found;
}

}  // namespace

Encoded exponent_encode(const Tensor& x, const SizeOptions& options) {
  require_array(x, "x");
  require_floating(x, "x");
  const Site site = "exponent_encode";
  const Survey found = survey(x, options.output_size, site);
  const Input inputs[] = {x};
  Launch launch(site, inputs);
  Encoded result = {dense_output(launch, 0, found.bytes, DType::uint8),
                    dense_output(launch, 1, exponent::kSymbols, DType::int64)};
  if (!Launch::computes()) return result;
  exponent::Header header = exponent::header_for(x.dtype(), x.numel(), found.lengths);
  copy_into(result.stream.narrow(0, 0, kHeaderBytes), on_host(header));
  copy_into(result.histogram, found.histogram);
  const tasks::Chunks chunks = Parts(x).of(found.elements, found.codes, result.stream);
  run_tasks(launch, tasks::EncodeChunk{chunks, found.ends.data<std::int64_t>()},
            chunks.spans.count(), kChunkCost);
  return result;
}
EAVES_OP(exponent_encode);

Tensor exponent_decode(const Tensor& stream, const Dims& shape, DType dtype) {
  require_array(stream, "stream");
  require_dtype(stream, stream.dtype() == DType::uint8, "stream", "uint8");
  require(stream.rank() == 1, "stream", "one axis", stream.shape());
  require(is_floating(dtype), "dtype", "a floating one", dtype);
  require(std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; }), "shape",
          "sizes of zero or more", shape);
  const Site site = "exponent_decode";
  const Input inputs[] = {stream};
  const Launch launch(site, inputs);
  if (!Launch::computes()) return Tensor::empty(shape, dtype, stream.device());

  const Tensor bytes = dense_input(stream);
  const auto require_bytes = [&](std::int64_t least) {
    require(bytes.numel() >= least, "stream",
            "an intact one, of at least " + text(least) + " bytes", bytes.numel(), site);
  };
  require_bytes(kHeaderBytes);
  exponent::Header header;
  copy_into(on_host(header), bytes.narrow(0, 0, kHeaderBytes));
  const Tensor described(nullptr, dtype, shape);
  const exponent::Codes codes =
      exponent::codes_for(exponent::read_header(header, dtype, described.numel(), site));
  const Parts parts(described);
  require_bytes(parts.coded);

  // Never the caller's `out`: damage shows only once the elements are written.
  Tensor result = Tensor::empty(shape, dtype, stream.device());
  const Aside aside;
  const Tensor tables[] = {sent(codes, stream.device(), site),
                           sent(exponent::lookup_for(codes), stream.device(), site)};
  const Tensor damaged = Tensor::empty(parts.chunks.count(), DType::uint8, stream.device());
  run_tasks(launch,
            tasks::DecodeChunk{parts.of(result, tables[0], bytes), bytes.numel() - parts.coded,
                               tables[1].data<std::uint32_t>(), damaged.data<std::uint8_t>()},
            damaged.numel(), kChunkCost);
  const std::int64_t faults =
      read_integer(reduce(damaged, {Fold::sum, 1, false, DType::int64}).values);
  require(faults == 0, "stream", "an intact one",
          "damage in " + text(faults) + " of its " + text(damaged.numel()) + " chunks");
  require(result.numel() > 0 || bytes.numel() == kHeaderBytes, "stream", "an intact one",
          "bytes after its end");
  return result;
}
EAVES_OP(exponent_decode);

}  // namespace eaves
