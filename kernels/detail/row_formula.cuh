// ACTLAB_ROW_FORMULA: from two function templates, an operator on rows and its backward. The first function gives an
// element of the result. Its last argument is the row's mean of the second.
#pragma once

#include "broadcasting.cuh"
#include "held_rows.cuh"

namespace actlab {

// Calls body with a Holding, and with how many threads then take a row.
template <class T, class Body>
void with_holding(int64_t width, bool has_whole_packs, Body body) {
  const auto with = [&](auto holding) {
    const int64_t wanted = divide_up(width, holding.N * holding.K);
    body(holding, wanted <= 32 ? power_of_two_for(wanted, 32)
                               : int(std::min<int64_t>(32 * divide_up(wanted, 32), most_holding_threads)));
  };
  if (!has_whole_packs) return with(Holding<1, 16>());
  if constexpr (sizeof(T) == 4) {
    if (width > most_holding_threads * 16) return with(Holding<4, 8>());
  }
  with(Holding<pack_size<T>, 4>());
}

// I counts the schema's arguments, and K the rows of weights among them.
template <class Map, class Term, class Is = std::make_index_sequence<arguments_of<Map>.size()>,
          class Ks = std::make_index_sequence<arguments_of<Map>.tensors_before(Is::size()) - 1>>
struct RowFormula;

template <class Map, class Term, size_t... I, size_t... K>
struct RowFormula<Map, Term, std::index_sequence<I...>, std::index_sequence<K...>> {
  using Terms = Activation<Term>;
  using Call = typename Terms::Call;
  static constexpr int weights = sizeof...(K);

  template <class T>
  using BoundMap = BoundFormula<T, Map, weights + 2, Slot<Terms::template input<I>, Terms::template is_whole<I>>...,
                                Slot<weights + 1, false>>;

  template <class T>
  static RowFunctions<BoundMap<T>, typename Terms::template Bound<T>, weights> functions(const Call& call) {
    const auto term = call.template formula<T>();
    return {{{{term.numbers[I].real, term.numbers[I].whole}..., {}}}, term};
  }

  // The tensors of a call, in one dtype.
  struct Inputs {
    Tensor y, x;
    std::vector<Tensor> rows;
    int64_t width, count;

    explicit Inputs(const Call& call)
        : y(allocate_contiguous(*call.x[0], common_dtype({call.x[0], call.x[K + 1]...}), broadcast_shape({call.x[0]}))),
          x(in_dtype(*call.x[0], y.scalar_type())), rows{dense(in_dtype(*call.x[K + 1], y.scalar_type()))...},
          width(x.dim() ? x.size(x.dim() - 1) : 1), count(width ? x.numel() / width : 0) {
      for (const Tensor& row : rows) {
        REQUIRE(row.dim() == 1 && row.numel() == width, "expected weights of shape (" + std::to_string(width) +
                ",) to go with x of shape " + shape_name(x) + ", got " + shape_name(row));
      }
    }

    template <class T>
    HeldRows<T, weights> held() {
      return {matrix_of<T>(x, y), {elements<const T>(rows[K])...}, elements<T>(y), count, width, 1 / Wide<T>(width)};
    }
  };

  static Tensor forward(Argument<Map, I>... arguments) {
    const Call call(arguments...);
    Inputs in(call);
    if (in.count == 0) return in.y;
    dispatch(in.y, [&](auto type) {
      using T = decltype(type);
      const auto rows = in.template held<T>();
      with_holding<T>(in.width, rows.has_whole_packs(), [&](auto holding, int across) {
        using H = decltype(holding);
        const dim3 threads(across, std::max(64 / across, 1));
        row_forward_kernel<H::N, H::K><<<blocks_for(in.count, threads.y), threads, 0, current_stream(in.y)>>>(
            functions<T>(call), rows);
      });
    });
    return in.y;
  }

  static auto backward(Tensor grad_y, Argument<Map, I>... arguments) {
    const Call call(arguments...);
    Inputs in(call);
    REQUIRE(grad_y.sizes().equals(in.y.sizes()),
            "expected grad_y of shape " + shape_name(in.y) + ", got " + shape_name(grad_y));
    grad_y = in_dtype(grad_y, in.y.scalar_type());
    const std::vector<Tensor> gradients{output_like(in.rows[K])...};
    if (in.width > 0) dispatch(in.y, [&](auto type) { launch_backward<decltype(type)>(call, in, grad_y, gradients); });
    if constexpr (weights == 0) return in.y;
    else return std::make_tuple(in.y, gradients[K]...);
  }

  // Each block visits many rows, and leaves one row of sums for each weight. Adding those up in a second kernel
  // takes no atomics, and so gives the same bits on every run.
  template <class T>
  static void launch_backward(const Call& call, Inputs& in, Tensor grad_y, const std::vector<Tensor>& gradients) {
    const auto rows = in.template held<T>();
    const Matrix<T> incoming = matrix_of<T>(grad_y, in.y);
    int multiprocessors = 1;
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, std::max<int>(in.y.get_device_index(), 0));
    with_holding<T>(in.width, rows.has_whole_packs() && incoming.lies_in_packs(), [&](auto holding, int across) {
      using H = decltype(holding);
      // An SM has the registers for most_holding_threads. Teams that wait at barriers do better in two blocks.
      const int teams = most_holding_threads / across, in_sm = across > 32 && teams % 2 == 0 ? 2 : 1;
      const dim3 threads(across > 32 ? most_holding_threads / teams / 32 * 32 : across, teams / in_sm);
      const int64_t at_once = multiprocessors * in_sm;
      const int64_t blocks = std::min<int64_t>(blocks_for(in.count, threads.y), weights ? at_once : INT32_MAX);
      const Tensor sums = new_vector(in.y, wide_dtype(in.y), weights * blocks * in.width);
      if (blocks > 0) {
        row_backward_kernel<H::N, H::K><<<blocks, threads, 0, current_stream(in.y)>>>(
            functions<T>(call), rows, incoming, elements<Wide<T>>(sums));
      }
      (launch_column_sums<T>(sums, gradients[K], blocks, 1, K * blocks * in.width), ...);
    });
  }

  static std::string backward_schema() { return actlab::backward_schema(arguments_of<Map>); }
};

}  // namespace actlab

#define ACTLAB_ROW_FORMULA(name, term, schema)                              \
  ACTLAB_FUNCTION_AS(name##_map, name, schema)                              \
  ACTLAB_FUNCTION_AS(name##_term, term, schema)                             \
  using name##_operators = actlab::RowFormula<name##_map, name##_term>;     \
  ACTLAB_REGISTER_BOTH_PASSES(rows, name, schema, name##_operators)
