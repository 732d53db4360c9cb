// Operators that scale each element by statistics of its neighbours.

#include <algorithm>

#include "lib/onnx/kernels/cells.h"
#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

// Sets the output to input 0 after `change` has gone over each lane.
template <class Change>
void ChangeLanes(Call& call, const Lanes& lanes, std::vector<double> values, const Change& change) {
  std::vector<double> lane(lanes.size);
  for (int64_t i = 0; i < lanes.count() && lanes.size > 0; ++i) {
    double* first = &values[lanes.start(i)];
    for (int64_t k = 0; k < lanes.size; ++k) lane[k] = first[k * lanes.inner];
    change(lane);
    for (int64_t k = 0; k < lanes.size; ++k) first[k * lanes.inner] = lane[k];
  }
  call.SetOutput(Write(call.input().element_type(), call.input().shape(), values));
}

// Pays for a result like input 0, and returns that input.
const Tensor& PayForFloats(Call& call, int64_t work_per_element = 4) {
  const Tensor& input = RequireFloat(call.input());
  call.SpendOn(input.element_type(), input.shape(), work_per_element);
  return input;
}

// Before opset 13 the axis and all after it count as one.
Lanes SoftmaxLanes(const Call& call) {
  const Shape& shape = call.input().shape();
  if (call.opset() >= 13) return {shape, Axis(call.Int("axis", -1), shape.size())};
  const size_t axis = Axis(call.Int("axis", 1), shape.size());
  return {{Product(Before(shape, axis)), Product(From(shape, axis))}, 1};
}

void Softmax(Call& call, bool logarithm) {
  ChangeLanes(call, SoftmaxLanes(call), Read<double>(PayForFloats(call)),
              [=](std::vector<double>& lane) {
                const double largest = *std::ranges::max_element(lane);
                double sum = 0;
                for (const double x : lane) sum += std::exp(x - largest);
                if (std::isnan(sum)) DeclineDisputed("how infinities and NaN spread");
                for (double& x : lane) {
                  x = logarithm ? x - largest - std::log(sum) : std::exp(x - largest) / sum;
                }
              });
}

void Hardmax(Call& call) {
  ChangeLanes(call, SoftmaxLanes(call), Read<double>(PayForFloats(call)),
              [](std::vector<double>& lane) {
                DeclineNaN(lane);
                const auto largest = std::ranges::max_element(lane);
                std::ranges::fill(lane, 0);
                *largest = 1;
              });
}

void LpNormalization(Call& call) {
  const Tensor& input = PayForFloats(call);
  const int64_t p = call.Int("p", 2);
  Require(p == 1 || p == 2);
  const Lanes lanes(input.shape(), Axis(call.Int("axis", -1), input.rank()));
  ChangeLanes(call, lanes, ReadFinite(input), [=](std::vector<double>& lane) {
    double norm = 0;
    for (const double x : lane) norm += p == 1 ? std::abs(x) : x * x;
    if (p == 2) norm = std::sqrt(norm);
    for (double& x : lane) x = norm == 0 ? 0 : x / norm;
  });
}

void Lrn(Call& call) {
  const int64_t size = Modest(call.Int("size"));
  Require(size > 0 && call.input().rank() >= 2);
  const Tensor& input = PayForFloats(call, size);
  const double alpha = call.Float("alpha", 1e-4F) / static_cast<double>(size);
  const double beta = call.Float("beta", 0.75F);
  const double bias = call.Float("bias", 1);
  ChangeLanes(call, Lanes(input.shape(), 1), ReadFinite(input), [=](std::vector<double>& lane) {
    const std::vector<double> old = lane;
    for (int64_t c = 0; c < std::ssize(old); ++c) {
      double sum = 0;
      const int64_t end = std::min<int64_t>(c + size / 2 + 1, std::ssize(old));
      for (int64_t k = std::max<int64_t>(c - (size - 1) / 2, 0); k < end; ++k) {
        sum += old[k] * old[k];
      }
      lane[c] /= std::pow(bias + alpha * sum, beta);
    }
  });
}

struct Moments {
  double mean = 0;
  double inverse_deviation = 0;
};

// Gives each run of `length` values a mean of 0, if `center`, and a mean square of 1.
std::vector<Moments> Standardize(const Call& call, std::vector<double>& values, int64_t length,
                                 bool center) {
  if (length == 0) Undefined("a mean has no terms");
  const double epsilon = call.Float("epsilon", 1e-5F);
  std::vector<Moments> all(values.size() / length);
  for (size_t i = 0; i < all.size(); ++i) {
    const std::span<double> run(&values[i * length], length);
    double sum = 0;
    for (const double x : run) sum += x;
    all[i].mean = center ? sum / static_cast<double>(length) : 0;
    double squares = 0;
    for (const double x : run) squares += (x - all[i].mean) * (x - all[i].mean);
    all[i].inverse_deviation = 1 / std::sqrt(squares / static_cast<double>(length) + epsilon);
    for (double& x : run) x = (x - all[i].mean) * all[i].inverse_deviation;
  }
  return all;
}

void NormalizeLayer(Call& call, bool center) {
  const Tensor& input = PayForFloats(call);
  const size_t axis = Axis(call.Int("axis", -1), input.rank());
  std::vector<double> values = ReadFinite(input);
  const std::vector<Moments> moments =
      Standardize(call, values, Product(From(input.shape(), axis)), center);
  const std::vector<double> scale = ReadFinite(Expanded(call.matching_input(1), input.shape()));
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scale[i];
  if (call.optional_input(2) != nullptr) {
    const std::vector<double> bias = ReadFinite(Expanded(call.matching_input(2), input.shape()));
    for (size_t i = 0; i < values.size(); ++i) values[i] += bias[i];
  }
  call.SetOutput(Write(input.element_type(), input.shape(), values));

  const Shape shape = Joined(Before(input.shape(), axis), Shape(input.rank() - axis, 1));
  for (size_t output = 1; output < call.num_outputs(); ++output) {
    Result<double> result(call, call.TypeAttribute("stash_type", ElementType::kFloat32), shape);
    for (int64_t i = 0; i < result.size(); ++i) {
      result[i] = output == 1 ? moments[i].mean : moments[i].inverse_deviation;
    }
    call.SetOutput(output, result.Finish());
  }
}

std::vector<double> PerChannel(const Call& call, size_t index, int64_t channels) {
  Require(call.input(index).shape() == Shape{channels});
  return ReadFinite(call.input(index));
}

// Sets the output to `values` times input 1 plus input 2, which have a number for each channel.
void ScaleChannels(Call& call, const Lanes& channels, std::vector<double>& values) {
  const std::vector<double> scale = PerChannel(call, 1, channels.size);
  const std::vector<double> bias = PerChannel(call, 2, channels.size);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t channel = i / channels.inner % channels.size;
    values[i] = values[i] * scale[channel] + bias[channel];
  }
  call.SetOutput(Write(call.input().element_type(), call.input().shape(), values));
}

void InstanceNormalization(Call& call) {
  const Tensor& input = PayForFloats(call);
  Require(input.rank() >= 3);
  const Lanes channels(input.shape(), 1);
  std::vector<double> values = ReadFinite(input);
  Standardize(call, values, channels.inner, /*center=*/true);
  ScaleChannels(call, channels, values);
}

// Replaces `mean` and `variance` with those of the batch, and outputs the running ones.
void TrainBatch(Call& call, const Lanes& channels, const std::vector<double>& values,
                std::vector<double>& mean, std::vector<double>& variance) {
  if (channels.count() == 0) Undefined("a mean has no terms");
  const auto count = static_cast<double>(channels.count());
  const double momentum = call.Float("momentum", 0.9F);
  // std::lerp would lose a NaN.
  const auto blend = [=](double old, double now) { return old * momentum + now * (1 - momentum); };
  Result<double> running_mean(call, call.input(3).element_type(), {channels.size});
  Result<double> running_variance(call, call.input(4).element_type(), {channels.size});
  for (int64_t c = 0; c < channels.size; ++c) {
    const auto at = [&](int64_t lane) { return values[channels.start(lane) + c * channels.inner]; };
    double average = 0;
    for (int64_t i = 0; i < channels.count(); ++i) average += at(i) / count;
    double spread = 0;
    for (int64_t i = 0; i < channels.count(); ++i) {
      spread += (at(i) - average) * (at(i) - average) / count;
    }
    running_mean[c] = blend(std::exchange(mean[c], average), average);
    running_variance[c] = blend(std::exchange(variance[c], spread), spread);
  }
  call.SetOutput(1, running_mean.Finish());
  call.SetOutput(2, running_variance.Finish());
}

void BatchNormalization(Call& call) {
  const Tensor& input = PayForFloats(call);
  Require(input.rank() >= 1);
  if (!call.Flag("spatial", true) || (call.opset() < 14 && call.num_outputs() > 1)) {
    DeclineDisputed("the old modes of BatchNormalization");
  }
  const Lanes channels(input.rank() > 1 ? input.shape() : Shape{input.size(), 1}, 1);
  std::vector<double> values = Read<double>(input);
  std::vector<double> mean = PerChannel(call, 3, channels.size);
  std::vector<double> variance = PerChannel(call, 4, channels.size);
  if (call.Flag("training_mode")) TrainBatch(call, channels, values, mean, variance);
  const double epsilon = call.Float("epsilon", 1e-5F);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t channel = i / channels.inner % channels.size;
    values[i] = (values[i] - mean[channel]) / std::sqrt(variance[channel] + epsilon);
  }
  ScaleChannels(call, channels, values);
}

constexpr Kernel kNormalizationKernels[] = {
    {"BatchNormalization", BatchNormalization},
    {"Hardmax", Hardmax},
    {"InstanceNormalization", InstanceNormalization},
    {"LRN", Lrn},
    {"LayerNormalization", [](Call& call) { NormalizeLayer(call, /*center=*/true); }},
    {"LogSoftmax", [](Call& call) { Softmax(call, /*logarithm=*/true); }},
    {"LpNormalization", LpNormalization},
    {"RMSNormalization", [](Call& call) { NormalizeLayer(call, /*center=*/false); }},
    {"Softmax", [](Call& call) { Softmax(call, /*logarithm=*/false); }},
};

}  // namespace

Kernels NormalizationKernels() { return kNormalizationKernels; }

}  // namespace tenon::onnx::kernels
