// A model's layers as Python passes them: weights, bias, and the activation's number.
#ifndef TACH_BINDINGS_LAYER_ARRAYS_H
#define TACH_BINDINGS_LAYER_ARRAYS_H

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <tuple>
#include <vector>

#include "bindings.h"

using FloatArray = py::array_t<float, py::array::c_style>;
using LayerArrays = std::tuple<FloatArray, FloatArray, int>;

// The result points into `arrays`.
inline std::vector<tach_layer> layers_over(const std::vector<LayerArrays> &arrays) {
    if (arrays.empty()) throw py::value_error("no layers");
    std::vector<tach_layer> layers;
    for (const auto &[weights, bias, activation] : arrays) {
        if (weights.ndim() != 2 || weights.size() == 0 || bias.size() != weights.shape(1)) {
            throw py::value_error("malformed layer");
        }
        layers.push_back({size_t(weights.shape(0)), size_t(weights.shape(1)), weights.data(),
                          bias.data(), tach_activation(activation)});
    }
    return layers;
}

#endif
