"""A small autoencoder with a binary code, for semantic hashing (Salakhutdinov and Hinton 2009).

Vectors are first projected on their principal components. Noise before the code layer's tanh drives it to -1 or 1.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.records.dense_matrices import check_dimensions, to_finite_floats
from nearkin.records.random import SeedLabel, draw_integers, draw_normal
from nearkin.types import Array

Encoder = Callable[[Any], Any]  # maps a batch of records to a row of numbers for each

PCA_COMPONENT_COUNT = 48
MAX_PCA_SAMPLE_ROWS = 4096
HIDDEN_UNIT_COUNT = 64
CODE_LAYER_INDEX = 1  # the layers are hidden, code, hidden and output
TRAINING_STEP_COUNT = 1000
MINIBATCH_SIZE = 128
INITIAL_LEARNING_RATE = 0.01
NOISE_STANDARD_DEVIATION = 1.0
RMSPROP_UPDATE_RATE = 0.1  # 1 - the decay of the moving average of squared gradients
RMSPROP_EPSILON = 1e-8


class DenseLayer(NamedTuple):
    """A fully connected layer.

    Attributes:
        weights: A matrix with a row for each input and a column for each output.
        biases: A value for each output.
    """

    weights: Array
    biases: Array


@dataclass(frozen=True)
class AutoencoderEnsemble:
    """Independent autoencoders that share one PCA projection.

    Attributes:
        mean: The mean of the training vectors.
        basis: The principal directions as columns, scaled so that the components have a mean variance of 1.
        networks: The layers of each autoencoder.
    """

    mean: Array
    basis: Array
    networks: list[list[DenseLayer]]

    def project(self, vectors: Array) -> Array:
        """Return the principal components of `vectors`."""
        check_dimensions(vectors.shape[1], len(self.mean))
        components: Array = (to_finite_floats(vectors) - self.mean) @ self.basis
        return components

    def __call__(self, vectors: Array) -> Array:
        """Return the code layer's pre-activations for `vectors`, with the columns of all networks concatenated."""
        components = self.project(vectors)
        encoders = (network[: CODE_LAYER_INDEX + 1] for network in self.networks)
        return np.hstack([_compute_activations(layers, components, noise=0)[-1] for layers in encoders])


def train_encoders(vectors: Array, bit_count: int, network_count: int, seed: int) -> AutoencoderEnsemble:
    """Fit PCA to `vectors`, and train `network_count` autoencoders with codes of `bit_count` bits on the result."""
    mean = vectors.mean(axis=0)
    sample = vectors[:: len(vectors) // MAX_PCA_SAMPLE_ROWS + 1] - mean
    _, singular_values, directions = np.linalg.svd(sample, full_matrices=False)
    scale = np.sqrt(np.mean(singular_values[:PCA_COMPONENT_COUNT] ** 2) / len(sample)) or 1
    ensemble = AutoencoderEnsemble(mean, directions[:PCA_COMPONENT_COUNT].T / scale, networks=[])
    components = ensemble.project(vectors).astype(np.float32)
    for index in range(network_count):
        ensemble.networks.append(_train_network(components, bit_count, seed, f"{SeedLabel.AUTOENCODER} {index}"))
    return ensemble


def _compute_activations(layers: list[DenseLayer], inputs: Array, noise: Array | float) -> list[Array]:
    """Return `inputs` and the output of each of `layers`. The code layer adds `noise`, and the last is linear."""
    activations = [inputs]
    for index, (weights, biases) in enumerate(layers):
        pre_activations = activations[-1] @ weights + biases + (noise if index == CODE_LAYER_INDEX else 0)
        activations.append(pre_activations if index == len(layers) - 1 else np.tanh(pre_activations))
    return activations


def _compute_gradients(layers: list[DenseLayer], activations: list[Array]) -> list[Array]:
    """Backpropagate the squared reconstruction error. Return the gradients of each layer's weights, then biases."""
    delta = (activations[-1] - activations[0]) / len(activations[0])
    gradients: list[Array] = []
    for layer, inputs in zip(reversed(layers), reversed(activations[:-1]), strict=True):
        gradients = [inputs.T @ delta, delta.sum(axis=0), *gradients]
        delta = delta @ layer.weights.T * (1 - inputs**2)
    return gradients


def _initialize_layers(widths: list[int], seed: int, seed_label: str) -> list[DenseLayer]:
    """Create a layer between each two consecutive `widths`, with zero biases and weights of variance 1 / fan-in."""
    layers = []
    for index, (input_count, output_count) in enumerate(itertools.pairwise(widths)):
        weights = draw_normal(seed, f"{seed_label} {index}", input_count, output_count) / input_count**0.5
        layers.append(DenseLayer(weights.astype(np.float32), np.zeros(output_count, np.float32)))
    return layers


def _train_network(vectors: Array, bit_count: int, seed: int, seed_label: str) -> list[DenseLayer]:
    """Train one autoencoder on `vectors` by RMSprop, with a learning rate that decays linearly to zero."""
    dimensions = vectors.shape[1]
    widths = [dimensions, HIDDEN_UNIT_COUNT, bit_count, HIDDEN_UNIT_COUNT, dimensions]
    layers = _initialize_layers(widths, seed, seed_label)
    parameters = [parameter for layer in layers for parameter in layer]
    mean_squares = [np.zeros_like(parameter) for parameter in parameters]
    # Each step uses a sliding window of one noise matrix.
    noise_label = f"{seed_label} {SeedLabel.AUTOENCODER_NOISE}"
    unit_noise = draw_normal(seed, noise_label, TRAINING_STEP_COUNT + MINIBATCH_SIZE, bit_count).astype(np.float32)
    noise = NOISE_STANDARD_DEVIATION * unit_noise
    minibatches = draw_integers(seed, seed_label, len(vectors), TRAINING_STEP_COUNT, MINIBATCH_SIZE)
    for step, row_indices in enumerate(minibatches):
        activations = _compute_activations(layers, vectors[row_indices], noise[step : step + MINIBATCH_SIZE])
        gradients = _compute_gradients(layers, activations)
        learning_rate = INITIAL_LEARNING_RATE * (1 - step / TRAINING_STEP_COUNT)
        for parameter, mean_square, gradient in zip(parameters, mean_squares, gradients, strict=True):
            mean_square += RMSPROP_UPDATE_RATE * (gradient**2 - mean_square)
            parameter -= learning_rate * gradient / (np.sqrt(mean_square) + RMSPROP_EPSILON)
    return layers
